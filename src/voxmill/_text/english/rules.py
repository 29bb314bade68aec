"""Rules that rewrite what a pattern matches, and ways for them to look around it."""

import re
from collections.abc import Callable, Iterable

from voxmill._text.english import words

Match = re.Match[str]
_Reader = Callable[[Match], str]

# Before and after digits that are not part of a longer number.
ALONE, END = r"(?<![0-9])(?<![0-9][.,:/])", r"(?![0-9]|[.,:/][0-9])"
DASH = r"(?:[-–—]| – )"
FRACTIONS = "¼-¾⅐-⅞"
NUMERIC = re.compile(f"[0-9{FRACTIONS}]")

_NEAR = 40  # characters on each side of a match that a rule sees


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
    ends = not after(match).strip("\"'”’)] ") or next_word(match) in words.OPENERS
    return "." if ends and match[0].endswith(".") else ""
