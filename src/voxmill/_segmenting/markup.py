"""Taking out of scripts and subtitles what is written for the eye, and is not said.

It is too brief for the search to be sure of missing it. If it is said after all, it has pauses
around it, and so is left out as speech that the text lacks. Each line stays where it was.
"""

import re
from collections import Counter
from itertools import pairwise

TURN = "\u2029"  # stands where another speaker starts. It counts as white space

_FOOTNOTE = re.compile(r"\[(?:[0-9]{1,4}|[*†‡]+)\]")
_VERSE = re.compile(r"(?<![\w.,])[0-9]{1,3}(?!(?:st|nd|rd|th)\b)(?=[^\W\d_]|[“‘\"]\w)")
_EMPHASIS = re.compile(r"(?m)^ {0,3}#+ |(?<!\w)[_*]{1,3}(?=[\w\"“‘'])|(?<=[^\s_*])[_*]{1,3}(?!\w)")
_NUMBER = re.compile(r"(?m)^[ \t]*(?:[0-9]{1,5}(?:[.):]?\t|[.)] )|[\w./-]{1,60}\|)")
_NAME = r"[A-ZÀ-Þ][A-ZÀ-Þ0-9 .'’-]{1,30}:(?=\s)"
_LABEL = re.compile(rf"(?m)^[ \t]*(?:{_NAME}|[A-Z][a-z]+(?: [A-Z0-9]\w*)?:(?= \S))")
_BROKEN_WORD = re.compile(r"\b([^\W\d_]{1,40})[-\u00ad]\n([^\W\d_]{2,40})(\S{0,40}) ?")

_SOUND_NOTE = re.compile(
    r"\[[^\[\]]*\]|<[^<>]*>|\*[^*]*\*|\([^()a-z]*\)|\A\([^()]*\)|\(\w+(?: \w+)?\)|[♪♫]"
)
_NEW_SPEAKER = re.compile(
    rf"(?:>>+|(?:\A|(?<=[.!?…\"”,;:]) )[-–—])\s*(?:{_NAME})?|(?:\A|(?<=[.!?…]) ){_NAME}"
)


def script_as_said(text: str) -> str:
    """Drop marks of footnotes and emphasis, and the numbers and names of verses and lines."""
    lines = sum(bool(line.strip()) for line in text.split("\n"))
    for pattern, mark in ((_NUMBER, ""), (_LABEL, TURN)):
        without, count = pattern.subn(mark, text)
        if count >= max(3, lines / 4):
            text = without
    numbers = [*map(int, _VERSE.findall(text))]
    if sum(later == number + 1 for number, later in pairwise(numbers)) > max(1, len(numbers) / 2):
        text = _VERSE.sub("", text)
    return _mended(_EMPHASIS.sub("", _FOOTNOTE.sub("", text)))


def _mended(text: str) -> str:
    """Join each word that a line's end breaks. Its hyphen stays if both halves are words."""
    if not _BROKEN_WORD.search(text):
        return text
    known = Counter(re.findall(r"\w+", _BROKEN_WORD.sub(" ", text).lower()))

    def whole(found: re.Match[str]) -> str:
        first, second, rest = found.groups()
        is_compound = known[first.lower()] and known[second] and not known[(first + second).lower()]
        return f"{first}{'-' if is_compound or not second.islower() else ''}{second}{rest}\n"

    return _BROKEN_WORD.sub(whole, text)


def cue_as_said(text: str) -> str:
    """Drop notes such as [Music], and mark where a dash, >> or a name brings in a speaker."""
    return _NEW_SPEAKER.sub(TURN, _SOUND_NOTE.sub("", text).strip())
