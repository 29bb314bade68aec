"""Aligning one clip with its script, and scoring how well the two fit."""

from dataclasses import dataclass

import numpy as np

from voxmill._alignment.cepstra import analyser_for
from voxmill._alignment.model import STATES, Model, find
from voxmill._alignment.search import Clip, Search
from voxmill._alignment.sounds import Kind, Script
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill.dsp._hmm import Chain, Posteriors

DOUBTFUL = 0.5  # the score under which a transcript deserves a look
MISMATCHED = "Check that the list pairs each clip with its own text, as it is said."

# Neighbouring frames say much the same, so their log-likelihoods count for only this much.
_SCALE = 0.055
_GUIDED_BAND = 64  # states
_LEAST_PAUSE = 3  # frames

_IN_CONTEXT = 0.75  # the share of a frame's fit that is by its state in context, and not plain
_WORST_FRAME = 15  # nats, so that a click counts for little
_STRETCHED, _RUSHED = (0.5, 8), (0.3, 15)  # a log ratio of lengths that is free, and nats beyond it
_WINDOWS = 30, 60  # frames
_DOUBTFUL_RATIO, _DOUBTFUL_MARGIN = 1.3, 4  # to the usual misfit, and nats a frame beyond that
_LEAST_LIMIT = 6
_TRUST = (1.05, 1.3), (0.1, 1)  # by how many times worse wrong texts fit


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
    """Align a clip, or raise DataError."""
    analyser = analyser_for(rate, model.provenance.highest_frequency)
    clip = Clip(analyser(samples), script)
    ends, misfit = ends_and_misfit(model, clip)
    ends = without_slivers(ends, script) * analyser.hop
    ends[ends >= ends[-1]] = len(samples)
    return Alignment(script, ends, _score(model, clip, misfit))


def _score(model: Model, clip: Clip, misfit: float) -> float:
    """Put a misfit on a scale on which the usual one has 0.95, and a doubtful one 0.5."""
    usual = usual_misfit(model, clip)
    limit = max(_LEAST_LIMIT, _DOUBTFUL_RATIO * usual + _DOUBTFUL_MARGIN)
    return best_score(model) * float(1 - np.tanh(1.5 * (misfit - limit) / (limit - usual))) / 2


def usual_misfit(model: Model, clip: Clip) -> float:
    """A model fits the clips that taught it better than others, the more so if they are few."""
    seen, new, _ = model.misfits.tolist()
    return float(seen if find(model.heard, np.array([clip.key], np.uint64))[0] >= 0 else new)


def best_score(model: Model) -> float:
    """Return 1, or less for a model that fits wrong texts about as well as right ones."""
    _, new, wrong = model.misfits.tolist()
    return float(np.interp(wrong / max(new, 1), *_TRUST))


def ends_and_misfit(model: Model, clip: Clip) -> tuple[Array, float]:
    """Return the time, in frames, at which each unit ends, and how badly the worst stretch fits.

    A first pass finds the pauses. A second, close to its path, knows which sounds they part.
    """
    search = Search(model, clip, _SCALE)
    chain = search.chain()
    found = search.run(chain)
    if not found.has_path:
        raise DataError("its text cannot be aligned with its audio. Check that the two go together")
    if clip.note_pauses(found):
        chain = search.chain()
        if (second := search.within(chain, _GUIDED_BAND, guide=found.path)).has_path:
            found = second
    return found.ends[clip.layout.lasts], _misfit(model, clip, search, chain, found)


def without_slivers(ends: Array, script: Script) -> Array:
    """Give a gap that is too short for a pause to its neighbours. Before a stop, it is closure."""
    ends, starts = ends.copy(), np.append(0, ends[:-1])
    is_sliver = script.is_gap & (ends - starts < _LEAST_PAUSE)
    inner = 1 + np.flatnonzero(is_sliver[1:-1])
    after = script.kinds[inner + 1]
    is_closure = (after == Kind.STOP) | (after == Kind.VOICED_STOP)
    middles = np.where(is_closure, starts[inner], (starts[inner] + ends[inner]) / 2)
    ends[inner - 1] = ends[inner] = middles
    if is_sliver[0]:
        ends[0] = 0
    if is_sliver[-1]:
        ends[-2] = ends[-1]
    return ends


def _misfit(model: Model, clip: Clip, search: Search, chain: Chain, found: Posteriors) -> float:
    """Return nats a frame over the worst stretch, since a few wrong words are lost in a mean.

    A frame's misfit is how much likelier it is as the best of all plain sounds than as its own,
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
    return float(np.mean([(totals[n:] - totals[:-n]).max() / n for n in windows]))
