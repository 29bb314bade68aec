"""What a review knows, and answers to the page: its rows, their sounds and their decisions."""

import io
import logging
import os
import secrets
import sys
import threading
from functools import lru_cache
from typing import Any

import numpy as np

from voxmill._audit.acoustics import Audio
from voxmill._audit.findings import Findings
from voxmill._audit.fingerprints import Fingerprints
from voxmill._audit.job import AuditJob
from voxmill._audit.listing import Listing
from voxmill._audit.measuring import FIGURES, Measurements
from voxmill._audit.pictures import details_of
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, describe_error, plural
from voxmill._base.progress import StoppedError, Watcher
from voxmill._base.strings import encodable
from voxmill._corpus.decisions import DecisionFile
from voxmill._formats.decision_lists import Decision
from voxmill._review.queries import Index, Query, Texts
from voxmill._review.saved_audit import findings_of
from voxmill._storage.paths import local_path
from voxmill.dsp._resample import resample

_KEPT_CLIPS = 6  # decoded: the one that is heard, the next, their originals, and the last
_RATES = 8000, 96_000  # that every browser plays

_log = logging.getLogger("voxmill")


class ReviewState:
    """The rows can be heard and judged at once. Their findings come when the audit has ended."""

    def __init__(self, job: AuditJob, file: DecisionFile) -> None:
        self._job, self.file = job, file
        self.count = len(job.source.table)
        unknown = np.full(self.count, np.nan)
        found = Measurements(job.source, dict.fromkeys(FIGURES, unknown), Fingerprints(0))
        listing = Listing(Findings(found))
        self._texts = Texts(listing)
        self._lock = threading.RLock()  # of the index, and of what follows
        self._readings = self._version = 0
        self._identity = secrets.token_hex(8)
        self._show(listing, audited=False)
        self._clip = lru_cache(_KEPT_CLIPS)(self._read)
        if self.count:
            self.details(0)  # which loads the kernels, so that no click waits for them
        self._watcher = Watcher()
        self._fault: str | None = None
        self.auditing = threading.Thread(target=self._audit, name="audit", daemon=True)
        self.auditing.start()

    def stop(self) -> None:
        """End the audit, and wait for a decision that is being saved. No later one is."""
        with self._lock:
            self._watcher.stopped.set()

    def check_running(self) -> None:
        if self._watcher.stopped.is_set():
            raise StoppedError

    def _audit(self) -> None:
        self._watcher.watch_this_thread()
        if sys.platform == "linux":  # where it holds for this thread and its own alone
            os.nice(10)  # so that the page's requests come first
        path = local_path(self.file.path, "The file of decisions")
        try:
            findings = findings_of(self._job, path.with_name(f".{path.name}.audit"))
            self._show(Listing(findings), audited=True)
        except StoppedError:
            pass
        except Exception as error:  # the clips can still be heard
            self._fault = f"The audit failed, so there are no findings: {describe_error(error)}"
            _log.warning(self._fault)

    def _show(self, listing: Listing, *, audited: bool) -> None:
        overview: dict[str, Any] = listing.overview() | {
            "kind": "review",
            "identity": self._identity,
        }
        index = Index(listing, self._texts)
        row_of = listing.findings.row_of
        with self._lock:
            if unknown := [name for name in self.file.decisions if name not in row_of]:
                overview["notes"].append(
                    f"{self.file.path.name} also has {plural(len(unknown), 'decision')} on ids "
                    f"that are not here, such as {unknown[0]!r}. They are kept."
                )
            index.start_again(self.file.decisions)
            self.overview: dict[str, Any] = overview | {"audited": audited}
            self._index = index
            self._version += 1

    def _follow_file(self) -> None:
        """Take in what another program has written to the file."""
        self.file.refresh()
        if self._readings != self.file.readings:
            self._readings = self.file.readings
            self._index.start_again(self.file.decisions)
            self._version += 1

    def status(self) -> dict[str, Any]:
        with self._lock:
            self._follow_file()
            audited, latest = self.overview["audited"], self._watcher.latest
            stage = f"{latest.label} {latest.status()}" if latest else "Starting the audit"
            running = f"{stage}. You can listen and decide now; the findings come when it ends."
            return {
                "version": self._version,
                "tally": self._index.tally(),
                "audited": audited,
                "progress": None if audited else self._fault or running,
            }

    def speakers(self) -> dict[str, Any]:
        return self._index.listing.speakers()

    def page(self, query: Query, count: int, **place: Any) -> dict[str, Any]:
        with self._lock:
            self._follow_file()
            rows, first, total = self._index.page(query, count, **place)
            return {"columns": self.columns(rows), "first": first, "total": total}

    def columns(self, rows: Array) -> dict[str, list[Any]]:
        with self._lock:
            columns = self._index.listing.columns(rows)
            named = zip(columns["id"], columns["repeats"], strict=True)
            decisions = (None if repeats else self.file.decisions.get(i) for i, repeats in named)
            return columns | {"decision": [each and each._asdict() for each in decisions]}

    def decide(self, row: int, expected: Decision | None, new: Decision | None) -> dict[str, Any]:
        """Save a row's decision, unless the one that it replaces is not the one `expected`."""
        findings = self._index.listing.findings
        utterance = findings.found.ids[row]
        if findings.row_of[utterance] != row or not utterance.strip():
            raise UsageError("A decision goes by id, and this row has none of its own.")
        with self._lock, self.file.locked():
            self.check_running()
            self._follow_file()
            if saved := self.file.decisions.get(utterance) == expected:
                self.file.save({utterance: new})
                self._index.note(row, new)
                self._version += 1
            now = self.file.decisions.get(utterance)
        return {"saved": saved, "decision": now and now._asdict()}

    def details(self, row: int) -> dict[str, Any]:
        """Return a row's picture, or the `fault` that keeps its audio from being read."""
        try:
            audio, fault = self._clip(row), None
        except DataError as error:
            audio, fault = None, f"It cannot be played: {encodable(str(error)).rstrip('.')}."
        return details_of(self._index.listing.found, row, audio) | {"fault": fault}

    def sound(self, row: int) -> bytes | None:
        """Return a row's whole audio as a WAV file, at its own rate."""
        import soundfile

        if (audio := self._clip(row)) is None:
            return None
        rate = int(np.clip(audio.rate, *_RATES))
        samples = np.clip(resample(audio.samples, audio.rate, rate), -1, 1)
        soundfile.write(file := io.BytesIO(), samples, rate, "PCM_16", format="WAV")
        return file.getvalue()

    def _read(self, row: int) -> Audio | None:
        audio = self._job.source.hear(row)
        return audio and audio._replace(channels=())
