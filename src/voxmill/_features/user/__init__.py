"""Features that a user's function computes."""
