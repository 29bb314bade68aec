"""Moved."""

from voxmill.dsp._prosody import OutlierRule as OutlierRule  # noqa: F401  # MOVED
from voxmill.dsp._prosody import replace_outliers as replace_outliers  # noqa: F401  # MOVED
