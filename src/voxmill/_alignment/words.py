"""The words of a transcript as it is written, and which of a script's sounds each one has.

A front end may run words together, as eSpeak does "of the", or make several of one, as of "1455".
So each word is spelled alone, and those sounds are matched with the whole text's.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, chain, groupby, pairwise

import numpy as np

from voxmill._alignment.aligning import Alignment
from voxmill._alignment.sounds import Kind, Script
from voxmill._base.arrays import Array

Interval = tuple[float, float, str]

_HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
_PARTING = r"\-‐‑–—―/…,;!?、。，！？；："
_WORD = re.compile(rf"[{_HAN}]|\{{[^{{}}]*\}}|(?:[^\s{_HAN}{_PARTING}]|(?<=\d),(?=\d))+")
_SAID = "%‰&@#§{}"  # punctuation that belongs to a word
_MOST_MATCHED = 2000  # sounds in a row that differ. More are shared out evenly


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Cut a text at spaces, dashes, commas and Chinese characters, and strip other punctuation."""
    for found in _WORD.finditer(text):
        word = found[0]
        marks = "".join({c for c in word if unicodedata.category(c)[0] == "P"}.difference(_SAID))
        if bare := word.lstrip(marks):
            start = found.end() - len(bare)
            yield start, start + len(bare.rstrip(marks))


def written_words(text: str) -> list[str]:
    return [text[start:end] for start, end in word_spans(text)]


def tiers(
    alignment: Alignment, text: str, spell: Callable[[str], Script | None]
) -> dict[str, list[Interval]]:
    """Return the tiers `words` and `phones`, in samples, without their pauses.

    `spell` gives the script of one word, or None if the front end makes nothing of it.
    """
    script, words = alignment.script, written_words(text) or [text]
    sounds = np.flatnonzero(~script.is_gap)
    starts, ends = alignment.ends[sounds - 1].tolist(), alignment.ends[sounds].tolist()
    labels = (script.labels[unit] for unit in sounds)
    spelled = [_names(own) if (own := spell(word)) else () for word in words]
    spans, first = [], 0
    for word, run in groupby(_owners(script, spelled).tolist()):
        last = first + len(list(run))
        spans.append((starts[first], ends[last - 1], words[word].lower()))
        first = last
    return {"words": spans, "phones": list(zip(starts, ends, labels, strict=True))}


def _names(script: Script) -> tuple[int, ...]:
    return tuple(script.names[~script.is_gap].tolist())


def _owners(script: Script, spelled: Sequence[tuple[int, ...]]) -> Array:
    """Return the word of each of a script's sounds, given the sounds of each word alone."""
    alone, whole = list(chain(*spelled)), _names(script)
    of_alone = np.arange(len(spelled)).repeat([len(each) for each in spelled])
    if not alone:
        return np.zeros(len(whole), np.int64)
    after_gap = script.kinds[np.flatnonzero(~script.is_gap) - 1] <= Kind.EDGE
    bounds = [*np.flatnonzero(after_gap).tolist(), len(whole)]
    runs = [whole[start:end] for start, end in pairwise(bounds)]
    places = np.empty(len(whole), np.int64)
    for a, b, c, d in _matches(spelled, runs, alone, whole):
        places[c:d] = a + np.arange(d - c) * (b - a) // max(1, d - c)
        if a == b and c < d and not after_gap[c]:  # such as a linking r, which ends its word
            places[c:d] = a - 1
    return np.asarray(np.maximum.accumulate(of_alone[np.clip(places, 0, len(alone) - 1)]))


def _matches(
    words: Sequence[tuple[int, ...]],
    runs: Sequence[tuple[int, ...]],
    alone: Sequence[int],
    whole: Sequence[int],
) -> Iterator[tuple[int, int, int, int]]:
    """Yield stretches of `alone` and `whole` that answer each other: by words, then by sounds."""
    if tuple(alone) == whole:
        yield 0, len(alone), 0, len(whole)
        return
    word_at, run_at = ([0, *accumulate(map(len, each))] for each in (words, runs))
    for tag, i, j, k, m in SequenceMatcher(None, words, runs).get_opcodes():
        a, b, c, d = word_at[i], word_at[j], run_at[k], run_at[m]
        if tag != "replace" or max(b - a, d - c) > _MOST_MATCHED:
            yield a, b, c, d
            continue
        sounds = SequenceMatcher(None, alone[a:b], whole[c:d], autojunk=False)
        yield from ((a + i, a + j, c + k, c + m) for _, i, j, k, m in sounds.get_opcodes())
