"""A script's words: how each is written and said, and how well a clip may end before it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from voxmill._alignment.words import word_spans
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.strings import normal_form, tidy_text
from voxmill._formats.cues import Cue
from voxmill._segmenting import markup
from voxmill._text.detection import language_of_letters, likeliest_language, spread

MOST_WORDS = 2_000_000

_SENTENCE_END, _SEMICOLON = re.compile(r"[.!?…。！？।॥؟۔።։]"), re.compile(r"[;:；：؛—―]|--")
_COMMA = re.compile(r"[,、，،፣()（）\[\]–]|\s-\s")
_PARAGRAPH = re.compile(r"\n\s*\n")
_INITIAL_OR_TITLE = re.compile(r"[A-Z]|[0-9]{1,2}|(M|Mr|Mrs|Ms|Mme|Dr|St|Sr|Sra|Prof|Nr|Fr)")
_OPENING = re.compile(
    r"(?<=[.!?…])\s(?=[—–-])|\s(?=[«(\[“„‘¿¡])|(?=[「『（《“][^”\s]*\Z)|\s(?=\S*\Z)|\Z"
)
_CUES_APART = 0.3  # seconds


class Break(IntEnum):
    """What parts two words, from the weakest."""

    HYPHEN = 0
    SPACE = 1
    COMMA = 2  # or the end of a line
    SEMICOLON = 3  # or both of those
    SENTENCE = 4
    PARAGRAPH = 5
    TURN = 6  # another speaker's


def break_between(word: str, between: str, following: str) -> Break:
    if markup.TURN in between:
        return Break.TURN
    if _PARAGRAPH.search(between):
        return Break.PARAGRAPH
    if _SENTENCE_END.search(between):
        is_short = between.strip(" ") == "." and _INITIAL_OR_TITLE.fullmatch(word)
        if not is_short:
            goes_on = following[:1].islower() and "\n" not in between
            return Break.SEMICOLON if goes_on else Break.SENTENCE
    if _SEMICOLON.search(between) or ("\n" in between and _COMMA.search(between)):
        return Break.SEMICOLON
    if between.rstrip("\n") in ("-", "‐", "‑", "/"):
        return Break.HYPHEN
    return Break.COMMA if "\n" in between or _COMMA.search(between) else Break.SPACE


@dataclass(frozen=True)
class Words:
    """A text as words. `breaks` has what is before each, and then what is after the last."""

    text: str
    bare: list[str]
    cores: Array  # their spans in the text
    spans: Array  # and with the punctuation that goes with it
    breaks: Array

    @classmethod
    def of_script(cls, written: str) -> "Words":
        return cls.of(markup.script_as_said(normal_form("NFC", written)))

    @classmethod
    def of(cls, text: str) -> "Words":
        found = [span for span in word_spans(text) if _is_said(text[slice(*span)])]
        if len(found) > MOST_WORDS:
            raise DataError(f"its text has over {MOST_WORDS:,} words, the limit. Divide it")
        bare = [text[start:end] for start, end in found]
        breaks, edges = [Break.PARAGRAPH], [text.rfind("\n", 0, found[0][0]) + 1] if found else []
        for at, ((_, end), (start, _)) in enumerate(pairwise(found)):
            between = text[end:start]
            breaks.append(break_between(bare[at], between, bare[at + 1]))
            edges += (end + each for each in _parting(between))
        if found:
            edges.append(found[-1][1] + len(text[found[-1][1] :].partition("\n")[0]))
            breaks.append(Break.PARAGRAPH)
        cores, spans = (np.array(each, np.int64).reshape(-1, 2) for each in (found, edges))
        return cls(text, bare, cores, spans, np.array(breaks, np.int8))

    @classmethod
    def of_cues(cls, cues: Sequence[Cue]) -> tuple["Words", Array]:
        """Return the cues' words as one text, and each cue's first, and their number.

        A cue's end is no line's, since it is often in a phrase.
        """
        texts = [markup.cue_as_said(normal_form("NFC", cue.text or "")) for cue in cues]
        words = cls.of("\n".join(texts))
        starts = np.cumsum([0, *(len(text) + 1 for text in texts)])
        firsts = words.spans[:, 0].searchsorted(starts)
        for at, first in enumerate(firsts[1:-1].tolist()):
            if 0 < first < len(words):
                between = words.text[words.cores[first - 1, 1] : words.cores[first, 0]]
                own = break_between(
                    words.bare[first - 1], between.replace("\n", " "), words.bare[first]
                )
                if cues[at + 1].start - cues[at].end > _CUES_APART:
                    own = max(own, Break.COMMA)
                words.breaks[first] = (
                    Break.TURN if cues[at].speaker != cues[at + 1].speaker else own
                )
        return words, firsts

    def __len__(self) -> int:
        return len(self.bare)

    def written(self, first: int, last: int) -> str:
        """Return the words from `first` up to `last`, with their case and punctuation."""
        return tidy_text(self.text[self.spans[first, 0] : self.spans[last - 1, 1]])

    def repeats(self, first: int, last: int) -> bool:
        """Say whether some words are also written elsewhere."""
        start, end = self.cores[first, 0], self.cores[last - 1, 1]
        own = self.text[start:end]
        return self.text.find(own, end) >= 0 or self.text.rfind(own, 0, start) >= 0

    def lines(self) -> Array:
        """Return the number of each word's line."""
        starts = [0, *(found.end() for found in re.finditer("\n", self.text))]
        return np.searchsorted(starts, self.spans[:, 0], "right")

    def language(self) -> str | None:
        """Return the language that the words seem to be in, or one that is read much like it."""
        firsts = np.arange(0, len(self), 25)
        sample = firsts[spread(len(firsts))].tolist()
        texts = [" ".join(self.bare[first : first + 25]) for first in sample]
        return likeliest_language(texts) or language_of_letters(texts)


def _is_said(word: str) -> bool:
    return word in "&%@§" or any(map(str.isalnum, word))


def _parting(between: str) -> tuple[int, int]:
    """Return where the punctuation of one word ends, and where that of the next starts."""
    if ends := [at for at, each in enumerate(between) if each in ("\n", markup.TURN)]:
        return ends[0], ends[-1] + 1
    found = _OPENING.search(between)
    return found.span() if found else (len(between), len(between))
