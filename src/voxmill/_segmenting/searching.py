"""Searching a recording for a script, with a model of its sounds that is learnt on the way.

A first model knows nothing of the recording, so it cannot talk itself into a wrong script. What it
finds teaches a second, and what that finds teaches the one that goes through the whole recording.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from voxmill._alignment import following
from voxmill._alignment.cepstra import FRAMES_A_SECOND, analyser_for
from voxmill._alignment.following import Acoustics, Block, Follower, Gaps, Phrase
from voxmill._alignment.model import Model, Provenance
from voxmill._alignment.search import Clip
from voxmill._alignment.training import learn, learn_sounds
from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import random_bits
from voxmill._base.progress import within
from voxmill._base.spans import joined
from voxmill._segmenting.listening import RATE, Sound
from voxmill._segmenting.scripts import Words
from voxmill._segmenting.spelling import Speller
from voxmill.dsp._resample import resample

# For each `Break`: the probability of a pause there, and the nats of a jump from or to there.
_PAUSES = np.array([0.003, 0.02, 0.6, 0.8, 0.97, 0.99, 0.9])
JUMP_COSTS = np.array([9.0, 5, 2, 1, 0, 0, 0])

_SECOND = FRAMES_A_SECOND
_MARGIN = 25  # frames of silence that are heard around any sound
_BLOCK_FRAMES = 150, 1000, 3000  # the least, the most if it has a pause, and the most
_WINDOW = 60 * _SECOND  # that is searched at once, for a sample
_LEAST_WINDOWS, _MOST_TRIED = 6, 1_000_000  # that are searched; or more, up to so many words in all
_FIRST_SAMPLE, _SAMPLE, _LITTLE = 150 * _SECOND, 400 * _SECOND, 10 * _SECOND
_TAUGHT = 10  # of a recogniser's transcripts
_SYNTHETIC_WORDS = 60  # for each voice
_SYNTHETIC_NOISE, _ROOM = 10 ** (-25 / 20), (2, 1, 1, 1)  # its level, and a filter that dulls it
_GOLDEN = 0.618034

# Of log-likelihoods, since neighbouring frames say much the same, the more so to a poor model.
_SYNTHETIC_SCALE, _LEARNT_SCALE = 0.028, 0.1
_TRUST = 0.05  # nats a frame. A learnt model gains 0.1 on the right text, and loses 0.3 on another
_EVIDENCE = 8.0  # nats, which a wrong text has once in 3,000 tries
_MOST_FALL, _MOST_FALL_IN_PAUSE = 20.0, 12.0  # nats
_COMPARED, _COMPARED_FRAMES = 60, (50, 600)  # spans, and the least and most that is heard of each

_Item = TypeVar("_Item")


class Said(NamedTuple):
    """What a recogniser heard between two frames."""

    start: int
    end: int
    text: str


class Searcher:
    """One script and one recording."""

    def __init__(
        self, heard: Sound, sound: Array, words: Words, speller: Speller, said: Sequence[Said]
    ) -> None:
        """`sound` has the stretches that are not silent, and `said` what any recogniser heard."""
        self._heard, self.words, self._speller, self.said = heard, words, speller, said
        self._blocks = [*blocks_of(sound, len(heard))]
        self._cepstra = lru_cache(4)(heard.cepstra)
        self._script, self._gaps = speller.script(words, 0, len(words))
        self._provenance = Provenance(speller.name, None, heard.highest_frequency, 0, 0)

    def search(self, reached: Callable[[float], None]) -> list[Phrase]:
        """Return the phrases of the whole recording. Tell `reached` of the share that is done."""
        waiting = within(reached, 0, 0)
        clips = self._taught() + self._sample(
            self._in_windows(self._first, _FIRST_SAMPLE, 0, waiting)
        )
        if not clips:
            return []
        found = self._in_windows(self._learnt(clips), _SAMPLE, _TRUST, waiting)
        follower = self._learnt(self._sample(found) or clips)
        return follower.follow(self._each_block(self._blocks, reached), _TRUST)

    def aligner(self, phrases: Sequence[Phrase]) -> Model | None:
        """Learn a whole model, with the sounds' contexts, if any of the phrases fit."""
        clips = self._sample(phrases)
        return learn(self._enough(clips), self._provenance) if clips else None

    def leads(self, spans: Array, firsts: Array) -> Array:
        """Return by how many nats each of some spans fits its own words better than others.

        That tells a text that is hard to hear from a wrong one, though both lose to any speech.
        """
        leads, (least, most), count = [], _COMPARED_FRAMES, len(self.words)
        for at in _scattered(np.flatnonzero(np.diff(firsts)).tolist())[:_COMPARED]:
            start, end = spans[at].tolist()
            cepstra = self._frames(start, min(end, start + most))[0]
            if len(cepstra) >= least:
                starts = (firsts[at] + count * np.arange(4) // 5) % count
                own, *others = self._first.gains_from(starts, cepstra)
                leads.append(own - np.mean(others))
        return np.array(leads)

    @cached_property
    def _first(self) -> Follower:
        if not self._synthetic:
            return self._follower(following.by_phonetics(self._script))
        model = learn_sounds(self._synthetic, self._provenance)
        return self._follower(following.by_model(model, self._script, _SYNTHETIC_SCALE))

    def _learnt(self, clips: list[Clip]) -> Follower:
        model = learn_sounds(self._enough(clips), self._provenance)
        return self._follower(following.by_model(model, self._script, _LEARNT_SCALE))

    def _enough(self, clips: list[Clip]) -> list[Clip]:
        """Add one synthetic voice to a few seconds of speech. More would drown the real one."""
        is_little = sum(len(clip.cepstra) for clip in clips) < _LITTLE
        return clips + self._synthetic[:1] if is_little else clips

    def _each_block(
        self, spans: Sequence[tuple[int, int]], reached: Callable[[float], None]
    ) -> Iterator[Block]:
        for start, end in spans:
            reached(start / len(self._heard))
            yield Block(start, self._cepstra(start, end))

    def _follower(self, acoustics: Acoustics) -> Follower:
        breaks = self.words.breaks
        gaps = Gaps(self._gaps, _PAUSES[breaks], JUMP_COSTS[breaks])
        return Follower(acoustics, self._script, gaps)

    @cached_property
    def _synthetic(self) -> list[Clip]:
        """Have eSpeak NG say passages of the script, in several voices, if it can."""
        clips, analyser = [], analyser_for(RATE, self._heard.highest_frequency)
        for seed, (script, wave) in enumerate(self._speller.samples(self.words, _SYNTHETIC_WORDS)):
            with suppress(DataError):
                samples = resample(*decode(wave, "eSpeak NG's speech"), RATE)
                white = random_bits(np.arange(len(samples)), seed) / 2.0**64 - 0.5
                noise = np.convolve(white, _ROOM, "same")
                samples = samples + noise * _SYNTHETIC_NOISE * samples.std() / noise.std()
                clips.append(Clip(analyser(samples.astype(np.float32)), script))
        return clips

    def _taught(self) -> list[Clip]:
        """Return some of the recording as clips, with a recogniser's words for their scripts."""
        clips = []
        for said in _scattered(self.said)[:_TAUGHT]:
            with suppress(DataError):
                script = self._speller.script(words := Words.of(said.text), 0, len(words))[0]
                clips.append(Clip(self._frames(said.start, said.end)[0], script))
        return clips

    def _in_windows(
        self, follower: Follower, frames: int, trust: float, reached: Callable[[float], None]
    ) -> list[Phrase]:
        """Search windows from all over the recording, until so many frames are found."""
        found: list[Phrase] = []
        windows = [[*own] for _, own in groupby(self._blocks, lambda span: span[0] // _WINDOW)]
        for window in _scattered(windows)[: max(_LEAST_WINDOWS, _MOST_TRIED // len(self.words))]:
            blocks = self._each_block(window, reached)
            for passage in passages_of(follower.follow(blocks, trust), fits):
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
        for phrase in _scattered([*filter(fits, phrases)]):
            own = set(pairwise(["", *self.words.bare[phrase.first : phrase.last]]))
            if frames < _SAMPLE and 2 * len(own - pairs) >= len(own):
                with suppress(DataError):
                    clips.append(self.clip(phrase)[0])
                    pairs, frames = pairs | own, frames + len(clips[-1].cepstra)
        return clips

    def _frames(self, start: int, end: int) -> tuple[Array, Array]:
        """Return the cepstra between two times, less long silences, and the time of each edge."""
        first = bisect_right(self._blocks, start, key=lambda span: span[1])
        blocks = self._blocks[first : bisect_left(self._blocks, (end, 0))]
        if not blocks:
            return np.zeros((0, 0), np.float32), np.array([end])
        times = np.concatenate([np.arange(*block) for block in blocks])
        is_own = (times >= start) & (times < end)
        cepstra = np.concatenate([self._cepstra(*block) for block in blocks])
        return cepstra[is_own], np.append(times[is_own], end)

    def clip(self, phrase: Phrase) -> tuple[Clip, Array, Array]:
        """Return a phrase as a clip, the gaps before its words, and its frames' times."""
        cepstra, times = self._frames(phrase.start, phrase.end)
        script, gaps = self._speller.script(self.words, phrase.first, phrase.last)
        return Clip(cepstra, script), gaps, times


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


def fits(phrase: Phrase) -> bool:
    return phrase.last > phrase.first and phrase.fall < _MOST_FALL


def passages_of(phrases: Sequence[Phrase], is_good: Callable[[Phrase], bool]) -> list[list[Phrase]]:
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
