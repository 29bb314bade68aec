"""Following a script through its recording, where each may have passages that the other lacks.

Paths go through the script's sounds within a beam. At each *junction*, which is a pause, one may
jump to another word, or leave the script until a later junction, at a cost. While it is away its
gain stands still, since any speech fits the loop of all sounds (see `dsp/_beam.py`). So the best
path takes the script only where that fits better than any speech would.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from voxmill._alignment.cepstra import CUES, DIMENSIONS, FRAMES_A_SECOND
from voxmill._alignment.model import STATES, Layout, Model, find
from voxmill._alignment.search import Hearing, silence_of, timings
from voxmill._alignment.sounds import Kind, Script
from voxmill._alignment.training import CUE_VARIANCE, cue_means, first_values
from voxmill._base.arrays import Array
from voxmill._base.spans import runs
from voxmill.dsp._beam import Beam, Loop, Tokens
from voxmill.dsp._hmm import Frames, Gaussians

_CUE_SCALE = 0.07  # of log-likelihoods, since neighbouring frames say much the same
_FLOOR = 0.01  # of a frame's likeliest state, so that a click rules no path out
_PAUSE_STAY = 15  # frames
_PAUSE_IN_WORD = 0.05  # its probability, as between the words of a number
_LEAST_JUNCTION = 6  # frames

# In nats. A jump costs more by the logarithm of its length.
_BEAM, _AWAY, _JUMP, _BACKWARDS = 30.0, 6.0, 3.0, 3.0
_ON_COURSE = 0.02  # a frame. With less, the path may belong farther off
_MOST_ACTIVE = 20_000
_NEAR, _FAR = 12, 400  # words
_LOST = 3 * FRAMES_A_SECOND  # frames away from the script, after which a path is lost
_WORDS_A_FRAME = 4  # that searches of it all may try, so that time stays in proportion
_WORD_BITS = 24  # of a link, under the number of a record


class Acoustics(NamedTuple):
    """A model of the plain sounds of one script. Sound 0 is a pause."""

    sounds: Array  # of the script's units
    visits: Array  # (STATES, sounds)
    stays: Array
    is_unknown: Array  # of the states: those of a digit or a sign, which may be any sound
    likelihoods: Callable[[Array], Array]  # from cepstra to their scaled logs, (states, frames)


def by_phonetics(script: Script) -> Acoustics:
    """Return what is known before anything is learnt: the three cues of each class of sound."""
    kinds, sounds = np.unique(np.where(script.is_gap, 0, script.kinds), return_inverse=True)
    rows = STATES * kinds + np.arange(STATES)[:, None]
    means = cue_means().reshape(-1, CUES)[rows.ravel()]
    gaussians = Gaussians.of(means, np.full_like(means, CUE_VARIANCE))

    def likelihoods(cepstra: Array) -> Array:
        frames = Frames(np.ascontiguousarray(cepstra[:, DIMENSIONS:]), np.eye(CUES))
        return _CUE_SCALE * gaussians.everywhere(frames)

    return _acoustics(sounds, first_values()[rows.ravel()], kinds, likelihoods)


def by_model(model: Model, script: Script, scale: float) -> Acoustics:
    known = find(model.names, script.names)
    is_taught = np.isin(script.kinds, script.kinds[known >= 0]) | script.is_gap
    kinds = np.where(is_taught, script.kinds, Kind.UNKNOWN)
    plain = np.where(script.is_gap, 0, np.where(known < 0, kinds, len(Kind) + known))
    used, firsts, sounds = np.unique(plain, True, True)
    rows = (STATES * used + np.arange(STATES)[:, None]).ravel()
    gaussians = Gaussians(*(each[rows] for each in model.plain_gaussians))

    def likelihoods(cepstra: Array) -> Array:
        heard = Hearing(model, cepstra, silence_of(cepstra))
        found = gaussians.everywhere(heard.frames)
        found[:: len(used)] = heard.pause
        return scale * found

    return _acoustics(sounds, model.values[rows], kinds[firsts], likelihoods)


def _acoustics(
    sounds: Array, values: Array, kinds: Array, likelihoods: Callable[[Array], Array]
) -> Acoustics:
    visits, stays = (a.reshape(STATES, -1) for a in timings(values, np.tile(kinds, STATES)))
    visits[:, 0], stays[:, 0] = np.arange(STATES) == 0, _PAUSE_STAY
    return Acoustics(sounds, visits, stays, np.tile(kinds == Kind.UNKNOWN, STATES), likelihoods)


class Phrase(NamedTuple):
    """Words that were found between two junctions, which are frames."""

    start: int
    end: int
    first: int
    last: int  # the word after them. It is `first` in a pause
    gain: float
    fall: float  # the most that was lost on the way, which words that are not said cause
    goes_on: bool  # from the phrase before, with no jump and no time away
    cost: float  # of any jump to it, which is not in its gain

    def joined(self, later: "Phrase") -> "Phrase":
        gain, fall = self.gain + later.gain, max(self.fall, later.fall)
        return self._replace(end=later.end, last=later.last, gain=gain, fall=fall)


class Gaps(NamedTuple):
    """What is before each of a script's words, and after the last."""

    units: Array
    pauses: Array  # the probability of one there
    costs: Array  # in nats, of a jump from there or to there


