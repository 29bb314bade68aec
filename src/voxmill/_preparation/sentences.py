"""Moved."""

from voxmill._preparation.plain_text import (  # noqa: F401  # MOVED
    Block,
    tokens_name,
    update_sentences,
)
