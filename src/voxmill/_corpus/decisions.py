"""The file of a review's decisions, which has a row for each utterance that someone judged."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from voxmill._base.errors import UsageError
from voxmill._formats.decision_lists import (
    DECISION_COLUMNS,
    Decision,
    DecisionList,
    IdMap,
    decisions_in,
)
from voxmill._formats.id_tables import id_table_in
from voxmill._formats.safe_csv import csv_line, encoded_csv
from voxmill._storage.locks import locked_without_trace
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.text_files import read_start, split_lines
from voxmill._storage.writing import write_atomically


def holds_decisions(path: PathLike, encoding: str = "utf-8") -> bool:
    """Say whether a file has the columns `id` and `decision`."""
    file = as_path(path)
    table = id_table_in(read_start(file, encoding).split("\n")) if file.is_file() else None
    return table is not None and "decision" in table.names


class DecisionFile:
    """Decisions by id, kept in step with a file that other programs may change too.

    A column that a user has added is kept, as is the decision on an id that the corpus lacks.
    """

    def __init__(self, path: PathLike, ids_meant: IdMap = list, ids_written: IdMap = list) -> None:
        self._ids_meant, self._ids_written = ids_meant, ids_written
        self.path = as_path(path).resolve()  # a link stays a link
        self.decisions: dict[str, Decision] = {}
        self.readings = 0  # how often it has been read, since it changed each time
        self._added: list[str] = []  # the user's columns
        self._as_read: dict[str, list[str]] = {}  # each id as it is spelled there, and those cells
        self._lines: dict[str, str] = {}  # each id's, so that saving formats only what changed
        self._stamp: object = ()
        self._lock = threading.RLock()

    def refresh(self) -> None:
        """Read the file, if it is not as this object last saw it."""
        with self._lock:
            if (stamp := self._stamp_now()) == self._stamp:
                return
            if stamp is not None and self.path.read_bytes().strip():
                self._read()  # a file that has gone is written again, whole, by the next save
            self._stamp = stamp
            self.readings += 1

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other threads and processes from saving, and have the latest decisions."""
        with self._lock, ExitStack() as stack:
            if isinstance(lock := self.path.with_name(f".{self.path.name}.lock"), Path):
                lock.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked_without_trace(lock, lambda: None))
            self.refresh()
            yield

    def save(self, changes: Mapping[str, Decision | None]) -> None:
        """Replace the file in one step, while it is `locked`. None removes a decision."""
        new = [utterance for utterance in changes if utterance not in self._as_read]
        for utterance, spelling in zip(new, self._ids_written(new), strict=True):
            self._as_read[utterance] = [spelling, *[""] * len(self._added)]
        lines = self._lines.copy()
        for utterance, decision in changes.items():
            if decision is None:
                lines.pop(utterance, None)
            else:
                lines[utterance] = self._line(utterance, decision)
        data = encoded_csv("".join([csv_line([*DECISION_COLUMNS, *self._added]), *lines.values()]))
        file = self.path
        mode = file.stat().st_mode if isinstance(file, Path) and file.exists() else None
        write_atomically(file, data, durable=True, mode=mode)
        self._lines, self._stamp = lines, self._stamp_now()
        for utterance, decision in changes.items():
            if decision is None:
                self.decisions.pop(utterance, None)
            else:
                self.decisions[utterance] = decision

    def _line(self, utterance: str, decision: Decision) -> str:
        spelling, *added = self._as_read[utterance]
        return csv_line([spelling, *decision, *added])

    def is_annotated(self, utterance: str) -> bool:
        """Say whether a user has written anything of their own in an utterance's row."""
        return bool(self.decisions[utterance].text) or any(self._as_read[utterance][1:])

    def _stamp_now(self) -> object:
        if not isinstance(self.path, Path):
            return self.path.info()
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _read(self) -> None:
        self._added, rows = _listed_in(self.path, self._ids_meant)
        self.decisions = {name: row.decision for name, row in rows.items()}
        self._as_read = {name: [row.spelling, *row.added] for name, row in rows.items()}
        self._lines = {name: self._line(name, row.decision) for name, row in rows.items()}


def read_decisions(path: PathLike, ids_meant: IdMap = list) -> dict[str, Decision]:
    if not (file := as_path(path)).is_file():
        raise UsageError(f"There is no file of decisions {path}. Check the path.")
    rows = _listed_in(file, ids_meant).rows if file.read_bytes().strip() else {}
    return {name: row.decision for name, row in rows.items()}


def _listed_in(path: AnyPath, ids_meant: IdMap) -> DecisionList:
    table = id_table_in(split_lines(path))
    if table is None or "decision" not in table.names:
        raise UsageError(
            f"{path} has no columns id and decision, so it is left as it is. Name another "
            "file. Or, if it lists clips to leave out, add an empty column decision to it."
        )
    return decisions_in(table, path, ids_meant)
