"""The tables that an audit saves: its findings, alone or among decisions, and its measurements."""

import csv
import io
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._audit.duplicates import duplicate
from voxmill._audit.findings import Findings
from voxmill._audit.measuring import Measurements
from voxmill._audit.text_checks import pace
from voxmill._base.errors import naming, plural
from voxmill._corpus.decisions import DecisionFile, holds_decisions
from voxmill._formats.decision_lists import FLAGGED, Decision
from voxmill._formats.id_lists import FINDING_COLUMNS, as_listed
from voxmill._formats.safe_csv import csv_bytes, unguarded
from voxmill._storage.paths import PathLike, as_path
from voxmill._storage.writing import Output

_LIST = Output("list of findings")
_MEASUREMENTS = Output("table of measurements")
# Each saved column's figure and its decimals. No name is a role's, or a built-in feature's.
_SAVED = {
    "snr": ("snr", 1),
    "reverberation": ("reverberation", 2),
    "second_voice": ("second_voice", 1),
    "loudness": ("loudness", 1),
    "median_pitch": ("pitch", 1),
    "speaking_rate": ("pace", 2),
    "leading_silence": ("lead", 2),
    "trailing_silence": ("trail", 2),
    "bandwidth": ("bandwidth", 0),
    "clipped": ("clipped", 6),
    "dc_offset": ("offset", 5),
    "text_fit": ("alignment_score", 3),
    "misheard": ("disagreement", 3),
    "dnsmos": ("dnsmos", 2),
    "dnsmos_signal": ("dnsmos_signal", 2),
    "dnsmos_background": ("dnsmos_background", 2),
}

_log = logging.getLogger("voxmill")


def check_list(path: PathLike) -> None:
    """Refuse a path before the work. A list with no checksum may yet have the same findings."""
    header = ",".join(FINDING_COLUMNS)
    if not holds_decisions(path):
        _LIST.check(path, lambda old: old.decode("utf-8-sig", "replace").startswith(header))


def save_findings(
    path: PathLike, findings: Findings, new: Sequence[Sequence[Any]]
) -> dict[str, Decision]:
    """Write these rows of findings, and keep those of the file that the audit did not check.

    Return the file's decisions, if it is a review's.
    """
    made = {check.name for check in findings.flags}
    source, ids = findings.found.source, findings.found.ids

    def is_unchecked(utterance: str, check: str) -> bool:
        return check not in made if utterance in findings.row_of else source.store is not None

    file = DecisionFile(path, source.listed.meant, source.listed.written)
    if holds_decisions(path):
        with file.locked():
            flagged = [i for i, own in file.decisions.items() if own.decision == FLAGGED]
            replaced = dict.fromkeys(i for i in flagged if not file.is_annotated(i))
            old = [(i, check) for i in replaced for check in file.decisions[i].findings.split()]
            kept: list[Sequence[Any]] = [row for row in old if is_unchecked(*row)]
            spared = {(ids[row], duplicate.name) for row in findings.last_copies(file.decisions)}
            open_rows = (row for row in new if row[0] in replaced or row[0] not in file.decisions)
            open_rows = (row for row in open_rows if (row[0], row[1]) not in spared)
            outdated = dict.fromkeys(utterance for utterance, _ in old)
            file.save(outdated | as_flagged([*kept, *open_rows]))
    else:
        earlier = own_findings(path)
        with naming(path):
            meant = source.listed.meant([row[0] for row in earlier], refuse=False)
        kept = [row for row, own in zip(earlier, meant, strict=True) if is_unchecked(own, row[1])]
        as_text = (
            [as_listed(utterance), *(None if cell is None else str(cell) for cell in cells)]
            for utterance, *cells in new
        )
        _LIST.write(path, csv_bytes([FINDING_COLUMNS, *kept, *as_text]))
    if kept:
        count = plural(len(kept), "earlier finding")
        _log.info(f"{path} keeps {count}, which this audit did not check.")
    return file.decisions


def own_findings(path: PathLike) -> list[list[str]]:
    """Return the rows of a list of findings, if voxmill wrote it and nobody has changed it."""
    rows = list(csv.reader(io.StringIO(_LIST.read_own(path).decode("utf-8-sig"), newline="")))
    return [[unguarded(cell, is_id=not at) for at, cell in enumerate(row)] for row in rows[1:]]


def is_own_list(path: PathLike) -> bool:
    return bool(_LIST.read_own(path))


def as_flagged(findings: Iterable[Sequence[Any]]) -> dict[str, Decision]:
    """Give each utterance of these findings, which start with an id and a check, a single row."""
    checks = defaultdict[str, dict[str, None]](dict)
    for utterance, check, *_ in findings:
        checks[utterance][check] = None
    return {name: Decision(FLAGGED, findings=" ".join(own)) for name, own in checks.items()}


def measurements_of(found: Measurements) -> pa.Table:
    """Return each usable row's id, and each figure that some row has."""
    rows = found.source.rows
    figures = {name: found.of_speech(name) for name in found.columns} | {"pace": pace(found)}
    ids = found.source.listed.written([found.ids[row] for row in rows.tolist()])
    columns = {"id": pa.array(ids, pa.large_string())}
    for name, (figure, decimals) in _SAVED.items():
        if figure in figures and not np.isnan(values := figures[figure][rows]).all():
            columns[name] = pa.array(values.round(decimals) + 0.0, mask=np.isnan(values))
    return pa.table(columns)


def check_measurements(path: PathLike) -> None:
    _MEASUREMENTS.check(path)


def save_measurements(path: PathLike, table: pa.Table) -> None:
    if as_path(path).suffix.lower() == ".parquet":
        import pyarrow.parquet as pq

        pq.write_table(table, file := io.BytesIO())
        data = file.getvalue()
    else:
        batches = (batch.to_pydict().values() for batch in table.to_batches(2**14))
        rows = (row for columns in batches for row in zip(*columns, strict=True))
        data = csv_bytes(chain([table.column_names], rows))
    _MEASUREMENTS.write(path, data)
