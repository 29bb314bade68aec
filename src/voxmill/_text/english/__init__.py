"""English as it is said: numbers, money, dates, times, units and abbreviations become words.

An expression is read whole or not at all: an address, or one with digits or a unit that the rules
cannot account for, stays as it is.
"""

import re

from voxmill._text.english import words
from voxmill._text.english.amounts import read_amounts
from voxmill._text.english.dates import read_dates
from voxmill._text.english.rules import FRACTIONS, NUMERIC, Match, after, any_of, before

_MASK = "\ufffc"  # takes the place of a word that no rule may touch
_LONGEST_WORD = 64
_OPENING, _CLOSING = "\"'“‘([{", "\"'”’)]}.,;:!?…"
_CURRENCY = f"[{''.join(words.CURRENCIES)}]"
# What belongs to the number before it: a known short form, or one with no vowel.
_UNIT = (
    rf"(?:{any_of(words.UNITS | words.SCALES)}|{_CURRENCY}|[ap]\.?m"
    r"|[B-HJ-Zb-df-hj-np-tvwz][b-df-hj-np-tvwxz]{0,3})(?![\w'’]|-[a-z])"
)
# The spaces within an expression, as in "5 bn" and "1h 20m".
_LINK = rf"(?<=[0-9{FRACTIONS}]) (?={_UNIT})|(?<=[a-z]) (?=[0-9]+(?:[a-z]| {_UNIT}))"
# A word that may hold more than letters, with any words linked to it. An em dash ends one.
_EXPRESSION = re.compile(
    rf"(?<![^\s—])(?=[^\s—]*?(?:[\d{FRACTIONS}@{_MASK}]|\.\w\w|://))[^\s—]+(?:(?:{_LINK})[^\s—]+)*"
)
_ADDRESS = re.compile(rf"://|\bwww\.|@\w|\w\.(?:com|org|net|edu|gov|io|co\.[a-z]{{2}})\b|{_MASK}")
# Codes, powers, heights with no inch mark, timestamps, other countries' dollars, and minutes as m.
_DOUBTFUL = re.compile(
    r"[0-9](?:[a-wyz]|[eE][-+])[0-9]|[0-9][²³¹⁰-₉]"
    r"|[0-9]['’][0-9]+(?![0-9\"″'])|:[0-9]+\.[0-9]|\b(?:R|S|NT|MX)\$"
    r"|\b401k|[0-9] ?h(?:rs?)? [0-9]+ ?m\b"
)
# What shows a word to be half read: a digit, a sign, or a mark with no space after it.
_HALF_READ = re.compile(r"""\d|[^\w\s'’"“”‘()\[\]{}.,;:!?…–-]|_|\w[.,;:?]\w""")
# Letters after a number, which reading must use up. Capitals may be a name's, as in "gate 12B".
_ENDING = re.compile(rf"(?<=[0-9{FRACTIONS}]) ?([a-z]{{1,4}}|(?<! )M)\b(?!\.m)")
_ENDING_OF_AMOUNT = re.compile(rf"(?:{_CURRENCY}|[0-9]\.)[0-9,.]+ ?([A-Z][A-Za-z]{{0,3}})\b(?!\.M)")
_NO_LETTER = re.compile("[^A-Za-z ]")


def spell_out(text: str, *, day_first: bool = False) -> str:
    """Write out what is not written as it is said. With `day_first`, 3/4/2020 is in April."""
    masked_words: list[str] = []

    def mask_if_unreadable(word: Match) -> str:
        if _can_read(word):
            return word[0]
        masked_words.append(word[0])
        return _MASK

    masked = _EXPRESSION.sub(mask_if_unreadable, text)
    if (spoken := _read(masked, day_first)) == masked:
        return text
    if text.isupper() and len(re.findall("[A-Z]{2,}", text)) > 1:
        spoken = spoken.upper()
    kept = iter(masked_words)
    return " ".join(re.sub(_MASK, lambda _: next(kept), spoken).split())


def unread(text: str) -> list[str]:
    """Return what `spell_out` leaves as it is written, though it is not said so."""
    left = (word[0] for word in _EXPRESSION.finditer(text) if not _can_read(word))
    return [word.lstrip(_OPENING).rstrip(_CLOSING) for word in left]


def _read(text: str, day_first: bool) -> str:
    text = words.expand_abbreviations(text)
    return read_amounts(read_dates(text, day_first=day_first)) if NUMERIC.search(text) else text


def _can_read(word: Match) -> bool:
    """Say whether the rules read all of an expression, given the letters around it."""
    bare = word[0].lstrip(_OPENING).rstrip(_CLOSING)
    if bare.isascii() and bare.isdigit():
        return True
    if _ADDRESS.search(bare):
        return False
    if not NUMERIC.search(bare):
        return not any(map(str.isdecimal, bare))
    if len(word[0]) > _LONGEST_WORD or _DOUBTFUL.search(word[0]):
        return False
    lead, tail = (_NO_LETTER.sub("-", near) for near in (before(word), after(word)))
    said = _read(lead + word[0] + tail, day_first=False)
    endings = _ENDING.findall(bare) + _ENDING_OF_AMOUNT.findall(bare)
    said_words, near_words = re.findall(r"\w+", said), re.findall(r"\w+", f"{lead} {tail}")
    is_left_over = any(said_words.count(ending) > near_words.count(ending) for ending in endings)
    return not is_left_over and not _HALF_READ.search(said)
