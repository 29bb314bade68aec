"""Money, measures and all other numbers, from the most particular to the most general."""

import re
import unicodedata

from voxmill._text.english import words
from voxmill._text.english.rules import (
    ALONE,
    DASH,
    END,
    FRACTIONS,
    NUMBER,
    Match,
    Rules,
    after,
    any_of,
    before,
    is_year,
    next_word,
    precedes_plural,
    say,
    say_fraction,
    say_ordinal,
    say_plural,
    say_year,
)
from voxmill._text.numbers import digit_names

rule = Rules()
read_amounts = rule.apply


@rule(rf"{ALONE}(?<![0-9] )(?<!\+)[1-9][0-9]{{0,2}}(?: [0-9]{{3}}){{1,6}}(?! ?[0-9])")
def _spaced_thousands(match: Match) -> str:
    is_amount = " 0" in match[0] or len(match[0]) in (9, 10)  # other groups may be a code
    return match[0].replace(" ", ",") if is_amount else match[0]


_GROUP = r"(?:[- .][0-9]{1,10}| ?\([0-9]{1,5}\) ?[0-9]{1,10})"


@rule(rf"(?<![\w+])(?:\+|(?=\(?0[0-9]))(?:[0-9]+|\([0-9]+\)){_GROUP}{{0,6}}{END}")
def _dialled(match: Match) -> str:
    """Read a telephone number that starts with a plus or a zero."""
    is_decimal = match[0].count(".") == 1
    if len(re.findall("[0-9]", match[0])) < 8 or is_decimal:
        return match[0]
    return f"plus {_in_digits(match)}" if match[0].startswith("+") else _in_digits(match)


@rule(
    rf"{ALONE}(?:(?:\+?1[- ])?(?:\([0-9]{{3}}\) ?|[0-9]{{3}}[- .])[0-9]{{3}}[- .][0-9]{{4}}"
    rf"|[0-9]{{1,5}}(?:-[0-9]{{1,7}}){{3,6}}|[0-9]{{3}}-[0-9]{{2}}-[0-9]{{4}}"
    rf"|[3-9][0-9]{{3}}(?: [0-9]{{4}}){{3}}|[0-9]{{3}}-(?![0-9]{{2}}00)[0-9]{{4}}){END}"
)
def _in_digits(match: Match) -> str:
    """Read the groups of a telephone's, a card's or a book's number."""
    return ", ".join(map(digit_names, re.findall("[0-9]+", match[0])))


_NAMES_CODE = r"(?:call|dial|ring)(?:s|l?ed|l?ing)?|(?:zip|post|area) code|pin"


@rule(rf"(?i)\b((?:{_NAMES_CODE})(?: is| was)?) ([0-9]{{3,}})\b{END}")
def _code(match: Match) -> str:
    return match[0] if _counts(match) else f"{match[1]} {digit_names(match[2])}"


_SIGN = f"[{''.join(words.CURRENCIES)}]"
_SCALE = (
    r"(?i:[ -](thousand|[mb]illion|trillion|lakhs?|crores?)\b"
    rf"|(?: (?=\w\w|(?-i:[km])(?!-[a-z])))?({any_of(words.SCALES)})\b)?"
)


@rule(
    rf"\b({any_of(words.CURRENCY_CODES)}) ?(?=[0-9])|(?<=[0-9]) ?({any_of(words.CURRENCY_CODES)})\b"
)
def _currency_code(match: Match) -> str:
    sign = words.CURRENCY_CODES[match[1] or match[2]]
    return "" if re.search(rf"{_SIGN}\S*$", before(match)) else sign


@rule(
    rf"(?<![0-9])([0-9][0-9a-z{''.join(words.CURRENCIES)}]*(?: [a-z]+)?)/({any_of(words.RATES)})\b"
)
def _rate(match: Match) -> str:
    is_unit = match[0].lstrip("0123456789 ") in words.UNITS
    return match[0] if is_unit else f"{match[1]} per {words.RATES[match[2]]}"


_BEFORE = {"~": "about", "≈": "about", "<": "less than", ">": "more than", "§": "section"}


@rule(rf"(?<!\S)([{''.join(_BEFORE)}]) ?(?={_SIGN}?[0-9])")
def _sign_before(match: Match) -> str:
    return f"{_BEFORE[match[1]]} "


@rule(rf"(?<![^\s(\[=\"“])(?<![0-9] )([-−–+±])(?={_SIGN}?\.?[0-9])|−(?=[0-9])")
def _sign(match: Match) -> str:
    return {"+": "plus ", "±": "plus or minus "}.get(match[0], "minus ")


@rule(
    rf"(?:\bUS|\b({any_of(words.DOLLARS)})(?=\$))?({_SIGN}) ?"
    rf"(?:({NUMBER}){_SCALE}(?:{DASH}| - (?=\2))\2?)?({NUMBER}){_SCALE}"
)
def _money(match: Match) -> str:
    country, sign, low, *low_scale, amount, scale, short = match.groups()
    start = f"{_scaled(low, *low_scale)} to " if low else ""
    said = start + _amount(match, sign, amount, scale, short)
    return said.replace("dollar", f"{words.DOLLARS[country]} dollar") if country else said


