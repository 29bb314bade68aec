"""Symbol sets. A symbol's position is its id; a phone is written with "@" in front."""

from string import ascii_lowercase, ascii_uppercase
from typing import Literal

SymbolSetName = Literal["english_basic", "english_basic_lowercase", "english_expanded"]

_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split()
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split()
PHONES = frozenset(_CONSONANTS + [v + stress for v in _VOWELS for stress in ("", "0", "1", "2")])

_LETTERS = ascii_uppercase + ascii_lowercase
_CHARACTERS: dict[SymbolSetName, str] = {
    "english_basic": "_-!'(),.:;? " + _LETTERS,
    "english_basic_lowercase": "_-!'\"(),.:;? " + ascii_lowercase,
    "english_expanded": "!'\",.:;? #%&*+-/[]()_@©°½—₩€$áçéêëñöøćž" + _LETTERS,
}


def symbol_set(name: SymbolSetName) -> tuple[str, ...]:
    """Return the symbols in the order of their ids."""
    return (*_CHARACTERS[name], *(f"@{phone}" for phone in sorted(PHONES)))
