"""Writing a store as the files that another tool reads."""

import os
from collections.abc import Callable

from voxmill._base.errors import UsageError, suggest
from voxmill._base.progress import show_progress
from voxmill._exchange import (
    deepspeech,
    f5_tts,
    fastpitch,
    hugging_face,
    icefall,
    kaldi,
    lhotse,
    ljspeech,
    nemo,
    parquet,
    piper,
    styletts2,
    tensorflow_tts,
)
from voxmill._exchange.writing import Export, filling
from voxmill._recipes.recipe import settings_of
from voxmill._storage.paths import AnyPath, PathLike, as_path, local_path
from voxmill._store.later_releases import require_known
from voxmill._store.store import Store, open_store

# Each tool's module has a `write`, which fills a staging folder and returns advice on using it.
FORMATS: dict[str, Callable[[Export], str]] = {
    "fastpitch": fastpitch.write,
    "tensorflow-tts": tensorflow_tts.write,
    "nemo": nemo.write,
    "deepspeech": deepspeech.write,
    "icefall": icefall.write,
    "ljspeech": ljspeech.write,
    "piper": piper.write,
    "f5-tts": f5_tts.write,
    "styletts2": styletts2.write,
    "lhotse": lhotse.write,
    "kaldi": kaldi.write,
    "parquet": parquet.write,
    "audiofolder": hugging_face.write,
}


def export(store: Store | PathLike, dest: PathLike, to: str, *, progress: bool = True) -> str:
    """Write a store as the files that another tool reads.

    Args:
        store: A store, a view or a store's path.
        dest: A new or empty folder. If the export fails, nothing is left in it.
        to: The format: "piper", "f5-tts", "styletts2", "ljspeech", "audiofolder", "parquet",
            "lhotse", "kaldi", "fastpitch", "tensorflow-tts", "nemo", "deepspeech" or "icefall".
        progress: Show progress on standard error.

    Returns:
        How to use the files, as `voxmill export` prints it: the trainer's arguments or settings,
        after any notes on its lists.
    """
    opened = open_store(store) if isinstance(store, str | os.PathLike) else store
    return export_with_advice(opened, as_path(dest), to, progress)[1]


def export_with_advice(store: Store, dest: AnyPath, to: str, progress: bool) -> tuple[Store, str]:
    """Return the rows that were exported, and how to use the result. A failure leaves nothing."""
    if to not in FORMATS:
        raise UsageError(f"There is no export format {to!r}. {suggest(to, FORMATS)}")
    if not isinstance(store, Store):
        raise UsageError("A mix cannot be exported. Export each of its stores.")
    if not len(store):
        raise UsageError("The view has no utterances. Check its filter or split.")
    require_known(settings_of(store.recipe), ["audio", "text", "features"], "export it")
    with (
        filling(local_path(dest, "An export")) as staging,
        show_progress("Exporting", len(store), enabled=progress) as counter,
    ):
        running = Export(store, staging, counter)
        advice = FORMATS[to](running)
    return running.store, advice
