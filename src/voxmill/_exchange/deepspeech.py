"""The files that MXNet's speech example reads: manifests, a map of labels and statistics."""

import io
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._corpus import read_objects, seconds_of
from voxmill._exchange.writing import Export, mean_and_std, recordings_of, stored_differences
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._text.deepspeech import DeepSpeechSettings, label_map_bytes

GRAPHEME_MAP = "unicodemap_en_baidu.csv"
BI_GRAPHEME_MAP = "unicodemap_en_baidu_bi_graphemes.csv"

Utterance = tuple[float, str, str]  # the duration, path and text


def read_manifest(path: Path) -> Iterator[tuple[int, Utterance | str]]:
    """Yield each line's number, and its utterance or else what is wrong with it."""
    for number, entry in read_objects(path):
        yield number, entry if isinstance(entry, str) else _utterance(entry)


def _utterance(entry: dict[str, Any]) -> Utterance | str:
    for key in ("key", "text"):
        if entry.get(key) is None:
            return f'it has no "{key}"'
        if not isinstance(entry[key], str):
            return f'its "{key}" is not a string'
    seconds = seconds_of(entry.get("duration"))
    if seconds is None:
        return 'its "duration" is not a number'
    return seconds, entry["key"], entry["text"]


def text_bytes(values: Array) -> bytes:
    """Return a file of statistics or of a feature: a line for each row, and C's `%.18e`."""
    file = io.BytesIO()
    np.savetxt(file, values)
    return file.getvalue()


def write(export: Export) -> str:
    """Write a manifest for each split, the map of labels, and the spectrogram's statistics."""
    export.require_features(("tokens", "spectrogram"), "DeepSpeech", "deepspeech")
    export.require_statistics(["spectrogram"], "DeepSpeech")
    store, folder = export.store, export.folder
    ours = store.recipe
    lists = export.manifests()
    text = DeepSpeechSettings.of(export.settings.text)
    if text is None:
        raise UsageError(f"{store.path} has no graphemes. Prepare it with the recipe deepspeech.")
    _compare_with_the_example(ours)
    export.require_audio_files()
    # The example reads each file at its own rate, so it needs the audio that the statistics had.
    recordings = recordings_of(export, whole_files=True) or []
    lines = {}
    for row, recording in zip(export.rows(), recordings, strict=True):
        entry = {
            "key": recording.path,
            "duration": row["seconds"],
            "text": ours.decode(row["tokens"]),
        }
        lines[row["id"]] = json.dumps(entry) + "\n"
    export.write_lists(lists, lines)
    labels = BI_GRAPHEME_MAP if text.in_pairs else GRAPHEME_MAP
    (folder / labels).write_bytes(label_map_bytes(ours.symbols))
    for key, figures in zip(("mean", "std"), mean_and_std(store, "spectrogram"), strict=True):
        values = np.broadcast_to(figures, np.shape(store.stats["spectrogram"].mean))
        (folder / f"feats_{key}").write_bytes(text_bytes(values))
    manifests = {"train_json": lists.training, "val_json": lists.validation}
    settings = {key: export.final_path(name) for key, name in manifests.items() if name} | {
        "prefix": export.final_path(),  # where the statistics are
        "overwrite_meta_files": "False",
        "is_bi_graphemes": str(text.in_pairs),
    }
    return (
        f"{lists.note}Copy {labels} from it into resources/ of MXNet's example, and set in its "
        ".cfg file:" + "".join(f"\n{key} = {v.replace('%', '%%')}" for key, v in settings.items())
    )


def _compare_with_the_example(ours: Recipe) -> None:
    own, usual = (settings_of(each).known["spectrogram"] for each in (ours, recipe("deepspeech")))
    different = sorted(stored_differences(own, usual, own.batch_settings))
    if keys := [f"features.spectrogram.{key}" for key in different]:
        logging.getLogger("voxmill").warning(
            f"MXNet's example computes other spectrograms than these statistics describe, because "
            f"of {', '.join(keys)}. Leave those as the recipe deepspeech has them. For hop, fft "
            "or fmax, you can instead give DataGenerator the same step, window or max_freq in "
            "main.py, and put the number of bins as width in the .cfg file."
        )
