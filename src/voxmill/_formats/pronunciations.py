"""Pronunciation dictionaries in any notation: the Montreal Forced Aligner's, Kaldi's and CMUdict.

A line has a word, up to four probabilities, and then its phones.
"""

import re
from itertools import takewhile

from voxmill._base.strings import normal_form
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text

_COMMENT = re.compile(r"^;;;.*|\s#\s.*")
_ALTERNATIVE = re.compile(r"(?<=.)\([0-9]+\)$")  # as in CMUdict's "READ(1)"
_PROBABILITY = re.compile(r"[0-9]+\.[0-9]+|[01]")


def spelling(word: str) -> str:
    """Return the form in which a word is looked up."""
    return normal_form("NFC", word.lower().replace("’", "'"))


def read_pronunciations(path: PathLike) -> dict[str, list[str]]:
    """Return each word's likeliest phones, or else its first.

    A word that is not in UTF-8 has U+FFFD in it, and so is never found. CMUdict has one.
    """
    found: dict[str, tuple[float, list[str]]] = {}
    for line in read_text(path, errors="replace").split("\n"):
        word, *fields = _COMMENT.sub("", line).split() or [""]
        numbers = list(takewhile(_PROBABILITY.fullmatch, fields))
        probability, word = (
            float(numbers[0] if numbers else 1),
            spelling(_ALTERNATIVE.sub("", word)),
        )
        if (phones := fields[len(numbers) :]) and probability > found.get(word, (-1, []))[0]:
            found[word] = probability, phones
    return {word: phones for word, (_, phones) in found.items()}