@rule(rf"{ALONE}({NUMBER}){_SCALE} ?({_SIGN})")
def _money_with_sign_last(match: Match) -> str:
    return _amount(match, match[4], match[1], match[2], match[3])


def _scaled(number: str, scale: str | None, short: str | None) -> str:
    scale = words.SCALES[short.lower()] if short else scale
    return f"{say(number)} {scale}" if scale else say(number)


def _amount(match: Match, sign: str, number: str, scale: str | None, short: str | None) -> str:
    one, several, cent, cents = words.CURRENCIES[sign]
    whole, _, decimals = number.partition(".")
    if next_word(match).lower() in (one, several):
        return _scaled(number, scale, short)
    several = one if _describes(match) else several
    if scale or short or len(decimals) > 2 or (decimals and not cent):
        return f"{_scaled(number, scale, short)} {several}"
    hundredths = int(decimals.ljust(2, "0"))
    parts = []
    if whole.strip("0") or not hundredths:
        parts.append(f"{say(whole or '0')} {one if whole == '1' else several}")
    if hundredths:
        parts.append(f"{say(str(hundredths))} {cent if hundredths == 1 else cents}")
    return " and ".join(parts)


def _describes(match: Match) -> bool:
    """Say whether an amount describes a noun, as in "a $5 bill"."""
    noun = next_word(match)
    return noun in words.DESCRIBED or bool(noun and re.search(r"\b[Aa]n? $", before(match)))


@rule(
    rf"{ALONE}(?:({NUMBER}( ?(?:{any_of(words.UNITS)}|k))) ?[-–] ?(?={NUMBER}\2(?!\w))"
    rf"|([1-9]/[2-8]|[0-9]*[{FRACTIONS}])[-–](?=[0-9{FRACTIONS}]))"
)
def _span(match: Match) -> str:
    """Read the dash of "5g-10g" and "1/2-1"."""
    return f"{match[1] or match[3]} to"


@rule(rf"(?:{ALONE}([0-9]+) ?)?([{FRACTIONS}])")
def _fraction_sign(match: Match) -> str:
    top, bottom = unicodedata.normalize("NFKD", match[2]).split("⁄")
    return f"{match[1]} {top}/{bottom}" if match[1] else f"{top}/{bottom}"


@rule(rf"(?<![\w.,])({NUMBER}) ?[x×] ?(?=[0-9])")
def _dimension(match: Match) -> str:
    """Read the "x" of "12x15 ft" while the number after it is still in digits."""
    return f"{match[1]} {'times' if '×' in match[0] else 'by'} "


@rule(rf"(?<![\w.,])({NUMBER})[x×](?!\w)")
def _multiple(match: Match) -> str:
    return f"{match[1]} times"


@rule(r"(?<![\w.,])([1-9][0-9]?)p\b")
def _pence(match: Match) -> str:
    return f"{match[1]} {'penny' if match[1] == '1' else 'pence'}"


@rule(rf"{ALONE}({NUMBER}) ?in\.(?= [a-z]|,)")
def _inches(match: Match) -> str:
    return f"{match[1]} {'inch' if match[1] == '1' or _describes(match) else 'inches'}"


@rule(r"(?<![\w.,])([0-9]+\.[0-9]+)s\b")
def _seconds(match: Match) -> str:
    return f"{match[1]} seconds"


@rule(r"(?<!\S)['’](?=[0-9]{2}(?![\w'’]))([0-9]{2})")
def _short_year(match: Match) -> str:
    return say_year(match[1])


_UNIT = rf"(?:([ -]?)({any_of(words.UNITS)})(?![\w'’/])((?<=[a-z])\.(?= [a-z]|,))?)"
_RATING_WORDS = re.compile(
    r"(?i)\b(?:rat(?:e[ds]?|ing)|scor(?:e[ds]?|ing)|g[ai]ve[ns]?|got|solid)\b"
)
_DENOMINATORS = ("2", "3", "4", "8", "16", "32", "64")
_SAID_IN_TURN = ("24/7", "9/11", "50/50", "20/20")


@rule(rf"{ALONE}({NUMBER})/(5|10|20|100){END}(?! of\b|th)")
def _score(match: Match) -> str:
    top, bottom = float(match[1].replace(",", "")), int(match[2])
    is_score = "." in match[1] or match[0] in ("5/5", "10/10") or next_word(match) == "stars"
    if top <= bottom and (is_score or _RATING_WORDS.search(before(match))):
        return f"{match[1]} out of {match[2]}"
    return match[0]


@rule(rf"{ALONE}(?:{any_of(_SAID_IN_TURN)}){END}")
def _pair(match: Match) -> str:
    return match[0].replace("/", " ")


