"""Moved."""

# ruff: noqa
from voxmill._text.base import Notice, describe_notices, warnings_of  # MOVED