class Block(NamedTuple):
    """A part of a recording, which starts and ends in a pause if it can."""

    start: int
    cepstra: Array


class _Records(NamedTuple):
    """The paths that were between two words at one junction. A word of -1 is away."""

    frame: int
    words: Array
    links: Array  # each is a record at an earlier junction, and the word that it went on with
    gains: Array


class _Source(NamedTuple):
    """A path that jumps start from."""

    gain: float
    record: int
    word: int


class _Step(NamedTuple):
    """The frames after a junction: the first, where jumps came from, and the best path's fall."""

    start: int
    source: _Source
    fall: float


class Follower:
    """One script under one model."""

    def __init__(self, acoustics: Acoustics, script: Script, gaps: Gaps) -> None:
        layout, count = Layout.of(script), acoustics.visits.shape[1]
        self._acoustics, self.costs = acoustics, gaps.costs
        pauses = _PAUSE_IN_WORD * script.is_gap
        pauses[gaps.units] = gaps.pauses
        columns = layout.places * count + acoustics.sounds[layout.units]
        visits = np.where(layout.is_pause, pauses[layout.units], acoustics.visits.ravel()[columns])
        self.beam = Beam(columns, visits, acoustics.stays.ravel()[columns])
        self.gaps = layout.lasts[gaps.units]
        following = _following(acoustics.sounds, pauses, count)
        self._loop = Loop(acoustics.visits, acoustics.stays, following)

    def follow(self, blocks: Iterable[Block], trust: float = 0) -> list[Phrase]:
        """Return the best path's phrases. A frame away from the script costs its `trust`."""
        paths = _Paths(self, trust)
        for start, end, emissions in self._steps(blocks):
            paths.step(start, end, emissions)
        return paths.best()

    def gains_from(self, words: Array, cepstra: Array) -> list[float]:
        """Return the gain of some frames, if they start at each of these words, or beside it."""
        emissions = np.vstack([own for _, _, own in self._steps([Block(0, cepstra)])])[:-1]
        gains = []
        for word in words.tolist():
            states = self.gaps[max(0, word - 1) : word + 2]
            tokens = Tokens(states, np.zeros(len(states)), states)
            gains.append(self.beam.advance(tokens, emissions, beam=_BEAM, most=_MOST_ACTIVE)[1][-1])
        return gains

    def _emissions(self, cepstra: Array) -> Array:
        """An unknown sound takes the others' mean. Its own vague Gaussian would outbid them all."""
        logs, is_unknown = self._acoustics.likelihoods(cepstra), self._acoustics.is_unknown
        logs[is_unknown] = -np.inf
        ratios = np.exp(np.maximum(logs - logs.max(axis=0), -30)) + np.float32(_FLOOR)
        ratios[is_unknown] = ratios.mean(axis=0)
        return np.ascontiguousarray(ratios[:, : len(cepstra)].T)

    def _steps(self, blocks: Iterable[Block]) -> Iterator[tuple[int, int, Array]]:
        """Yield the frames from each junction to the next, with their ratios to the loop."""
        last = None
        for block in blocks:
            count = len(block.cepstra)
            emissions = self._emissions(block.cepstra)
            pauses = runs(self._loop.divide(emissions) > 0.5)
            is_inner = (pauses[:, 0] > 0) & (pauses[:, 1] < count)
            middles = pauses[is_inner & (np.diff(pauses)[:, 0] >= _LEAST_JUNCTION)].sum(axis=1) // 2
            for start, end in pairwise([0, *middles.tolist(), count]):
                if last:
                    yield last
                last = block.start + start, block.start + end, emissions[start:end]
        if last:  # a recording may end with its last word, so it is given a pause
            yield last[0], last[1], np.vstack([last[2], np.eye(1, last[2].shape[1], dtype="f")])


def _following(sounds: Array, pauses: Array, count: int) -> Array:
    """Return how often each sound follows each other, where a gap is a pause or is passed over."""
    counts = np.zeros((count, count))
    np.add.at(counts, (sounds[:-1], sounds[1:]), np.where(sounds, 1, pauses)[:-1])
    gaps = 1 + np.flatnonzero(sounds[1:-1] == 0)
    np.add.at(counts, (sounds[gaps - 1], sounds[gaps + 1]), 1 - pauses[gaps])
    np.add.at(counts, (sounds[gaps - 1], sounds[gaps]), pauses[gaps] - 1)
    counts += 10 * counts.sum(axis=0) / counts.sum()  # so that a short script is not learnt by rote
    return np.asarray(counts / counts.sum(axis=1, keepdims=True))


