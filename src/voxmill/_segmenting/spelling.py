"""Saying a script's words: as sounds for the search, and aloud, for its first model."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from voxmill._alignment.sounds import Script, script_of
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._segmenting.scripts import Break, Words
from voxmill._text import espeak
from voxmill._text.english import spell_out
from voxmill._text.espeak_speech import VARIANTS, can_speak, speak
from voxmill._text.language import is_english
from voxmill._text.language_codes import base_language

_LONGEST_WORD = 400  # characters, after which no more of one is listened for
_ANY_SOUND = "#"
_NOT_A_SOUND = re.compile(r"[.\-]")


class Speller:
    """What says words: as eSpeak NG's phonemes, if that reads the language, or as letters."""

    def __init__(self, language: str | None) -> None:
        self._language, self._voice = language, _voice_of(language)
        self.name = f"eSpeak NG {espeak.version()}, {self._voice}" if self._voice else "letters"
        lacking = ("install eSpeak NG", not can_speak()), ("give --language", language is None)
        self.advice = " and ".join(advice for advice, is_lacking in lacking if is_lacking)
        self._say: Callable[[str], str] = cache(self._sounds)

    def script(self, words: Words, first: int, last: int) -> tuple[Script, Array]:
        """Return some words' sounds, and which unit is the gap before each, and after the last."""
        pieces = []
        for at in range(first, last):
            pieces += [self._say(words.bare[at]), _after(words, at)]
        script = script_of(pieces)
        sounds = np.flatnonzero(~script.is_gap)
        firsts = sounds[script.tokens[sounds].searchsorted(np.arange(0, len(pieces), 2))]
        return script, np.append(firsts, len(script.kinds)) - 1

    def samples(self, words: Words, count: int) -> Iterator[tuple[Script, bytes]]:
        """Yield passages of so many words, each with a WAV file in another voice, if it can."""
        if not self._voice or not can_speak():
            return
        firsts = np.linspace(0, max(0, len(words) - count), len(VARIANTS)).astype(int).tolist()
        for first, variant in zip(firsts, VARIANTS, strict=True):
            own = [(words.bare[at], _after(words, at)) for at in range(len(words))[first:][:count]]
            own = [(word, mark) for word, mark in own if self._phonemes(word)]
            text = "".join(self._read(word) + mark for word, mark in own)
            script = script_of([self._say(word) + mark for word, mark in own])
            yield script, speak(text, self._voice, variant)

    def _read(self, word: str) -> str:
        """Return a word as the voice is given it."""
        said = word[:_LONGEST_WORD]
        if is_english(self._language):
            said = spell_out(said)
        return said.lower().replace("[", " ")  # two would start eSpeak's own phonemes

    def _phonemes(self, word: str) -> str | None:
        said = self._read(word)
        if not self._voice or espeak.unspoken(said, self._voice):
            return None
        return _NOT_A_SOUND.sub("", espeak.phonemise(said, self._voice, marks=False))

    def _sounds(self, word: str) -> str:
        said = self._phonemes(word) or self._read(word)
        return said if script_of([said]).sounds else _ANY_SOUND


def _voice_of(language: str | None) -> str | None:
    voice = "en-us" if language == "en" else language
    with suppress(UsageError):
        espeak.voice_for(voice)
        return None if base_language(voice) == "ja" else voice  # it reads no kanji
    return None


def _after(words: Words, at: int) -> str:
    return ", " if words.breaks[at + 1] > Break.SPACE else " "
