"""Finding a script's words in a recording, with a model of its sounds that is learnt on the way.

A first model knows nothing of the recording, so it cannot talk itself into a wrong script. What it
finds teaches a second, and what that finds in the whole recording teaches the last.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from voxmill._alignment.aligning import ends_and_misfit, usual_misfit, without_slivers
from voxmill._alignment.cepstra import FRAMES_A_SECOND, analyser_for
from voxmill._alignment.following import (
    Acoustics,
    Block,
    Follower,
    Gaps,
    Phrase,
    by_model,
    by_phonetics,
)
from voxmill._alignment.model import Model, Provenance
from voxmill._alignment.search import Clip
from voxmill._alignment.training import learn, learn_sounds
from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import random_bits
from voxmill._base.progress import within
from voxmill._base.spans import joined
from voxmill._recognition.comparing import worst_change
from voxmill._segmenting.cutting import Run
from voxmill._segmenting.listening import RATE, Sound
from voxmill._segmenting.scripts import Break, Speller, Words
from voxmill.dsp._resample import resample

_SECOND = FRAMES_A_SECOND
_MARGIN = 25  # frames of silence that are heard around any sound
_BLOCK_FRAMES = 150, 1000, 3000  # the least, the most if it has a pause, and the most
_PAUSES = np.array([0.003, 0.02, 0.6, 0.8, 0.97, 0.99])  # the probability of one, at each `Break`
_JUMP_COSTS = np.array([9.0, 5, 2, 1, 0, 0])  # in nats, from or to each `Break`

# Of log-likelihoods, since neighbouring frames say much the same, the more so to a poor model.
_SYNTHETIC_SCALE, _LEARNT_SCALE = 0.028, 0.1
_SYNTHETIC_WORDS, _SYNTHETIC_NOISE = 60, 10 ** (-25 / 20)  # for each voice, and its noise's level
_WINDOW = 60 * _SECOND  # that the first model searches at once
_FIRST_SAMPLE, _SAMPLE, _LITTLE = 150 * _SECOND, 400 * _SECOND, 10 * _SECOND
_TAUGHT = 10  # of a recogniser's transcripts
_LEAST_WINDOWS, _MOST_TRIED = 6, 1_000_000  # that are searched; or more, up to so many words in all
_GOLDEN = 0.618034
_LONGEST = 60 * _SECOND  # that is aligned at once
_EVIDENCE = 8.0  # nats, which a wrong text has once in 3,000 tries

_TRUST = 0.05  # nats a frame. A learnt model gains 0.1 on the right text, and loses 0.3 on another
_LEAST_SCORE = 0.3
_SHORT = 3  # letters
_TELLING = 6  # words in a row, which a script has twice only if it repeats a passage
_EDGE_EVIDENCE, _MOST_TRIMMED = 4.0, 3  # nats, and phrases
_DISPUTED = (2, 6, 14), (-3, 0, 5)  # letters in a row that a recogniser disputes, and the doubt
_MOST_FALL, _MOST_FALL_IN_PAUSE, _MOST_DOUBT = 20.0, 12.0, 9.0  # nats


class Match(NamedTuple):
    """A script's words that were found, and the spans of frames in which some were read before."""

    runs: list[Run]
    retakes: list[tuple[int, int]]


class Said(NamedTuple):
    """What a recogniser heard between two frames."""

    start: int
    end: int
    text: str


_Item = TypeVar("_Item")


class _Placed(NamedTuple):
    spans: Array
    score: float


