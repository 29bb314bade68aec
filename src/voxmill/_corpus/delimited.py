"""Reading a delimited list, however it was saved.

`split_fields` finds its separator, its quoting, and any title and header. `records_of_list` then
names its columns: by the header, or else by guessing from their contents.
"""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from voxmill._base.errors import DataError, plural
from voxmill._corpus.columns import MOST_COLUMNS, WHOLE_NUMBER, Records, check_filled, role_of
from voxmill._corpus.locate import AUDIO_ENDINGS, is_audio_name
from voxmill._storage.paths import AnyPath

_Form = TypeVar("_Form", bound=Hashable)

_SEPARATORS = "|\t;,"
_AFTER_FILE = re.compile(
    rf"\.(?:{'|'.join(e[1:] for e in AUDIO_ENDINGS)}|pt)\"? *([|\t;,]|$)", re.I
)
_FIRST_BREAK = re.compile(r'(?:"[^"]*"|[^;,\s"]*) *([;,])|\S+( )')
_IN_QUOTES = r'[^"]*+(?:""[^"]*+)*+'  # with any quote of its own doubled
_SAMPLE = 200  # lines
_MOST_TITLES = 20  # lines above a header
_MOST_IN_FIELD = 50  # lines
_WORD = re.compile(r"[^\W\d]+")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_PHONES = re.compile(r"\{[^{}]*\}")
_SENTENCE = re.compile(r"(\s.*?){3}|[.!?。]$")
_SPEECH = re.compile(r"[\s\u2e80-\U0003ffff]|[.!?]$")  # spaces, a script without them, or a stop


class Fields(NamedTuple):
    """A list, cut into rows of fields."""

    separator: str
    header: list[str] | None
    numbers: list[int]  # of the line that each row starts on
    rows: list[list[str]]  # not yet stripped, or of one width


def most_common(forms: Iterable[_Form]) -> _Form | None:
    """Return the form that most lines have; of equals, the one that comes first."""
    return next((form for form, _ in Counter(forms).most_common(1)), None)


def split_fields(lines: Sequence[str], separator: str | None = None) -> Fields:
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


def _find_header(
    lines: Sequence[str], given: str | None
) -> tuple[int, str | None, list[str] | None]:
    """Return where the rows start, and the separator and names of a header, if there is one."""
    for at, line in enumerate(lines[:_MOST_TITLES]):
        if _AFTER_FILE.search(line):
            break
        for separator in given or _SEPARATORS:
            names = [
                name.strip().strip('"').strip() for name in line.split(separator, MOST_COLUMNS)
            ]
            if len(names) == 1:
                if role_of(names[0]) == "audio":
                    return at + 1, "|", names
                continue
            roles = {role_of(name) for name in names} - {None}
            if roles == {"text"} and _is_a_row(lines, at, names, separator):
                continue
            if sum(map(bool, names)) > 1 and (roles & {"audio", "text"} or len(roles) > 1):
                return at + 1, separator, names
    return 0, given, None


def _is_a_row(lines: Sequence[str], at: int, names: list[str], separator: str) -> bool:
    """Say whether a line is a row whose text happens to be a word such as "text"."""
    clips_follow = any(
        _AFTER_FILE.search(line) or line.partition(separator)[0][-1:].isdigit()
        for line in lines[at + 1 : at + 3]
    )
    return any(character.isdigit() for character in names[0]) or not clips_follow


def _separator_of(lines: list[str]) -> str:
    """Take what follows a file's name, or else a common '|' or tab, or else the first break."""
    sample = lines[:: len(lines) // _SAMPLE + 1]
    after_file = most_common(match and match[1] for match in map(_AFTER_FILE.search, sample))
    if after_file is not None and (after_file or not any("|" in line for line in sample)):
        earliest = after_file or most_common(
            map(_first_break, sample)
        )  # the file may be the last field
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
    lines: Sequence[str], start: int, separator: str
) -> tuple[dict[int, list[str]], set[int]]:
    """Return the rows that are quoted as CSV quotes them, and the lines that continue their fields.

    With commas and semicolons, any line that reads so is. With other separators, quotes are part of
    the text unless all of them read so, and some field needed them or all of a column has them.
    """
    if separator == " ":
        return {}, set()
    marked = [at for at in range(start, len(lines)) if '"' in lines[at]]
    rows = _strictly_quoted(lines, marked, separator) if separator in ",;" else {}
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


