"""Moved."""

# ruff: noqa
from voxmill._text.deepspeech import BLANK, GRAPHEMES  # MOVED

SYMBOL_SETS = {"deepspeech": {"graphemes": GRAPHEMES, "bi_graphemes": GRAPHEMES}}  # MOVED
