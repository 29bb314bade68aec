"""Splitting a list into fields, however it was saved: its separator, quoting, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple, TypeVar

from voxmill._corpus.columns import MOST_COLUMNS, role_of
from voxmill._corpus.locate import (
    AUDIO_ENDINGS,
)

_Form = TypeVar("_Form")
_Parsed = list[tuple[str, bool]]  # each field of a row, and whether it had quotes
_SEPARATORS = "|\t;,"
_ENDINGS = "|".join(ending[1:] for ending in AUDIO_ENDINGS)
_AFTER_FILE = re.compile(rf"(?i)\.(?:{_ENDINGS}|pt)\"? *([|\t;,]|$)")
_FIRST_BREAK = re.compile(r'(?:"[^"]*"|[^;,\s"]*) *([;,])|\S+( )')
_IN_QUOTES = r'[^"]*+(?:""[^"]*+)*+'  # with any quote of its own doubled
_SAMPLE = 200  # lines
_MOST_TITLES = 20  # lines above a header
_MOST_IN_FIELD = 50  # lines


class Fields(NamedTuple):
    """A list, cut into rows of fields."""

    separator: str
    header: list[str] | None
    numbers: list[int]  # of the line that each row starts on
    rows: list[list[str]]  # not yet stripped, or of one width


def most_common(forms: Iterable[_Form]) -> _Form | None:
    """Return the form that most lines have; of equals, the one that comes first."""
    return next((form for form, _ in Counter(forms).most_common(1)), None)


def split_fields(lines: list[str], separator: str | None = None) -> Fields:
    """Cut a file's lines into rows, leaving out empty ones."""
    start, separator, header = _find_header(lines, separator)
    separator = separator or _separator_of([line for line in lines[: 20 * _SAMPLE] if line.strip()])
    quoted, continued = _quoted_rows(lines, start, separator)
    filler = f' \t"{separator}\xa0'
    header_line = lines[start - 1] if header else None  # which joined files repeat
    numbers = [
        at + 1
        for at in range(start, len(lines))
        if lines[at].lstrip(filler) and lines[at] != header_line and at not in continued
    ]
    cut = (None, 1) if separator == " " else (separator, MOST_COLUMNS)
    rows = [quoted.get(number - 1) or lines[number - 1].split(*cut) for number in numbers]
    return Fields(separator, header, numbers, rows)


def _find_header(lines: list[str], given: str | None) -> tuple[int, str | None, list[str] | None]:
    """Return where the rows start, and the separator and names of a header, if there is one."""
    for at, line in enumerate(lines[:_MOST_TITLES]):
        if _AFTER_FILE.search(line):
            break
        for separator in given or _SEPARATORS:
            names = [n.strip().strip('"').strip() for n in line.split(separator, MOST_COLUMNS)]
            roles = {role_of(name) for name in names} - {None}
            if len(names) == 1 and roles == {"audio"}:
                return at + 1, "|", names
            clips_follow = any(
                _AFTER_FILE.search(each) or each.partition(separator)[0][-1:].isdigit()
                for each in lines[at + 1 : at + 3]
            )
            if roles == {"text"} and (any(map(str.isdigit, names[0])) or not clips_follow):
                continue  # a row, whose text happens to be a word such as "text"
            if sum(map(bool, names)) > 1 and (roles & {"audio", "text"} or len(roles) > 1):
                return at + 1, separator, names
    return 0, given, None


