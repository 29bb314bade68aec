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
FINDING_COLUMNS = "id", "check", "value", "detail", "advice"  # as `audit` writes them
DECISION_COLUMNS = "id", "decision", "text", "findings"  # as `review` writes them
KEEP, REJECT = "keep", "reject"
FLAGGED = "flagged"  # by an audit, and so left out until someone keeps it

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
_DECISIONS = {KEEP: KEEP, "kept": KEEP, REJECT: REJECT, "rejected": REJECT}
_DECISIONS |= {FLAGGED: FLAGGED, "": FLAGGED}
_SEPARATORS = ",;\t|"
_FINDINGS_HEADER = re.compile(r'(?im)^[ ",;\t|]*id[ "]*[,;\t|][ "]*(check|decision)\b')
_SEPARATOR_LINE = re.compile(r'\A"?sep=.*\n')  # as Excel allows


class MarkedId(str):
    """An id that is a row's number. A list has it with its `mark`, which tells its clip."""

    mark: str


def with_mark(utterance: str, mark: str) -> str:
    if not mark:
        return utterance
    marked = MarkedId(utterance)
    marked.mark = mark
    return marked


def mark_of(utterance: str) -> str:
    return utterance.mark if isinstance(utterance, MarkedId) else ""


def as_listed(utterance: str) -> str:
    return f"{utterance}{mark_of(utterance)}"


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


def is_audit_table(header: Iterable[str]) -> bool:
    """Say whether these are the columns of an audit's findings, or of a review's decisions."""
    names = {name.lower() for name in header}
    return names >= set(FINDING_COLUMNS) or names >= set(DECISION_COLUMNS)


def are_decisions(cells: Iterable[str | None]) -> bool:
    return all((cell or "").strip().lower() in _DECISIONS for cell in cells)


def decision_of(cell: str, text: str, utterance: str, path: PathLike) -> str:
    """Return the decision that a cell means. With none, the row is one that an audit listed."""
    decision = _DECISIONS.get(cell.strip().lower())
    if decision is None or (text.strip() and not cell.strip()):
        raise DataError(
            f"{path}: the decision on {utterance!r:.80} is {cell!r:.80}. Write {KEEP} or {REJECT}."
        )
    return decision


def read_ids(source: IdSource) -> list[str]:
    """Return each id once, in order, from a file or from ids themselves.

    The file is a table with a column `id`, the JSON of an audit, or one id to a line. Of a table
    with a column `decision`, the rows that say "keep" are passed over.
    """
    if isinstance(source, str | os.PathLike):
        return list(dict.fromkeys(_ids_in(source)))
    given: Any = source.to_pylist() if hasattr(source, "to_pylist") else source
    ids = list(given) if isinstance(given, Iterable) else [given]
    for each in ids:
        if not isinstance(each, str):
            raise UsageError(f"{each!r} is not an id. Give strings, or the path of a list of ids.")
    return list(dict.fromkeys(map(as_listed, ids)))


def _ids_in(path: PathLike) -> list[str]:
    text = _SEPARATOR_LINE.sub("", "\n".join(split_lines(path)).lstrip())
    if re.match(r'\{\s*"', text):
        try:
            return [f"{each['id']}{each.get('mark', '')}" for each in json.loads(text)["findings"]]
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
                return _ids_not_kept(text, separator, names, path)
            except csv.Error as error:
                raise DataError(f"{path} is not valid CSV ({error}). Save it again.") from None
    return [line.strip() for line in text.split("\n") if line.strip()]


def _ids_not_kept(text: str, separator: str, names: list[str], path: PathLike) -> list[str]:
    listed: dict[str, set[str]] = {}  # each id's decisions
    blank = "" if "decision" in names else FLAGGED
    header, *rows = csv.reader(io.StringIO(text), delimiter=separator)
    for row in rows:
        if len(row) == 1 < len(names):  # a spreadsheet with another separator made it one cell
            row = next(csv.reader(row, delimiter=separator))
        cells = dict(reversed([*zip(names, row, strict=False)]))
        if cells.get("id", "").strip() and row != header:  # joined files repeat their header
            utterance = unguarded(cells["id"], is_id=True)
            decision = decision_of(
                cells.get("decision", blank), cells.get("text", ""), utterance, path
            )
            listed.setdefault(utterance, set()).add(decision)
    for utterance, decisions in listed.items():
        if decisions >= {KEEP, REJECT}:
            raise DataError(f"{path} both keeps and rejects {utterance!r:.80}. Delete one row.")
    return [utterance for utterance, decisions in listed.items() if KEEP not in decisions]
