"""Moved."""

from voxmill.dsp._prosody import load_world as load_world  # noqa: F401  # MOVED
from voxmill.dsp._prosody import world_pitch as world_pitch  # noqa: F401  # MOVED
