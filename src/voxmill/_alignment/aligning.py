"""Aligning one clip with its script, and scoring how well the two fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxmill._alignment.cepstra import DIMENSIONS, FRAMES_A_SECOND, analyser_for
from voxmill._alignment.model import STATES, STAYS, VISITS, Layout, Model
from voxmill._alignment.sounds import Kind, Script
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill.dsp._hmm import Chain, Frames, Gaussians, Posteriors

DOUBTFUL = 0.5  # the score under which a transcript is likelier wrong than right

# Neighbouring frames say much the same, so their log-likelihoods count for only this much.
_SCALE = 0.055
_BAND, _GUIDED_BAND, _WIDE_BAND = 128, 64, 1024  # states. About 40 go by in a second
_MOST_CELLS = 2**26  # of the wide band, which is narrower in a clip of over 11 minutes
_QUIETEST, _OWN_SILENCE = 0.04, 0.3  # the share of frames that is a clip's silence, and its weight
_LEAST_PAUSE, _CLEAR_PAUSE = 3, 6  # frames
_USUAL_SPACE = 0.04  # the most probability of a pause at a space

_IN_CONTEXT = 0.75  # the share of a frame's fit that is by its state in context, and not plain
_WORST_FRAME = 15  # nats, so that a click counts for little
_STRETCHED, _RUSHED = (0.5, 8), (0.3, 10)  # a log ratio of lengths that is free, and nats beyond it
_WINDOWS = 30, 60  # frames
_DOUBTFUL_MISFIT, _MISFIT_SPREAD = 6.5, 2  # nats a frame


class Cues(NamedTuple):
    """What each class of sound is expected to be like, and how surely, while learning starts."""

    means: Array  # (kinds, STATES, CUES)
    variance: float

    def added_to(
        self, means: Array, variances: Array, kinds: Array | int, places: Array | int
    ) -> tuple[Array, Array]:
        own = np.broadcast_to(self.means[kinds, places], (len(means), self.means.shape[2]))
        return np.hstack([means, own]), np.hstack([variances, np.full_like(own, self.variance)])


class Clip:
    """A clip's cepstra with its script, and what the last pass over them found."""

    def __init__(self, cepstra: Array, script: Script) -> None:
        if not script.sounds:
            raise DataError("its text has nothing that is said aloud. Add its words")
        if script.sounds > len(cepstra):
            raise DataError(
                f"its text has {plural(script.sounds, 'sound')}, which cannot be aligned with "
                f"{len(cepstra) / FRAMES_A_SECOND:.2f} s of audio. Check that the two go together"
            )
        self.cepstra, self.script, self.layout = cepstra, script, Layout.of(script)
        self.paused = script.is_gap & (script.kinds != Kind.SPACE)
        loudness, count = cepstra[:, 0], 1 + int(_QUIETEST * len(cepstra))
        self.silence = cepstra[np.argsort(loudness, kind="stable")[:count], :DIMENSIONS].mean(0)

    def note_pauses(self, posteriors: Posteriors) -> None:
        """Have later passes take the gaps to be as they were found, and not as they are written."""
        lengths = np.diff(posteriors.ends[self.layout.lasts], prepend=0)
        self.paused = self.script.is_gap & (lengths > _CLEAR_PAUSE)


