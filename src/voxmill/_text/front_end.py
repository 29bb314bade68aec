"""Moved."""

# ruff: noqa
from voxmill._text.base import Encoder as FrontEnd  # MOVED
