"""Learning a model from clips and their scripts, by expectation-maximisation.

The start is not flat. Each class of sound is expected to be as phonetics describes it, loud or
quiet in three bands, which tells pauses, vowels and fricatives apart in the first pass. Those cues
then fade, while the model gains detail: classes, then sounds, then their contexts.
"""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voxmill._alignment.aligning import ends_and_misfit
from voxmill._alignment.cepstra import CUES, DIMENSIONS, FRAMES_A_SECOND
from voxmill._alignment.model import STATES, STAYS, VALUES, VISITS, Model, Provenance, contexts
from voxmill._alignment.search import Clip, Cues, Search
from voxmill._alignment.sounds import Kind
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.threads import run_in_order
from voxmill.dsp._hmm import Statistics, fit_terms, sum_of_terms
from voxmill.dsp._projection import Projection

# What each pass learns, and whether it then whitens the frames afresh.
_CLASSES, _SOUNDS, _CONTEXTS = range(3)
_PASSES = [(_CLASSES, False)] * 3 + [(_SOUNDS, False), (_SOUNDS, True)] * 2
_PASSES += [(_CONTEXTS, False), (_CONTEXTS, True)] * 2 + [(_CONTEXTS, False)] * 5
PASSES = len(_PASSES)
_ANNEALED = 8  # passes, over which the likelihoods' scale rises and the cues fade
_FIRST_SCALE, _LAST_SCALE = 0.03, 0.085
CUE_VARIANCE = 0.025
_PAUSES_FOUND = 6  # passes, after which a gap is a pause if it was found to be one

# Each class's cues, for its three states or for all: voicing, formants and friction, from 0 to 1.
_CUES = {
    Kind.VOWEL: [(0.92, 0.83, 0.6)],
    Kind.APPROXIMANT: [(0.88, 0.68, 0.42)],
    Kind.NASAL: [(0.88, 0.55, 0.32)],
    Kind.SIBILANT: [(0.4, 0.5, 0.88)],
    Kind.VOICED_SIBILANT: [(0.58, 0.48, 0.8)],
    Kind.FRICATIVE: [(0.35, 0.38, 0.52)],
    Kind.VOICED_FRICATIVE: [(0.68, 0.48, 0.4)],
    Kind.ASPIRATE: [(0.5, 0.55, 0.48)],
    Kind.STOP: [(0.45, 0.33, 0.25), (0.28, 0.3, 0.35), (0.42, 0.52, 0.55)],
    Kind.VOICED_STOP: [(0.68, 0.42, 0.3), (0.55, 0.3, 0.22), (0.7, 0.55, 0.48)],
    Kind.OTHER: [(0.7, 0.6, 0.5)],
    Kind.UNKNOWN: [(0.7, 0.6, 0.5)],
}
_SILENCE = [(0.1, 0.1, 0.1)]
# The probability that a state is visited, and its mean stay in frames, before any is learnt.
_TIMINGS = {
    Kind.SPACE: (0.04, 10),
    Kind.PUNCTUATION: (0.6, 10),
    Kind.EDGE: (0.5, 10),
    Kind.VOWEL: (0.98, 3),
    Kind.UNKNOWN: (0.98, 10),
}
_CONSONANT_TIMING = 0.98, 2.3
_PAUSE_STAY = 0.7  # of the mean: most pauses are shorter than that

# How many frames' worth of doubt holds each term at 0: the class, the sound, and its `contexts`.
_MEAN_RIDGES = 1, 8, 20, 23, 23, 45, 45, 22, 22, 22
_VARIANCE_RIDGE = 45
_VISIT_RIDGE, _STAY_RIDGE = 12, 36  # these count states
_PAUSE_RIDGE, _COVARIANCE_RIDGE = 120, 100
_LEAST_VARIANCE = 0.1  # of the pooled one
_PAUSE_GAUSSIANS, _PAUSE_ROUNDS = 3, 2
_CLIPS_IN_TASK = 16
_FOLDS = 5
_LEAST_MEASURED, _MOST_MEASURED = 20, 200  # clips, which set the scale of scores


