"""CSV that is safe to open in a spreadsheet, which neither runs its cells nor rewrites its ids."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[-=+@\t\r]")
GUARDED_FORMULA = f"^'({_FORMULA.pattern})"  # whose group is the cell as it was given
# It also rewrites what it takes for a number, a date, a time or a truth value: 007 becomes 7.
_REWRITTEN = re.compile(
    r"""0\d+ | \d{12,} | \d*[.,]\d+ | \d+[.,] | [\d.]+e[+-]?\d+ | true | false
    | \d{1,4}([-/.:]\d{1,2}[-/.:]|[-/:])\d{1,4}
    | (\d{1,2}[-/ ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[-/ ]?\d{1,4}""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a table in UTF-8 with no formula, whose first column a spreadsheet leaves alone."""
    return encoded_csv("".join(map(csv_line, rows)))


def csv_line(row: Sequence[Any]) -> str:
    """Return one line of such a table. A number stays a number, though it has a minus sign."""
    first, *rest = row
    others = (f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in rest)
    file = io.StringIO()
    csv.writer(file).writerow([f"'{first}" if id_needs_guard(first) else first, *others])
    return file.getvalue()


def encoded_csv(text: str) -> bytes:
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel needs the mark
    return text.encode(encoding, "replace")


def id_needs_guard(utterance: str) -> bool:
    return bool(
        utterance[:1] == "'" or _FORMULA.match(utterance) or _REWRITTEN.fullmatch(utterance)
    )


def unguarded(cell: str, *, is_id: bool) -> str:
    """Undo what `csv_bytes` did to a cell."""
    was_guarded = id_needs_guard if is_id else _FORMULA.match
    return cell[1:] if cell[:1] == "'" and was_guarded(cell[1:]) else cell
