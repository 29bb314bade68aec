"""A script's words: how each is written and said, and how well a clip may end before it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import pairwise

import numpy as np

from voxmill._alignment.sounds import Script, script_of
from voxmill._alignment.words import word_spans
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.strings import normal_form, tidy_text
from voxmill._formats.cues import Cue
from voxmill._text import espeak
from voxmill._text.detection import likeliest_language, spread
from voxmill._text.english import spell_out
from voxmill._text.espeak_speech import VARIANTS, can_speak, speak
from voxmill._text.language import is_english

MOST_WORDS = 2_000_000
_LONGEST_WORD = 400  # characters, after which no more of one is listened for
_ANY_SOUND = "#"

_SENTENCE_END, _SEMICOLON = re.compile(r"[.!?…。！？।॥؟۔።։]"), re.compile(r"[;:；：؛—―]|--")
_COMMA = re.compile(r"[,、，،፣()（）\[\]–]|\s-\s")
_PARAGRAPH = re.compile(r"\n\s*\n")
_INITIAL_OR_TITLE = re.compile(r"[A-Z]|(M|Mr|Mrs|Ms|Mme|Dr|St|Sr|Sra|Prof|Nr|Fr)")
_OPENING = re.compile(r"\s(?=[«(\[“„‘¿¡])|(?=[「『（《“][^”\s]*\Z)|\s(?=\S*\Z)|\Z")
_NOTE = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\A\([^()]*\)\Z|[♪♫]|\A>>+")
_CUES_APART = 0.3  # seconds
_NOT_A_SOUND = re.compile(r"[.\-]")


class Break(IntEnum):
    """What parts two words, from the weakest."""

    HYPHEN = 0
    SPACE = 1
    COMMA = 2  # or the end of a line
    SEMICOLON = 3  # or both of those
    SENTENCE = 4
    PARAGRAPH = 5


def break_between(word: str, between: str, following: str) -> Break:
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
    def of(cls, written: str) -> "Words":
        text = normal_form("NFC", written)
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

        A note such as [Music] is not said. A cue's end is no line's, since it is often in a phrase.
        """
        texts = [normal_form("NFC", _NOTE.sub("", cue.text or "")).strip() for cue in cues]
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
                    Break.PARAGRAPH if cues[at].speaker != cues[at + 1].speaker else own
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
        firsts = np.arange(0, len(self), 25)
        sample = firsts[spread(len(firsts))].tolist()
        return likeliest_language([" ".join(self.bare[first : first + 25]) for first in sample])


def _is_said(word: str) -> bool:
    return word in "&%@§" or any(map(str.isalnum, word))


def _parting(between: str) -> tuple[int, int]:
    """Return where the punctuation of one word ends, and where that of the next starts."""
    if "\n" in between:
        return between.index("\n"), between.rindex("\n") + 1
    found = _OPENING.search(between)
    return found.span() if found else (len(between), len(between))


def _after(words: Words, at: int) -> str:
    return ", " if words.breaks[at + 1] > Break.SPACE else " "


class Speller:
    """What says words: as eSpeak NG's phonemes if it is there and has the language, or as letters.

    The language is that of a text, if it is known.
    """

    def __init__(self, language: str | None) -> None:
        self._language = language
        try:
            espeak.voice_for(self._voice)
            self.name = f"eSpeak NG {espeak.version()}, {self._voice}"
        except UsageError:
            self.name = "letters"
        self.can_speak = self.name != "letters" and can_speak()
        self._say: Callable[[str], str] = cache(self._sounds)

    @property
    def _voice(self) -> str | None:
        return "en-us" if self._language == "en" else self._language

    def script(self, words: Words, first: int, last: int) -> tuple[Script, Array]:
        """Return some words' sounds, and which unit is the gap before each, and after the last."""
        pieces = []
        for at in range(first, last):
            pieces += [self._say(words.bare[at]), _after(words, at)]
        script = script_of(pieces)
        sounds = np.flatnonzero(~script.is_gap)
        firsts = sounds[script.tokens[sounds].searchsorted(np.arange(0, len(pieces), 2))]
        return script, np.append(firsts, len(script.kinds)) - 1

    def samples(self, words: Words, count: int) -> Iterator[tuple[int, int, bytes]]:
        """Yield passages of so many words, each with a WAV file in another voice, if it can."""
        if self.can_speak:
            firsts = np.linspace(0, max(0, len(words) - count), len(VARIANTS)).astype(int).tolist()
            for first, variant in zip(firsts, VARIANTS, strict=True):
                last = min(len(words), first + count)
                text = "".join(
                    self._read(words.bare[at]) + _after(words, at) for at in range(first, last)
                )
                yield first, last, speak(text, self._voice, variant)

    def _read(self, word: str) -> str:
        said = word[:_LONGEST_WORD].replace("[", " ")  # two would start eSpeak's own phonemes
        return (spell_out(said) if is_english(self._language) else said).lower()

    def _sounds(self, word: str) -> str:
        said = self._read(word)
        if self.name != "letters" and not espeak.unspoken(said, self._voice):
            said = _NOT_A_SOUND.sub("", espeak.phonemise(said, self._voice, marks=False))
        return said if script_of([said]).sounds else _ANY_SOUND
