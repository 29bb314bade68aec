"""Moved."""

from voxmill.dsp._alignment import forced_mask as forced_mask  # noqa: F401  # MOVED
from voxmill.dsp._alignment import guided_attention as guided_attention  # noqa: F401  # MOVED
from voxmill.dsp._alignment import per_decoder_step as per_step  # noqa: F401  # MOVED
