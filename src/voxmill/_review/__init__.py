"""`review`: the audit's page, served from this machine, with every clip and a file of decisions."""
