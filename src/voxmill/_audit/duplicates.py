"""Finding clips that are copies of each other, whole or in part, by their fingerprints."""

from collections.abc import Iterator

import numpy as np

from voxmill._audit.checks import Flag, FlagsAndNotes, check
from voxmill._audit.measuring import Measurements
from voxmill._audit.scales import LOW_RATE
from voxmill._base.arrays import Array
from voxmill._base.split_names import is_training
from voxmill.dsp._landmarks import Match, find_links, match

_WHOLE = 0.97  # of a clip's sound
_SEARCHES = 6  # at most. Each leaves a small part of a large group of copies to the next

Copies = dict[int, Match]  # of one clip, by row


@check("Duplicate audio", "Leave this copy out.")
def duplicate(found: Measurements) -> FlagsAndNotes:
    """Flag copies of a waveform, even if shifted, trimmed or coded, but for the one to keep."""
    clips = found.fingerprints.clips
    splits = found.source.strings("split")
    training = is_training(found.source.table["split"]).to_numpy()
    rows = np.flatnonzero(~np.isnan(found.of_speech("seconds")) & clips["sketch"].any(axis=1))
    flags = []
    for kept, copies in copies_among(clips, rows, training):
        for row, shared in copies.items():
            elsewhere = splits[kept] not in ("", splits[row])
            where = f", which is in the split {splits[kept]!r}" if elsewhere else ""
            detail = _detail(shared, f"{found.ids[kept]!r}{where}")
            flags.append(Flag(row, shared.correlation, detail, kept))
    yield from sorted(flags)


def copies_among(clips: Array, rows: Array, training: Array) -> Iterator[tuple[int, Copies]]:
    """Yield each row to keep that has copies, with those. Each is compared with that very row.

    A row that is held out from training is kept. Otherwise the first is, unless it is only a part.
    """
    sound = (clips["stop"] - clips["start"])[rows]
    for kept, copies in _groups(clips, rows[np.lexsort((-sound, training[rows]))]).items():
        rivals = (
            row
            for row, shared in copies.items()
            if row < kept and training[row] == training[kept] and not _is_part(shared)
        )
        first = min(rivals, default=None)
        moved = None if first is None else _regrouped(clips, kept, copies, first)
        yield (kept, copies) if first is None or moved is None else (first, moved)


def _groups(clips: Array, ranked: Array) -> dict[int, Copies]:
    """Give each row to an earlier one in `ranked` that it copies, and that itself copies none.

    A search links a row to any of its copies, so one clip may head several groups at first. The
    heads are therefore searched again.
    """
    links: dict[int, tuple[int, int]] = {}  # an earlier row and the shift to it
    groups: dict[int, Copies] = {}
    pool = ranked
    for _ in range(_SEARCHES):
        earliest, shifts = find_links(clips, pool)
        linked = np.flatnonzero(earliest < np.arange(len(pool)))
        targets = zip(pool[earliest[linked]].tolist(), shifts[linked].tolist(), strict=True)
        fresh = dict(zip(pool[linked].tolist(), targets, strict=True))
        if fresh.items() <= links.items():
            break
        links |= fresh
        groups = _follow(clips, ranked[np.isin(ranked, list(links))].tolist(), links)
        copies = {row for group in groups.values() for row in group}
        pool = ranked[np.isin(ranked, list((links.keys() | groups.keys()) - copies))]
    return groups


def _follow(clips: Array, rows: list[int], links: dict[int, tuple[int, int]]) -> dict[int, Copies]:
    """Follow each row's link to the head of a group, and add the row if it copies that head too."""
    groups: dict[int, Copies] = {}
    heads: dict[int, tuple[int, int]] = {}
    for row in rows:
        other, shift = links[row]
        head, further = heads.get(other, (other, 0))
        if shared := _match_near(clips, row, head, shift + further):
            heads[row] = head, shared.shift
            groups.setdefault(head, {})[row] = shared
    return groups


def _match_near(clips: Array, copy: int, original: int, shift: int) -> Match | None:
    """Match at a sum of shifts, each of which was rounded."""
    tries = (match(clips, copy, original, shift + error) for error in (0, 1, -1, 2, -2))
    return next(filter(None, tries), None)


def _regrouped(clips: Array, kept: int, copies: Copies, head: int) -> Copies | None:
    """Return a group's other rows as copies of another head, if they all are."""
    shifts = {kept: 0} | {row: shared.shift for row, shared in copies.items()}
    origin, moved = shifts.pop(head), {}
    for row, shift in shifts.items():
        if not (shared := _match_near(clips, row, head, shift - origin)):
            return None
        moved[row] = shared
    return moved


def _is_part(shared: Match) -> bool:
    return shared.of_original < _WHOLE <= shared.of_copy


def _detail(shared: Match, original: str) -> str:
    def stretch(shift: int) -> str:
        start, stop = ((time + shift) / LOW_RATE for time in (shared.start, shared.stop))
        return f"{max(start, 0):.2f} to {stop:.2f} s"

    if shared.of_original < _WHOLE:
        original = f"the part from {stretch(shared.shift)} of {original}"
    if shared.of_copy < _WHOLE:
        return f"From {stretch(0)} it has the same audio as {original}."
    seconds = abs(shared.shift) / LOW_RATE
    if shared.of_original < _WHOLE or seconds < 0.001:
        return f"It has the same audio as {original}."
    way = "earlier" if shared.shift > 0 else "later"
    return f"It has the same audio as {original}. Here it comes {seconds:.3f} s {way}."
