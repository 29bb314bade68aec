"""Moved."""

# ruff: noqa
from voxmill._features.tokens import LmTokensFeature  # MOVED
