"""Writing Lhotse's manifest of cuts, with each feature in `.npy` files."""

import gzip
import json
from typing import Any

from voxmill._base.arrays import npy_bytes
from voxmill._base.errors import UsageError
from voxmill._corpus.corpus import RESERVED_COLUMNS
from voxmill._exchange.writing import Export, Recording, Row, file_stem, recordings_of

CUTS = "cuts.jsonl.gz"


def write(export: Export) -> str:
    export.require_durations("Lhotse")
    store, settings = export.store, export.settings
    rate = settings.audio.rate
    main = export.main_spectrogram
    recordings = recordings_of(export)
    if not main and not recordings:
        raise UsageError(f"A cut needs audio or a spectrogram, and {store.path} has neither.")
    hop = settings.framings[main].hop if main else 0
    stored = (name for name, feature in settings.stored.items() if not feature.on_the_fly)
    own = RESERVED_COLUMNS - {"split", "raw_text"} | {f"{name}_length" for name in stored}
    extra = [name for name in store.table.column_names if name not in own]
    with gzip.open(export.folder / CUTS, "wt", 6, encoding="utf-8", newline="\n") as listing:
        for at, row in enumerate(export.rows()):
            # Lhotse counts frames from a cut's duration, so that may not outlast them.
            samples = min(row["samples"], len(row[main]) * hop) if main else row["samples"]
            cut = _cut(row, samples / rate, extra)
            if recordings:
                cut |= {"start": recordings[at].start / rate}
                cut["recording"] = _recording(row["id"], recordings[at], rate)
            arrays = {
                name: row[name]
                if settings.stored[name].is_scalar
                else _write_array(export, name, row)
                for name in export.features
            }
            if main:
                frames, bins = arrays[main].pop("shape")
                cut["features"] = arrays.pop(main) | {
                    "type": f"voxmill-{store.recipe['name']}",
                    "num_frames": frames,
                    "num_features": bins,
                    "frame_shift": hop / rate,
                    "sampling_rate": rate,
                    "start": cut["start"],
                    "duration": frames * hop / rate,
                    "recording_id": row["id"],
                    "channels": 0,
                }
            if arrays:
                cut["custom"] = arrays
            print(json.dumps(cut), file=listing)
    return f"Read {CUTS} in it with lhotse.CutSet.from_file. It holds this folder's absolute path."


def _cut(row: Row, seconds: float, extra: list[str]) -> dict[str, Any]:
    place = {"id": row["id"], "start": 0, "duration": seconds, "channel": 0}
    custom = {name: row[name] for name in extra if row[name] is not None}
    labels = {name: custom.pop(name, None) for name in ("language", "gender")}
    labels |= {"text": row["text"], "speaker": row["speaker"], "custom": custom or None}
    supervision = {key: value for key, value in labels.items() if value is not None}
    supervision |= place | {"recording_id": row["id"]}
    return place | {"supervisions": [supervision], "type": "MonoCut"}


def _recording(name: str, recording: Recording, rate: int) -> dict[str, Any]:
    return {
        "id": name,
        "sources": [{"type": "file", "channels": [0], "source": recording.path}],
        "sampling_rate": rate,
        "num_samples": recording.samples,
        "duration": recording.samples / rate,
        "channel_ids": [0],
    }


def _write_array(export: Export, name: str, row: Row) -> dict[str, Any]:
    subfolder = f"features/{file_stem(name)}"
    key = f"{file_stem(row['id'])}.npy"
    export.write_new(f"{subfolder}/{key}", npy_bytes(row[name]), row["id"])
    return {
        "storage_type": "numpy_files",
        "storage_path": export.final_path(subfolder),
        "storage_key": key,
        "shape": row[name].shape,
    }
