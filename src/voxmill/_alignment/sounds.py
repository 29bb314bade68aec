"""Reading any front end's tokens as *units*: sounds, and the gaps where a speaker may pause.

Nothing here knows a language. A letter or phoneme is a sound with its own name, and its broad class
is only where learning starts.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np
from text_unidecode import unidecode

from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64
from voxmill._base.strings import normal_form


class Kind(IntEnum):
    """The broad class of a unit. The first three are gaps."""

    SPACE = 0
    PUNCTUATION = 1
    EDGE = 2
    VOWEL = 3
    APPROXIMANT = 4
    NASAL = 5
    SIBILANT = 6
    VOICED_SIBILANT = 7
    FRICATIVE = 8
    VOICED_FRICATIVE = 9
    ASPIRATE = 10
    STOP = 11
    VOICED_STOP = 12
    OTHER = 13  # a letter with no likeness in the Latin alphabet
    UNKNOWN = 14  # whatever is said for a digit, a sign or <unk>


_MEMBERS = {  # IPA and Latin letters, and then ARPAbet
    Kind.VOWEL: ("aeiouyæɑɐɒɔəɘɚɛɜɝɞɪʊʌɨᵻᵿʉøœɶɯɤʏɵ", "A E I O U"),
    Kind.APPROXIMANT: ("lrwjɹɫʁʀɻɭʎɰɥʋʍ", "L R W Y"),
    Kind.NASAL: ("mnŋɲɳɱɴ", "M N"),
    Kind.SIBILANT: ("sʃɕʂçʧ", "S CH"),
    Kind.VOICED_SIBILANT: ("zʒʑʐʤ", "Z JH"),
    Kind.FRICATIVE: ("fθxχɸɬħ", "F TH"),
    Kind.VOICED_FRICATIVE: ("vðβɣɾɽʝʕ", "V DH"),
    Kind.ASPIRATE: ("hɦ", "H"),
    Kind.STOP: ("ptkcqʔʈ", "P T K"),
    Kind.VOICED_STOP: ("bdgɡɟɖɓɗɠɢ", "B D G"),
}
_OF_LETTER = {letter: kind for kind, (letters, _) in _MEMBERS.items() for letter in letters}
_OF_ARPABET = {start: kind for kind, (_, starts) in _MEMBERS.items() for start in starts.split()}

# Scripts whose characters are syllables. Those are spelled in Latin letters, which they share.
_SYLLABIC = ("CJK", "HANGUL", "HIRAGANA", "KATAKANA", "ETHIOPIC", "YI ", "CHEROKEE", "CANADIAN")
_STRESS = "ˈˌ"
_WITHIN_WORDS = "'’‘`´·׳״^"
_WITHOUT_PAUSE = '-‐‑_/"“”„«»‹›*|'  # as likely as a space to have one
_SPOKEN = "%‰&@#§\ufffd"  # and all digits, and signs of money and mathematics
_PHONE = re.compile(r"\{(\D+)(\d*)\}")
_TONE = re.compile(r"\{(\d)\}(.*)")
_AFTER_LETTER = re.compile(r"[^\W\d]\d")
_GAP_NAMES = [kind.name for kind in Kind]
_REMEMBERED = 2**16


class _Item(NamedTuple):
    """One part of a token. A `mark` changes the last sound, and a `stress` the next."""

    role: Literal["sound", "digit", "mark", "stress", "gap", "blank"]
    kind: int = Kind.SPACE
    name: str = ""
    written: str = ""
    claim: int = 0  # of its token, to the time of a pause


@dataclass(frozen=True)
class Script:
    """A transcript's units, in order. It starts and ends with a gap, and never has two in a row.

    A *variant* is a sound with its stress, length, tone or accent. Each unit gives its time to one
    token, and those never go backwards.
    """

    kinds: Array
    names: Array  # their hashes
    variants: Array  # likewise
    tokens: Array
    labels: list[str]  # each variant as it is written. A gap's is empty
    token_count: int

    @cached_property
    def is_gap(self) -> Array:
        return np.asarray(self.kinds <= Kind.EDGE)

    @property
    def sounds(self) -> int:
        return len(self.kinds) - int(self.is_gap.sum())

    def backwards(self) -> "Script":
        """Return a script that is wrong for a clip, though it has the same sounds."""
        kinds, names, variants = (a[::-1].copy() for a in (self.kinds, self.names, self.variants))
        return Script(kinds, names, variants, self.tokens, self.labels[::-1], self.token_count)


def script_of(pieces: Sequence[str]) -> Script:
    """Read what each token stands for: some text, a phone or tone in braces, or "" for a blank."""
    units: list[tuple[int, str, int]] = []
    labels: list[str] = []
    gap: int | None = Kind.EDGE  # one that has opened since the last sound
    owner, claim, stress = None, 0, ""
    has_tones = cache(lambda: _has_tones("".join(pieces)))
    for token, piece in enumerate(pieces):
        for role, kind, name, written, own_claim in _items(piece):
            if role == "digit":
                is_tone = gap is None and units[-1][0] != Kind.UNKNOWN and has_tones()
                role = "mark" if is_tone else "sound"
            if role == "sound":
                if gap is not None:
                    units.append((gap, _GAP_NAMES[gap], token if owner is None else owner))
                    labels.append("")
                units.append((kind, name, token))
                labels.append(stress + written)
                gap, owner, claim, stress = None, token, 0, ""
            elif role == "stress":
                stress = written
            elif role == "mark" and gap is None:
                labels[-1] += written
            elif role == "gap":
                gap = kind if gap is None else max(gap, kind)
            if own_claim > claim:
                owner, claim = token, own_claim
    units.append((Kind.EDGE, _GAP_NAMES[Kind.EDGE], owner or 0))
    labels.append("")
    kinds, names, tokens = zip(*units, strict=True)
    return Script(
        np.fromiter(kinds, np.int64),
        np.array([*map(_hashed, names)], np.uint64),
        np.array([_hashed(label.lower()) for label in labels], np.uint64),
        np.array(tokens, np.int64),
        labels,
        len(pieces),
    )


def _has_tones(text: str) -> bool:
    """Say whether most words have a digit after a letter, as pinyin's do. A few are like "mp3"."""
    return 2 * len(_AFTER_LETTER.findall(text)) > len(text.split())


