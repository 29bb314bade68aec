"""Errors, files and progress: what every other layer needs."""
