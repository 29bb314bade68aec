"""Cutting a table with a column `id` into cells, after a spreadsheet or a person has saved it."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'\s*"?sep=')  # as Excel allows
_MOST_TITLES = 50  # lines above the header of an audit's or a review's table
_MOST_COLUMNS = 1000


class IdTable(NamedTuple):
    """A table's header, and its lines from there on."""

    header: list[str]
    separator: str
    lines: list[str]
    first_line: int  # the header's number

    @property
    def names(self) -> list[str]:
        return [name.lower() for name in self.header]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row that is not blank, with its line. One that stops short is filled up."""
        rows = _rows("\n".join(self.lines), self.separator, self.first_line)
        _, header = next(rows)
        for line, cells in rows:
            if len(cells) == 1 < len(header):  # a spreadsheet with another separator joined them
                _, cells = next(_rows(cells[0], self.separator, line))
            if cells != header and "".join(cells).strip():  # joined files repeat their header
                yield line, cells + [""] * (len(header) - len(cells))


def id_table_in(lines: list[str], *, may_have_one_column: bool = False) -> IdTable | None:
    """Find the header, if these lines are such a table."""
    filled = (n for n, line in enumerate(lines) if line.strip() and not _SEPARATOR_LINE.match(line))
    for titles, at in enumerate(islice(filled, _MOST_TITLES)):
        for separator in _SEPARATORS:
            header = [name.strip(' "') for name in lines[at].split(separator, _MOST_COLUMNS)]
            names = {name.lower() for name in header}
            is_first = not titles and (len(header) > 1 or may_have_one_column)
            if "id" in names and (is_first or names & {"check", "decision"}):
                _, cells = next(_rows(lines[at], separator, 0))
                header = [name.strip() for name in cells] if len(cells) > 1 else header
                return IdTable(header, separator, lines[at:], at + 1)
    return None


def _rows(text: str, separator: str, line: int) -> Iterator[tuple[int, list[str]]]:
    """Parse CSV. Quotes that do not enclose a whole cell are that cell's own text."""
    cell = re.compile(rf'(?: *+"((?:[^"]++|"")*+)" *+|([^{separator}\n]*+))([{separator}\n]|\Z)')
    cells, start = [], 0
    for match in cell.finditer(text):
        quoted, plain, end = match.groups()
        cells.append(plain if quoted is None else quoted.replace('""', '"'))
        if end != separator:
            yield line, cells
            line += text.count("\n", start, match.end())
            cells, start = [], match.end()
