"""English words for numbers, and FastPitch's readings of money, times and units.

Whole numbers come as strings of digits, of any length. Several readings are not a person's: "0.05"
is "zero point five". They stay, because FastPitch's checkpoints were trained on them.
"""

import re
from collections.abc import Callable

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = "- - twenty thirty forty fifty sixty seventy eighty ninety".split()
_SCALES = (
    "- thousand million billion trillion quadrillion quintillion sextillion septillion octillion "
    "nonillion decillion"
).split()
_IRREGULAR_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
    "ty": "tieth",
}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro", "₩": "won"}
_MAGNITUDES = {"m": "million", "b": "billion", "t": "trillion"}
_UNITS = {
    "tb": "terabyte",
    "gb": "gigabyte",
    "mb": "megabyte",
    "kb": "kilobyte",
    "ghz": "gigahertz",
    "mhz": "megahertz",
    "khz": "kilohertz",
    "hz": "hertz",
    "mm": "millimeter",
}
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}

_ANY_CASE = re.IGNORECASE | re.ASCII
_QUANTITY = r"[0-9]+(?:[.,][0-9]+)?"
_MONEY = re.compile(
    r"([$£€₩])([0-9.,]*[0-9])(?: ?(trillion|billion|million|thousand|hundred|[mbt])(?![a-z]))?",
    _ANY_CASE,
)
_CLOCK = re.compile(r"([0-9]|[01][0-9]|2[0-3]):?([0-5][0-9])?([ap])m\b", re.IGNORECASE)
_UNIT = re.compile(rf"(?<![0-9])({_QUANTITY})({'|'.join(_UNITS)})", _ANY_CASE)
_DIMENSIONS = re.compile(rf"\b({_QUANTITY}(?:[xX]{_QUANTITY}){{1,2}})(in|inch|m)?\b")
_MIXED_WORD = re.compile(
    r"(?:(?<![a-zA-Z])[a-zA-Z]+[0-9]|(?<![0-9])[0-9]+[a-zA-Z])[a-zA-Z0-9']*",
)
_PIECES = re.compile(r"[0-9]+|[^0-9]+")
_DIGIT = re.compile(r"[0-9]")
_INNER_COMMAS = re.compile(r"(?<=[0-9]),+(?=[0-9])")
_DECIMAL = re.compile(r"(?<![0-9])([0-9]+)\.([0-9]+)")
_ORDINAL = re.compile(r"(?<![0-9])([0-9]+)(?:st|nd|rd|th)")
# Only numerals whose value ends in 2, 3, 4, 7, 8 or 9.
_ROMAN = re.compile(r"\bM{0,4}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{2,3})\b")
_PRODUCT = re.compile(r"\b([0-9]+)x([0-9]+)")
_NUMBER = re.compile(r"([0-9]+)('?s)?")


def significant(digits: str) -> str:
    """Remove leading zeros. No digits at all mean 0."""
    return digits.lstrip("0") or "0"


def digit_names(digits: str) -> str:
    """Read digit by digit: "zero five"."""
    return " ".join(_SMALL[int(digit)] for digit in digits)


def cardinal(digits: str) -> str:
    """Read "3120" as "three thousand, one hundred and twenty".

    A number too long for the scale words is read digit by digit.
    """
    digits = significant(digits)
    if len(digits) > 3 * len(_SCALES):
        return digit_names(digits)
    groups = [int(group) for group in f"{int(digits):,}".split(",")]
    words = ""
    for scale, group in zip(reversed(range(len(groups))), groups, strict=True):
        if group:
            if words:
                words += " and " if scale == 0 and group < 100 else ", "
            words += _below_thousand(group) + (f" {_SCALES[scale]}" if scale else "")
    return words or "zero"


