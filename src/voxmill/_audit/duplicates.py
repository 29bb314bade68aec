"""Finding clips with the same waveform, in any container, at any gain or rate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from voxmill._audit.findings import Flag, Verdicts
from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill._base.split_names import is_training

_ALIKE = 0.95  # correlation. That of unrelated sketches has a deviation of 1/8
_SAME_LENGTH = 0.05  # seconds
_TRIES, _BITS = 32, 20
_BLOCK = 2**14  # pairs compared at once


def duplicates(found: Measurements) -> Verdicts:
    """Flag all of each set but one: the first, or the first that is held out from training."""
    seconds, splits = found.of_speech("seconds"), found.source.strings("split")
    training = is_training(found.source.table["split"]).to_numpy()
    rows = np.flatnonzero(~np.isnan(seconds) & found.sketches.any(axis=1))
    flags = []
    for members in _joined(_pairs(found.sketches, seconds, rows)):
        kept = min(members, key=lambda row: (training[row], row))
        for row in members - {kept}:
            elsewhere = splits[row] != splits[kept] and splits[kept]
            where = f", which is in the split {splits[kept]!r}" if elsewhere else ""
            likeness = _correlations(found.sketches, np.array([row]), np.array([kept]))[0]
            detail = f"It has the same audio as {found.ids[kept]!r}{where}."
            flags.append(Flag(row, min(1, float(likeness)), detail))
    yield from sorted(flags)


def _correlations(sketches: Array, first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", sketches[first], sketches[second], dtype=np.float32))


def _pairs(sketches: Array, seconds: Array, rows: Array) -> Iterator[tuple[int, int]]:
    """Sort by the signs of some of each sketch, several times over, and compare neighbours."""
    signs = (sketches[rows] > 0).T.copy()
    for attempt in range(_TRIES):
        keys = np.zeros(len(rows), np.int64)
        for column in np.argsort(random_bits(np.arange(len(signs)), attempt))[:_BITS]:
            keys = 2 * keys + signs[column]
        order = np.lexsort((seconds[rows], keys))
        places = np.flatnonzero(np.diff(keys[order]) == 0)
        for start in range(0, len(places), _BLOCK):
            first, second = (rows[order[places[start : start + _BLOCK] + n]] for n in (0, 1))
            same = _correlations(sketches, first, second) > _ALIKE
            same &= seconds[second] - seconds[first] < _SAME_LENGTH
            yield from zip(first[same].tolist(), second[same].tolist(), strict=True)


def _joined(pairs: Iterator[tuple[int, int]]) -> Iterator[set[int]]:
    """Yield the sets that pairs link together."""
    links = defaultdict(set)
    for first, second in pairs:
        links[first].add(second)
        links[second].add(first)
    while links:
        members, waiting = set(), [links.popitem()]
        while waiting:
            row, others = waiting.pop()
            members.add(row)
            waiting += [(other, links.pop(other)) for other in others if other in links]
        yield members
