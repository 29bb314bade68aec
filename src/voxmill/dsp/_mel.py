"""Moved."""

from voxmill.dsp._spectrogram import bin_centres as bin_centres  # noqa: F401  # MOVED
from voxmill.dsp._spectrogram import mel_filters as mel_filters  # noqa: F401  # MOVED