_hashed = lru_cache(_REMEMBERED)(hash64)


@lru_cache(_REMEMBERED)
def _items(piece: str) -> tuple[_Item, ...]:
    if not piece:
        return (_Item("blank", claim=1),)
    if tone := _TONE.fullmatch(piece):
        return _Item("mark", written=tone[1]), *(_items(tone[2]) if tone[2] else ())
    if phone := _PHONE.fullmatch(piece):
        name = phone[1]
        kind = _OF_ARPABET.get(name[:2]) or _OF_ARPABET.get(name[0]) or _kind_of(name[0].lower())
        return (_Item("sound", kind, f"{{{name}}}", name + phone[2]),)
    return tuple(item for character in piece for item in _items_of(character))


def _items_of(character: str) -> Iterator[_Item]:
    category, called = unicodedata.category(character), unicodedata.name(character, "")
    if character in _STRESS:
        yield _Item("stress", written=character)
    elif character in _WITHIN_WORDS or category == "Cf":
        yield _Item("blank", claim=1)
    elif category == "Nd":
        yield _Item("digit", Kind.UNKNOWN, character, character)
    elif character in _SPOKEN or category in ("Sc", "Sm", "Nl", "No"):
        is_bar = character in _WITHOUT_PAUSE
        yield _Item("gap", claim=2) if is_bar else _Item("sound", Kind.UNKNOWN, "?", character)
    elif category == "Lo" and called.startswith(_SYLLABIC) and (latin := _in_latin(character)):
        around = [_Item("gap")] if called.startswith("CJK") else []  # each may be a word
        yield from (*around, *(_Item("sound", _OF_LETTER[c], c, c) for c in latin), *around)
    elif category in ("Lm", "Sk") or (category[0] == "M" and not _is_vowel_sign(called)):
        yield _Item("mark", written=character)
    elif category[0] in "LM":
        letter = character.lower()[0]
        if letter not in _OF_LETTER and called.startswith(("LATIN", "GREEK")):
            letter = normal_form("NFD", letter)[0]  # its accent makes it a variant
        yield _Item("sound", _kind_of(letter), letter, character)
    elif category[0] == "P" and character not in _WITHOUT_PAUSE:
        yield _Item("gap", Kind.PUNCTUATION, claim=3)
    else:
        yield _Item("gap", claim=2)


def _is_vowel_sign(called: str) -> bool:
    return any(word in called for word in ("VOWEL", "SARA", "POINT", "FATHA", "DAMMA", "KASRA"))


def _in_latin(character: str) -> str:
    return "".join(letter for letter in unidecode(character).lower() if letter in _OF_LETTER)


def _kind_of(letter: str) -> Kind:
    if letter in _OF_LETTER:
        return _OF_LETTER[letter]
    latin = _in_latin(letter)
    return _OF_LETTER[latin[0]] if latin else Kind.OTHER