class _Paths:
    """The paths that are alive, and records of the junctions that they came through."""

    def __init__(self, follower: Follower, trust: float) -> None:
        self._follower, self._trust = follower, trust
        nothing = np.zeros(0, np.int64)
        self._tokens = Tokens(nothing, np.zeros(0), nothing)
        self._records: list[_Records] = []
        self._firsts = [0]  # the number of each junction's first record
        self._steps: list[_Step] = []
        # The best path that is away from the script: its gain, its link, and the word that it left.
        self._away, self._away_link, self._left = 0.0, -1, 0
        self._frame, self._lost, self._credit = 0, _LOST, 4 * len(follower.gaps)

    def step(self, start: int, end: int, emissions: Array) -> None:
        """Go from a junction to the next. Far jumps are tried only if the near ones fail."""
        source, words = self._junction(), len(self._follower.gaps)
        before, lost = source.gain, self._lost + len(emissions)
        self._away -= self._trust * len(emissions)
        self._credit += _WORDS_A_FRAME * len(emissions)
        tokens, gains = self._advance(source, _NEAR, emissions)
        if gains[-1] - before < _ON_COURSE * len(emissions):
            tokens, gains = self._advance(source, _FAR, emissions)
        needed = words if lost >= _LOST else 2 * words  # so that some is left for when it is lost
        if gains[-1] < self._away and words > _FAR and self._credit >= needed:
            tokens, gains = self._advance(source, words, emissions)
            self._credit -= words
        self._lost = lost if gains[-1] < self._away + _AWAY / 2 else 0
        self._steps.append(_Step(start, source, _fall(gains)))
        self._tokens, self._frame = tokens, end

    def _junction(self) -> _Source:
        """Record the paths that are at a junction, and return the best one to jump from."""
        follower, (states, gains, links) = self._follower, self._tokens
        words = find(follower.gaps, states)
        at, number = np.flatnonzero(words >= 0), self._firsts[-1]
        own = (words[at], -1), (links[at], self._away_link), (gains[at], self._away)
        self._records.append(_Records(self._frame, *(np.append(*each) for each in own)))
        self._firsts.append(number + len(at) + 1)
        links[at] = (number + np.arange(len(at))) << _WORD_BITS | words[at]
        away = _Source(self._away, number + len(at), self._left)
        if not len(at):
            return away
        leaving = gains[at] - follower.costs[words[at]]
        best = int(leaving.argmax())
        source = _Source(float(leaving[best]), number + best, int(words[at[best]]))
        if source.gain - _AWAY > self._away:
            self._away, self._left = source.gain - _AWAY, source.word
            self._away_link = source.record << _WORD_BITS
        return max(away, source)

    def _advance(self, source: _Source, reach: int, emissions: Array) -> tuple[Tokens, Array]:
        """Go on with the paths that are alive, and with jumps to the words within `reach`."""
        follower, (gain, record, word) = self._follower, source
        words = np.arange(max(0, word - reach), min(len(follower.gaps), word + reach + 1))
        gains = gain - self._costs(word, words)
        jumps = Tokens(follower.gaps[words], gains, record << _WORD_BITS | words)
        tokens = Tokens(*map(np.append, self._tokens, jumps))
        least, most = self._away - _BEAM + _AWAY, _MOST_ACTIVE + 3 * len(words)
        return follower.beam.advance(tokens, emissions, beam=_BEAM, most=most, least=least)

    def _costs(self, word: int, targets: Array) -> Array:
        costs = _JUMP + np.log1p(np.abs(targets - word)) + _BACKWARDS * (targets < word)
        return np.asarray(np.where(targets == word, 0, costs) + self._follower.costs[targets])

    def best(self) -> list[Phrase]:
        """Trace back the path that is best at the end."""
        phrases, number = [], self._junction().record
        while number >= 0:
            junction, (last, link, gain) = self._record(number)
            number, first = divmod(link, 1 << _WORD_BITS)
            if last < 0:
                continue
            earlier, (word, _, before) = self._record(number)
            step, *later = self._steps[earlier:junction]
            cost = 0.0
            if word != first:
                jump = float(self._costs(step.source.word, np.array(first)))
                cost = before - step.source.gain + jump
            # Until a jump has paid for itself, the best path is the failing one that it replaces.
            fall = max([step.fall - cost, 0, *(each.fall for each in later)])
            frames, own = (step.start, self._records[junction].frame), float(gain - before + cost)
            phrases.append(
                Phrase(*frames, first, last, own, float(fall), word == first, float(cost))
            )
        return phrases[::-1]

    def _record(self, number: int) -> tuple[int, tuple[int, int, float]]:
        """Return a record's junction, and its word, link and gain."""
        junction = bisect_right(self._firsts, number) - 1
        (_, words, links, gains), at = self._records[junction], number - self._firsts[junction]
        return junction, (int(words[at]), int(links[at]), float(gains[at]))


def _fall(gains: Array) -> float:
    gains = np.maximum(gains, -1e4)
    return float((np.maximum.accumulate(gains) - gains).max())
