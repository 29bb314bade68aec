"""Moved."""

from voxmill._recipes.tree import flatten, nearest_key  # noqa: F401  # MOVED
