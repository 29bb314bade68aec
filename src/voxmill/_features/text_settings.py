"""Moved."""

# ruff: noqa
from voxmill._text.base import TextSettings  # MOVED
from voxmill._text.textgrid import TEXTGRID_COLUMN  # MOVED
