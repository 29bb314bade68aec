"""Moved."""

from voxmill._preparation.scan import draw_split  # noqa: F401  # MOVED
