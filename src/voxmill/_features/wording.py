"""Moved."""

# ruff: noqa
from voxmill._text.language import _ENGLISH_VERSION  # MOVED
