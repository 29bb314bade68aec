"""The stage that fits speakers and statistics to the good rows. Text is fitted in `vocabulary`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.split_names import is_training
from voxmill._preparation.compute import Computed
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.speakers import Speakers, fit_speakers
from voxmill._store.manifest import FeatureEntry
from voxmill._store.shard_index import ShardIndex
from voxmill._store.snapshot import SPEAKER_STATISTICS
from voxmill._store.statistics import Moments, measure, merge

_FIGURES = dict.fromkeys(("mean", "std", "min", "max"), pa.float64())
_SCHEMA = pa.schema(
    {"feature": pa.string(), "speaker_id": pa.int64(), "count": pa.int64()} | _FIGURES
)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Fitted:
    """What is learnt from a corpus once all its features are computed."""

    speakers: Speakers
    features: dict[str, FeatureEntry]  # with their statistics
    speaker_statistics: pa.Table | None  # if any feature is normalised by speaker


def fit_speakers_and_statistics(computed: Computed, previous: PreviousVersion) -> Fitted:
    """Name and number the speakers, and measure each feature, by default on the training split."""
    speakers = fit_speakers(computed, previous)
    rows = computed.good_rows()
    measured = np.array(is_training(speakers.rows["split"]), bool)
    if computed.settings.corpus.statistics != "train" or not measured.any():
        measured[:] = True
    features = {
        name: _feature_entry(index, computed.keys(name, rows[measured]), previous)
        for name, index in computed.shard_indexes.items()
    }
    # A speaker who is wholly held out is measured too: their figures reach no training row.
    measured |= ~np.isin(speakers.ids, speakers.ids[measured])
    by_speaker = _speaker_statistics(computed, rows[measured], speakers.ids[measured], previous)
    return Fitted(speakers, features, by_speaker)


def _feature_entry(index: ShardIndex, keys: Array, previous: PreviousVersion) -> FeatureEntry:
    """Describe a feature for the manifest, with statistics over the rows that have these keys."""
    directory = index.directory
    moments, measured = None, ""
    if directory.has_statistics:
        measured = digest(keys)
        for entry in previous.features.values():
            if (entry.fingerprint, entry.measured) == (directory.fingerprint, measured):
                moments = entry.moments  # which spares reading the shards that are used in part
        if moments is None:
            moments = index.moments(index.find(keys))
    kind = directory.dtype, directory.shape
    return FeatureEntry(directory.fingerprint, *kind, moments, directory.encoding, measured)


def _speaker_statistics(
    computed: Computed, rows: Array, speaker_ids: Array, previous: PreviousVersion
) -> pa.Table | None:
    """Measure these rows by speaker, unless the previous version measured the very same."""
    indexes, scalable = computed.shard_indexes, computed.settings.scalable
    names = [name for name in indexes if name in scalable and scalable[name].by_speaker]
    if not names:
        return None
    keys = {name: computed.keys(name, rows) for name in names}
    covered = {name: (indexes[name].directory.fingerprint, digest(keys[name])) for name in names}
    metadata = {b"measured": fingerprint([covered, digest(speaker_ids)]).encode()}
    if previous.snapshot and SPEAKER_STATISTICS in previous.snapshot.manifest.tables:
        table = previous.snapshot.table(SPEAKER_STATISTICS)
        if table.schema.metadata == metadata:
            return table
    found = [
        {"feature": name, "speaker_id": speaker, **vars(own.statistics((), scalable[name].ddof))}
        for name in names
        for speaker, own in _moments_by_speaker(indexes[name], keys[name], speaker_ids).items()
    ]
    return pa.Table.from_pylist(found, _SCHEMA.with_metadata(metadata))


def _moments_by_speaker(index: ShardIndex, keys: Array, speaker_ids: Array) -> dict[int, Moments]:
    entries = index.find(keys)
    parts: dict[int, list[Moments]] = {speaker: [] for speaker in np.unique(speaker_ids).tolist()}
    if len(parts) == 1:
        return dict.fromkeys(parts, index.moments(entries))
    order = np.argsort(entries, kind="stable")  # so that each shard is read once
    for first in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[first : first + _ROWS_AT_ONCE]
        arrays: dict[int, list[Array]] = {}
        for entry, speaker in zip(entries[rows].tolist(), speaker_ids[rows].tolist(), strict=True):
            arrays.setdefault(speaker, []).append(index.read(entry))
        for speaker, own in arrays.items():
            values, lengths = np.concatenate(own), np.array([*map(len, own)])
            parts[speaker].append(measure(values, lengths, skip_zeros=index.directory.skip_zeros))
    return {speaker: merge(own) for speaker, own in parts.items()}