def _separator_of(lines: list[str]) -> str:
    """Take what follows a file's name, or else a common '|' or tab, or else the first break."""
    sample = lines[:: len(lines) // _SAMPLE + 1]
    after_file = most_common(match and match[1] for match in map(_AFTER_FILE.search, sample))
    if after_file is not None and (after_file or not any("|" in line for line in sample)):
        earliest = after_file or most_common(map(_first_break, sample))  # the file may come last
        return earliest if earliest and earliest in _SEPARATORS else "|"
    for separator in "|\t":
        if 2 * sum(separator in line.strip() for line in sample) >= max(1, len(sample)):
            return separator
    return most_common(map(_first_break, sample)) or "|"


def _first_break(line: str) -> str | None:
    if "\t" in line.strip():
        return "\t"
    match = _FIRST_BREAK.match(line.strip())
    return match and (match[1] or match[2])


def _quoted_rows(
    lines: list[str], start: int, separator: str
) -> tuple[dict[int, list[str]], set[int]]:
    """Return the rows that are quoted as CSV quotes them, and the lines that continue their fields.

    With commas and semicolons, any line that reads so is. With other separators, quotes are part of
    the text unless all of them read so, and some field needed them or all of a column has them.
    """
    if separator == " ":
        return {}, set()
    marked = [at for at in range(start, len(lines)) if '"' in lines[at]]
    rows = {}
    if separator in ",;":  # Python's own parser is far faster, for the lines that leave no doubt
        cell = rf'(?:"{_IN_QUOTES}"|[^"{separator}]*+)'
        strict = re.compile(rf"{cell}(?:{separator}{cell})*+").fullmatch
        most = csv.field_size_limit()
        sure = [at for at in marked if strict(s := lines[at]) and "\\" not in s and len(s) < most]
        parsed = csv.reader((lines[at] for at in sure), delimiter=separator)
        rows = dict(zip(sure, parsed, strict=True))
    continued: set[int] = set()
    quoted_in_column = Counter[int]()
    needed = False
    for at in marked:
        if at in continued or at in rows:
            continue
        fields, last = _parse_row(lines, at, separator)
        if fields is None:
            if separator not in ",;":
                return {}, set()
            continue
        rows[at] = [field for field, _ in fields]
        continued.update(range(at + 1, last + 1))
        quoted_in_column.update(number for number, (_, quoted) in enumerate(fields) if quoted)
        needed = needed or any(q and any(c in f for c in f'"\n{separator}') for f, q in fields)
    if separator in ",;" or needed:
        return rows, continued
    count = sum(1 for line in lines[start:] if line.strip(f' "{separator}')) - len(continued)
    everywhere = any(n >= count and (count > 2 or c == 0) for c, n in quoted_in_column.items())
    return (rows, continued) if everywhere else ({}, set())


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], ...]:
    """Match a field with doubled quotes, one with backslashes, an open one, and a row's start."""
    s = re.escape(separator)
    end = rf" *+(?:({s})|\Z)"
    doubled = rf' *+(?:"({_IN_QUOTES})"|([^"{s}]*+)){end}'
    escaped = rf' *+(?:"((?:[^"\\]|\\.)*+)"|((?:[^"\\{s}]|\\"?)*+)){end}'
    unclosed = rf'(?: *+(?:"{_IN_QUOTES}" *+|[^"{s}]*+){s})*+ *+"{_IN_QUOTES}\Z'
    row = rf'[^\s"{s}]+{s}\S' if separator in ",;" else rf'[^"]*{s}'
    return tuple(re.compile(pattern, re.DOTALL) for pattern in (doubled, escaped, unclosed, row))


def _parse_row(lines: list[str], first: int, separator: str) -> tuple[_Parsed | None, int]:
    """Parse a row, taking in more lines while a quote is open, and return its last line too."""
    _, _, unclosed, row_start = _patterns(separator)
    text = lines[first]
    for last in range(first, first + _MOST_IN_FIELD + 1):
        fields = _parse(text, separator)
        if fields or last + 1 == len(lines):
            break
        if not unclosed.match(text) or row_start.match(lines[last + 1]):
            break
        text += "\n" + lines[last + 1]
    return fields, last


def _parse(text: str, separator: str) -> _Parsed | None:
    """Parse one row's text, or return None if some quote is bare."""
    doubled, escaped, _, _ = _patterns(separator)
    styles = [(escaped, '\\"'), (doubled, '""')] if '\\"' in text else [(doubled, '""')]
    for pattern, quote in styles:
        fields: _Parsed = []
        at = 0
        while len(fields) <= MOST_COLUMNS and (match := pattern.match(text, at)):
            inner, plain, more = match.groups()
            field = plain if inner is None else inner
            fields.append((field.replace(quote, '"'), inner is not None or quote in field))
            if not more:
                return fields
            at = match.end()
    return None
