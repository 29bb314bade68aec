"""ARPAbet dictionaries in CMUdict's format, and the settings of the front ends that use them."""

import re
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal

from voxmill._base.errors import DataError, SettingError
from voxmill._base.settings import Fraction
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import each_line, numbered_lines
from voxmill._text.base import TextSettings

VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split()
CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split()
PHONES = frozenset(CONSONANTS + [v + stress for v in VOWELS for stress in ("", "0", "1", "2")])

# "WORD(1)  W ER1 D". Later releases have small letters, one space, and comments after "#".
_ENTRY = re.compile(r"^([A-Za-z'][^\s(]*)(?:\([0-9]+\))?[ \t]+([^#\n]+)")
_SIBILANTS = {"S", "Z", "SH", "ZH", "CH", "JH"}
_VOICELESS = {"P", "T", "K", "F", "TH"}


class DictionarySettings(TextSettings, frozen=True, kw_only=True):
    """A front end that spells a word with phones if a dictionary has it, and else with letters."""

    files: ClassVar[tuple[str, ...]] = ("dictionary", "heteronyms")

    dictionary: str | None = None
    heteronyms: str | None = None
    phoneme_probability: Fraction = 1.0
    pronunciation: Literal["only", "first"] = "only"
    plural: Literal["z", "by_sound"] = "z"
    prepend_space: bool = False
    append_space: bool = False

    @property
    def phone_probability(self) -> float:
        return self.phoneme_probability if self.dictionary else 0.0

    @property
    def spelled_with(self) -> str:
        if self.draws_words:
            return "phones or letters at random"
        return "phones" if self.uses_dictionary else "letters"

    def check(self) -> None:
        if self.vocabulary and " " not in self.vocabulary:
            raise SettingError("vocabulary", "must have a space among its symbols.")

    def unhashed(self) -> tuple[str, ...]:
        unused = () if self.uses_dictionary else ("dictionary", "heteronyms")
        return ("phoneme_probability", *unused)

    def notes(self) -> list[str]:
        if not self.uses_dictionary:
            hint = "" if self.dictionary else " For phones, set text.dictionary to a CMUdict file."
            return [f"Text is spelled with letters.{hint}"]
        hint = "" if self.heteronyms else " The original also uses a list in text.heteronyms."
        chance = f", with probability {self.phoneme_probability:g}" if self.draws_words else ""
        return [f"Text is spelled with phones wherever the dictionary has them{chance}.{hint}"]

    def _read_dictionary(self) -> "Dictionary | None":
        if self.dictionary is None or not self.uses_dictionary:
            return None
        heteronyms = read_heteronyms(self.heteronyms) if self.heteronyms else ()
        dictionary = Dictionary(self.dictionary, heteronyms)
        dictionary.first_of_several = self.pronunciation == "first"
        dictionary.plural_by_sound = self.plural == "by_sound"
        return dictionary


class Dictionary:
    """A table of words' phones. By default it has the gaps that FastPitch and NeMo share.

    A word with several pronunciations has none, unless `first_of_several`. A plural always gains Z,
    unless `plural_by_sound`. A heteronym that is listed with capitals never matches.
    """

    first_of_several = plural_by_sound = False

    def __init__(self, path: PathLike, heteronyms: Iterable[str] = ()) -> None:
        self._heteronyms = frozenset(heteronyms)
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
        usable = len(choices) == 1 or (choices and self.first_of_several)
        return choices[0].split() if usable else None

    def plural(self, phones: list[str]) -> list[str]:
        """Add the sound of a final "s"."""
        if self.plural_by_sound and phones[-1] in _SIBILANTS:
            return [*phones, "IH0", "Z"]
        return [*phones, "S" if self.plural_by_sound and phones[-1] in _VOICELESS else "Z"]

    def lines(self) -> Iterator[str]:
        """Yield every pronunciation as CMUdict 0.7b has it: in capitals, after two spaces."""
        for word in self._entries:
            yield from (f"{word}  {' '.join(phones.split())}" for phones in self._choices(word))

    def _choices(self, word: str) -> list[str]:
        listed = self._entries.get(word.upper(), ())
        return [each for each in listed if each.strip() and PHONES.issuperset(each.split())]


def read_heteronyms(path: PathLike) -> list[str]:
    """Read a list of words, one to a line."""
    return [word for _, word in numbered_lines(path)]
