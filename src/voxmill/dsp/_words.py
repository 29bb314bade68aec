"""Moved."""

from voxmill.dsp._ragged import WordNumberer as WordNumberer  # noqa: F401  # MOVED
