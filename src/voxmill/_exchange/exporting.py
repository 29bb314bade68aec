"""Writing a store as the files that another tool reads."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._base.progress import show_progress
from voxmill._exchange import (
    deepspeech,
    fastpitch,
    icefall,
    kaldi,
    lhotse,
    nemo,
    parquet,
    tensorflow_tts,
)
from voxmill._exchange.writing import Export
from voxmill._recipes.recipe import settings_of
from voxmill._storage.locks import locked_without_trace
from voxmill._storage.paths import AnyPath, PathLike, as_path, local_path
from voxmill._storage.writing import FILLING_LOCK, is_vacant, remove_leftovers, temporary_path
from voxmill._store.later_releases import require_known
from voxmill._store.store import Store, open_store

# Each tool's module has a `write`, which fills a staging folder and returns advice on using it.
FORMATS: dict[str, Callable[[Export], str]] = {
    "fastpitch": fastpitch.write,
    "tensorflow-tts": tensorflow_tts.write,
    "nemo": nemo.write,
    "deepspeech": deepspeech.write,
    "icefall": icefall.write,
    "lhotse": lhotse.write,
    "kaldi": kaldi.write,
    "parquet": parquet.write,
}

_log = logging.getLogger("voxmill")


def export(store: Store | PathLike, dest: PathLike, to: str, *, progress: bool = True) -> None:
    """Write a store or view into the new or empty folder `dest`, in the format `to`."""
    opened = open_store(store) if isinstance(store, str | os.PathLike) else store
    export_with_advice(opened, as_path(dest), to, progress)


def export_with_advice(store: Store, dest: AnyPath, to: str, progress: bool) -> str:
    """Export, and return how to use the result. A failure leaves nothing behind."""
    if to not in FORMATS:
        raise UsageError(f"There is no export format {to!r}. {suggest(to, FORMATS)}")
    if not isinstance(store, Store):
        raise UsageError("A mix cannot be exported. Export each of its stores.")
    if not len(store):
        raise UsageError("The view has no utterances. Check its filter or split.")
    require_known(settings_of(store.recipe), ["audio", "text", "features"], "export it")
    dest = local_path(dest, "An export")
    try:
        with _locked_and_empty(dest), temporary_path(dest) as staging:
            staging.mkdir()
            with show_progress("Exporting", len(store), enabled=progress) as counter:
                advice = FORMATS[to](Export(store, staging, counter))
            for path in sorted(staging.iterdir(), key=Path.is_file):  # lists come last
                path.rename(dest / path.name)
    except OSError as error:
        problem = f"Cannot write {dest}: {error.strerror}."
        raise DataError(f"{problem} Fix that and run again.") from error
    return advice


@contextmanager
def _locked_and_empty(dest: Path) -> Iterator[None]:
    """Lock an empty folder, so that no export mistakes another's files for a killed run's."""
    if is_vacant(dest):
        dest.mkdir(parents=True, exist_ok=True)
        waiting = f"Another process is exporting to {dest}. Waiting for it."
        with locked_without_trace(dest / FILLING_LOCK, lambda: _log.warning(waiting)):
            if is_vacant(dest):
                remove_leftovers(dest)
                yield
                return
    raise UsageError(f"{dest} is not empty. Choose a new or empty folder to export to.")