@rule(rf"{ALONE}(?:([0-9]+)[ -])?([1-9][0-9]?)[/⁄]([1-9][0-9]?|100){END}(?:(?:th|rd)s?\b)?{_UNIT}?")
def _fraction(match: Match) -> str:
    whole, top, bottom, _, unit, _ = match.groups()
    is_part = whole or unit or match[0][-1].isalpha() or next_word(match) == "of"
    may_be_date = re.search(r"(?i)\b(?:on|due|until|since|born|dated) $", before(match))
    is_doubtful = may_be_date or bottom not in _DENOMINATORS
    if int(top) >= int(bottom) or (is_doubtful and not is_part):
        return match[0]
    said = say_fraction(top, bottom, whole)
    if not unit:
        return said
    one, several = words.UNITS[unit]
    article = "an" if one.startswith(("hour", "ounce")) else "a"
    return f"{said} {several}" if whole or unit == "%" else f"{said} of {article} {one}"


@rule(rf"{ALONE}([0-9])['′] ?([0-9]{{1,2}})(?:\"|″|'')")
def _height(match: Match) -> str:
    return f"{say(match[1])} foot {say(match[2])}"


_OF_LENGTH = re.compile(
    r" (?:tall|long|wide|high|deep|thick|away|apart|above|below|race|relay|sprint|hurdles)\b"
)


@rule(rf"{ALONE}(?:({NUMBER})%?{DASH})?({NUMBER}){_UNIT}")
def _measure(match: Match) -> str:
    low, number, gap, unit, _ = match.groups()
    if unit == "m" and not _OF_LENGTH.match(after(match)) and (not gap or precedes_plural(match)):
        return match[0]  # which may be millions or minutes
    single = (number == "1" and not low) or gap == "-" or _describes(match)
    start = f"{say(low)} to " if low else ""
    one, several = words.UNITS[unit]
    return f"{start}{say(number)}{'-' if gap == '-' else ' '}{one if single else several}"


@rule(r"(?<![0-9])([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?i:st|nd|rd|th)\b")
def _ordinal(match: Match) -> str:
    return say_ordinal(match[1])


_IN_A_LIST = r"(?:[-0-9]+s[-,]? (?:and |or |to )?)*$"  # `_can_read` writes "-" for each non-letter
_BEFORE_SECONDS = re.compile(
    rf"(?i)\b(?:wait(?:s|ed)?|after|every|within|took|takes?) {_IN_A_LIST}"
)
_AFTER_SECONDS = ("later", "ago", "left", "delay", "timeout", "long", "timer")
_BEFORE_PLURAL = re.compile(
    r"(?i)\b(?:the|my|your|his|our|their|early|mid|late|two|three|all"
    rf"|(?:(?<![a-z] )|(?:in|into|of|from|through|during) )her)[ -]{_IN_A_LIST}"
)


@rule(rf"((?<!\w)['’](?=[0-9]0s))?{ALONE}([0-9]+)(s|(?<=0)['’]s|(?<=0)S)\b")
def _plural_or_seconds(match: Match) -> str:
    """Tell "the 30s" from "wait 30s". With no word to go by, the digits stay."""
    apostrophe, number, ending = match.groups()
    if apostrophe or ending != "s" or is_year(number):
        return say_plural(number)
    lead, noun = before(match), next_word(match)
    if _BEFORE_SECONDS.search(lead) or noun in _AFTER_SECONDS or (lead[-4:], noun) == ("for ", ""):
        return f"{say(number)} second{'' if number == '1' or _describes(match) else 's'}"
    may_be_plural = (len(number) == 1 or number.endswith("0")) and noun not in ("clip", "video")
    stands_alone = len(number) == 1 and not lead and not noun
    is_plural = stands_alone or (may_be_plural and _BEFORE_PLURAL.search(lead))
    return say_plural(number) if is_plural else match[0]


@rule(rf"{ALONE}(?<![\w-])({NUMBER}){DASH}({NUMBER}){END}(?!-[0-9])")
def _range(match: Match) -> str:
    years = is_year(match[1]) and (is_year(match[2]) or len(match[2]) == 2) and not _counts(match)
    return " to ".join(map(say_year if years else say, match.groups()))


@rule(r"(?<![0-9])[0-9]+(?:\.[0-9]+){2,}")
def _version(match: Match) -> str:
    return " point ".join(map(say, match[0].split(".")))


_BETWEEN = {"+": "plus", "=": "equals", "x": "by", "×": "times", ":": "to", "÷": "over"}


@rule(r"(?<=[0-9])(?: ?[+=×÷x] ?|:)(?=[0-9])")
def _operator(match: Match) -> str:
    return _BETWEEN[match[0].strip()]


@rule(r"(?<!\w)#(?=[0-9])")
def _hash(match: Match) -> str:
    return "number"


@rule(rf"({NUMBER})(k\b)?(\+(?!\w))?")
def _number(match: Match) -> str:
    said = say_year(match[1]) if is_year(match[1]) and not _counts(match) else say(match[1])
    if match[2]:
        said += " thousand"
    return f"{said} plus" if match[3] else said


def _counts(match: Match) -> bool:
    """Say whether what might be a year is rather a count, as in "1250 people"."""
    if re.search(r"(?i)\b(?:in|since|until|year|the|by) $", before(match)):
        return False
    return precedes_plural(match)
