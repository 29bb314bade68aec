"""Lists of utterances' ids, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import split_lines

IdSource = PathLike | Iterable[str]
SPAN_COLUMNS = "id", "audio", "start", "end", "text", "speaker", "score"  # as `segment` writes them

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")
# It also rewrites what it takes for a number, a date, a time or a truth value: 007 becomes 7.
_REWRITTEN = re.compile(
    r"""0\d+ | \d{12,} | \d*[.,]\d+ | \d+[.,] | [\d.]+e[+-]?\d+ | true | false
    | \d{1,4}([-/.:]\d{1,2}[-/.:]|[-/:])\d{1,4}
    | (\d{1,2}[-/ ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[-/ ]?\d{1,4}""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_SEPARATORS = ",;\t|"
_FINDINGS_HEADER = re.compile(r'(?im)^[ ",;\t|]*id[ "]*[,;\t|][ "]*check\b')
_SEPARATOR_LINE = re.compile(r'\A"?sep=.*\n')  # as Excel allows


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """Return a table in UTF-8 with no formula, whose first column a spreadsheet leaves alone."""
    file = io.StringIO()
    for row in rows:
        first, *rest = ("" if cell is None else str(cell) for cell in row)
        others = (f"'{cell}" if cell.startswith(_GUARDED) else cell for cell in rest)
        csv.writer(file).writerow([f"'{first}" if _needs_guard(first) else first, *others])
    text = file.getvalue()
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel needs the mark
    return text.encode(encoding, "replace")


def _needs_guard(utterance: str) -> bool:
    return utterance.startswith(_GUARDED) or bool(_REWRITTEN.fullmatch(utterance))


def unguarded(cell: str, *, is_id: bool) -> str:
    """Undo what `csv_bytes` did to a cell."""
    was_guarded = _needs_guard(cell[1:]) if is_id else cell[1:].startswith(_GUARDED)
    return cell[1:] if was_guarded and cell[0] == "'" else cell


def read_ids(source: IdSource) -> list[str]:
    """Return each id once, in order, from a file or from ids themselves.

    The file is a table with a column `id`, the JSON of an audit, or one id to a line.
    """
    if isinstance(source, str | os.PathLike):
        return list(dict.fromkeys(_ids_in(source)))
    given: Any = source.to_pylist() if hasattr(source, "to_pylist") else source
    ids = list(given) if isinstance(given, Iterable) else [given]
    for each in ids:
        if not isinstance(each, str):
            raise UsageError(f"{each!r} is not an id. Give strings, or the path of a list of ids.")
    return list(dict.fromkeys(map(str, ids)))


def _ids_in(path: PathLike) -> list[str]:
    text = _SEPARATOR_LINE.sub("", "\n".join(split_lines(path)).lstrip())
    if re.match(r'\{\s*"', text):
        try:
            return [str(finding["id"]) for finding in json.loads(text)["findings"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise DataError(
                f"{path} is not the JSON of `voxmill audit --json`. Give that, or one id to a line."
            ) from None
    if header := _FINDINGS_HEADER.search(text, 0, 2**12):  # which may lie below a title
        text = text[header.start() :]
    first = text.partition("\n")[0]
    is_table = Path(path).suffix.lower() in (".csv", ".tsv")
    for separator in _SEPARATORS:
        names = [name.strip(' "').lower() for name in first.split(separator, 1000)]
        if "id" in names and (len(names) > 1 or is_table):
            try:
                return _column(text, separator, names.index("id"), len(names))
            except csv.Error as error:
                raise DataError(f"{path} is not valid CSV ({error}). Save it again.") from None
    return [line.strip() for line in text.split("\n") if line.strip()]


def _column(text: str, separator: str, column: int, width: int) -> list[str]:
    ids = []
    _, *rows = csv.reader(io.StringIO(text), delimiter=separator)
    for row in rows:
        if len(row) == 1 < width:  # a spreadsheet with another separator kept the line as one cell
            row = next(csv.reader(row, delimiter=separator))
        if len(row) > column and (cell := row[column]).strip():
            ids.append(unguarded(cell, is_id=True))
    return ids
