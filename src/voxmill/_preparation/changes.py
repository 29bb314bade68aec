"""Saying why a run had to compute what it did."""

import logging
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import VoxmillError, plural, printable
from voxmill._features.base import AUDIO, RAW_TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.report import Report
from voxmill._preparation.run import Run
from voxmill._recipes.recipe import Recipe, differences, recipe, settings_of
from voxmill._store.snapshot import Snapshot

NEW, DAMAGED = "new", "damaged or missing in the store"
_NAMED = 5


def describe_reasons(report: Report) -> list[str]:
    """Return a line for each reason."""
    why, removed = report.why, report.removed
    names: dict[tuple[str, int], list[str]] = {}
    for name, counts in why.items():
        for item in counts.items():
            names.setdefault(item, []).append(name)
    lines = [
        f"{', '.join(features)} of {plural(count, 'utterance')}: {reason}"
        for (reason, count), features in names.items()
    ]
    return lines + [f"{plural(removed, 'utterance')} of the last version left out"] * bool(removed)


def reasons(run: Run, now: Recipe, earlier: PreviousVersion) -> dict[str, dict[str, int]]:
    """Return each computed feature's counts of utterances, by reason. A new store needs none."""
    found = {}
    for name, count in ((name, count) for name, count in run.counts().items() if count):
        if earlier.manifest is None:
            break
        if earlier.snapshot is None:
            found[name] = {DAMAGED: count}
            continue
        before, rows = earlier.manifest.features.get(name), np.concatenate(run.computed[name])
        places = pc.index_in(run.corpus.table["id"].take(rows), _ids(earlier.snapshot))
        known = places.drop_null().to_numpy()
        counts = Counter({NEW: count - len(known)})
        if before is None:
            counts["the feature is new"] = len(known)
        elif name in run.stale:
            counts["its function gives other results"] = len(known)
        elif before.fingerprint != run.shard_indexes[name].directory.fingerprint:
            counts[_changed_settings(run, name, now, earlier.recipe)] = len(known)
        else:
            counts[DAMAGED] = _count_lost(run, name, earlier.snapshot, known)
            counts[_changed_sources(run, name)] = len(known) - counts[DAMAGED]
        found[name] = dict(+counts)
    return found


def count_removed(run: Run, earlier: PreviousVersion) -> int:
    """Count the last version's utterances that the next will not have.

    Those that the corpus has lost are not among the rejected, so a warning names them.
    """
    if earlier.snapshot is None:
        return 0
    before, ids = _ids(earlier.snapshot), run.corpus.table["id"]
    left_out = before.filter(pc.invert(pc.is_in(before, ids.take(run.good_rows()))))
    if len(left_out) and len(gone := left_out.filter(pc.invert(pc.is_in(left_out, ids)))):
        some = ", ".join(map(printable, gone[:_NAMED].to_pylist())) + ", ..." * (len(gone) > _NAMED)
        logging.getLogger("voxmill").warning(
            f"The corpus no longer has {len(gone):,} of the store's "
            f"{plural(len(before), 'utterance')} ({some}), so the new version leaves them out. If "
            "that is a mistake, restore them and run again: their features are kept until `clean`."
        )
    return len(left_out)


def _ids(snapshot: Snapshot) -> pa.ChunkedArray:
    is_text = "locations" not in snapshot.manifest.tables
    return snapshot.columns(["id"], np.arange(0) if is_text else None)["id"]


def _count_lost(run: Run, name: str, snapshot: Snapshot, rows: Array) -> int:
    """Count the rows whose segments are no longer as the last version had them."""
    sound = run.adopted[name]
    lost = np.array([file not in sound for _, file, _ in snapshot.shards()])
    return int(lost[snapshot.numbers(f"{name}_segment", "locations")[rows]].sum())


def _changed_sources(run: Run, name: str) -> str:
    columns = sorted(run.evaluator.sources(name) - {RAW_TEXT})
    called = ("audio" if column == AUDIO else column.replace("_", " ") for column in columns)
    return f"the {' or '.join(called)} changed"


def _changed_settings(run: Run, name: str, now: Recipe, before: Recipe | None) -> str:
    """Name the settings whose old values would give the feature another fingerprint."""
    fingerprint, changed, unsure = run.shard_indexes[name].directory.fingerprint, [], []
    for key, (old, _) in differences(before, now).items() if before else ():
        try:
            reverted, directories = settings_of(recipe(now, {key: old})), run.evaluator.fingerprints
            other = Evaluator(reverted, has_audio=run.has_audio, fingerprints=directories)
            if other.fingerprint(name) != fingerprint:
                changed.append(key)
        except (VoxmillError, KeyError):  # its old value does not go with the other new ones
            unsure.append(key)
    keys = changed or unsure[:4]
    return f"{', '.join(keys)} changed" if keys else "the code or a tool that computes it changed"