class Search:
    """One model's view of one clip."""

    def __init__(self, model: Model, clip: Clip, scale: float, cues: Cues | None = None) -> None:
        self._model, self._clip, self._scale, self._cues = model, clip, scale, cues
        matrix = np.eye(clip.cepstra.shape[1], dtype=np.float32)
        matrix[:DIMENSIONS, :DIMENSIONS] = model.transform
        self.frames = Frames(clip.cepstra, matrix)
        self.plain_rows = model.plain_rows(clip.script, clip.layout)
        # The mixture of pauses, with this clip's own silence, and then all frames.
        silence = np.einsum("i,ij->j", clip.silence, model.transform)
        means = np.vstack([model.pause_means, silence, model.overall[0]])
        variances = np.vstack([model.pause_variances, model.pause_variances[0], model.overall[1]])
        if cues:
            kinds = np.append(np.full(len(means) - 1, Kind.EDGE), Kind.UNKNOWN)
            means, variances = cues.added_to(means, variances, kinds, 0)
        weights = np.log([*model.pause_weights, _OWN_SILENCE, 1])
        found = Gaussians.of(means, variances, weights).everywhere(self.frames)
        likeliest = found[:-1].max(axis=0)
        self.pause = likeliest + np.log(np.exp(np.maximum(found[:-1] - likeliest, -30)).sum(axis=0))
        self._background = np.maximum(likeliest, found[-1])

    def chain(self) -> Chain:
        script, layout = self._clip.script, self._clip.layout
        values = self._model.in_context(script, layout, self.plain_rows, self._clip.paused)
        means, variances = values[:, :DIMENSIONS], self._model.variances[self.plain_rows]
        kinds = script.kinds[layout.units]
        if self._cues:
            means, variances = self._cues.added_to(means, variances, kinds, layout.places)
        visits = np.clip(values[:, VISITS], _LEAST_VISITS[kinds], _MOST_VISITS[kinds])
        stays = np.clip(values[:, STAYS], _LEAST_STAYS[kinds], _MOST_STAYS[kinds])
        return Chain(Gaussians.of(means, variances), visits, stays, layout.is_pause)

    def run(self, chain: Chain) -> Posteriors:
        """Search a narrow band, and only if the path meets its edge a wide one."""
        found = self.within(chain, _BAND)
        if found.is_hemmed_in():
            del found
            width = np.clip(_MOST_CELLS // self.frames.count, 2 * _BAND, _WIDE_BAND)
            return self.within(chain, int(width))
        return found

    def within(self, chain: Chain, width: int, guide: Array | None = None) -> Posteriors:
        return Posteriors(
            chain,
            self.frames,
            pause=self.pause,
            background=self._background,
            scale=self._scale,
            width=width,
            guide=guide,
        )


def _by_kind(usual: float, gaps: float, **others: float) -> Array:
    return np.array([others.get(k.name.lower(), gaps if k <= Kind.EDGE else usual) for k in Kind])


_LEAST_VISITS, _MOST_VISITS = _by_kind(0.1, 0.005), _by_kind(0.995, 0.95, space=_USUAL_SPACE)
_LEAST_STAYS, _MOST_STAYS = _by_kind(1.2, 4), _by_kind(6.7, 100, unknown=30)


@dataclass(frozen=True)
class Alignment:
    """Where a script's units lie in a clip.

    `ends` has the sample at which each ends. A gap with no pause has no length. The `score` runs
    from 0, for a text that is plainly not what is said, to 1.
    """

    script: Script
    ends: Array
    score: float

    def durations(self, centres: Array) -> Array:
        """Count each token's frames, given the samples on which frames are centred.

        A frame belongs to the unit that holds its centre. But each token that has a sound is given
        one frame at least, if there are enough.
        """
        script, frames = self.script, len(centres)
        counts = np.diff(centres.searchsorted(self.ends[:-1]), prepend=0, append=frames)
        ends = np.bincount(script.tokens, counts, script.token_count).cumsum().astype(np.int64)
        least = (np.bincount(script.tokens, ~script.is_gap, script.token_count) > 0).cumsum()
        if least[-1] <= frames:
            ends = least + np.maximum.accumulate(np.clip(ends - least, 0, frames - least[-1]))
        return np.diff(ends, prepend=0).astype(np.int32)


def align(model: Model, samples: Array, rate: int, script: Script) -> Alignment:
    """Align a clip, or raise DataError.

    A first pass finds the pauses. A second, close to its path, knows which sounds they part.
    """
    analyser = analyser_for(rate, model.provenance.highest_frequency)
    clip = Clip(analyser(samples), script)
    search = Search(model, clip, _SCALE)
    found = search.run(search.chain())
    if not found.has_path:
        raise DataError("its text cannot be aligned with its audio. Check that the two go together")
    clip.note_pauses(found)
    chain = search.chain()
    if (second := search.within(chain, _GUIDED_BAND, guide=found.path)).has_path:
        found = second
    ends = _without_slivers(found.ends[clip.layout.lasts], script) * analyser.hop
    ends[ends >= ends[-1]] = len(samples)
    return Alignment(script, ends, _score(model, clip, search, chain, found))


def _without_slivers(ends: Array, script: Script) -> Array:
    """Give a gap that is too short for a pause to its neighbours. Before a stop, it is closure."""
    ends, starts = ends.copy(), np.append(0, ends[:-1])
    is_sliver = script.is_gap & (ends - starts < _LEAST_PAUSE)
    inner = 1 + np.flatnonzero(is_sliver[1:-1])
    is_closure = np.isin(script.kinds[inner + 1], (Kind.STOP, Kind.VOICED_STOP))
    middles = np.where(is_closure, starts[inner], (starts[inner] + ends[inner]) / 2)
    ends[inner - 1] = ends[inner] = middles
    if is_sliver[0]:
        ends[0] = 0
    if is_sliver[-1]:
        ends[-2] = ends[-1]
    return ends


def _score(model: Model, clip: Clip, search: Search, chain: Chain, found: Posteriors) -> float:
    """Score the worst stretch of a clip, since a few wrong words are lost in a mean.

    A frame's *misfit* is how much likelier it is as the best of all plain sounds than as its own,
    with more for a sound that is far longer or shorter than the clip's pace would have it.
    """
    layout, path, frames = clip.layout, found.path, search.frames
    kinds, pause = clip.script.kinds, search.pause[: frames.count]
    plain = model.plain_gaussians.everywhere(frames)[:, : frames.count]
    best = np.maximum(pause, plain[STATES * Kind.VOWEL :].max(axis=0))
    own = (1 - _IN_CONTEXT) * plain[search.plain_rows[path], np.arange(frames.count)]
    own += _IN_CONTEXT * chain.gaussians.along(frames, path)
    misfit = np.minimum(best - np.where(layout.is_pause[path], pause, own), _WORST_FRAME)

    is_timed = (kinds >= Kind.VOWEL) & (kinds != Kind.UNKNOWN)
    lengths = np.diff(found.ends[layout.lasts], prepend=0)
    ratios = np.log(np.maximum(lengths, 0.5) / np.bincount(layout.units, chain.stays))
    if is_timed.any():
        ratios = (ratios - np.median(ratios[is_timed])) * is_timed
        timing = sum(
            nats * np.maximum(sign * ratios - free, 0)
            for sign, (free, nats) in ((1, _STRETCHED), (-1, _RUSHED))
        )
        misfit = misfit + np.asarray(timing)[layout.units[path]]
    misfit[kinds[layout.units[path]] == Kind.UNKNOWN] = 0
    totals = np.append(0, misfit.cumsum())
    windows = [min(window, frames.count) for window in _WINDOWS]
    worst = np.mean([(totals[n:] - totals[:-n]).max() / n for n in windows])
    return float(1 - np.tanh((worst - _DOUBTFUL_MISFIT) / _MISFIT_SPREAD / 2)) / 2
