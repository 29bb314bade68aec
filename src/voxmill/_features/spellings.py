"""Words that are spelled with phones or with letters, by a draw in each epoch.

Both spellings are stored side by side, in as many *slots* as the longer one needs, so that a row's
stored length is its longest possible. A slot is four numbers: the id of a phone and of a letter,
each plus 1 and with 0 for none, and the numbers of its word and of its part of that word.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.hashing import random_bits
from voxmill._features.batching import RowRandom
from voxmill._text.nemo import Spelling

SLOT = (4,)


def to_slots(spellings: Sequence[Spelling]) -> Array:
    slots = [
        (phone + 1, letter + 1, each.word, each.part)
        for each in spellings
        for phone, letter in zip_longest(each.phones, each.letters, fillvalue=-1)
    ]
    return np.array(slots, np.int32).reshape(-1, *SLOT)


def draw_spellings(
    stored: Sequence[Array], probability: float, row_random: RowRandom | None
) -> list[Array]:
    """Return each row's ids. Without lots, every word has its phones."""
    lengths = [len(slots) for slots in stored]
    ids, letters, words, parts = np.concatenate(stored).T
    if row_random is not None:
        word = np.repeat(row_random.rows, lengths) + (words.astype(np.uint64) << np.uint64(32))
        bits = random_bits(
            np.stack([word, word + parts.astype(np.uint64)]),
            "phonemes",
            row_random.seed,
            row_random.epoch,
        )
        ids = np.where(((bits >> np.uint64(11)) < probability * 2**53).all(axis=0), ids, letters)
    ends = np.concatenate([[0], np.cumsum(ids > 0)])[np.cumsum(lengths)]
    return np.split(ids[ids > 0] - 1, ends[:-1])
