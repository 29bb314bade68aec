"""Running a recogniser that the user names, and comparing what it hears with a text."""
