"""Marks, by which a list keeps to the right clips where ids are rows' numbers.

A number passes to another clip when rows are added, removed or shuffled. So an audit or a review
writes it with hashes of the clip's audio and text, as in `7@0c5d19a2e4b83f61`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, plural

# Gives the audio hashes of some known clips: an array for each way in which they may be read.
AudioHasher = Callable[[Array], Sequence[Array]]

_MARKED = re.compile(r"(.+)@([0-9a-f]{10})([0-9a-f]{6})")
_AUDIO_BITS, _TEXT_BITS = 2**40 - 1, 2**24 - 1


class _Entry(NamedTuple):
    """A marked id. A hash that was not known is 0."""

    name: str
    audio: int
    text: int


def marks_of(clips: pa.Table) -> list[str]:
    """Return what follows each of these known clips' ids in a list."""
    hashes = zip(clips["audio_hash"].to_pylist(), clips["text_hash"].to_pylist(), strict=True)
    return [f"@{audio & _AUDIO_BITS:010x}{text & _TEXT_BITS:06x}" for audio, text in hashes]


def without_mark(entry: str) -> str:
    return match[1] if (match := _MARKED.fullmatch(entry.strip())) else entry


class MarkReader:
    """Finds the known clips that marked ids mean. Audio is hashed only as far as that needs."""

    def __init__(self, clips: pa.Table, hash_audio: AudioHasher | None = None) -> None:
        self._clips = clips
        self._hash_audio = hash_audio or (lambda rows: [clips["audio_hash"].to_numpy()[rows]])
        self._audio: dict[int, tuple[int, ...]] = {}  # of the clips that have been hashed

    def ids_meant(self, listed: list[str], *, refuse: bool = True) -> list[str]:
        """Replace each marked id by its clip's, unless the clip is gone or is in doubt."""
        entries = {
            each: _Entry(match[1], int(match[2], 16), int(match[3], 16))
            for each in listed
            if "@" in each and (match := _MARKED.fullmatch(each.strip()))
            if each not in self._named
        }
        if not entries:
            return listed
        self._hash([row for entry in entries.values() for row in self._namesakes(entry)])
        found = {each: self._unmoved(entry) for each, entry in entries.items()}
        if not all(found.values()):
            self._hash(range(len(self._clips)))
            by_audio = defaultdict[int, list[int]](list)
            for row, hashes in self._audio.items():
                for audio in set(hashes) - {0}:
                    by_audio[audio].append(row)
            for each, entry in entries.items():
                found[each] = found[each] or self._elsewhere(entry, by_audio[entry.audio])
        sure = {each: rows[0] for each, rows in found.items() if self._is_sure(entries[each], rows)}
        if refuse:
            self._refuse_doubts({each: rows for each, rows in found.items() if each not in sure})
            if not sure:
                self._refuse_other_audio(entries)
        return [self._ids[sure[each]] if each in sure else each for each in listed]

    def _namesakes(self, entry: _Entry) -> list[int]:
        """The clip that has this id in a store, and then any that has this number in the corpus."""
        return self._named.get(entry.name, [])

    def _unmoved(self, entry: _Entry) -> list[int]:
        """Return the namesake that has the mark, or else one that has as much of it as is known."""
        rows = [row for row in self._namesakes(entry) if self._texts[row] == entry.text]
        same = [row for row in rows if entry.audio in self._audio[row]]
        return (same or [row for row in rows if not (entry.audio and any(self._audio[row]))])[:1]

    def _elsewhere(self, entry: _Entry, same_audio: list[int]) -> list[int]:
        """Return the clips that it may be: moved, or else with its text edited, or else both."""
        moved = [row for row in same_audio if self._texts[row] == entry.text]
        return (
            moved or [row for row in self._namesakes(entry) if row in same_audio][:1] or same_audio
        )

    def _is_sure(self, entry: _Entry, rows: list[int]) -> bool:
        """Say whether this is the clip. With another text and number, it may be a copy of it."""
        if len(rows) != 1:
            return False
        return self._texts[rows[0]] == entry.text or rows[0] in self._namesakes(entry)

    def _refuse_doubts(self, unsure: dict[str, list[int]]) -> None:
        doubts = [(each, rows) for each, rows in unsure.items() if rows]
        if not doubts:
            return
        (each, rows), *others = doubts
        more = f" The same goes for {plural(len(others), 'other')}." if others else ""
        raise UsageError(
            f"The corpus's rows have moved since {each!r} was listed, and its audio is now "
            f"that of {' and '.join(self._ids[row] for row in rows[:5])}. Write the id that "
            f"you mean in its place, or delete its row if that clip is gone.{more}"
        )

    def _refuse_other_audio(self, entries: dict[str, _Entry]) -> None:
        """No clip was found, so all of the audio may be coded anew, or read by another channel."""
        for each, entry in entries.items():
            if any(self._texts[row] == entry.text for row in self._namesakes(entry)):
                raise UsageError(
                    f"No clip has the audio that was listed as {each!r}, or as any other id with "
                    "an @. If the audio was converted and the rows kept their order, delete the @ "
                    "and what follows it from each id. If those clips are gone, delete their rows."
                )

    def _hash(self, wanted: Sequence[int]) -> None:
        if rows := sorted(set(wanted) - self._audio.keys()):
            ways = [(each & _AUDIO_BITS).tolist() for each in self._hash_audio(np.array(rows))]
            self._audio.update(zip(rows, zip(*ways, strict=True), strict=True))

    @cached_property
    def _ids(self) -> list[str]:
        return list(self._clips["id"].to_pylist())

    @cached_property
    def _texts(self) -> list[int]:
        return list((self._clips["text_hash"].to_numpy() & _TEXT_BITS).tolist())

    @cached_property
    def _named(self) -> dict[str, list[int]]:
        named = defaultdict[str, list[int]](list)
        for row, own in enumerate(self._ids):
            named[own].append(row)
        for row, name in enumerate(self._clips["name"].to_pylist()):
            if name != self._ids[row]:
                named[name].append(row)
        return dict(named)
