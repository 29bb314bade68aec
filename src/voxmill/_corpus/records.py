"""The rows of a list, manifest or table, while its columns still have their own names."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

from voxmill._base.errors import DataError, UsageError, plural, printable, suggest
from voxmill._corpus.corpus import Columns, keys_of
from voxmill._corpus.delimited import Fields, read_fields
from voxmill._corpus.json_files import Entry, is_json, read_objects
from voxmill._corpus.roles import MOST_COLUMNS, NO_COLUMN, ROLES, plain_name, role_of
from voxmill._formats.id_lists import SPAN_COLUMNS
from voxmill._formats.safe_csv import unguarded
from voxmill._storage.paths import AnyPath

_FEW_CELLS = 2**24
_SAMPLE = 500  # rows
_PROSE_GOES_ON = re.compile(r"""["”'’]*( +\D|$)""")  # after a comma that is the text's own


class UnsettledError(DataError):
    """A list whose columns could be read in several ways. It prints the option that chooses."""


@dataclass
class Records:
    """The rows of one list, manifest or table."""

    origin: str  # the file's name
    lines: list[int]
    columns: Columns
    problems: dict[int, str] = field(default_factory=dict)  # by position
    used: set[str] = field(default_factory=set)  # the columns that were taken for a role
    understood: dict[str, str] = field(default_factory=dict)  # as `CorpusPart` has it
    chosen: dict[str, list[str]] = field(default_factory=dict)  # by role, whatever the names say
    called: dict[str, str] = field(default_factory=dict)  # how users know a renamed column
    headers: dict[str, str] = field(default_factory=dict)  # the names that `choose` has changed
    first_line: str = ""  # as it is written, in a list

    def named_for(self, role: str) -> list[str]:
        """Return the names of the columns that have this role, the preferred one first."""
        if role in self.chosen:
            return self.chosen[role]
        own = {plain_name(name): name for name in reversed(self.columns)}
        return [own[name] for name in ROLES[role].split() if name in own]

    def describe(self, name: str) -> str:
        return self.called.get(name) or f"column {name!r}"

    def header_of(self, name: str) -> str:
        """Return the name that a column has in the file."""
        return self.headers.get(name, name)

    def choose(self, headers: Mapping[str, str]) -> None:
        """Give roles to columns as `--column` says. Each takes its role's name, and no other."""
        sources = {role: self._find(role, h) for role, h in headers.items() if h != NO_COLUMN}
        renamed = {role: self.columns[name] for role, name in sources.items()}
        self.called |= {role: self.describe(name) for role, name in sources.items()}
        self.headers |= sources
        for name in set(sources.values()):
            del self.columns[name]
        for name in list(self.columns):  # channels are settled later, and by their names
            if name in renamed or ("channel" in headers and role_of(name) == "channel"):
                self.columns[f"listed_{name}"] = self.columns.pop(name)
        self.columns |= renamed
        self.chosen |= {plain_name(role): [role] if role in renamed else [] for role in headers}
        if "text" in headers:
            self.chosen.setdefault("normalised", [])

    def _find(self, role: str, header: str) -> str:
        alike = [name for name in self.columns if plain_name(name) == plain_name(header)]
        if header not in self.columns and not alike:
            advice = suggest(header, self.columns)
            raise UsageError(
                f"--column {role}={header}: {self.origin} has no such column. {advice}"
            )
        return header if header in self.columns else alike[0]

    def sample(self, name: str) -> list[Any]:
        """Return a column's values in the same few rows, which are spread over the whole list."""
        step = len(self.lines) // _SAMPLE + 1
        values = enumerate(self.columns[name][::step])
        are_all_bad = len(self.problems) == len(self.lines)
        return [value for at, value in values if are_all_bad or at * step not in self.problems]

    def refusal(self, doubt: str, advice: str) -> UnsettledError:
        """Make the error for a list that must not be guessed at, which shows its first row."""
        first = {name: values[0] for name, values in self.columns.items()}
        line = self.first_line or json.dumps(first, ensure_ascii=False, default=str)
        shown = "\t".join(map(printable, line[:300].split("\t")))
        return UnsettledError(f"{self.origin}: {doubt}. Its first row is\n  {shown}\n{advice}.")

    def take(self, names: list[str]) -> list[str | None]:
        """Return the first of these columns as strings, or all None if there is none."""
        if not names:
            return [None] * len(self.lines)
        self.used.add(names[0])
        first, values = self.columns[names[0]], self._strings(names[0])
        for name in names[1:]:  # where lines use different names for one thing, these fill its gaps
            pairs = zip(first, self.columns[name], strict=True)
            if None in first and all(a is None or b is None for a, b in pairs):
                self.used.add(name)
                more = self._strings(name)
                values = [b if a is None else a for a, b in zip(values, more, strict=True)]
        return values

    def _strings(self, name: str) -> list[str | None]:
        values = self.columns[name]
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {str}:
            return values
        if kinds <= {str, int}:
            return [None if value is None else str(value) for value in values]
        strings = []
        for at, value in enumerate(values):
            if isinstance(value, float) and math.isnan(value):  # pandas's gap
                value = None
            elif isinstance(value, float) and value.is_integer():  # its number, beside gaps
                value = int(value)
            elif isinstance(value, list | dict | bytes | bool):
                shown = json.dumps(value, default=repr)[:40]
                self.problems.setdefault(at, f"its {name} is {shown}. Make it a string")
            strings.append(None if value is None or at in self.problems else str(value))
        return strings


