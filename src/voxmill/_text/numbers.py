"""English words for whole numbers. They come as strings of digits, of any length."""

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
            joint = " and " if scale == 0 and group < 100 else ", "
            words += (joint if words else "") + _below_thousand(group)
            words += f" {_SCALES[scale]}" if scale else ""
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
