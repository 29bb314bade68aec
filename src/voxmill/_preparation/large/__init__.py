"""Preparing a corpus that is too large for memory, a *section* of its rows at a time.

Each section goes through the same stages as a small corpus does. The modules here settle what the
sections must agree on, so that the store is the one that a single table would have given.
"""
