"""Moved."""

from voxmill.dsp._effects import k_weighting as k_weighting  # noqa: F401  # MOVED
from voxmill.dsp._effects import loudness as loudness  # noqa: F401  # MOVED
from voxmill.dsp._effects import set_loudness as set_loudness  # noqa: F401  # MOVED
