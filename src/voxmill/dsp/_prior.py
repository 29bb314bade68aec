"""Moved."""

from voxmill.dsp._alignment import exact_prior as exact_prior  # noqa: F401  # MOVED
from voxmill.dsp._alignment import interpolated_prior as interpolated_prior  # noqa: F401  # MOVED
