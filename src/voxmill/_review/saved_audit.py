"""An audit's results, saved beside a review's file so that a restart need not listen again."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._audit.checks import Flag
from voxmill._audit.findings import Findings
from voxmill._audit.fingerprints import Fingerprints
from voxmill._audit.job import AuditJob
from voxmill._audit.measuring import Measurements
from voxmill._base.hashing import digest, fingerprint
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.join_tables import STRINGS
from voxmill._preparation.sources import file_stamps, hashes_of
from voxmill._storage.writing import write_atomically
from voxmill._store.store import view_of
from voxmill._version import __version__

_COMPARED = "id", "text", "raw_text", "speaker", "split", "language", *CLIP_COLUMNS.names


class _Saved(msgspec.Struct):
    key: str
    columns: dict[str, bytes]
    flags: dict[str, list[Flag]]
    notes: list[str]
    skipped: dict[str, str]
    incomplete: list[str]
    heard: dict[int, str]


def findings_of(job: AuditJob, path: Path) -> Findings:
    """Return the saved results if nothing has changed since. Otherwise run the job, and save."""
    key = _key_of(job)
    with suppress(OSError, msgspec.DecodeError):
        saved = msgspec.msgpack.decode(path.read_bytes(), type=_Saved)
        if saved.key == key:
            return _restored(saved, job)
    findings = job.run(progress=False)
    if key:
        try:
            write_atomically(path, msgspec.msgpack.encode(_saved(findings, key)))
        except (OSError, UnicodeError) as error:
            logging.getLogger("voxmill").warning(f"The next review must audit again: {error}.")
    return findings


def _key_of(job: AuditJob) -> str | None:
    """Hash all that the results depend on, unless a change to the audio could not be told."""
    source, table = job.source, job.source.table
    stamps = np.zeros(0, np.uint64)
    if source.audio == "corpus":
        corpus = source.corpus or Corpus(source.layout, [], source.root, table)
        files = pa.table({"audio_file": pc.unique(table["audio_file"])})
        stamps = file_stamps(replace(corpus, table=files))
        if not stamps.all() or "audio_command" in table.column_names:
            return None
    compared = [name for name in _COMPARED if name in table.column_names]
    return fingerprint(
        {
            "version": __version__,
            "checks": [check.name for check in job.checks],
            "models": [job.asr, job.dnsmos],
            "recipe": source.recipe and source.recipe.to_toml(),
            "store": source.store is not None and view_of(source.store).snapshot.manifest,
            "audio": [source.audio, digest(stamps)],
            "rows": {name: digest(hashes_of(table[name].cast(STRINGS))) for name in compared},
            "problems": sorted(source.problems.items()),
        }
    )


def _saved(findings: Findings, key: str) -> _Saved:
    found = findings.found
    flags = {
        check.name: [
            Flag(
                int(row),
                None if value is None else float(value),
                detail,
                None if other is None else int(other),
            )
            for row, value, detail, other in own
        ]
        for check, own in findings.flags.items()
    }
    columns = {name: values.astype("<f8").tobytes() for name, values in found.columns.items()}
    notes = findings.notes, findings.skipped, findings.incomplete
    return _Saved(key, columns, flags, *notes, found.heard)


def _restored(saved: _Saved, job: AuditJob) -> Findings:
    columns = {name: np.frombuffer(data, "<f8") for name, data in saved.columns.items()}
    found = Measurements(job.source, columns, Fingerprints(0), heard=saved.heard)
    flags = {check: saved.flags[check.name] for check in job.checks if check.name in saved.flags}
    return Findings(found, flags, saved.notes, saved.skipped, saved.incomplete)
