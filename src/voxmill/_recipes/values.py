"""Moved."""

from voxmill._recipes.tree import convert, means_none, read_table  # noqa: F401  # MOVED
