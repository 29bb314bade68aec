"""Titles, other abbreviations and Roman numerals."""

import re

from voxmill._text.english import words
from voxmill._text.english.numerals import from_roman, say, say_ordinal
from voxmill._text.english.rules import (
    FRACTIONS,
    Match,
    after,
    any_of,
    before,
    full_stop,
    next_word,
    space_after,
)

_TABLES = (words.PLAIN_TITLES, words.TITLES, words.SUFFIXES, words.ANYWHERE, words.BEFORE_NUMBERS)
_SHORT = re.compile(
    rf"(?<![\w.'’/@-])(?i:({any_of({short for each in _TABLES for short in each})}))"
    r"(?:\.(?![a-z])|(?![\w.'’/@-]))",
    re.ASCII,
)
_ROMAN = re.compile(
    rf"\b(?:({any_of(words.NUMBERED.split())})|({any_of(words.MONARCHS.split())})) "
    r"(?=[IVXL])((?:XL|L?X{0,3})(?:IX|IV|V?I{0,3}))\b(?<! )"
)
_LATIN = re.compile(r"([eE]\.[gG]|[iI]\.[eE])(?<![\w.]...)\.?(?=[,:]? )")
_MONTHS = {name[:3]: name for name in words.MONTHS if name != "May"} | {"Sept": "September"}
# These are names and words too, so they need a date after them, or a dot and a word of time before.
_CALENDAR = re.compile(rf"({any_of(words.WEEKDAYS | _MONTHS)})\b(\.?)")
_DATE_FOLLOWS = re.compile(rf",? (?:[0-9]{{1,2}}(?:/|\w* ))?(?:(?<=/)|May|{any_of(_MONTHS)})")
_TIME_PRECEDES = re.compile(r"(?i)\b(?:on|in|since|until|last|next|every|early|late) $")
_AMPERSAND = re.compile(r" ?(?<!&)&(?!&|#?\w+;) ?")


def expand_abbreviations(text: str) -> str:
    text = _ROMAN.sub(_roman, _SHORT.sub(_abbreviation, text))
    text = _CALENDAR.sub(_calendar, _LATIN.sub(_latin, text))
    return _AMPERSAND.sub(" and ", text) if "&" in text else text


def _abbreviation(match: Match) -> str:
    written, short = match[1], match[1].lower()
    dotted = match[0].endswith(".")
    lead, name = before(match), next_word(match)
    if lead[-1:].isalpha() or (after(match)[:1].isalpha() and not dotted):
        return match[0]  # it is part of a word with an accented letter
    if short in words.UNITS and re.search(rf"[0-9{FRACTIONS}] $|sq\.? $", lead):
        return match[0]
    one_case = match.string.islower() or match.string.isupper()
    # Without its dot or its capital, "Rev" or "gen." is more likely a word.
    marked = (written.istitle() or one_case) if dotted else written in ("Dr", "Ms", "St", "Mt")
    has_name = name.istitle() and name not in words.OPENERS
    has_name |= bool(re.match(r" ?[A-Z]\.", after(match))) or (one_case and bool(name))
    after_name = re.search(r"(?:[A-Z0-9][\w.'’]*|&|\band),? $", lead)
    is_address = short in words.SUFFIXES and re.search(r"[0-9]\w* (?:[A-Z]\w+ ){1,2}$", lead)
    if short in words.PLAIN_TITLES and (dotted or has_name or written.istitle()):
        said = words.PLAIN_TITLES[short] + ("" if name else full_stop(match))
    elif short in words.TITLES and marked and has_name and not is_address:
        said = words.TITLES[short]
    elif short in words.BEFORE_NUMBERS and dotted and re.match(" ?[0-9]", after(match)):
        is_answer = written == "no" and not one_case and re.search(r"(?:said|was|is) $", lead)
        if is_answer:
            return match[0]
        said = words.BEFORE_NUMBERS[short]
    elif short in words.ANYWHERE:
        said = words.ANYWHERE[short] + ("" if short == "vs" else full_stop(match))
    elif short in words.SUFFIXES and marked and (after_name or (one_case and lead)):
        said = words.SUFFIXES[short] + full_stop(match)
    elif short == "dr" and marked:
        said = words.TITLES[short]
    else:
        return match[0]
    said = said.capitalize() if written[0].isupper() else said
    return said + space_after(match)


def _latin(match: Match) -> str:
    if match[1].isupper() and not match.string.isupper():  # someone's initials
        return match[0]
    said = words.LATIN[match[1].lower()]
    return said.capitalize() if match[1][0].isupper() else said


def _calendar(match: Match) -> str:
    if before(match)[-1:].isalnum():
        return match[0]
    name = match[1]
    is_timed = match[2] and _TIME_PRECEDES.search(before(match))
    if name in words.WEEKDAYS and _DATE_FOLLOWS.match(after(match)):
        return words.WEEKDAYS[name]
    if not is_timed or re.match(" ?[0-9]", after(match)):  # which the rules for dates read
        return match[0]
    return (words.WEEKDAYS | _MONTHS)[name] + full_stop(match)


def _roman(match: Match) -> str:
    numbered, monarch, numeral = match.groups()
    if len(numeral) == 1:  # which may be a pronoun or an initial
        is_initial = monarch and (numeral != "V" or re.match(r"\.? [A-Z]", after(match)))
        if is_initial or (numeral == "I" and numbered not in ("Chapter", "Volume", "War")):
            return match[0]
        if numeral == "I" and numbered == "War" and not before(match).endswith("World "):
            return match[0]
    number = from_roman(numeral)
    return f"{numbered} {say(number)}" if numbered else f"{monarch} the {say_ordinal(number)}"
