"""The forward algorithm over a chain of any length, as a ratio to a loop of all its sounds.

The loop stands for any speech whatever. So the logarithm of the ratio, the *gain*, rises along the
right text and falls along a wrong one, however good or bad the model of the sounds is.
"""

from typing import NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._hmm import MOST_STEP, arcs_of

_FIRST = MOST_STEP  # the kernel's number for a chain's first state


class Loop:
    """Any sounds in any order. Sound 0 is a pause."""

    def __init__(self, visits: Array, stays: Array, following: Array) -> None:
        """`visits` and `stays` are (states, sounds). Each row of `following` adds up to 1."""
        states, sounds = visits.shape
        self._move = np.zeros((states, states, sounds), np.float32)
        self._leave = np.zeros((states, sounds), np.float32)
        for state in range(states):
            self._move[state, state], passing = 1 - 1 / stays[state], 1 / stays[state]
            for later in range(state + 1, states):
                self._move[state, later] = passing * visits[later]
                passing = passing * (1 - visits[later])
            self._leave[state] = passing
        enter = visits * np.cumprod(np.vstack([np.ones(sounds), 1 - visits[:-1]]), axis=0)
        self._enter = np.asarray(enter / enter.sum(axis=0), np.float32)
        self._following = np.ascontiguousarray(following, np.float32)

    def divide(self, emissions: Array) -> Array:
        """Make likelihoods ratios to the loop's, in place. Return each frame's chance of a pause.

        They are float32 above 0, of shape (frames, states * sounds).
        """
        from voxmill.dsp._kernels.beam import divide_by_loop

        if emissions.shape[1] != self._enter.size:
            raise ValueError(f"Emissions of {emissions.shape} do not fit {self._enter.shape}.")
        paused = np.empty(len(emissions), np.float32)
        divide_by_loop(emissions, self._enter, self._move, self._leave, self._following, paused)
        return paused


class Tokens(NamedTuple):
    """The paths that are alive: each one's state, its gain, and a link that it carries."""

    states: Array
    gains: Array
    links: Array


class Beam:
    """A chain of states, through which only the likeliest paths are followed. For one thread."""

    def __init__(self, columns: Array, visits: Array, stays: Array) -> None:
        """Each state has its column of the emissions, and a timing as a `Chain`'s has."""
        size = _FIRST + len(columns)
        self._arcs = np.zeros((size, MOST_STEP + 1), np.float32)
        self._arcs[_FIRST:] = arcs_of(visits, stays, len(columns) + 2).T[1:-1]
        self._columns = np.pad(columns, (_FIRST, 0)).astype(np.uint16)
        self._width = int(columns.max()) + 1
        self._scores, self._links = np.zeros(size), np.zeros(size, np.int64)
        self._active = np.empty(2 * size, np.int64)

    def advance(
        self,
        tokens: Tokens,
        emissions: Array,
        *,
        beam: float,
        most: int,
        least: float = -np.inf,
    ) -> tuple[Tokens, Array]:
        """Return the tokens after some frames, and the best gain at each frame.

        Of tokens in one state the best counts. One is dropped if it is `beam` below the best, or
        its gain is under `least`, and about the `most` are kept.
        """
        from voxmill.dsp._kernels.beam import advance

        order = np.argsort(tokens.gains, kind="stable")
        states, top = tokens.states[order] + _FIRST, tokens.gains[order[-1]]
        end = len(self._scores)
        active, gains = np.unique(states)[::-1], np.empty(len(emissions))
        if emissions.shape[1] < self._width or not _FIRST <= active[-1] <= active[0] < end:
            raise ValueError("The tokens or the emissions do not fit the chain.")
        self._scores[states] = np.exp(tokens.gains[order] - top)
        self._links[states], self._active[: len(active)] = tokens.links[order], active
        chain = self._columns, self._arcs, end, self._scores, self._links, self._active
        count = advance(emissions, *chain, len(active), beam, most, least - top, gains)
        alive, gains = self._active[:count], gains + top
        found = Tokens(alive - _FIRST, np.log(self._scores[alive]) + gains[-1], self._links[alive])
        self._scores[alive] = 0
        return found, gains
