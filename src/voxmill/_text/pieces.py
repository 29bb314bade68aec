"""Moved."""

# ruff: noqa
from voxmill._text.sentencepiece import PieceEncoder as PieceFrontEnd  # MOVED