class _Heard(NamedTuple):
    """What one pass found in one clip."""

    clip: Clip
    statistics: Statistics
    pauses: Array  # the frames that may be in one
    pause_weights: Array
    scatter: Array | None  # of the frames of speech, if the pass whitens


def learn(
    clips: Sequence[Clip],
    provenance: Provenance,
    *,
    threads: int = 1,
    on_pass: Callable[[], None] = lambda: None,
) -> Model:
    """Learn a model. It depends on the clips and their order, and not on the number of threads."""
    before, model, heard = _train(clips, provenance, _PASSES, threads, on_pass)
    keys = np.unique(np.array([each.clip.key for each in heard], np.uint64))
    return replace(model, heard=keys, misfits=_usual_misfits(model, before, heard))


def learn_sounds(clips: Sequence[Clip], provenance: Provenance) -> Model:
    """Learn only the plain sounds, in a third of the time. The model places words, and no more."""
    passes = [each for each in _PASSES if each[0] < _CONTEXTS]
    return _train(clips, provenance, passes, 1, lambda: None)[1]


def cue_means() -> Array:
    """Return what each class is expected to be like, of shape (kinds, STATES, CUES)."""
    means = [np.broadcast_to(_CUES.get(kind, _SILENCE), (STATES, CUES)) for kind in Kind]
    return np.array(means, np.float32)


def _train(
    clips: Sequence[Clip],
    provenance: Provenance,
    passes: Sequence[tuple[int, bool]],
    threads: int,
    on_pass: Callable[[], None],
) -> tuple[Model, Model, list[_Heard]]:
    """Return the models before and after the last pass, and what that pass found."""
    model = _first_model(clips, provenance)
    tasks = [clips[at : at + _CLIPS_IN_TASK] for at in range(0, len(clips), _CLIPS_IN_TASK)]
    heard: list[_Heard] = []
    for number, (detail, whitens) in enumerate(passes):
        done = min(1, number / _ANNEALED)
        scale = _FIRST_SCALE * (_LAST_SCALE / _FIRST_SCALE) ** done
        trust = 1 - done if number else 1.5  # the first pass has nothing else
        cues = Cues(cue_means(), CUE_VARIANCE / trust) if trust else None
        listen = partial(_listen, model, scale, cues, number >= _PAUSES_FOUND, whitens)
        with closing(run_in_order(listen, tasks, threads=threads, ahead=2 * threads)) as results:
            heard.clear()  # first, or two passes' statistics would be in memory
            heard += (each for result in results for each in result)
        if not heard:
            raise DataError("No clip can be aligned with its text. Check that they go together.")
        before, model = model, _Update(model, heard, detail).model()
        on_pass()
    return before, model, heard


def _usual_misfits(model: Model, before: Model, heard: list[_Heard]) -> Array:
    """Measure the clips that were learnt from, and then again as the last update leaves them out.

    Folds are left out in turn, until enough clips have been measured as new.
    """
    seen, new, wrong = _misfits(model, [each.clip for each in heard[:_MOST_MEASURED]]), [], []
    for fold in range(min(_FOLDS, len(heard))):
        rest = [each for at, each in enumerate(heard) if at % _FOLDS != fold]
        without = _Update(before, rest, _CONTEXTS).model() if rest else model
        clips = [each.clip for each in heard[fold::_FOLDS][:_MOST_MEASURED]]
        new += _misfits(without, clips)
        wrong += _misfits(without, [Clip(c.cepstra, c.script.backwards()) for c in clips])
        if len(new) >= _LEAST_MEASURED:
            break
    medians = np.maximum([np.median(each or [0]) for each in (seen, new, wrong)], 0)
    return np.array([medians[0], medians[:2].max(), medians[2]], np.float32)


