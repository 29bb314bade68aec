"""Choosing where to cut: the clips of least cost, by dynamic programming."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._base.arrays import Array
from voxmill._segmenting.scripts import Break

_MARGIN, _WIDEST_MARGIN = 20, 50  # frames of silence at each end, and to make up a clip's length
_LONGEST_PAUSE = 250  # frames, within a clip

# Costs. A clip's own is such that a sentence's end is cut if it has any but the briefest pause.
_CLIP, _DROPPED_SECOND, _DROPPED_UNIT = 1.0, 20.0, 5.0
_AT_BREAK = np.array([8, 5, 2, -0.5, -2.5, -4, 0])  # for each `Break`
_USUAL_PAUSE, _BY_PAUSE = 40, 2.0  # frames, and the cost of one that is e times shorter
_NO_PAUSE, _LEAST_PAUSE = 6.0, 5  # the cost of a cut with under so many frames
_LONG_PAUSE, _LONG_PAUSE_SECOND = 70, 8.0  # frames, and the cost of each second more within a clip

_Label = TypeVar("_Label")


@dataclass(frozen=True)
class Run:
    """Units of one speaker, between which there are only pauses. A clip lies within one run.

    A *unit* is a word, a cue or a stretch of speech, and is never cut. Times are in frames.
    """

    spans: Array  # (units, 2)
    breaks: Array  # the `Break` before each unit
    scores: Array
    bounds: tuple[int, int]  # of the silence around them
    words: Array  # the number of each unit's first word, and of the word after all
    speaker: str | None = None

    def part(self, first: int, last: int) -> "Run":
        """Return some of the units, with half of the pauses that part them from the others."""
        low, high = self.bounds
        if first:
            low = int(self.spans[first - 1, 1] + self.spans[first, 0]) // 2
        if last < len(self.spans):
            high = int(self.spans[last - 1, 1] + self.spans[last, 0]) // 2
        own, words = slice(first, last), self.words[first : last + 1]
        return Run(
            self.spans[own], self.breaks[own], self.scores[own], (low, high), words, self.speaker
        )

    def by(self, labels: Iterable[_Label]) -> Iterator[tuple[_Label, "Run"]]:
        """Yield the parts whose units have one label."""
        last = 0
        for label, group in groupby(labels):
            first, last = last, last + len([*group])
            yield label, self.part(first, last)

    def left_out(self, reason: str) -> "Cut":
        return Cut(self, int(self.spans[0, 0]), int(self.spans[-1, 1]), reason)


class Cut(NamedTuple):
    """A part of a run. One that is no clip has the reason, and its span has no margins."""

    run: Run
    start: int
    end: int
    reason: str | None = None


def cut(run: Run, shortest: int, longest: int) -> Iterator[Cut]:
    """Yield the clips, and what fits in none, in order. Lengths are in frames, with the margins."""
    (starts, ends), count = run.spans.T, len(run.spans)
    middles = np.concatenate([run.bounds[:1], (ends[:-1] + starts[1:]) // 2, run.bounds[1:]])
    firsts = np.maximum(starts - _MARGIN, middles[:-1])
    lasts = np.minimum(ends + _MARGIN, middles[1:])
    earliest = np.maximum(starts - _WIDEST_MARGIN, middles[:-1])
    latest = np.minimum(ends + _WIDEST_MARGIN, middles[1:])
    pauses = np.maximum(starts[1:] - ends[:-1], 1)
    at_cut = _AT_BREAK[run.breaks[1:]] + _BY_PAUSE * np.log(_USUAL_PAUSE / pauses)
    at_cut = np.pad(at_cut + _NO_PAUSE * (pauses < _LEAST_PAUSE), 1)
    within = _LONG_PAUSE_SECOND * np.maximum(pauses - _LONG_PAUSE, 0) / FRAMES_A_SECOND
    within = np.append(0, within.cumsum())
    must_cut = (pauses > _LONGEST_PAUSE) | (run.breaks[1:] == Break.TURN)
    last_cut = np.maximum.accumulate(np.append(0, np.where(must_cut, np.arange(1, count), 0)))
    lows = np.maximum(firsts.searchsorted(lasts - longest), last_cut).tolist()
    highs = earliest.searchsorted(latest - shortest, "right").tolist()
    dropped = (_DROPPED_UNIT + _DROPPED_SECOND * (ends - starts) / FRAMES_A_SECOND).tolist()

    # The least cost of the units before each, if a clip starts there, and if they end as dropped.
    costs, sources, dropping, dropped_from = np.zeros(count + 1), [(0, False)], np.inf, 0
    for unit in range(count):
        if costs[unit] < dropping:
            dropping, dropped_from = costs[unit], unit
        dropping += dropped[unit]
        best, source = dropping, (dropped_from, False)
        if (low := lows[unit]) < (high := min(highs[unit], unit + 1)):
            options = costs[low:high] - within[low:high]
            first = int(options.argmin())
            if (total := options[first] + within[unit] + _CLIP) < best:
                best, source = total, (low + first, True)
        costs[unit + 1] = best + at_cut[unit + 1]
        sources.append(source)

    cuts, last = [], count
    while last:
        first, is_clip = sources[last]
        own = run.part(first, last)
        if is_clip:
            start, end = int(firsts[first]), int(lasts[last - 1])
            lacking = max(0, shortest - (end - start))
            end = min(
                int(latest[last - 1]), end + max(lacking // 2, lacking - start + earliest[first])
            )
            cuts.append(Cut(own, int(min(start, end - shortest)), int(end)))
        else:
            is_long = (lasts - firsts)[first:last].max() > longest
            cuts.append(own.left_out("too long" if is_long else "too short"))
        last = first
    return reversed(cuts)