class Matcher:
    """One script and one recording."""

    def __init__(
        self, heard: Sound, sound: Array, words: Words, speller: Speller, said: Sequence[Said]
    ) -> None:
        """`sound` has the stretches that are not silent, and `said` what any recogniser heard."""
        self._heard, self._words, self._speller, self._said = heard, words, speller, said
        self._blocks = [*blocks_of(sound, len(heard))]
        self._cepstra = lru_cache(4)(heard.cepstra)
        self._script, self._gaps = speller.script(words, 0, len(words))
        self._provenance = Provenance(speller.name, None, heard.highest_frequency, 0, 0)

    def match(self, reached: Callable[[float], None]) -> Match:
        """Tell `reached` of the share that is done."""
        synthetic, provenance = self._synthetic(), self._provenance
        first = by_phonetics(self._script)
        if synthetic:
            first = by_model(learn_sounds(synthetic, provenance), self._script, _SYNTHETIC_SCALE)
        clips = self._taught() + self._sample(self._search(first, _FIRST_SAMPLE, 0, reached))
        if not clips:
            return Match([], [])
        second = self._learnt(clips, synthetic)
        clips = self._sample(self._search(second, _SAMPLE, _TRUST, reached)) or clips
        blocks = self._each_block(self._blocks, within(reached, 0.1, 0.6))
        phrases = self._follower(self._learnt(clips, synthetic)).follow(blocks, _TRUST)
        if not (clips := self._sample(phrases)):
            return Match([], [])
        model, placed = learn(_enough(clips, synthetic), provenance), {}
        phrases = self._settled(model, phrases)
        for phrase in filter(_fits, phrases):
            with suppress(DataError):
                placed[phrase] = self._place(model, phrase)
            reached(0.6 + 0.4 * phrase.end / len(self._heard))
        passages = _passages(
            phrases, lambda own: own in placed and placed[own].score >= _LEAST_SCORE
        )
        passages = [own for passage in passages if (own := self._trimmed(passage))]
        kept, retakes = _without_retakes(passages, self._words)
        return Match([self._run(passage, placed) for passage in kept], retakes)

    def _learnt(self, clips: list[Clip], synthetic: list[Clip]) -> Acoustics:
        model = learn_sounds(_enough(clips, synthetic), self._provenance)
        return by_model(model, self._script, _LEARNT_SCALE)

    def _each_block(
        self, spans: Sequence[tuple[int, int]], reached: Callable[[float], None]
    ) -> Iterator[Block]:
        for start, end in spans:
            reached(start / len(self._heard))
            yield Block(start, self._cepstra(start, end))

    def _follower(self, acoustics: Acoustics) -> Follower:
        breaks = self._words.breaks
        gaps = Gaps(self._gaps, _PAUSES[breaks], _JUMP_COSTS[breaks])
        return Follower(acoustics, self._script, gaps)

    def _synthetic(self) -> list[Clip]:
        """Have eSpeak NG say passages of the script, in several voices, if it can."""
        clips, analyser = [], analyser_for(RATE, self._heard.highest_frequency)
        for first, last, wave in self._speller.samples(self._words, _SYNTHETIC_WORDS):
            with suppress(DataError):
                samples = resample(*decode(wave, "eSpeak NG's speech"), RATE)
                bits = random_bits(np.arange(len(samples)), first)
                noise = np.cumsum(bits / 2.0**64 - 0.5)
                noise = (
                    noise[4:] - noise[:-4] + np.diff(noise)[3:]
                )  # most of it is low, as a room's
                samples = samples[4:] + noise * _SYNTHETIC_NOISE * samples.std() / noise.std()
                script = self._speller.script(self._words, first, last)[0]
                clips.append(Clip(analyser(samples.astype(np.float32)), script))
        return clips

    def _taught(self) -> list[Clip]:
        """Return some of the recording as clips, with a recogniser's words for their scripts."""
        clips = []
        for said in _scattered(self._said)[:_TAUGHT]:
            with suppress(DataError):
                script = self._speller.script(words := Words.of(said.text), 0, len(words))[0]
                clips.append(Clip(self._frames(said.start, said.end)[0], script))
        return clips

    def _search(
        self, acoustics: Acoustics, frames: int, trust: float, reached: Callable[[float], None]
    ) -> list[Phrase]:
        """Search windows from all over the recording, until so many frames are found."""
        follower, found = self._follower(acoustics), list[Phrase]()
        windows = [[*own] for _, own in groupby(self._blocks, lambda span: span[0] // _WINDOW)]
        for window in _scattered(windows)[: max(_LEAST_WINDOWS, _MOST_TRIED // len(self._words))]:
            blocks = self._each_block(window, within(reached, 0, 0))
            for passage in _passages(follower.follow(blocks, trust), _fits):
                if sum(phrase.gain for phrase in passage) - passage[0].cost > _EVIDENCE:
                    found += passage
            if sum(phrase.end - phrase.start for phrase in found) >= frames:
                break
        return sorted(found)

    def _sample(self, phrases: Sequence[Phrase]) -> list[Clip]:
        """Return phrases from all over the recording as clips, with no wording twice.

        A model would learn a repeated one by rote, and then doubt any that it had not heard.
        """
        clips, pairs, frames = [], set[tuple[str, str]](), 0
        for phrase in _scattered([*filter(_fits, phrases)]):
            own = set(pairwise(["", *self._words.bare[phrase.first : phrase.last]]))
            if frames < _SAMPLE and 2 * len(own - pairs) >= len(own):
                with suppress(DataError):
                    clips.append(self._clip(phrase)[0])
                    pairs, frames = pairs | own, frames + len(clips[-1].cepstra)
        return clips

    def _frames(self, start: int, end: int) -> tuple[Array, Array]:
        """Return the cepstra between two times, less long silences, and the time of each edge."""
        first = bisect_right(self._blocks, start, key=lambda span: span[1])
        blocks = self._blocks[first : bisect_left(self._blocks, (end, 0))]
        times = np.concatenate([np.arange(*block) for block in blocks])
        is_own = (times >= start) & (times < end)
        cepstra = np.concatenate([self._cepstra(*block) for block in blocks])
        return cepstra[is_own], np.append(times[is_own], end)

    def _clip(self, phrase: Phrase) -> tuple[Clip, Array, Array]:
        """Return a phrase as a clip, the gaps before its words, and its frames' times."""
        cepstra, times = self._frames(phrase.start, phrase.end)
        script, gaps = self._speller.script(self._words, phrase.first, phrase.last)
        return Clip(cepstra, script), gaps, times

    def _settled(self, model: Model, phrases: list[Phrase]) -> list[Phrase]:
        """Join two phrases if the aligner, which knows more, has other words at their junction.

        A short word beside a pause is easily given to a breath on its other side.
        """
        settled: list[Phrase] = []
        last = None  # among those, the latest with words, if only pauses have followed it
        for phrase in phrases:
            last = last if phrase.goes_on else None
            if last is not None and _fits(phrase) and not self._parts(model, settled[last], phrase):
                phrase = settled[last].joined(phrase)
                del settled[last:]
            if phrase.last > phrase.first:
                last = len(settled) if _fits(phrase) else None
            settled.append(phrase)
        return settled

    def _parts(self, model: Model, one: Phrase, other: Phrase) -> bool:
        is_clear = self._words.breaks[other.first] > Break.COMMA or not self._is_slight(other.first)
        if is_clear or other.end - one.start > _LONGEST:
            return True
        with suppress(DataError):
            spans = self._place(model, one.joined(other)).spans[one.last - one.first - 1 :]
            return bool(spans[0].mean() < one.end and other.start < spans[1].mean())
        return True

    def _place(self, model: Model, phrase: Phrase) -> _Placed:
        """Align a phrase's words. The search, the aligner and any recogniser add their doubts."""
        clip, gaps, times = self._clip(phrase)
        ends, misfit = ends_and_misfit(model, clip)
        ends = times[np.rint(without_slivers(ends, clip.script)).astype(np.int64)]
        doubt = phrase.fall / 2 + misfit - usual_misfit(model, clip) + self._disputed(phrase)
        score = (1 - np.tanh(1.5 * (doubt / _MOST_DOUBT - 1))) / 2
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
        mark, and beside a short word that could as well be on the other side.
        """

        def is_sure(at: int, gain: float, outer: int, inner: int) -> bool:
            breaks = self._words.breaks
            if at < _MOST_TRIMMED and breaks[outer] <= Break.SPACE and self._is_slight(outer):
                return False
            ends_a_sentence = breaks[outer] >= Break.SENTENCE and breaks[inner] <= Break.SPACE
            return bool(ends_a_sentence or gain >= _EDGE_EVIDENCE + _JUMP_COSTS[breaks[outer]])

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


def blocks_of(sounds: Array, frames: int) -> Iterator[tuple[int, int]]:
    """Yield the parts that are heard as clips, of about one speaker each, without long silences."""
    least, usual, most = _BLOCK_FRAMES
    middles, pauses = (sounds[:-1, 1] + sounds[1:, 0]) // 2, sounds[1:, 0] - sounds[:-1, 1]
    for start, end in joined(np.clip(np.add(sounds, (-_MARGIN, _MARGIN)), 0, frames), 1).tolist():
        while end - start > usual:
            low, near, far = middles.searchsorted([start + least, start + usual, start + most])
            high = min(max(near, min(low + 1, far)), middles.searchsorted(end - least))
            if low >= high and end - start <= most:
                break
            middle = int(middles[low + pauses[low:high].argmax()]) if low < high else start + usual
            yield start, middle
            start = middle
        yield start, end


def _scattered(items: Sequence[_Item]) -> list[_Item]:
    """Put items in an order whose first few, however many are taken, come from all over."""
    return [items[at] for at in np.argsort(np.arange(len(items)) * _GOLDEN % 1)]


def _enough(clips: list[Clip], synthetic: list[Clip]) -> list[Clip]:
    """Add one synthetic voice to a few seconds of speech. More would drown the real one."""
    return clips + synthetic[:1] if sum(len(clip.cepstra) for clip in clips) < _LITTLE else clips


def _fits(phrase: Phrase) -> bool:
    return phrase.last > phrase.first and phrase.fall < _MOST_FALL


def _passages(phrases: Sequence[Phrase], is_good: Callable[[Phrase], bool]) -> list[list[Phrase]]:
    """Group the good phrases that follow each other with nothing but pauses between them."""
    passages: list[list[Phrase]] = []
    is_open = False
    for phrase in phrases:
        if is_good(phrase):
            if not (is_open and phrase.goes_on):
                passages.append([])
            passages[-1].append(phrase)
            is_open = True
        else:
            is_pause = phrase.first == phrase.last and phrase.fall < _MOST_FALL_IN_PAUSE
            is_open = is_open and is_pause and phrase.goes_on
    return passages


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