def _strictly_quoted(
    lines: Sequence[str], marked: list[int], separator: str
) -> dict[int, list[str]]:
    """Read the lines that leave no doubt with Python's own parser, which is far faster."""
    field = rf'(?:"{_IN_QUOTES}"|[^"{separator}]*+)'
    strict = re.compile(rf"{field}(?:{separator}{field})*+").fullmatch
    most = csv.field_size_limit()
    sure = [at for at in marked if strict(row := lines[at]) and "\\" not in row and len(row) < most]
    return dict(zip(sure, csv.reader((lines[at] for at in sure), delimiter=separator), strict=True))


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


def _parse_row(
    lines: Sequence[str], first: int, separator: str
) -> tuple[list[tuple[str, bool]] | None, int]:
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


def _parse(text: str, separator: str) -> list[tuple[str, bool]] | None:
    """Return each field and whether it had quotes, or None if some quote is bare."""
    doubled, escaped, _, _ = _patterns(separator)
    styles = [(escaped, '\\"'), (doubled, '""')] if '\\"' in text else [(doubled, '""')]
    for pattern, quote in styles:
        fields: list[tuple[str, bool]] = []
        at = 0
        while len(fields) <= MOST_COLUMNS and (match := pattern.match(text, at)):
            inner, plain, more = match.groups()
            field = plain if inner is None else inner
            fields.append((field.replace(quote, '"'), inner is not None or quote in field))
            if not more:
                return fields
            at = match.end()
    return None


