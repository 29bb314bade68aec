"""Moved."""

from voxmill.dsp._alignment import ctc_steps as ctc_steps  # noqa: F401  # MOVED
from voxmill.dsp._alignment import describe_misfit as describe_misfit  # noqa: F401  # MOVED
