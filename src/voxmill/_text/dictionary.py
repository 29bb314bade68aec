"""Pronouncing dictionaries in CMUdict's format."""

import re
from collections.abc import Iterable, Iterator

from voxmill._base.errors import DataError
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import each_line, read_lines
from voxmill._text.symbols import PHONES

# "WORD(1)  W ER1 D". Later releases have small letters, one space, and comments after "#".
_ENTRY = re.compile(r"^([A-Za-z'][^\s(]*)(?:\([0-9]+\))?[ \t]+([^#\n]+)")
_SIBILANTS = {"S", "Z", "SH", "ZH", "CH", "JH"}
_VOICELESS = {"P", "T", "K", "F", "TH"}


class Dictionary:
    """Words' phones, with the gaps that FastPitch and NeMo share, unless they are to be mended.

    A word with several pronunciations has none, unless `first_of_several`. A plural always gains Z,
    unless `plural_by_sound`. A heteronym that is listed with capitals never matches.
    """

    _first_of_several = _plural_by_sound = False

    def __init__(
        self,
        path: PathLike,
        heteronyms: Iterable[str] = (),
        *,
        first_of_several: bool = False,
        plural_by_sound: bool = False,
    ) -> None:
        self._heteronyms = frozenset(heteronyms)
        self._first_of_several, self._plural_by_sound = first_of_several, plural_by_sound
        self._entries: dict[str, list[str]] = {}  # a word's pronunciations
        for entry in filter(None, map(_ENTRY.match, each_line(path, encoding="latin-1"))):
            self._entries.setdefault(entry[1].upper(), []).append(entry[2])
        if not any(map(self._choices, self._entries)):
            raise DataError(
                f"{path} holds no pronunciations. A dictionary has lines such as "
                "'HELLO  HH AH0 L OW1', as in CMUdict."
            )

    def is_heteronym(self, word: str) -> bool:
        return word.lower() in self._heteronyms

    def lists(self, word: str) -> bool:
        return bool(self._choices(word))

    def phones(self, word: str) -> list[str] | None:
        choices = self._choices(word)
        usable = len(choices) == 1 or (choices and self._first_of_several)
        return choices[0].split() if usable else None

    def plural(self, phones: list[str]) -> list[str]:
        """Add the sound of a final "s"."""
        if self._plural_by_sound and phones[-1] in _SIBILANTS:
            return [*phones, "IH0", "Z"]
        return [*phones, "S" if self._plural_by_sound and phones[-1] in _VOICELESS else "Z"]

    def lines(self) -> Iterator[str]:
        """Yield every pronunciation as CMUdict 0.7b has it: in capitals, after two spaces."""
        for word in self._entries:
            yield from (f"{word}  {' '.join(phones.split())}" for phones in self._choices(word))

    def _choices(self, word: str) -> list[str]:
        listed = self._entries.get(word.upper(), ())
        return [phones for phones in listed if _is_arpabet(phones)]


def _is_arpabet(phones: str) -> bool:
    items = phones.split()
    return bool(items) and PHONES.issuperset(items)


def read_heteronyms(path: PathLike) -> list[str]:
    """Read a list of words, one to a line."""
    return [word for _, word in read_lines(path)]