def _misfits(model: Model, clips: list[Clip]) -> list[float]:
    misfits = []
    for clip in clips:
        with suppress(DataError):
            misfits.append(ends_and_misfit(model, clip)[1])
    return misfits


def _first_model(clips: Sequence[Clip], provenance: Provenance) -> Model:
    """Return a model in which every state is alike, but for its timing."""
    count = sum(len(clip.cepstra) for clip in clips)
    mean, square = (
        sum((clip.cepstra[:, :DIMENSIONS] ** n).sum(axis=0, dtype=np.float64) for clip in clips)
        / count
        for n in (1, 2)
    )
    spread = np.sqrt(np.maximum(square - mean**2, 1e-6))
    values, ones = first_values(), np.ones((1, DIMENSIONS), np.float32)
    values[:, :DIMENSIONS] = centre = np.float32(mean / spread)
    return Model(
        provenance,
        seconds=count / FRAMES_A_SECOND,
        transform=np.diag(1 / spread).astype(np.float32),
        names=np.zeros(0, np.uint64),
        values=values,
        variances=ones.repeat(len(values), axis=0),
        keys=np.zeros(0, np.uint64),
        terms=np.zeros((0, VALUES), np.float32),
        pause_means=ones * centre,
        pause_variances=ones,
        pause_weights=np.ones(1, np.float32),
        overall=np.vstack([centre, ones]),
        heard=np.zeros(0, np.uint64),
        rows=np.zeros(0, np.uint64),
        misfits=np.zeros(3, np.float32),
    )


def first_values() -> Array:
    """Return the values of each class's states before anything is learnt: only their timing."""
    values = np.zeros((len(Kind), VALUES), np.float32)
    values[:, [VISITS, STAYS]] = [_TIMINGS.get(kind, _CONSONANT_TIMING) for kind in Kind]
    return values.repeat(STATES, axis=0)


def _listen(
    model: Model,
    scale: float,
    cues: Cues | None,
    notes_pauses: bool,
    whitens: bool,
    clips: Sequence[Clip],
) -> list[_Heard]:
    """The expectation step, for some clips. One that has no path teaches nothing."""
    heard = []
    for clip in clips:
        search = Search(model, clip, scale, cues)
        if not (found := search.run(search.chain())).has_path:
            continue
        if notes_pauses:
            clip.note_pauses(found)
        statistics = found.statistics()
        frames, paused = search.frames.rows[: search.frames.count, :DIMENSIONS], statistics.paused
        scatter = (
            np.einsum("ti,tj->ij", frames * (1 - paused)[:, None], frames) if whitens else None
        )
        around = np.concatenate([paused[:1], paused, paused[-1:]])
        inside = np.minimum(paused, np.minimum(around[:-2], around[2:]))  # its edges are the words'
        may_be = inside > 0.05
        heard.append(_Heard(clip, statistics, frames[may_be], inside[may_be], scatter))
    return heard


