"""Ids as the names of files."""

import re

from voxmill._io.hashing import fingerprint

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[.\s]|^(?i:con|prn|aux|nul|com\d|lpt\d)(?=$|\.)')
_LONGEST = 200  # bytes; most file systems allow 255


def file_stem(utterance: str) -> str:
    """Return a name for an id that is its own, stays in its folder and is valid on any system."""
    stem = _UNSAFE.sub(lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode()), utterance)
    if len(stem.encode()) > _LONGEST:
        return f"{stem[:40]}%{fingerprint(utterance)}"
    return stem