def records_of_list(path: AnyPath, fields: Fields) -> Records:
    """Name a list's columns, and give a problem to each row that does not fit them."""
    separator, header, lines, rows = fields
    while header and not header[-1]:
        header = header[:-1]
    sample = rows[:: len(rows) // 500 + 1]
    width = len(header) if header else _width(sample, separator)
    check_filled(str(path), rows, width)
    guess = _Guess(path, header or [""] * width, [_fitted(row, width, separator) for row in sample])
    if header:
        guess.complete_header(header)
    else:
        guess.name_all()
    roles = [role_of(name) for name in guess.names]
    least = width
    if header or roles[-1] == "normalised":  # then a row may stop after its text
        least = roles.index("text") + 1 if "text" in roles else 1
    text_takes_the_rest = roles[-1] == "text" and separator in ",;"
    form = separator.join(guess.names)
    problems = {}
    for at in [at for at, row in enumerate(rows) if len(row) != width]:
        has_surplus = any(field.strip() for field in rows[at][width:])
        if len(rows[at]) < least or (has_surplus and not text_takes_the_rest):
            problems[at] = (
                f"the line has {plural(len(rows[at]), 'field')}, and does not read as "
                f"{form!r}. A text that holds {separator!r} must be in quotes"
            )
        rows[at] = _fitted(rows[at], width, separator)
    columns = {name: [row[at].strip() for row in rows] for at, name in enumerate(guess.names)}
    if guess.speakers_are_numbers:
        problems = _speakers_without_numbers(columns["speaker"]) | problems
    return Records(path.name, lines, columns, problems)


def _width(sample: list[list[str]], separator: str) -> int:
    """Count the fields of most rows. A comma before a space is the text's own."""

    def count(row: list[str]) -> int:
        filled = max((at for at, field in enumerate(row) if field.strip()), default=0) + 1
        spaced = [at for at in range(2, filled) if row[at].startswith(" ")]
        return spaced[0] if spaced and separator in ",;" and not row[1].startswith(" ") else filled

    counts = [count(row) for row in sample]
    if len({len(row) for row in sample}) == 1:  # a column that is mostly empty is still one
        return max(counts)
    return most_common(count for count in counts if count > 1) or 1


def _fitted(row: list[str], width: int, separator: str) -> list[str]:
    """Pad a row with empty fields, or join its surplus ones to the last."""
    if not any(row[width:]):
        return row[:width] + [""] * (width - len(row))
    return [*row[: width - 1], separator.join(row[width - 1 :]).rstrip(f" {separator}")]


def _speakers_without_numbers(speakers: list[str]) -> dict[int, str]:
    odd = {each for each in set(speakers) if not (each.isdigit() or WHOLE_NUMBER.fullmatch(each))}
    if not odd:
        return {}
    problem = "its speaker is {!r}, where others have a number. Fix it"
    return {at: problem.format(each[:40]) for at, each in enumerate(speakers) if each in odd}


class _Guess:
    """The names of a list's columns, while they are being worked out from a sample of its rows."""

    def __init__(self, path: AnyPath, header: list[str], sample: list[list[str]]) -> None:
        self.path = path
        self.sample = sample
        self.values = [
            [row[at].strip() for row in sample if row[at].strip()] for at in range(len(header))
        ]
        names = [name or f"column_{at + 1}" for at, name in enumerate(header)]
        self.names = [f"{n}_{at + 1}" if n in names[:at] else n for at, n in enumerate(names)]
        self.free = [at for at, name in enumerate(self.names) if role_of(name) is None]
        self.speakers_are_numbers = False

    def mostly(self, test: Callable[[str], object]) -> list[int]:
        """Return the columns with no role yet, in which most values pass a test."""
        return [
            at
            for at in self.free
            if 2 * sum(bool(test(value)) for value in self.values[at]) > len(self.values[at])
        ]

    def assign(self, name: str, candidates: list[int]) -> int | None:
        """Give a name to the first of some columns, if there is one, and return which it is."""
        if not candidates:
            return None
        self.names[candidates[0]] = name
        self.free.remove(candidates[0])
        return candidates[0]

    def complete_header(self, header: list[str]) -> None:
        """Find the audio and the text, where a header has names for them that are not known."""
        roles = set(map(role_of, self.names))
        if "audio" not in roles:
            named = [] if "id" in roles else [at for at in self.free if header[at]]
            self.assign("audio", self.mostly(is_audio_name) or named)
        if not roles & {"text", "normalised"}:
            self.assign("text", self.mostly(_SPEECH.search))

    def name_all(self) -> None:
        """Name the columns of a list that has no header."""
        is_prose = self.mostly(lambda value: " " in value and not is_audio_name(value))
        if len(self.names) == 1 and is_prose:
            raise DataError(
                f"{self.path} does not name clips. If it is plain text, prepare it with the "
                "recipe lm."
            )
        audio = self.assign("audio", self.mostly(is_audio_name) or [0])
        first_is_unique = len(set(self.values[0])) == len(self.values[0])
        if audio != 0 and first_is_unique and 0 not in self.mostly(_SPEECH.search):
            self.assign("id", [0])
        self.assign("pitch_file", self.mostly(lambda v: v.lower().endswith((".pt", ".npy"))))
        if len(self.free) > 2:  # as in FastSpeech 2's lists, beside a speaker and the text
            self.assign("phones", self.mostly(_PHONES.fullmatch))
        numbers = self.mostly(_NUMBER.fullmatch)
        self._name_texts([at for at in self.free if at not in numbers] or self.free[:1])
        fractions = [at for at in numbers if any(map(_FRACTION.search, self.values[at]))]
        not_speakers = fractions + self.mostly(_SENTENCE.search)
        speakers = [at for at in self.free if self.values[at] and at not in not_speakers]
        self.speakers_are_numbers = self.assign("speaker", speakers) in numbers
        self.assign("duration", [at for at in self.free if at in fractions])

    def _name_texts(self, candidates: list[int]) -> None:
        """The text is the first column that reads as speech, and varies about as much as any."""
        spoken = [at for at in self.mostly(_SPEECH.search) if at in candidates]
        variety = {at: len(set(self.values[at])) for at in spoken or candidates}
        most = max(variety.values(), default=0)
        text = self.assign("text", [at for at in variety if 2 * variety[at] > most])
        if text is None or text + 1 not in candidates:
            return
        # The next column may be that text normalised, as in LJ Speech.
        pairs = [(row[text], row[text + 1]) for row in self.sample if row[text + 1].strip()]
        words = [[set(_WORD.findall(field.lower())) for field in pair] for pair in pairs]
        if 2 * sum(bool(a & b) or not a for a, b in words) >= len(words):
            self.assign("normalised", [text + 1])
        elif text + 1 in spoken and 2 * len({second for _, second in pairs}) > most:
            self.assign("normalised", [text + 1])
            logging.getLogger("voxmill").warning(
                f"{self.path}: field {text + 2}, as in {pairs[0][1][:60]!r}, is taken as the "
                "normalised text, though it does not resemble the one before. If that is wrong, "
                "add a header."
            )
