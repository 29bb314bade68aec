"""The cleaning of text that FastPitch and TensorFlowTTS took from Tacotron.

A cleaner may first spell characters in ASCII, and then has a list of steps from string to string.
Phones in braces pass it by, and are found in linear time even where many a brace is never closed.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Literal

from voxmill._base.errors import DataError
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text
from voxmill._text.notices import Notice
from voxmill._text.numbers import expand_numbers, separate_quantities

CleanerName = Literal[
    "english_cleaners_v2", "english_cleaners", "transliteration_cleaners", "basic_cleaners"
]

TITLES = {
    "mrs": "misess",  # so spelled
    "ms": "miss",
    "mr": "mister",
    "dr": "doctor",
    "st": "saint",
    "co": "company",
    "jr": "junior",
    "maj": "major",
    "gen": "general",
    "drs": "doctors",
    "rev": "reverend",
    "lt": "lieutenant",
    "hon": "honorable",
    "sgt": "sergeant",
    "capt": "captain",
    "esq": "esquire",
    "ltd": "limited",
    "col": "colonel",
    "ft": "fort",
    "sen": "senator",
    "etc": "et cetera",
}


def title_patterns(shorts: Iterable[str]) -> list[tuple[re.Pattern[str], str]]:
    """Return one pass for each, since replacing one can take away the boundary before the next."""
    return [(re.compile(rf"\b{short}\.", re.IGNORECASE), TITLES[short]) for short in shorts]


_DOMAIN = re.compile(r"([a-zA-Z])\.(com|gov|org)")
_ABBREVIATIONS = [(_DOMAIN, r"\1 dot \2"), *title_patterns(TITLES)]
_EMAIL = re.compile(r"\bemail\b", re.IGNORECASE)
_ACRONYM = re.compile(r"([a-z]*[A-Z]{2,})s?\.?|[a-z]+")  # which skips a run that starts none
_CAPITALS = re.compile(r"[A-Z]{2}")
_WHITESPACE = re.compile(r"\s+")
_SLASHES = re.compile(r"/+")
_GROUP_OR_REST = re.compile(r"\{(.+?)\}|\{.*")


def cleaner_names(cleaner: CleanerName | tuple[CleanerName, ...]) -> tuple[CleanerName, ...]:
    """Return the setting `cleaner`, which is one name or several, as a tuple."""
    return (cleaner,) if isinstance(cleaner, str) else cleaner


def collapse(text: str) -> str:
    """Turn each run of whitespace into one space."""
    return _WHITESPACE.sub(" ", text)


def _expand_abbreviations(text: str) -> str:
    text = text.replace(" %", "%").replace("%", " percent")
    text = text.replace("&", " and ").replace("@", " at ")
    return expand_titles(text, _ABBREVIATIONS)


def expand_titles(text: str, passes: Iterable[tuple[re.Pattern[str], str]]) -> str:
    if "." in text:
        for pattern, replacement in passes:
            text = pattern.sub(replacement, text)
    return text


def _spell_acronyms(text: str) -> str:
    text = _EMAIL.sub("e-mail", text)
    return _ACRONYM.sub(_acronym, text) if _CAPITALS.search(text) else text


def _acronym(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    spelled = "N.VIDIA" if match[1] == "NVIDIA" else ".".join(match[1]) + "."
    if "s" in match[0]:
        spelled += "'s"
    return spelled + "." if match[0].endswith(".") and not spelled.endswith(".") else spelled


_V2_WORDS = [separate_quantities, expand_numbers, _expand_abbreviations, _spell_acronyms]
# Whether each cleaner starts by transliterating, and its other steps.
CLEANERS: dict[CleanerName, tuple[bool, list[Callable[[str], str]]]] = {
    "english_cleaners_v2": (True, [*_V2_WORDS, str.lower, collapse, partial(_SLASHES.sub, " ")]),
    "english_cleaners": (True, [str.lower, expand_numbers, _expand_abbreviations, collapse]),
    "transliteration_cleaners": (True, [str.lower, collapse]),
    "basic_cleaners": (False, [str.lower, collapse]),
}


def spells_english(cleaner: CleanerName | tuple[CleanerName, ...]) -> bool:
    """Say whether the cleaners read numbers and abbreviations as English."""
    return any(name.startswith("english") for name in cleaner_names(cleaner))


def split_at_phones(text: str) -> list[str]:
    """Return words and the insides of braces by turns. A group ends on the line that it starts."""
    parts, start = [], 0
    for group in _GROUP_OR_REST.finditer(text):
        if group[1]:
            parts += [text[start : group.start()], group[1]]
            start = group.end()
    return [*parts, text[start:]]


class GroupsOr:
    """A pattern of groups in braces, or else of some other piece."""

    def __init__(self, other: str) -> None:
        self._either = re.compile(rf"\{{[^}}]+\}}|{other}")
        self._other = re.compile(f"({other})")

    def split(self, text: str) -> list[str]:
        """Return what lies between the pieces, and the pieces, by turns."""
        parts, start, last = [], 0, text.rfind("}")
        while start <= last and (piece := self._either.search(text, start)):
            parts += [text[start : piece.start()], piece[0]]
            start = piece.end()
        return parts + self._other.split(text[start:])  # where no brace can be closed


_ALPHABETS = {
    "Western European": "àáâãåçèéêëìíîïñòóôõùúûýÿ",
    "Czech": "čďěňřšťůž",
    "Dutch": "ĳ",
    "Hungarian": "őű",
    "Latvian": "āēģīķļņū",
    "Lithuanian": "ėįų",
    "Polish": "ąćęńśźż",
    "Romanian": "ășțţ",
    "Turkish": "ğş",
    "Vietnamese": "ĩũơư" + "".join(map(chr, range(0x1EA1, 0x1EFA, 2))),
}
# Letters that are more, or other, than a plain letter with an accent.
_SPELLED_OUT = {"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue"}
_SPELLED_OUT |= {"ß": "ss", "ẞ": "SS", "ı": "i", "İ": "I", "Ÿ": ""}
_UNDECOMPOSED = {"æ": "ae", "þ": "th", "ð": "d", "đ": "d", "ø": "o", "ł": "l"}
# Each ASCII mark, and what looks like it. The last are common marks that FastPitch deletes.
_LOOKALIKES = {
    "'": "‘’‛´′ʻʼ",
    '"': "“”‟¨",
    ",": "‚¸",
    "-": "‐‑‒–−",
    "<": "‹",
    ">": "›",
    "/": "⁄",
    "x": "×",
    "c": "¢",
    "E": "€",
    "W": "₩",
    "Y": "¥",
    "": "—―„…•†‡‰″™\u200b\u200c\u200d\u200e\u200f\u2060\ufeff",
}
_DELETE = "\x7f"  # the first character that is looked up
_SPACES = "\xa0\u2028\u2029\u202f\u205f" + "".join(map(chr, range(0x2000, 0x200B)))


def _rule() -> dict[str, str]:
    """Return FastPitch's spellings in ASCII.

    It keeps the letters of a number of European alphabets and of Vietnamese, without their accents,
    and deletes other Latin letters, such as œ and ō. Other scripts and symbols, for which FastPitch
    may have a spelling, are not listed.
    """
    latin_1_and_extended_a, combining_accents = range(0x7F, 0x17F), range(0x300, 0x370)
    spellings = {chr(code): "" for code in (*latin_1_and_extended_a, *combining_accents)}
    for letter in "".join([*_ALPHABETS.values(), *_UNDECOMPOSED]):
        bare = unicodedata.normalize("NFKD", letter).encode("ascii", "ignore").decode()
        spellings[letter] = _UNDECOMPOSED.get(letter, bare)
        spellings[letter.upper()] = spellings[letter].upper()
    spellings |= {mark: plain for plain, marks in _LOOKALIKES.items() for mark in marks}
    return spellings | dict.fromkeys(_SPACES, " ") | _SPELLED_OUT


RULE = _rule()

# Chinese text has ASCII at full width. FastPitch takes some of it for what it looks like.
_FULL_WIDTH = {
    chr(code): unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFF5F)
}
_FULL_WIDTH |= dict(zip("０１ＩＯ［］｀〇〔〕￠￥￦", "ollo()'o()cYW", strict=True))
RULE_FOR_CHINESE = RULE | _FULL_WIDTH | dict.fromkeys("＂＃－＾｜～", "")


class UnidecodeTable(dict[str, str]):
    """Unidecode's spellings, from text-unidecode, which has the same origin and is not GPL."""

    def __init__(self) -> None:
        super().__init__({"¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 ", "™": "(tm)"})

    def __missing__(self, character: str) -> str:
        from text_unidecode import unidecode

        spelling: str = unidecode(character)
        return self.setdefault(character, "" if spelling.startswith("[?]") else spelling)


def transliterate(
    text: str,
    table: Mapping[str, str],
    notices: list[Notice],
    *,
    unlisted: Literal["dropped", "unsure"] = "dropped",
) -> str:
    """Spell each character by the table, and notice those that give nothing."""
    if max(text, default="") < _DELETE:
        return text
    spelled = []
    for character in text:
        try:
            spelling = character if character < _DELETE else table[character]
        except KeyError:
            notices.append(Notice(unlisted, character))
            continue
        spelled.append(spelling)
        if not spelling:
            notices.append(Notice("dropped", character))
    return "".join(spelled)


def read_table(path: PathLike) -> dict[str, str]:
    """Read a JSON object from character to replacement."""
    wanted = 'A transliteration table looks like {"é": "e", "ж": "zh"}.'
    try:
        table = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path}, line {error.lineno}: not JSON ({error.msg}). {wanted}") from None
    if not isinstance(table, dict):
        raise DataError(f"{path} does not hold a JSON object. {wanted}")
    for character, replacement in table.items():
        if len(character) != 1 or not isinstance(replacement, str):
            raise DataError(f"{path}: {character!r} is given as {replacement!r}. {wanted}")
    return table
