"""Other programs' file formats, read and written without those programs."""
