"""From the phrases that a search found to words with times, less those that are in doubt."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from voxmill._alignment.aligning import ends_and_misfit, usual_misfit, without_slivers
from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._alignment.following import Phrase
from voxmill._alignment.model import Model
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import within
from voxmill._recognition.comparing import worst_change
from voxmill._segmenting.cutting import Run
from voxmill._segmenting.scripts import Break, Words
from voxmill._segmenting.searching import JUMP_COSTS, Searcher, fits, passages_of

_DOUBTFUL, _LEAST_SCORE = 9.0, 0.3  # the nats of doubt that score 0.5, and the least that is kept
_DISPUTED = (2, 6, 14), (-3, 0, 5)  # letters in a row that a recogniser disputes, and the doubt
_EDGE_EVIDENCE, _MOST_TRIMMED = 4.0, 3  # nats, and phrases
_LONGEST = 60 * FRAMES_A_SECOND  # that is aligned at once
_SHORT = 3  # letters
_TELLING = 6  # words in a row, which a script has twice only if it repeats a passage


class Match(NamedTuple):
    """A script's words that were found, and the spans of frames in which some were read before."""

    runs: list[Run]
    retakes: list[tuple[int, int]]

    @property
    def words(self) -> int:
        return sum(len(run.spans) for run in self.runs)


class _Placed(NamedTuple):
    spans: Array
    score: float


def match(searcher: Searcher, reached: Callable[[float], None]) -> Match:
    """Find a script's words. Tell `reached` of the share that is done."""
    phrases = searcher.search(within(reached, 0, 0.6))
    model = searcher.aligner(phrases)
    return (
        _Matcher(searcher, model).match(phrases, within(reached, 0.6, 1))
        if model
        else Match([], [])
    )


