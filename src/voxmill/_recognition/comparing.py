"""Comparing a transcript with what a recogniser heard."""

import re
import unicodedata
from difflib import SequenceMatcher

TAG = re.compile(r"<[^<>\s]*>|\[[^][\s]*\]")  # such as <noise>, which nobody says
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_JOINERS = re.compile(r"['’ʼ]|(?<=\d)[.,](?=\d)")
_LETTERS_A_DIGIT = 8  # at most, when it is written out
_LEAST_MATCH = 2  # characters in a row. Any two texts share single ones
_LEAST_LENGTH = 8  # characters, so that one misheard sound is not most of a word
_CONTEXT = 3  # words on each side of a change

Change = tuple[str, str]  # words of the transcript, and those heard. They are equal if they agree


def words_of(text: str) -> list[str]:
    """Return words without case or punctuation. Without spaces, each character is one."""
    text = _JOINERS.sub("", unicodedata.normalize("NFKC", TAG.sub(" ", text)).casefold())
    return _WORD.findall("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text))


def compare(written: str, heard: str) -> tuple[float, list[Change]]:
    """Return the share of characters that differ, and the two texts side by side.

    Words are aligned first, and those left over by their characters, so another spelling or
    spacing costs little. Digits on one side stand for any words on the other.
    """
    first, second = words_of(written), words_of(heard)
    changes, wrong = [], 0
    for _, a, b, c, d in SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
        cost = _cost(first[a:b], second[c:d])
        changes.append((" ".join(first[a:b]), " ".join(second[c:d] if cost else first[a:b])))
        wrong += cost
    longest = max(sum(map(len, first)), sum(map(len, second)), _LEAST_LENGTH)
    return min(1, wrong / longest), changes


def worst_change(written: str, heard: str) -> int:
    """Return the most characters in a row that differ between a text and its part of another."""
    first, second = words_of(written), words_of(heard)
    changes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    costs = [0]
    for at, (_, a, b, c, d) in enumerate(changes):
        if at == 0:  # beyond the text's ends, only as many words count as it has there
            c = max(c, d - (b - a))
        if at == len(changes) - 1:
            d = min(d, c + (b - a))
        costs.append(_cost(first[a:b], second[c:d]))
    return max(costs)


def _cost(first: list[str], second: list[str]) -> int:
    a, b = sorted(("".join(first), "".join(second)), key=_digits)
    if a == b:
        return 0
    spelled = 0
    if a and _digits(b) and not _digits(a):
        spelled = _LETTERS_A_DIGIT * _digits(b)
        b = re.sub(r"\d", "", b)
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    shared = sum(block.size for block in blocks if block.size >= _LEAST_MATCH)
    return max(len(a) - spelled - shared, len(b) - shared)


def _digits(text: str) -> int:
    return sum(map(str.isdecimal, text))


def word_diff(changes: list[Change]) -> str:
    """Write changes as `git diff --word-diff` does: "the [-written-] {+heard+} word"."""
    parts = []
    for written, heard in changes:
        if written != heard:
            if written:
                parts.append(f"[-{written}-]")
            if heard:
                parts.append(f"{{+{heard}+}}")
        elif len(words := written.split()) > 2 * _CONTEXT + 1:
            parts += [*words[:_CONTEXT], "...", *words[-_CONTEXT:]]
        else:
            parts += words
    return " ".join(parts)
