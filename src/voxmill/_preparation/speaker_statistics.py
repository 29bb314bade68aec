"""Each speaker's own statistics, for the features that ask for them."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint
from voxmill._features.base import ScalableFeature
from voxmill._preparation.previous import PreviousVersion
from voxmill._recipes.schema import Settings
from voxmill._store.shard_index import ShardIndex
from voxmill._store.snapshot import SPEAKER_STATISTICS
from voxmill._store.statistics import Moments, measure, merge

_FIGURES = dict.fromkeys(("mean", "std", "min", "max"), pa.float64())
_SCHEMA = pa.schema(
    {"feature": pa.string(), "speaker_id": pa.int64(), "count": pa.int64()} | _FIGURES
)
_AT_ONCE = 4096  # rows


def speaker_statistics(
    settings: Settings,
    shard_indexes: Mapping[str, ShardIndex],
    keys: Mapping[str, Array],
    speaker_ids: Array,
    earlier: PreviousVersion,
) -> dict[str, pa.Table]:
    """Return their table, if any feature asks, for the rows that have these keys and speakers."""
    features = {
        name: feature
        for name in shard_indexes
        if isinstance(feature := settings.features[name], ScalableFeature) and feature.by_speaker
    }
    if not features:
        return {}
    covered = {
        name: (shard_indexes[name].directory.fingerprint, digest(keys[name])) for name in features
    }
    mark = {b"measured": fingerprint([covered, digest(speaker_ids)]).encode()}
    if earlier.snapshot and SPEAKER_STATISTICS in earlier.snapshot.manifest.tables:
        table = earlier.snapshot.table(SPEAKER_STATISTICS)
        if table.schema.metadata == mark:
            return {SPEAKER_STATISTICS: table}
    rows = [
        {"feature": name, "speaker_id": speaker, **vars(moments.statistics((), feature.ddof))}
        for name, feature in features.items()
        for speaker, moments in _by_speaker(shard_indexes[name], keys[name], speaker_ids).items()
    ]
    return {SPEAKER_STATISTICS: pa.Table.from_pylist(rows, _SCHEMA.with_metadata(mark))}


def _by_speaker(shard_index: ShardIndex, keys: Array, speaker_ids: Array) -> dict[int, Moments]:
    entries, speakers = shard_index.find(keys), np.unique(speaker_ids).tolist()
    if len(speakers) == 1:
        return {speakers[0]: shard_index.moments(entries)}
    parts: dict[int, list[Moments]] = {speaker: [] for speaker in speakers}
    order = np.argsort(entries, kind="stable")  # so that each segment is read once
    for first in range(0, len(order), _AT_ONCE):
        rows, arrays = order[first : first + _AT_ONCE], dict[int, list[Array]]()
        for entry, speaker in zip(entries[rows].tolist(), speaker_ids[rows].tolist(), strict=True):
            arrays.setdefault(speaker, []).append(shard_index.read(entry))
        for speaker, own in arrays.items():
            lengths, skip = np.array([*map(len, own)]), shard_index.directory.skip_zeros
            parts[speaker].append(measure(np.concatenate(own), lengths, skip_zeros=skip))
    return {speaker: merge(own) for speaker, own in parts.items()}
