"""Pronouncing dictionaries in CMUdict's format."""

import re
from collections.abc import Iterable

from voxmill._io.errors import DataError
from voxmill._io.text import PathLike, read_lines, read_text
from voxmill._text.symbols import PHONES

# "WORD(1)  W ER1 D". Later releases have small letters, one space, and comments after "#".
_ENTRY = re.compile(r"^([A-Za-z'][^\s(]*)(?:\([0-9]+\))?[ \t]+([^#\n]+)", re.MULTILINE)


class Dictionary:
    """FastPitch's way of choosing a pronunciation, gaps included.

    A word with several pronunciations stays in letters, a plural that is not listed always gains
    Z, and a heteronym that is listed with capitals never matches.
    """

    def __init__(self, path: PathLike, heteronyms: Iterable[str] = ()) -> None:
        self._heteronyms = frozenset(heteronyms)
        self._entries: dict[str, str] = {}  # a word's pronunciations, one to a line
        entries = _ENTRY.findall(read_text(path, encoding="latin-1"))
        for word, phones in entries:
            key = word.upper()
            known = self._entries.get(key)
            self._entries[key] = phones if known is None else f"{known}\n{phones}"
        if not any(_is_arpabet(phones) for _, phones in entries):
            raise DataError(
                f"{path} holds no pronunciations. A dictionary has lines such as "
                "'HELLO  HH AH0 L OW1', as in CMUdict."
            )

    def pronounce(self, word: str) -> str | None:
        """Return a word's phones, with spaces between, or None if it stays in letters."""
        endings = ""
        while word.lower() not in self._heteronyms:
            listed = self._entries.get(word.upper(), "").split("\n")
            if choices := [phones.strip() for phones in listed if _is_arpabet(phones)]:
                return choices[0] + endings if len(choices) == 1 else None
            if len(word) < 2 or not word.endswith("s"):
                break
            word, endings = word[:-1].removesuffix("'"), endings + " Z"
        return None


def _is_arpabet(phones: str) -> bool:
    items = phones.split()
    return bool(items) and PHONES.issuperset(items)


def read_heteronyms(path: PathLike) -> list[str]:
    """Read a list of words, one to a line."""
    return [word for _, word in read_lines(path)]
