"""Moved."""

from voxmill.dsp._effects import loud_span as loud_span  # noqa: F401  # MOVED
