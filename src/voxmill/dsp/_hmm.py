"""A left-to-right hidden Markov model with Gaussian states, and its posteriors within a band.

Rabiner, "A tutorial on hidden Markov models and selected applications in speech recognition", 1989.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array

BLOCK = 16  # frames that share a band. Frames and dimensions are padded to multiples of it
MOST_STEP = 3  # states by which a path may advance in one frame

_FLOOR = 1e-3  # of a state's likelihood over the background's, so that no frame rules a path out
# Every path crosses all the states, so a reward for each changes no posterior. It keeps a path that
# lingers in one state, and so pays for no moves, from drawing the band away.
_REWARD = 1.2
_IMPOSSIBLE = -1e6  # a log-likelihood


def padded(count: int, multiple: int = BLOCK) -> int:
    return count + -count % multiple


class Frames:
    """A clip's frames after a linear transform, laid out as the kernels read them."""

    def __init__(self, raw: Array, matrix: Array) -> None:
        """`raw` is float32, of shape (frames, n), and `matrix` is (n, dimensions)."""
        from voxmill.dsp._kernels.hmm import transform

        if not len(raw) or raw.shape[1] != len(matrix):
            raise ValueError(f"Frames of {raw.shape} do not fit a transform of {matrix.shape}.")
        self.count, size = len(raw), padded(matrix.shape[1])
        self.rows = np.empty((padded(self.count), size), np.float32)
        self.columns = np.empty(self.rows.shape[::-1], np.float32)
        weights = np.zeros((len(matrix), size), np.float32)
        weights[:, : matrix.shape[1]] = matrix
        transform(raw, weights, self.rows, self.columns)


class Gaussians(NamedTuple):
    """Diagonal Gaussians, whose log-likelihoods are `constant + Σ x (linear + x quadratic)`."""

    linear: Array
    quadratic: Array
    constant: Array

    @classmethod
    def of(cls, means: Array, variances: Array, log_weights: Array | float = 0) -> "Gaussians":
        """Take float32 of shape (Gaussians, dimensions). The term in 2π is left out."""
        precisions = 1 / variances
        linear = means * precisions
        constant = log_weights - (means * linear + np.log(variances)).sum(axis=1) / 2
        return cls(linear, precisions / -2, constant.astype(np.float32))

    def within(self, count: int, first: int = 0) -> "Gaussians":
        """Return so many, with these from `first` on, and the others impossible."""
        linear, quadratic = np.zeros((2, count, self.linear.shape[1]), np.float32)
        constant = np.full(count, _IMPOSSIBLE, np.float32)
        own = slice(first, first + len(self.constant))
        linear[own], quadratic[own], constant[own] = self
        return Gaussians(linear, quadratic, constant)

    def everywhere(self, frames: Frames) -> Array:
        """Return the log-likelihoods, of shape (Gaussians, padded frames)."""
        from voxmill.dsp._kernels.hmm import likelihoods

        count = len(self.constant)
        out = np.empty((padded(count, 4), len(frames.rows)), np.float32)
        likelihoods(_columns_for(self, frames), *self.within(len(out)), out)
        return out[:count]

    def along(self, frames: Frames, path: Array) -> Array:
        """Return each frame's log-likelihood under its own Gaussian."""
        x = frames.rows[: frames.count, : self.linear.shape[1]]
        inner = self.linear[path] + x * self.quadratic[path]
        return np.asarray(np.einsum("ij,ij->i", x, inner) + self.constant[path])


def _columns_for(gaussians: Gaussians, frames: Frames) -> Array:
    if gaussians.linear.shape[1] > len(frames.columns):
        raise ValueError("The Gaussians have more dimensions than the frames.")
    return frames.columns


class Chain(NamedTuple):
    """The states of one utterance, in order. Any may be skipped, but not three in a row.

    A state is visited with the probability in `visits`, and then lasts a geometric number of
    frames, whose mean is in `stays`. Those that are a pause share one likelihood.
    """

    gaussians: Gaussians
    visits: Array
    stays: Array
    is_pause: Array


class Statistics(NamedTuple):
    """What each state expects of one utterance's frames."""

    counts: Array
    visits: Array
    sums: Array
    squares: Array
    paused: Array  # for each frame, the probability that it is in a pause


