"""Moved."""

from voxmill._preparation.vocabulary import Transcripts  # noqa: F401  # MOVED
