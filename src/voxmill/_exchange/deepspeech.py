"""The files that MXNet's speech example reads: manifests, a map of labels and statistics."""

import io
import json
import logging
from pathlib import Path

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._base.progress import Progress
from voxmill._exchange.audio import require_audio
from voxmill._exchange.lists import manifests_of
from voxmill._exchange.names import final_path, non_defaults, require_features, require_statistics
from voxmill._exchange.recordings import sources_of
from voxmill._recipes.recipe import Recipe, recipe, settings_of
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
    ours, lists = store.recipe, manifests_of(store)
    if ours["text.symbols"] not in LABEL_MAPS:
        raise UsageError(f"{store.path} has no graphemes. Prepare it with the recipe deepspeech.")
    _compare_with_the_example(ours)
    require_audio(store)
    # The example reads each file at its own rate, so it needs the audio that the statistics had.
    sources, lines = sources_of(store, folder, whole_files=True) or [], {}
    for row, source in zip(store, sources, strict=True):
        entry = {"key": source.path, "duration": row["seconds"], "text": ours.decode(row["tokens"])}
        lines[row["id"]] = json.dumps(entry) + "\n"
        progress.advance()
    lists.write(folder, lines)
    labels = LABEL_MAPS[ours["text.symbols"]]
    (folder / labels).write_bytes(label_map_bytes(ours.symbols))
    for key in ("mean", "std"):
        figures, own = (
            ours[f"features.spectrogram.{key}"],
            getattr(store.stats["spectrogram"], key),
        )
        values = np.broadcast_to(own if figures is None else figures, own.shape)
        (folder / f"feats_{key}").write_bytes(text_bytes(values))
    manifests = {"train_json": lists.training, "val_json": lists.validation}
    settings = {key: final_path(folder, name) for key, name in manifests.items() if name} | {
        "prefix": final_path(folder),  # where the statistics are
        "overwrite_meta_files": "False",
        "is_bi_graphemes": str(ours["text.symbols"] == "bi_graphemes"),
    }
    return (
        f"{lists.note}Copy {labels} from it into resources/ of MXNet's example, and set in its "
        ".cfg file:" + "".join(f"\n{key} = {v.replace('%', '%%')}" for key, v in settings.items())
    )


def _compare_with_the_example(ours: Recipe) -> None:
    own, usual = (settings_of(each).known["spectrogram"] for each in (ours, recipe("deepspeech")))
    if keys := [f"features.spectrogram.{key}" for key in sorted(non_defaults(own, usual))]:
        logging.getLogger("voxmill").warning(
            f"MXNet's example computes other spectrograms than these statistics describe, because "
            f"of {', '.join(keys)}. Leave those as the recipe deepspeech has them. For hop, fft "
            "or fmax, you can instead give DataGenerator the same step, window or max_freq in "
            "main.py, and put the number of bins as width in the .cfg file."
        )