def _below_thousand(n: int) -> str:
    if n >= 100:
        rest = f" and {_below_thousand(n % 100)}" if n % 100 else ""
        return f"{_SMALL[n // 100]} hundred{rest}"
    if n >= 20:
        return _TENS[n // 10] + (f"-{_SMALL[n % 10]}" if n % 10 else "")
    return _SMALL[n]


def ordinal(digits: str) -> str:
    """Read "21" as "twenty-first"."""
    words = cardinal(digits)
    for ending, replacement in _IRREGULAR_ORDINALS.items():
        if words.endswith(ending):
            return words.removesuffix(ending) + replacement
    return words + "th"


def year(n: int) -> str:
    """Read 1905 as "nineteen oh five". It must not be a multiple of 100."""
    century, rest = divmod(n, 100)
    return f"{_below_thousand(century)} {'oh ' if rest < 10 else ''}{_below_thousand(rest)}"


def expand_money(text: str) -> str:
    """Read "$3.50" as "three dollars, fifty cents"."""
    return _MONEY.sub(_money, text)


def separate_quantities(text: str) -> str:
    """Part digits from the letters around them, and name times, units and dimensions."""
    if not _DIGIT.search(text):
        return text
    text = _CLOCK.sub(_clock, text)
    text = _UNIT.sub(_unit, text)
    text = _DIMENSIONS.sub(_dimensions, text)
    return _MIXED_WORD.sub(_mixed_word, text)


def expand_numbers(text: str) -> str:
    """Turn every digit, and some Roman numerals, into words."""
    if _DIGIT.search(text):
        text = expand_decimals_and_ordinals(expand_money(join_digit_groups(text)))
    text = _PRODUCT.sub(r"\1 by \2", _ROMAN.sub(_roman, text))
    return _NUMBER.sub(_number, text)


def join_digit_groups(text: str) -> str:
    """Turn "1,234" into "1234"."""
    return _INNER_COMMAS.sub("", text)


def expand_decimals_and_ordinals(text: str) -> str:
    """Read "2.5" as "2 point 5", and "2nd" as "second"."""
    return _ORDINAL.sub(lambda match: ordinal(match[1]), _DECIMAL.sub(r"\1 point \2", text))


def name_amount(
    whole: str, cents: str, unit: str, read: Callable[[str], str], read_cents: Callable[[str], str]
) -> str:
    """Return "3 dollars, 1 cent", with each number as it is read, and without a part that is 0."""
    parts = [
        f"{reader(value)} {name}{'' if value == '1' else 's'}"
        for value, reader, name in ((whole, read, unit), (cents, read_cents, "cent"))
        if value != "0"
    ]
    return ", ".join(parts) or f"zero {unit}s"


def _is_round(digits: str) -> bool:
    """Say whether a value is above 1000, and a multiple of 100 but not of 1000."""
    return len(digits) > 3 and digits.endswith("00") and not digits.endswith("000")


def _hundreds(digits: str) -> str:
    return f"{cardinal(digits[:-2])} hundred"


def _amount(digits: str) -> str:
    return _hundreds(digits) if len(digits) == 4 and _is_round(digits) else cardinal(digits)


def _money(match: re.Match[str]) -> str:
    unit, amount, magnitude = _CURRENCIES[match[1]], match[2].replace(",", ""), match[3]
    written, *fractions = amount.split(".")
    whole = significant(written)
    if magnitude:
        is_whole = len(fractions) == 1 and significant(fractions[0]) == "0"
        if not fractions or (is_whole and len(whole) == 4 and _is_round(whole)):
            words = [_amount(whole)]
        else:
            words = [cardinal(whole)] if written else []
            words += [f"point {digit_names(fraction)}" for fraction in fractions]
        return " ".join([*words, _MAGNITUDES.get(magnitude.lower(), magnitude), f"{unit}s"])
    if len(fractions) > 1:
        return f"{amount} {unit}s"
    return name_amount(whole, significant("".join(fractions)), unit, _amount, cardinal)


def _clock(match: re.Match[str]) -> str:
    hour, minutes, half = match.groups()
    return f"{hour}{'' if minutes in (None, '00') else f' {minutes}'} {half.lower()}.m."


def _unit(match: re.Match[str]) -> str:
    quantity, name = match[1], _UNITS[match[2].lower()]
    several = float(quantity.replace(",", "")) > 1 and not name.endswith("hertz")
    return f"{quantity} {name}{'s' if several else ''}"


def _dimensions(match: re.Match[str]) -> str:
    unit = {None: "", "m": " meter", "in": " inch", "inch": "inch"}[match[2]]
    return match[1].replace("x", " by ") + unit


def _mixed_word(match: re.Match[str]) -> str:
    pieces = _PIECES.findall(match[0])
    lead = " " if pieces[0].isdigit() and pieces[-1].isdigit() else ""
    if pieces[-1] in ("'s", "s", "st", "nd", "rd", "th"):
        pieces[-2:] = [pieces[-2] + pieces[-1]]
    return lead + " ".join(_model_number(piece) if piece.isdigit() else piece for piece in pieces)


def _model_number(digits: str) -> str:
    """Cut "380" into "3 80", and "1005" into "10 0 5"."""
    if len(digits) not in (3, 4) or digits.endswith("00"):
        return digits
    return f"{digits[:-2]} {'0 ' + digits[-1] if digits[-2] == '0' else digits[-2:]}"


def _roman(match: re.Match[str]) -> str:
    values = [_ROMAN_VALUES[letter] for letter in match[0]]
    following = [*values[1:], 0]
    return str(sum(-v if v < after else v for v, after in zip(values, following, strict=True)))


def _number(match: re.Match[str]) -> str:
    digits, suffix = significant(match[1]), match[2]
    n = int(digits) if len(digits) == 4 else 0
    if _is_round(digits):
        words = _hundreds(digits)
    elif 2000 <= n < 2010:
        words = cardinal(digits).replace(" and", "")
    else:
        words = year(n) if 1000 < n < 3000 else cardinal(digits)
        words = words.replace("-", " ").replace(",", "")
    if suffix:
        return words[:-1] + "ies" if words.endswith("y") else words + suffix
    return words