def read_records(path: AnyPath, encoding: str = "utf-8") -> Records:
    """Read a JSON file, or a list or spreadsheet whose first row names its columns."""
    if is_json(path):
        return records_of(path.name, read_objects(path, encoding))
    return records_of_fields(path.name, read_fields(path, encoding, names=["id"]))


def records_of(origin: str, entries: Iterable[Entry]) -> Records:
    """Gather numbered objects. A string in place of one says why it cannot be read."""
    records = Records(origin, [], {})
    objects: list[Mapping[str, Any]] = []
    for line, entry in entries:
        if isinstance(entry, str):
            records.problems[len(objects)] = entry
        records.lines.append(line)
        objects.append({} if isinstance(entry, str) else entry)
    keys = keys_of(objects)[:MOST_COLUMNS]
    _check_filled(origin, objects, len(keys))
    records.columns = {str(key): [each.get(key) for each in objects] for key in keys}
    return records


def records_of_fields(
    origin: str, fields: Fields, names: Sequence[str] = (), *, are_guessed: bool = False
) -> Records:
    """Gather a list's rows under these names, or its header's. One that does not fit is a problem.

    A field with neither is called by its number, as in "column_2".
    """
    separator, header, lines, rows, _ = fields
    given = list(names or header or [""] * fields.width())
    while not given[-1] and any(given):
        given.pop()
    own = [name or f"column_{at + 1}" for at, name in enumerate(given)]
    own = [f"{name}_{at + 1}" if name in own[:at] else name for at, name in enumerate(own)]
    _check_filled(origin, rows, len(own))
    records = Records(origin, lines, {}, first_line=separator.join(rows[0]) if rows else "")
    width, padded = len(given), len(header or ())
    if padded > width:  # the whole sheet is wider than its named columns
        rows = [row[:width] if len(row) == padded and not any(row[width:]) else row for row in rows]
    rows, records.problems = _fitted(rows, given, separator, are_guessed)
    for at, name in enumerate(own):
        if given[at] != NO_COLUMN or not names:
            records.columns[name] = [row[at].strip() for row in rows]
    if records.columns.keys() >= set(SPAN_COLUMNS):
        for name, cells in records.columns.items():
            cells[:] = (unguarded(cell, is_id=name == "id") for cell in cells)
    if names or not header:
        records.called = {name: f"field {at + 1}" for at, name in enumerate(own)}
    return records


def _fitted(
    rows: list[list[str]], names: list[str], separator: str, are_guessed: bool
) -> tuple[list[list[str]], dict[int, str]]:
    """Return the rows with a field for each name, and the problems of those that cannot be so."""
    width, roles = len(names), [role_of(name) for name in names]
    odd = [at for at, row in enumerate(rows) if len(row) != width]
    if not odd:
        return rows, {}
    sample = rows[:: len(rows) // _SAMPLE + 1]
    lengths = set(map(len, sample))
    # A surplus field pushes the last one out, and that shows only if the last is never empty.
    is_last_filled = all(row[width - 1].strip() for row in sample if len(row) >= width)
    is_last_filled &= any(len(row) == width for row in sample)
    is_last_text = roles[-1] in ("text", "normalised")
    least = roles.index("text") + 1 if "text" in roles else 1  # a row may stop after its text
    if not any(names) or (are_guessed and roles[-1] != "normalised"):
        least = width
    form = f"does not read as {separator.join(names)!r}" if any(names) else f"most have {width}"
    rows, problems = rows.copy(), {}
    for at in odd:
        row = rows[at]
        surplus = [each for each in row[width:] if each.strip()]
        if surplus:
            may_go_on = separator in ",;" and (is_last_text or not any(names))
            fits = may_go_on and all(map(_PROSE_GOES_ON.match, surplus))
            rows[at] = [*row[: width - 1], separator.join(row[width - 1 :]).rstrip(f" {separator}")]
        else:
            is_usual = lengths == {len(row)} and (len(rows) > 2 or " " not in "".join(row[least:]))
            is_padded = is_usual or is_last_filled or is_last_text
            fits = is_padded if len(row) > width else len(row) >= least
            rows[at] = row[:width] + [""] * (width - len(row))
        if not fits:
            problems[at] = (
                f"the line has {plural(len(row), 'field')}, and {form}. "
                f"A text that holds {separator!r} must be in quotes"
            )
    return rows, problems


def _check_filled(origin: str, rows: Sequence[Sized], width: int) -> None:
    """Refuse rows whose table would be huge and all but empty."""
    cells = len(rows) * width
    if cells > _FEW_CELLS and cells > 20 * sum(map(len, rows)):
        raise DataError(
            f"{origin} has {len(rows):,} rows and {width:,} columns, with under 5% of the cells "
            "filled, which is the limit. If it is the right one, leave out the rare columns."
        )
