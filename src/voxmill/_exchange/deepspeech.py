"""The files that MXNet's speech example reads: manifests, a map of labels and statistics."""

import io
import json
from pathlib import Path

import numpy as np

from voxmill._exchange.audio import audio_paths
from voxmill._exchange.names import manifests_of, require_features, require_statistics
from voxmill._io.arrays import Array
from voxmill._io.errors import UsageError
from voxmill._io.progress import Progress
from voxmill._store.store import Store
from voxmill._text.labels import label_map_bytes

LABEL_MAPS = {
    "graphemes": "unicodemap_en_baidu.csv",
    "bi_graphemes": "unicodemap_en_baidu_bi_graphemes.csv",
}


def text_bytes(values: Array) -> bytes:
    """Return a file of statistics or of a feature: a line for each row, and C's `%.18e`."""
    file = io.BytesIO()
    np.savetxt(file, values)
    return file.getvalue()


def write_deepspeech(store: Store, folder: Path, progress: Progress) -> str:
    require_features(store, ("tokens", "spectrogram"), "DeepSpeech", "deepspeech")
    require_statistics(store, ["spectrogram"], "DeepSpeech")
    recipe, manifests = store.recipe, manifests_of(store)
    if recipe["text.symbols"] not in LABEL_MAPS:
        raise UsageError(f"{store.path} has no graphemes. Prepare it with the recipe deepspeech.")
    for name, part in manifests.items():
        with (folder / name).open("w", encoding="utf-8", newline="\n") as listing:
            for row, path in zip(part, audio_paths(part, folder), strict=True):
                entry = {
                    "key": path,
                    "duration": row["seconds"],
                    "text": recipe.decode(row["tokens"]),
                }
                print(json.dumps(entry), file=listing)
                progress.advance()
    labels = LABEL_MAPS[recipe["text.symbols"]]
    (folder / labels).write_bytes(label_map_bytes(recipe.symbols))
    for key in ("mean", "std"):
        figures, own = (
            recipe[f"features.spectrogram.{key}"],
            getattr(store.stats["spectrogram"], key),
        )
        values = np.broadcast_to(own if figures is None else figures, own.shape)
        (folder / f"feats_{key}").write_bytes(text_bytes(values))
    return (
        f"Give MXNet's example {' and '.join(manifests)}, put {labels} in its resources/, and "
        "make this folder's absolute path its prefix, for the statistics."
    )
