"""Moved."""

from voxmill._preparation.scan import with_text_from  # noqa: F401  # MOVED
