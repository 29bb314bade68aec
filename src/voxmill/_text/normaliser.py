"""Moved."""

# ruff: noqa
from voxmill._text.base import normalise  # MOVED
