"""Moved."""

from voxmill._preparation.prepare import Options  # noqa: F401  # MOVED