class Posteriors:
    """Where a chain's states lie among a clip's frames, if the band holds any path at all.

    Attributes:
        has_path: If it is false, there is nothing else.
        path: Each frame's median state.
        ends: The median time, in frames, at which each state is left behind.
    """

    def __init__(
        self,
        chain: Chain,
        frames: Frames,
        *,
        pause: Array,
        background: Array,
        scale: float,
        width: int,
        guide: Array | None = None,
    ) -> None:
        """Run the forward-backward algorithm, with log-likelihoods multiplied by `scale`.

        `pause` and `background` are log-likelihoods, for the padded frames. The band is `width`
        states around a `guide`, which is an earlier path, or else follows the likeliest state.
        """
        from voxmill.dsp._kernels import hmm

        self._frames, self._count = frames, len(chain.visits)
        end = self._count + 1  # the kernels' first and last states take no frames
        self._width = width = min(padded(width), padded(end + 1))
        self._states = states = max(end + 1, width)
        self._own = slice(1, end)
        self._is_pause = np.zeros(states, np.float32)
        self._is_pause[self._own] = chain.is_pause
        gaussians = chain.gaussians.within(states, first=1)
        for values in gaussians:
            values[self._is_pause > 0] = 0
        arcs = arcs_of(chain.visits, chain.stays, states, _REWARD)
        self._starts = _least_starts(len(frames.rows) // BLOCK, states - width)
        if guide is not None:
            around = guide[::BLOCK] + 1 - (width - BLOCK) // 2
            self._starts[:-1] = np.clip(around, 0, states - width)[:-1]
        self._table = np.empty((frames.count, width))
        hmm.forward(
            _columns_for(gaussians, frames),
            *gaussians,
            self._is_pause,
            pause,
            background,
            scale / math.log(2),
            _FLOOR,
            arcs,
            self._starts,
            guide is None,
            self._table,
        )
        self._spans, self._held = np.empty((frames.count, 2), np.int64), np.zeros(states)
        self.has_path = hmm.backward(arcs, end, self._starts, self._table, self._spans, self._held)
        if self.has_path:
            path, ends = np.empty(frames.count, np.int64), np.empty(states)
            hmm.medians(self._table, self._starts, self._spans, path, ends)
            self.path, self.ends = path - 1, ends[self._own]

    def is_hemmed_in(self) -> bool:
        """Say whether a wider band might find a better path."""
        last = self._states - self._width
        if not self.has_path or not last:
            return bool(last)
        starts, margin = self._starts.repeat(BLOCK)[: len(self.path)], self._width // 8
        too_low = (self.path < starts + margin) & (starts > 0)
        too_high = (self.path > starts + self._width - margin) & (starts < last)
        return bool((too_low | too_high).any())

    def statistics(self) -> Statistics:
        from voxmill.dsp._kernels.hmm import accumulate

        rows, own = self._frames.rows, self._own
        counts, paused = np.zeros(self._states, np.float32), np.zeros(len(self.path), np.float32)
        sums, squares = np.zeros((2, self._states, rows.shape[1]), np.float32)
        where = self._table, self._starts, self._spans
        accumulate(rows, *where, self._is_pause, counts, sums, squares, paused)
        visits = np.maximum(counts - self._held, 0).astype(np.float32)
        return Statistics(counts[own], visits[own], sums[own], squares[own], paused)


def arcs_of(own_visits: Array, stays: Array, states: int, reward: float = 1) -> Array:
    """Return the weight of reaching each state from itself, and from each of the three before.

    A chain's own states are from 1 on, between two that take no frames.
    """
    end = len(stays) + 1
    visits, held = np.zeros((2, states))
    visits[1:end], visits[end], held[1:end] = own_visits, 1, 1 - 1 / stays
    arcs = np.zeros((MOST_STEP + 1, states))
    arcs[0], passing = held, 1 - held
    for step in range(1, MOST_STEP + 1):
        passing = passing[:-1] * reward
        arcs[step, step:] = passing * visits[step:]
        passing = passing * (1 - visits[step:])
    return arcs


def _least_starts(blocks: int, last: int) -> Array:
    """Return for each block the lowest band from which the last state is still easily reached."""
    pace = max(BLOCK, math.ceil(last / max(1, blocks - 1)))
    return np.maximum(0, last - pace * np.arange(blocks - 1, -1, -1, dtype=np.int64))


def sum_of_terms(table: Array, terms: Array, start: Array) -> Array:
    """Return `start` plus, for each row, the rows of `table` that its terms name. -1 is none."""
    from voxmill.dsp._kernels.additive import add_terms

    out = np.array(start, np.float32)
    if terms.max(initial=-1) >= len(table) or out.shape != (len(terms), table.shape[1]):
        raise ValueError(f"Terms of {terms.shape} do not fit {table.shape} and {out.shape}.")
    add_terms(np.ascontiguousarray(table, np.float32), np.ascontiguousarray(terms, np.int64), out)
    return out


def fit_terms(
    terms: Array, count: int, weights: Array, totals: Array, ridges: Sequence[float]
) -> Array:
    """Return the table of `count` terms whose sums come near `totals / weights`.

    Each column of `terms` is fitted to what the earlier ones leave, and shrunk towards 0 as if by
    so much more weight as its ridge.
    """
    from voxmill.dsp._kernels.additive import fit_terms as fit

    table = np.zeros((count, totals.shape[1]), np.float32)
    if terms.max(initial=-1) >= count or terms.shape != (len(totals), len(ridges)):
        raise ValueError(f"Terms of {terms.shape} do not fit {totals.shape} and their ridges.")
    residuals, shrinking = np.array(totals, np.float32), np.array(ridges, np.float32)
    fit(
        np.ascontiguousarray(terms, np.int64),
        weights.astype(np.float32),
        shrinking,
        residuals,
        table,
    )
    return table
