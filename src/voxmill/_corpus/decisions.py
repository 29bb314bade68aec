"""The file of a review's decisions, which has a row for each utterance that someone judged."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from voxmill._base.errors import DataError, UsageError
from voxmill._corpus.delimited import read_first_fields
from voxmill._corpus.records import read_records
from voxmill._formats.id_lists import (
    DECISION_COLUMNS,
    FLAGGED,
    KEEP,
    REJECT,
    csv_line,
    decision_of,
    encoded_csv,
    unguarded,
)
from voxmill._storage.locks import locked_without_trace
from voxmill._storage.paths import PathLike, as_path
from voxmill._storage.writing import write_atomically

IdMap = Callable[[list[str]], list[str]]  # from a list's ids to a corpus's own, or back


class Decision(NamedTuple):
    """What was decided of one utterance."""

    decision: str  # keep, reject or flagged
    text: str = ""  # its corrected transcript, if it has one
    findings: str = ""  # the checks that had flagged it by then, with spaces between

    def answers(self, check: str) -> bool:
        """Say whether a person has judged the utterance, knowing of this finding."""
        return self.decision == REJECT or (self.decision == KEEP and check in self.findings.split())


def holds_decisions(path: PathLike) -> bool:
    file = as_path(path)
    header = read_first_fields(file, "utf-8", ["id"]).header if file.is_file() else None
    return has_decisions(header or ())


def has_decisions(columns: Iterable[str]) -> bool:
    return {name.lower() for name in columns} >= {"id", "decision"}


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
        path = self.path
        records = read_records(path)
        if not has_decisions(records.columns):
            raise UsageError(
                f"{path} has no columns id and decision, so it is left as it is. Name another "
                "file. Or, if it lists clips to leave out, add an empty column decision to it."
            )
        for at, problem in records.problems.items():
            raise DataError(f"{path}, line {records.lines[at]}: {problem}.")
        columns = dict(records.columns)
        names = {name.lower(): name for name in reversed(columns)}
        blank = [""] * len(records.lines)
        own = [columns.pop(names[n]) if n in names else blank for n in DECISION_COLUMNS]
        decisions: dict[str, Decision] = {}
        as_read = {}
        spellings = [unguarded(cell, is_id=True) for cell in own.pop(0)]
        rows = records.lines, spellings, self._ids_meant(spellings), *own, *columns.values()
        for line, spelling, utterance, *cells in zip(*rows, strict=True):
            word, text, findings, *added = (unguarded(each, is_id=False) for each in cells)
            if not utterance:
                raise DataError(f"{path}, line {line}: it has no id. Add one, or delete the row.")
            decision = Decision(decision_of(word, text, utterance, path), text, findings)
            earlier = decisions.get(utterance)
            if earlier and decision.decision == FLAGGED:
                continue
            if earlier and earlier.decision != FLAGGED and earlier[:2] != decision[:2]:
                raise DataError(
                    f"{path}, line {line}: {utterance!r:.80} has another decision or text above. "
                    "Delete one of the two rows."
                )
            decisions[utterance], as_read[utterance] = decision, [spelling, *added]
        self.decisions, self._added, self._as_read = decisions, [*columns], as_read
        self._lines = {name: self._line(name, decision) for name, decision in decisions.items()}


def read_decisions(path: PathLike, ids_meant: IdMap = list) -> dict[str, Decision]:
    file = DecisionFile(path, ids_meant)
    if not file.path.is_file():
        raise UsageError(f"There is no file of decisions {path}. Check the path.")
    file.refresh()
    return file.decisions
