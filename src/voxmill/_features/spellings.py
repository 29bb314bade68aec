"""Moved."""

# ruff: noqa
from voxmill._features.tokens import draw_spellings, to_slots  # MOVED
