"""Rough times: moving cues and speakers' turns into real pauses, and keeping speakers apart."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._base.arrays import Array
from voxmill._base.spans import covered, runs, totals
from voxmill._formats.cues import Cue
from voxmill._segmenting.cutting import Cut, Run
from voxmill._segmenting.scripts import Break

# In frames. An edge is moved less far between two speakers, and hardly at all within a phrase.
_REACH, _REACH_AT_TURN, _REACH_IN_PHRASE = 70, 35, 10
_ADJOINING = 40  # within which one cue's end and the next one's start are a single edge
_LONG_PAUSE = 60  # beyond which a pause draws an edge no more strongly
_UNWRITTEN = 30  # of speech between two cues, which no clip may then span
_CROSSTALK = 10  # for which another speaker may be heard in a word or a cue
_NEAR_TURN = 30
_NOBODY, _SEVERAL = -1, -2
_TWO_SPEAKERS = "two speakers"


def spans_of(cues: Sequence[Cue], frames: int) -> Array:
    times = np.array([cue[:2] for cue in cues], np.float64).reshape(-1, 2)
    return np.rint(np.minimum(times * FRAMES_A_SECOND, frames)).astype(np.int64)


def snapped(cues: Sequence[Cue], breaks: Array | None, sound: Array, frames: int) -> Array:
    """Return the cues' spans, with each edge at that of a pause if one is near.

    `breaks` has what is written before each cue. A cue with no sound is left with no length.
    """
    spans, is_on = spans_of(cues, frames), covered(sound, frames)
    starts, ends = (runs(~np.pad(is_on, 1)) - 1).T.copy()  # of pauses, and the recording's own ends
    draws = np.minimum(ends - starts, _LONG_PAUSE) / 2
    draws[[0, -1]] = _LONG_PAUSE / 2

    def pause_near(time: int, reach: int) -> tuple[int, int]:
        first, last = ends.searchsorted(time - reach), starts.searchsorted(time + reach)
        if first >= last:
            return time, time
        distances = np.maximum(starts[first:last] - time, time - ends[first:last])
        best = first + np.where(distances <= 0, -np.inf, distances - draws[first:last]).argmin()
        return starts[best], ends[best]

    moved = np.array([(pause_near(a, _REACH)[1], pause_near(b, _REACH)[0]) for a, b in spans])
    for at in np.flatnonzero(np.abs(spans[1:, 0] - spans[:-1, 1]) <= _ADJOINING).tolist():
        reach = _REACH_AT_TURN
        if breaks is not None and cues[at].speaker == cues[at + 1].speaker:
            reach = _REACH if breaks[at + 1] > Break.SPACE else _REACH_IN_PHRASE
        moved[at, 1], moved[at + 1, 0] = pause_near((spans[at, 1] + spans[at + 1, 0]) // 2, reach)
    is_lost = (moved[:, 1] <= moved[:, 0]) & (totals(is_on, spans) > 0)  # both drawn to one pause
    moved = np.clip(np.where(is_lost[:, None], spans, moved), 0, frames)
    return np.stack([moved[:, 0], moved.max(axis=1)], axis=1)


def runs_of_cues(
    spans: Array, firsts: Array, breaks: Array, score: float, speech: Array, frames: int
) -> Iterator[Run]:
    """Make a unit of each cue. `firsts` are their first words.

    A run ends at speech that no cue has, and at a cue that has no sound.
    """
    is_unwritten = covered(speech, frames) & ~covered(spans, frames)
    ends = np.maximum.accumulate(spans[:, 1])
    between = np.stack([np.append(0, ends), np.append(spans[:, 0], frames)], axis=1)
    is_barrier = totals(is_unwritten, np.sort(between)) > _UNWRITTEN
    is_empty = spans[:, 0] == spans[:, 1]
    groups = np.cumsum(is_barrier[:-1] | is_empty | np.append(False, is_empty[:-1]))
    for _, group in groupby(np.flatnonzero(~is_empty).tolist(), groups.__getitem__):
        own = [*group]
        first, last = own[0], own[-1] + 1
        low, high = between[first, 0], between[last, 1]
        low = _silent_until(is_unwritten, int(spans[first, 0]), min(low, spans[first, 0]))
        high = _silent_until(is_unwritten, int(ends[last - 1]), max(high, ends[last - 1]))
        words = firsts[first : last + 1]
        units = np.stack([spans[first:last, 0], ends[first:last]], axis=1)
        yield Run(units, breaks[words[:-1]], np.full(last - first, score), (low, high), words)


def _silent_until(is_speech: Array, start: int, limit: int) -> int:
    """Go from one frame towards another, and return the middle of the silence on the way."""
    way = is_speech[limit:start][::-1] if limit < start else is_speech[start:limit]
    silent = int(way.argmax()) if way.any() else len(way)
    steps = silent if not way.any() and limit in (0, len(is_speech)) else silent // 2
    return start - steps if limit < start else start + steps


def unbroken(part: Run | Cut, breaks: Array) -> Iterator[Run | Cut]:
    """Make one unit of the cues that meet within speech, since their times may part a word.

    One in which the speaker changes, by the `breaks` among its words, is left out.
    """
    if isinstance(part, Cut):
        yield part
        return
    firsts = np.flatnonzero(np.append(True, part.spans[1:, 0] > part.spans[:-1, 1]))
    ends = np.maximum.reduceat(part.spans[:, 1], firsts)
    spans = np.stack([part.spans[firsts, 0], ends], axis=1)
    words = np.append(part.words[firsts], part.words[-1])
    run = replace(
        part, spans=spans, breaks=part.breaks[firsts], scores=part.scores[firsts], words=words
    )
    for is_mixed, own in run.by(Break.TURN in breaks[a + 1 : b] for a, b in pairwise(words)):
        yield own.left_out(_TWO_SPEAKERS) if is_mixed else own


class Turns:
    """Who speaks in each frame."""

    def __init__(self, cues: Sequence[Cue], spans: Array, frames: int) -> None:
        numbers = {name: at for at, name in enumerate(dict.fromkeys(cue.speaker for cue in cues))}
        self._names, self.speakers = [*numbers], np.array([numbers[c.speaker] for c in cues])
        self._who = np.full(frames, _NOBODY, np.int32)
        for speaker, (start, end) in zip(self.speakers.tolist(), spans.tolist(), strict=True):
            own = self._who[start:end]
            own[:] = np.where((own == _NOBODY) | (own == speaker), speaker, _SEVERAL)

    def apart(self, run: Run, known: Array | None = None) -> Iterator[Run | Cut]:
        """Part a run where its speaker changes, and leave out the units that are not one's alone.

        The units' `speakers` may be `known` from their cues.
        """
        if known is None:
            labels = [self._speaker_of(*span) for span in run.spans.tolist()]
        else:
            mixed = (np.sum(self._who[slice(*span)] == _SEVERAL) > _CROSSTALK for span in run.spans)
            labels = np.where([*mixed], _SEVERAL, known).tolist()
        for label, own in run.by(labels):
            if label < 0:
                yield own.left_out(_TWO_SPEAKERS if label == _SEVERAL else "in no turn")
                continue
            (start, _), (_, end) = own.spans[[0, -1]].tolist()
            low, high = min(own.bounds[0], start), max(own.bounds[1], end)
            if known is None:  # its margins have none of another's turn
                is_own = np.isin(self._who[low:high], (label, _NOBODY))
                end += int(np.append(is_own[end - low :], False).argmin())
                start -= int(np.append(is_own[: start - low][::-1], False).argmin())
                low, high = start, end
            yield replace(own, bounds=(low, high), speaker=self._names[label])

    def _speaker_of(self, start: int, end: int) -> int:
        for reach in (0, _NEAR_TURN):
            who = self._who[max(0, start - reach) : end + reach]
            labels, counts = np.unique(who[who != _NOBODY], return_counts=True)
            if len(labels):
                is_alone = counts.sum() - counts.max() <= _CROSSTALK
                return int(labels[counts.argmax()]) if is_alone else _SEVERAL
        return _NOBODY
