"""A row's key in a shard: a hash of the text and files that its values were made from."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import TypeVar

from voxmill._audio.clips import Clip, ClipReader
from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._features.base import AUDIO

_Hash = TypeVar("_Hash", int, Array)


def row_key(hashes: Iterable[_Hash]) -> _Hash:
    """Join the hashes of a feature's sources: those of one row, or arrays of many rows'."""
    return reduce(operator.xor, hashes)


def source_hash(column: str, content: str | bytes) -> int:
    """Hash a text or a file. Each column has its own seed, so that keys can be joined by XOR."""
    return hash64(content, hash64(column)) or 1


def audio_hash(reader: ClipReader, clip: Clip) -> int:
    """Hash a clip, as `source_hash` does any other source."""
    return reader.hash(clip, hash64(AUDIO)) or 1
