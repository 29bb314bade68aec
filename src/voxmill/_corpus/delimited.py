"""Splitting a list into fields, however it was saved: its separator, quoting, title and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple, TypeVar

from voxmill._base.errors import UsageError, listed
from voxmill._corpus.audio_names import AUDIO_ENDINGS, is_audio_name
from voxmill._corpus.excerpts import Excerpt
from voxmill._corpus.roles import MOST_COLUMNS, plain_name, role_of
from voxmill._corpus.spreadsheets import as_before_saving, is_workbook, read_sheets
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_Form = TypeVar("_Form")
_Parsed = list[tuple[str, bool]]  # each field of a row, and whether it had quotes
_SEPARATORS = "|\t;,"
_ENDINGS = "|".join(ending[1:] for ending in AUDIO_ENDINGS)
_AFTER_FILE = re.compile(rf"(?i)\.(?:{_ENDINGS}|pt)\"? *([|\t;,]|$)")
_AFTER_WORD = re.compile(r'[^;,\s"]*+(?: +(?=[;,]))?([;, ])')
_AFTER_ID = re.compile(r'"?[^;,:\s"0-9]*+[0-9][^;,:\s"]*+"?(?: +(?=[;,]))?([;, ]|:(?![/\\]))')
# The fields before a text, where only spaces part them: an id, and then any file and numbers.
_BEFORE_TEXT = re.compile(
    rf"(?i)\S+(?: +(?:\S+\.(?:{_ENDINGS})(?: +[0-9]+)?|[0-9]+\.[0-9]+|[0-9]+ +[0-9.]+|::)(?= ))*"
)
_HEADING = re.compile(r"(?:[^\W\d]++[ ()_/-]*+){1,3}")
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
    is_quoted: bool | None = None  # whether its quotes are those of CSV, if it has any

    def width(self) -> int:
        """Count the fields of most rows. A comma before a space is the text's own."""
        sample = self.rows[:: len(self.rows) // 500 + 1]

        def count(row: list[str]) -> int:
            filled = max((at for at, field in enumerate(row) if field.strip()), default=0) + 1
            spaced = [at for at in range(2, filled) if row[at].startswith(" ")]
            is_prose = spaced and self.separator in ",;" and not row[1].startswith(" ")
            return spaced[0] if is_prose else filled

        counts = [count(row) for row in sample]
        if len({len(row) for row in sample}) == 1:  # a column that is mostly empty is still one
            return max(counts)
        return most_common(count for count in counts if count > 1) or 1


def most_common(forms: Iterable[_Form]) -> _Form | None:
    """Return the form that most lines have; of equals, the one that comes first."""
    return next((form for form, _ in Counter(forms).most_common(1)), None)


def read_fields(
    path: AnyPath,
    encoding: str,
    *,
    names: Collection[str] = (),
    count: int = 0,
    excerpt: Excerpt | None = None,
) -> Fields:
    """Read a list or a workbook. Any `names` are in its header, and it has `count` fields."""
    if is_workbook(path):
        return _fields_of_workbook(path, read_sheets(path), names)
    if excerpt:
        numbers, lines = excerpt.numbered_lines()
        fields = split_fields(lines, names=names, count=count)
        return fields._replace(numbers=[numbers[at - 1] for at in fields.numbers])
    return split_fields(split_lines(path, encoding), names=names, count=count)


def read_first_fields(path: AnyPath, encoding: str, names: Collection[str]) -> Fields:
    """Read as much as shows what a file is. One that is not text has no rows."""
    if is_workbook(path):
        return _fields_of_workbook(path, read_sheets(path, _SAMPLE), names)
    start = read_start(path, encoding)
    lines = [] if "\0" in start else start.split("\n")
    return split_fields(lines[:-1] if len(lines) > 2 else lines, names=names)  # the last may be cut


def _fields_of_workbook(
    path: AnyPath, sheets: dict[str, list[list[str]]], names: Collection[str]
) -> Fields:
    """Take the only sheet that has a header or names audio, or else the first."""
    filled = {title: rows for title, rows in sheets.items() if any(map(any, rows))}
    found = {title: _fields_of_sheet(rows, names) for title, rows in filled.items()}
    lists = [title for title, fields in found.items() if _may_list_clips(fields)]
    if len(lists) > 1:
        advice = "Save each as a file of its own, or hide those that are not to be read."
        raise UsageError(f"{path} has lists in the sheets {listed([*map(repr, lists)])}. {advice}")
    return found[(lists or [*found])[0]] if found else split_fields([])


def _may_list_clips(fields: Fields) -> bool:
    has_roles = {"audio", "text"} & set(map(role_of, fields.header or ()))
    return bool(fields.rows and (has_roles or any(map(is_audio_name, fields.rows[0]))))


def _fields_of_sheet(rows: list[list[str]], names: Collection[str]) -> Fields:
    is_pipe_list = most_common("|" in row[0] for row in rows[:_SAMPLE] if row and row[0])
    if is_pipe_list:  # which was cut at its commas
        lines = [",".join(row).rstrip("," * (len(row) > 1)) for row in rows]
        return split_fields(lines, "|", names=names)
    first_lines = ["\t".join(row) for row in rows[: _MOST_TITLES + 2]]
    start, _, header = _find_header(first_lines, "\t", names)
    numbers = [at + 1 for at in range(start, len(rows)) if "".join(rows[at]).strip()]
    width = len(header or ()) or max(map(len, rows))
    own = (rows[number - 1] for number in numbers)
    return Fields("\t", header, numbers, [row + [""] * (width - len(row)) for row in own])


def split_fields(
    lines: list[str], separator: str | None = None, *, names: Collection[str] = (), count: int = 0
) -> Fields:
    """Cut a file's lines into rows, leaving out empty ones."""
    if lines and re.fullmatch('"?sep=."?', lines[0]):  # as Excel allows
        lines = ["", *lines[1:]]
    lines = as_before_saving(lines)
    start, separator, header = _find_header(lines, separator, names)
    first_lines = [line for line in lines[start : start + 20 * _SAMPLE] if line.strip()]
    separator = separator or _separator_of(first_lines)
    quoted, continued = _quoted_rows(lines, start, separator)
    filler = f' \t"{separator}\xa0'
    header_line = lines[start - 1] if header else None  # which joined files repeat
    numbers = [
        at + 1
        for at in range(start, len(lines))
        if lines[at].lstrip(filler) and lines[at] != header_line and at not in continued
    ]
    cut: tuple[str | None, int] = separator, 1 if separator == ":" else MOST_COLUMNS
    if separator == " ":
        leads = (_BEFORE_TEXT.match(line.strip()) for line in first_lines[:_SAMPLE])
        cut = None, count - 1 if count else most_common(len(m[0].split()) for m in leads if m) or 1
    rows = [quoted.get(number - 1) or lines[number - 1].split(*cut) for number in numbers]
    has_quotes = separator not in ",;" and any('"' in line for line in lines)
    return Fields(separator, header, numbers, rows, bool(quoted) if has_quotes else None)


def _find_header(
    lines: list[str], given: str | None, known: Collection[str]
) -> tuple[int, str | None, list[str] | None]:
    """Return where the rows start, and the separator and names of a header, if there is one."""
    for at, line in enumerate(lines[:_MOST_TITLES]):
        if _AFTER_FILE.search(line):
            break
        for separator in given or _SEPARATORS:
            names = [n.strip().strip('"').strip() for n in line.split(separator, MOST_COLUMNS)]
            if len(names) == 1 and role_of(names[0]) == "audio":
                return at + 1, "|", names
            below = [each for each in lines[at + 1 : at + 3] if separator in each]
            if sum(map(bool, names)) > 1 and _is_header(names, below, known):
                return at + 1, separator, names
    return 0, given, None


def _is_header(names: list[str], below: list[str], known: Collection[str]) -> bool:
    """Names of roles show a header. With one at most, it must be words, above clips' names."""
    roles = {role_of(name) for name in names} - {None}
    if "audio" in roles or len(roles) > 1 or {*map(plain_name, known)} & {*map(plain_name, names)}:
        return True
    are_words = all(map(_HEADING.fullmatch, names))
    if roles and (are_words or roles == {"text"}) and not any(map(str.isdigit, names[0])):
        return any(_AFTER_FILE.search(each) or any(map(str.isdigit, each)) for each in below)
    return are_words and bool(below) and all(map(_AFTER_FILE.search, below))


def _separator_of(lines: list[str]) -> str:
    """Take what is next to a file's name, or a common '|' or tab, or else what follows an id."""
    sample = [line.strip(" ") for line in lines[:: len(lines) // _SAMPLE + 1]]
    after_file = most_common(match and match[1] for match in map(_AFTER_FILE.search, sample))
    if after_file:
        return after_file
    for separator in "|\t":
        if 2 * sum(separator in line.strip() for line in sample) >= max(1, len(sample)):
            return separator
    after_id = most_common(m and m[1] for m in map(_AFTER_ID.match, sample))
    if after_id and (after_id in ",;" or after_file is None):
        return after_id
    # In prose, a space follows a comma or a semicolon.
    tight = next(
        (s for s in ";," if most_common(bool(re.search(rf"{s}\S", x)) for x in sample)), None
    )
    first = most_common(m and m[1] for m in map(_AFTER_WORD.match, sample))
    return tight or (None if after_file == "" else first) or "|"


def _quoted_rows(
    lines: list[str], start: int, separator: str
) -> tuple[dict[int, list[str]], set[int]]:
    """Return the rows that are quoted as CSV quotes them, and the lines that continue their fields.

    With commas and semicolons, any line that reads so is. With other separators, quotes are part of
    the text unless all of them read so, and some field needed them or all of a column has them.
    """
    if separator in " :":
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