class _Update:
    """The maximisation step. Its arrays have a row for every state of every clip."""

    def __init__(self, model: Model, heard: list[_Heard], detail: int) -> None:
        self._before, self._heard, self._detail = model, heard, detail
        clips, found = [each.clip for each in heard], [each.statistics for each in heard]
        self._counts = np.concatenate([each.counts for each in found])
        self._visits = np.concatenate([each.visits for each in found])
        self._sums = np.concatenate([each.sums[:, :DIMENSIONS] for each in found])
        self._squares = np.concatenate([each.squares[:, :DIMENSIONS] for each in found])
        self._is_pause = np.concatenate([clip.layout.is_pause for clip in clips])
        self._weights = self._counts * ~self._is_pause
        self._sums[self._is_pause] = self._squares[self._is_pause] = 0

        # All terms are in one table: the classes, then the names, then the contexts.
        kinds = np.concatenate([clip.script.kinds for clip in clips])
        columns, self._names, self._keys = [kinds], model.names[:0], model.keys[:0]
        if detail >= _SOUNDS:
            every_name = np.concatenate([clip.script.names for clip in clips])
            self._names, firsts, named = np.unique(every_name, True, True)
            columns.append(len(Kind) + named)
            self._kind_of_plain = np.append(np.arange(len(Kind)), kinds[firsts])
        else:
            self._kind_of_plain = np.arange(len(Kind))
        self._plain = STATES * len(self._kind_of_plain)
        if detail >= _CONTEXTS:
            keys = np.concatenate([contexts(clip.script, clip.paused) for clip in clips])
            ordered, at = np.unique(keys, return_inverse=True)  # the first is 0, which is none
            self._keys, at = ordered[1:], at.reshape(keys.shape)
            columns += list(np.where(at > 0, len(self._kind_of_plain) + at - 1, -1).T)
        self._size = self._plain + STATES * len(self._keys)
        per_unit = np.where(kinds <= Kind.EDGE, 1, STATES)
        places = np.concatenate([clip.layout.places for clip in clips])
        self._terms = STATES * np.stack(columns, axis=1).repeat(per_unit, axis=0) + places[:, None]

    def model(self) -> Model:
        table = np.zeros((self._size, VALUES), np.float32)
        ridges = _MEAN_RIDGES[: self._terms.shape[1]]
        of_means = fit_terms(self._terms, self._size, self._weights, self._sums, ridges)
        table[:, :DIMENSIONS] = of_means
        table[: STATES * len(Kind)] += first_values()
        if self._detail >= _SOUNDS:
            table[:, [VISITS, STAYS]] += self._timings()
        means = sum_of_terms(of_means, self._terms, np.zeros_like(self._sums))
        pooled, variances = self._variances(means)
        values = self._with_classes(table[: self._plain])
        is_gap = self._kind_of_plain.repeat(STATES) <= Kind.EDGE
        values[is_gap, STAYS] *= _PAUSE_STAY if self._detail >= _SOUNDS else 1
        model = replace(
            self._before,
            names=self._names,
            values=values,
            variances=variances,
            keys=self._keys,
            terms=table[self._plain :],
        )
        pauses = np.concatenate([each.pauses for each in self._heard])
        weights = np.concatenate([each.pause_weights for each in self._heard])
        loudness = np.einsum("ij,j->i", pauses, np.linalg.inv(model.transform)[:, 0])
        if self._heard[0].scatter is not None:
            whitening = self._whitening(means, pooled)
            model, pauses = _whitened(model, whitening), Projection(whitening)(pauses)
            pooled = np.ones_like(pooled)
        # What is said for a digit may be any sound.
        model.variances[self._kind_of_plain.repeat(STATES) == Kind.UNKNOWN] = model.overall[1]
        return _with_pauses(model, pauses, weights, loudness, pooled)

    def _with_classes(self, plain: Array) -> Array:
        """Add to each named sound's term that of its class."""
        whole = plain.reshape(len(self._kind_of_plain), STATES, -1).copy()
        whole[len(Kind) :] += whole[self._kind_of_plain[len(Kind) :]]
        return whole.reshape(plain.shape)

    def _timings(self) -> Array:
        """Return each term's change to the probability of a visit, and to the mean stay."""
        first, depth = first_values()[self._terms[:, 0]], self._terms.shape[1]
        visits, ones = self._visits, np.ones_like(self._visits)
        changes = (
            (ones, visits - first[:, VISITS], [3 * _VISIT_RIDGE] + [_VISIT_RIDGE] * (depth - 1)),
            (visits, self._counts - visits * first[:, STAYS], [_STAY_RIDGE] * depth),
        )
        fits = (fit_terms(self._terms, self._size, w, y[:, None], r) for w, y, r in changes)
        return np.hstack(list(fits))

    def _variances(self, means: Array) -> tuple[Array, Array]:
        """Return the variance of frames about their states' means, and each plain state's own."""
        weights = self._weights[:, None]
        errors = self._squares - means * (2 * self._sums - weights * means)
        # In a constant signal, rounding can leave the squares a little short.
        total = np.maximum(errors.sum(axis=0, dtype=np.float64), 0)
        pooled = (total / weights.sum() + 1e-4).astype(np.float32)
        terms = self._terms[:, :2]
        ridges = [_VARIANCE_RIDGE] * terms.shape[1]
        table = fit_terms(terms, self._plain, self._weights, errors - weights * pooled, ridges)
        return pooled, np.maximum(pooled + self._with_classes(table), _LEAST_VARIANCE * pooled)

    def _whitening(self, means: Array, pooled: Array) -> Array:
        """Return the symmetric matrix that leaves frames uncorrelated about their states' means."""
        moved = 2 * self._sums - self._weights[:, None] * means
        explained = np.einsum("si,sj->ij", means, moved, dtype=np.float64)
        scatter = np.array([each.scatter for each in self._heard], np.float64).sum(axis=0)
        scatter += _COVARIANCE_RIDGE * np.diag(pooled) - (explained + explained.T) / 2
        # Of a covariance, this is what `eigh` gives, but that would wake BLAS's threads.
        axes, variances, _ = np.linalg.svd(scatter / (self._weights.sum() + _COVARIANCE_RIDGE))
        return np.asarray(axes / np.sqrt(np.maximum(variances, 1e-6)) @ axes.T, np.float32)


