"""Spelling characters in ASCII, as FastPitch does, as Unidecode does, or by a given table.

FastPitch keeps the letters of a number of European alphabets and of Vietnamese, without their
accents, and deletes other Latin letters, such as œ and ō. The rule does the same. For scripts and
symbols beyond its range, where FastPitch may have a spelling, it answers that it does not know.
"""

import json
import unicodedata
from collections.abc import Mapping
from typing import Literal

from voxmill._base.errors import DataError
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text
from voxmill._text.notices import Notice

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
