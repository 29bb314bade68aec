"""The shape of a check."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array


class Flag(NamedTuple):
    row: int
    value: float | None
    detail: str


# A string is a note on the whole corpus, which flags no utterance.
Verdicts = Iterator[Flag | str]


class Check(NamedTuple):
    name: str
    title: str
    find: Callable[[Measurements], Iterable[Flag | str]]
    advice: str


def worst_first(flagged: Array, badness: Array) -> list[int]:
    rows = np.flatnonzero(flagged)
    return list(rows[np.argsort(-badness[rows], kind="stable")].tolist())
