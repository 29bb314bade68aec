"""Writing Lhotse's manifest of cuts, with each feature in `.npy` files."""

import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._base.progress import Progress
from voxmill._corpus.rows import OWN_NAMES
from voxmill._exchange.names import file_stem, final_path, require_audio_store, write_new
from voxmill._exchange.recordings import Source, exported_features, main_feature, sources_of
from voxmill._formats.torch_files import npy_bytes
from voxmill._recipes.constraints import framings
from voxmill._recipes.recipe import evaluator_of
from voxmill._store.store import Store

CUTS = "cuts.jsonl.gz"


def write_lhotse(store: Store, folder: Path, progress: Progress) -> str:
    require_audio_store(store, "Lhotse")
    main, names, rate = main_feature(store), exported_features(store), store.recipe["audio.rate"]
    sources = sources_of(store, folder)
    if not main and not sources:
        raise UsageError(f"A cut needs audio or a spectrogram, and {store.path} has neither.")
    evaluator = evaluator_of(store.recipe)
    hop = framings(evaluator.context)[main].hop if main else 0
    own = OWN_NAMES - {"split", "raw_text"} | {f"{name}_length" for name in evaluator.features}
    extra = [name for name in store.table.column_names if name not in own]
    with gzip.open(folder / CUTS, "wt", 6, encoding="utf-8", newline="\n") as listing:
        for at, row in enumerate(store):
            # Lhotse counts frames from a cut's duration, so that may not outlast them.
            samples = min(row["samples"], len(row[main]) * hop) if main else row["samples"]
            cut = _cut(row, samples / rate, extra)
            if sources:
                cut |= {"start": sources[at].start / rate}
                cut["recording"] = _recording(row["id"], sources[at], rate)
            arrays = {name: _saved(folder, name, row) for name in names}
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
            print(json.dumps(cut | ({"custom": arrays} if arrays else {})), file=listing)
            progress.advance()
    return f"Read {CUTS} in it with lhotse.CutSet.from_file. It holds this folder's absolute path."


def _cut(row: Mapping[str, Any], seconds: float, extra: list[str]) -> dict[str, Any]:
    place = {"id": row["id"], "start": 0, "duration": seconds, "channel": 0}
    custom = {name: row[name] for name in extra if row[name] is not None}
    said = {name: custom.pop(name, None) for name in ("language", "gender")}
    said |= {"text": row["text"], "speaker": row["speaker"], "custom": custom or None}
    supervision = {key: value for key, value in said.items() if value is not None}
    supervision |= place | {"recording_id": row["id"]}
    return place | {"supervisions": [supervision], "type": "MonoCut"}


def _recording(name: str, source: Source, rate: int) -> dict[str, Any]:
    return {
        "id": name,
        "sources": [{"type": "file", "channels": [0], "source": source.path}],
        "sampling_rate": rate,
        "num_samples": source.samples,
        "duration": source.samples / rate,
        "channel_ids": [0],
    }


def _saved(folder: Path, name: str, row: Mapping[str, Any]) -> dict[str, Any]:
    holder, key = f"features/{file_stem(name)}", f"{file_stem(row['id'])}.npy"
    write_new(folder / holder / key, npy_bytes(row[name]), row["id"])
    return {
        "storage_type": "numpy_files",
        "storage_path": final_path(folder, holder),
        "storage_key": key,
        "shape": row[name].shape,
    }