def _whitened(model: Model, whitening: Array) -> Model:
    """Return the model for frames that are multiplied by a matrix, and so have a variance of 1."""
    values, terms = model.values.copy(), model.terms.copy()
    for table in (values, terms):
        table[:, :DIMENSIONS] = Projection(whitening)(table[:, :DIMENSIONS])
    overall = np.vstack([model.overall[0] @ whitening, model.overall[1] @ whitening**2])
    return replace(
        model,
        transform=model.transform @ whitening,
        values=values,
        variances=np.ones_like(model.variances),
        terms=terms,
        pause_means=model.pause_means @ whitening,
        overall=overall,
    )


def _with_pauses(
    model: Model, frames: Array, weights: Array, loudness: Array, pooled: Array
) -> Model:
    """Fit the mixture of pauses to these frames, starting from equal shares by their loudness."""
    if weights.sum() < _PAUSE_GAUSSIANS:
        return model
    ranks = np.argsort(np.argsort(loudness, kind="stable"))
    shares = np.eye(_PAUSE_GAUSSIANS, dtype=np.float32)[ranks * _PAUSE_GAUSSIANS // len(ranks)]
    squared = frames**2
    for round in range(_PAUSE_ROUNDS + 1):
        shares *= weights[:, None]
        counts = shares.sum(axis=0)[:, None] + np.float32(1e-3)
        means = np.einsum("tk,ti->ki", shares, frames) / counts
        errors = np.einsum("tk,ti->ki", shares, squared) - counts * means**2
        variances = (errors + _PAUSE_RIDGE * pooled) / (counts + _PAUSE_RIDGE)
        variances = np.maximum(variances, _LEAST_VARIANCE * pooled)
        sizes = (counts[:, 0] + 1) / (counts.sum() + len(counts))
        if round < _PAUSE_ROUNDS:
            fits = np.einsum("ti,ki->tk", frames, means / variances)
            fits -= np.einsum("ti,ki->tk", squared, 0.5 / variances)
            fits += np.log(sizes) - (means**2 / variances + np.log(variances)).sum(axis=1) / 2
            shares = np.exp(np.maximum(fits - fits.max(axis=1, keepdims=True), -30))
            shares /= shares.sum(axis=1, keepdims=True)
    return replace(model, pause_means=means, pause_variances=variances, pause_weights=sizes)
