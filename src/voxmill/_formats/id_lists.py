"""Lists of utterances' ids: as text, as a table or as an audit's JSON."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._formats.decision_lists import DECISION_COLUMNS, KEEP, decisions_in
from voxmill._formats.id_tables import id_table_in
from voxmill._formats.safe_csv import unguarded
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import split_lines

IdSource = PathLike | Iterable[str]
SPAN_COLUMNS = "id", "audio", "start", "end", "text", "speaker", "score"  # as `segment` writes them
FINDING_COLUMNS = "id", "check", "value", "detail", "advice"  # as `audit` writes them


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


def is_audit_table(header: Iterable[str]) -> bool:
    """Say whether these are the columns of an audit's findings, or of a review's decisions."""
    names = {name.lower() for name in header}
    return names >= set(FINDING_COLUMNS) or names >= set(DECISION_COLUMNS)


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
    lines = split_lines(path)
    if re.match(r'\s*\{\s*"', text := "\n".join(lines)):
        try:
            return [f"{each['id']}{each.get('mark', '')}" for each in json.loads(text)["findings"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise DataError(
                f"{path} is not the JSON of `voxmill audit --json`. Give that, or one id to a line."
            ) from None
    table = id_table_in(lines, may_have_one_column=Path(path).suffix.lower() in (".csv", ".tsv"))
    if table is None:
        return [line.strip() for line in lines if line.strip()]
    if "decision" in table.names:
        rows = decisions_in(table, path).rows
        return [utterance for utterance, row in rows.items() if row.decision.decision != KEEP]
    at = table.names.index("id")
    return [unguarded(cells[at], is_id=True) for _, cells in table.rows() if cells[at].strip()]
