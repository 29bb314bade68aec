"""Moved."""

# ruff: noqa
from voxmill._text.nemo import AlbertTokeniser  # MOVED
