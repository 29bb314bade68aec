"""What the rules share: applying them, looking around a match, and saying its numbers."""

import re
from collections.abc import Callable, Iterable

from voxmill._text import numbers

Match = re.Match[str]
_Reader = Callable[[Match], str]

# Before and after digits that are not part of a longer number.
ALONE, END = r"(?<![0-9])(?<![0-9][.,:/])", r"(?![0-9]|[.,:/][0-9])"
DASH = r"(?:[-–—]| – )"
FRACTIONS = "¼-¾⅐-⅞"
NUMERIC = re.compile(f"[0-9{FRACTIONS}]")

_NEAR = 40  # characters on each side of a match that a rule sees

# A whole number, with or without commas, and any decimals.
_IN_LAKHS = r"[1-9][0-9]?(?:,[0-9]{2}){1,3},[0-9]{3}"
_GROUPED = rf"(?:[1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+|{_IN_LAKHS})(?![0-9])"
NUMBER = rf"(?:(?:{_GROUPED}|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"

_LONGEST_AMOUNT = 9  # digits with no commas; more are a code, unless they are round
_PARTS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
# Words that often start a sentence, and are never names.
OPENERS = frozenset(
    """A After An And As At But For He Her His How I If In It Its My No Now On Our She So That The
    Their Then There These They This Those We What When Where Who Why Yes You Your""".split()
)


class Rules:
    """A list of rewriting rules, applied in order. A rule leaves digits only for a later one."""

    def __init__(self) -> None:
        self._passes: list[tuple[re.Pattern[str], _Reader]] = []

    def __call__(self, pattern: str) -> Callable[[_Reader], _Reader]:
        """Add a rule. Its words are kept apart from any letters or digits that they would touch."""

        def add(read: _Reader) -> _Reader:
            def spaced(match: Match) -> str:
                if (said := read(match)) == match[0]:
                    return said
                if before(match)[-1:].isalnum():
                    said = " " + said
                return said + space_after(match)

            self._passes.append((re.compile(pattern), spaced))
            return read

        return add

    def apply(self, text: str) -> str:
        for pattern, read in self._passes:
            if NUMERIC.search(text):
                text = pattern.sub(read, text)
        return text


def any_of(choices: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))


def before(match: Match) -> str:
    return match.string[max(0, match.start() - _NEAR) : match.start()]


def after(match: Match) -> str:
    return match.string[match.end() : match.end() + _NEAR]


def space_after(match: Match) -> str:
    """Return a space if a letter or digit directly follows the match."""
    return " " if after(match)[:1].isalnum() else ""


def next_word(match: Match) -> str:
    found = re.match(r" ?([^\W\d]*)", after(match))
    return found[1] if found else ""


def precedes_plural(match: Match) -> bool:
    noun = next_word(match)
    plural = re.fullmatch(r"[a-z]{2,}[^su]s|people|men|women|children|feet", noun)
    return bool(plural) and noun not in ("this", "does", "thus", "perhaps", "always", "marks")


def full_stop(match: Match) -> str:
    """Return the dot that ends a match, if it also ends the sentence."""
    ends = not after(match).strip("\"'”’)] ") or next_word(match) in OPENERS
    return "." if ends and match[0].endswith(".") else ""


def say(number: str) -> str:
    """Read an amount: "1,200.05" is "one thousand two hundred point zero five"."""
    whole, point, decimals = number.partition(".")
    is_code = len(whole) > _LONGEST_AMOUNT and "," not in whole and not whole.endswith("000")
    if is_code or (len(whole) > 1 and whole.startswith("0")):
        words = numbers.digit_names(whole)
    elif re.fullmatch(_IN_LAKHS, whole):
        words = _say_in_lakhs(int(whole.replace(",", "")))
    else:
        words = numbers.cardinal(whole.replace(",", "")).replace(",", "") if whole else ""
    return f"{words} point {numbers.digit_names(decimals)}".strip() if point else words


def _say_in_lakhs(n: int) -> str:
    parts = {" crore": n // 10**7, " lakh": n // 10**5 % 100, "": n % 10**5}
    return " ".join(say(str(count)) + scale for scale, count in parts.items() if count)


def say_ordinal(number: str) -> str:
    return numbers.ordinal(number.replace(",", "")).replace(",", "")


def is_year(number: str) -> bool:
    return bool(re.fullmatch("1[0-9]{3}|20[0-9]{2}", number))


def say_year(number: str) -> str:
    """Read four digits in pairs, as in "nineteen oh five", where people do."""
    if len(number) == 2:
        return say_pair(number)
    if len(number) != 4 or int(number) % 1000 < 10 or number.startswith("0"):
        return say(number)
    return f"{say(number[:2])} hundred" if number.endswith("00") else numbers.year(int(number))


def say_pair(digits: str) -> str:
    """Read the minutes of a time or the end of a year: "05" is "oh five"."""
    if digits == "00":
        return "oh oh"
    return f"oh {say(digits[1])}" if digits.startswith("0") else say(digits)


def say_plural(number: str) -> str:
    """Read the number of "1990s" or "6s"."""
    words = say_year(number) if len(number) == 4 else say(number)
    if words.endswith("y"):
        return words[:-1] + "ies"
    return words + ("es" if words.endswith("x") else "s")


def say_fraction(top: str, bottom: str, whole: str | None = None) -> str:
    """Read "3/4" as "three quarters", and "2 1/2" as "two and a half"."""
    part = say_ordinal(bottom).removeprefix("one ")
    one, several = _PARTS.get(bottom, (part, f"{part}s"))
    if top != "1":
        words = f"{say(top)} {several}"
    elif whole:
        words = f"an {one}" if one.startswith("e") else f"a {one}"
    else:
        words = f"one {one}"
    return f"{say(whole)} and {words}" if whole else words


def from_roman(numeral: str) -> str:
    values = [{"I": 1, "V": 5, "X": 10, "L": 50}[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return str(sum(-value if value < following else value for value, following in pairs))