class _Matcher:
    def __init__(self, searcher: Searcher, model: Model) -> None:
        self._clip, self._words, self._said = searcher.clip, searcher.words, searcher.said
        self._model = model

    def match(self, phrases: list[Phrase], reached: Callable[[float], None]) -> Match:
        phrases, placed = self._settled(phrases), {}
        for at, phrase in enumerate(phrases):
            with suppress(DataError):
                if fits(phrase) and (own := self._place(phrase)).score >= _LEAST_SCORE:
                    placed[phrase] = own
            reached(at / len(phrases))
        passages = map(self._trimmed, passages_of(phrases, placed.__contains__))
        kept, retakes = _without_retakes([*filter(None, passages)], self._words)
        return Match([self._run(passage, placed) for passage in kept], retakes)

    def _settled(self, phrases: list[Phrase]) -> list[Phrase]:
        """Join two phrases if the aligner, which knows more, has other words at their junction.

        A short word beside a pause is easily given to a breath on its other side.
        """
        settled: list[Phrase] = []
        last = None  # among those, the latest with words, if only pauses have followed it
        for phrase in phrases:
            last = last if phrase.goes_on else None
            if last is not None and fits(phrase) and not self._parts(settled[last], phrase):
                phrase = settled[last].joined(phrase)
                del settled[last:]
            if phrase.last > phrase.first:
                last = len(settled) if fits(phrase) else None
            settled.append(phrase)
        return settled

    def _parts(self, one: Phrase, other: Phrase) -> bool:
        is_clear = self._words.breaks[other.first] > Break.COMMA or not self._is_slight(other.first)
        if is_clear or other.end - one.start > _LONGEST:
            return True
        with suppress(DataError):
            spans = self._place(one.joined(other)).spans[one.last - one.first - 1 :]
            return bool(spans[0].mean() < one.end and other.start < spans[1].mean())
        return True

    def _place(self, phrase: Phrase) -> _Placed:
        """Align a phrase's words. The search, the aligner and any recogniser add their doubts."""
        clip, gaps, times = self._clip(phrase)
        ends, misfit = ends_and_misfit(self._model, clip)
        ends = times[np.rint(without_slivers(ends, clip.script)).astype(np.int64)]
        doubt = phrase.fall / 2 + misfit - usual_misfit(self._model, clip) + self._disputed(phrase)
        score = (1 - np.tanh(1.5 * (doubt / _DOUBTFUL - 1))) / 2
        return _Placed(np.stack([ends[gaps[:-1]], ends[gaps[1:] - 1]], axis=1), float(score))

    def _disputed(self, phrase: Phrase) -> float:
        """Return a recogniser's doubt of a phrase. It is below 0 if it heard just those words."""
        first = bisect_right(self._said, phrase.start, key=lambda said: said.end)
        own = self._said[first : bisect_left(self._said, (phrase.end,))]
        if not own:
            return 0
        written = self._words.written(phrase.first, phrase.last)
        letters = worst_change(written, " ".join(said.text for said in own))
        return float(np.interp(letters, *_DISPUTED))

    def _trimmed(self, passage: list[Phrase]) -> list[Phrase]:
        """Drop the phrases at either end of a passage that its other phrases cannot vouch for.

        One may have too little evidence of its own, as a heading has. Or its edge may be at no
        mark, where the search may have passed over a word that is said, or a short one strayed.
        """

        def is_sure(at: int, gain: float, outer: int, inner: int) -> bool:
            breaks = self._words.breaks
            is_open = at == 0 or (at < _MOST_TRIMMED and self._is_slight(outer))
            if breaks[outer] <= Break.SPACE and is_open:
                return False
            ends_a_sentence = breaks[outer] >= Break.SENTENCE and breaks[inner] <= Break.SPACE
            return bool(ends_a_sentence or gain >= _EDGE_EVIDENCE + JUMP_COSTS[breaks[outer]])

        starts = (at for at, p in enumerate(passage) if is_sure(at, p.gain, p.first, p.last))
        rest = passage[next(starts, len(passage)) :][::-1]
        ends = (at for at, p in enumerate(rest) if is_sure(at, p.gain, p.last, p.first))
        return rest[next(ends, len(rest)) :][::-1]

    def _is_slight(self, edge: int) -> bool:
        return min(map(len, self._words.bare[edge - 1 : edge + 1])) <= _SHORT

    def _run(self, passage: list[Phrase], placed: dict[Phrase, _Placed]) -> Run:
        spans, scores = zip(*(placed[phrase] for phrase in passage), strict=True)
        words = np.arange(passage[0].first, passage[-1].last + 1)
        bounds, breaks = (passage[0].start, passage[-1].end), self._words.breaks[words[:-1]]
        # A short word before a pause that no mark explains may really be after it.
        is_short = [len(self._words.bare[at - 1]) <= _SHORT for at in words[:-1].tolist()]
        breaks = np.where((breaks == Break.SPACE) & is_short, Break.HYPHEN, breaks)
        of_words = np.repeat(scores, [*map(len, spans)])
        return Run(np.concatenate(spans), breaks, of_words, bounds, words)


def _without_retakes(
    passages: list[list[Phrase]], words: Words
) -> tuple[list[list[Phrase]], list[tuple[int, int]]]:
    """Keep one reading of each word: the one that goes on farthest, or of those the last.

    Words that the script itself repeats may have been found at the other place, and so are kept.
    """
    is_taken, kept, retakes = np.zeros(len(words), bool), [], []
    for passage in sorted(passages, key=lambda own: (own[-1].last, own[-1].end), reverse=True):
        for was_taken, group in groupby(passage, lambda own: is_taken[own.first : own.last].any()):
            phrases = [*group]
            first, last = phrases[0].first, min(phrases[-1].last, phrases[0].first + _TELLING)
            if was_taken and not (last - first > 2 and words.repeats(first, last)):
                retakes.append((phrases[0].start, phrases[-1].end))
            else:
                kept.append(phrases)
        is_taken[passage[0].first : passage[-1].last] = True
    return sorted(kept), sorted(retakes)
