"""Writing a store as the files that another tool reads."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._base.progress import Progress, show_progress
from voxmill._exchange.deepspeech import write_deepspeech
from voxmill._exchange.dump_export import write_dump
from voxmill._exchange.fastpitch import write_fastpitch
from voxmill._exchange.icefall import write_icefall
from voxmill._exchange.kaldi import write_kaldi
from voxmill._exchange.lhotse import write_lhotse
from voxmill._exchange.nemo import write_nemo
from voxmill._exchange.parquet import write_parquet
from voxmill._recipes.recipe import settings_of
from voxmill._storage.files import FILLING_LOCK, is_vacant, remove_leftovers, temporary_path
from voxmill._storage.locks import locked_without_trace
from voxmill._storage.paths import PathLike, as_path, is_url
from voxmill._store.store import Store, open_store
from voxmill._store.stored_recipe import require_known

# A writer fills a folder, and returns advice on using it at its final path.
FORMATS: dict[str, Callable[[Store, Path, Progress], str]] = {
    "fastpitch": write_fastpitch,
    "tensorflow-tts": write_dump,
    "nemo": write_nemo,
    "deepspeech": write_deepspeech,
    "icefall": write_icefall,
    "lhotse": write_lhotse,
    "kaldi": write_kaldi,
    "parquet": write_parquet,
}

_log = logging.getLogger("voxmill")


def export(store: Store | PathLike, dest: PathLike, to: str, *, progress: bool = True) -> None:
    """Write a store or view into the new or empty folder `dest`, in the format `to`."""
    opened = open_store(store) if isinstance(store, str | os.PathLike) else store
    export_with_advice(opened, as_path(dest), to, progress)


def export_with_advice(store: Store, dest: Path, to: str, progress: bool) -> str:
    """Export, and return how to use the result. A failure leaves nothing behind."""
    if to not in FORMATS:
        raise UsageError(f"There is no export format {to!r}. {suggest(to, FORMATS)}")
    if not isinstance(store, Store):
        raise UsageError("A mix cannot be exported. Export each of its stores.")
    if not len(store):
        raise UsageError("The view has no utterances. Check its filter or split.")
    require_known(settings_of(store.recipe), ["audio", "text", "features"], "export it")
    if is_url(dest):
        raise UsageError("An export is written to a disk. Name a folder, and then copy it.")
    try:
        with _alone_in(dest), temporary_path(dest) as staging:
            staging.mkdir()
            with show_progress("Exporting", len(store), enabled=progress) as counter:
                advice = FORMATS[to](store, staging, counter)
            for path in sorted(staging.iterdir(), key=Path.is_file):  # lists come last
                path.rename(dest / path.name)
    except OSError as error:
        raise DataError(
            f"Cannot write {dest}: {error.strerror}. Mend that and run again."
        ) from error
    return advice


@contextmanager
def _alone_in(dest: Path) -> Iterator[None]:
    """Take a vacant folder, so that no export mistakes another's work for a killed run's."""
    if is_vacant(dest):
        dest.mkdir(parents=True, exist_ok=True)
        waiting = f"Another process is exporting to {dest}. Waiting for it."
        with locked_without_trace(dest / FILLING_LOCK, lambda: _log.warning(waiting)):
            if is_vacant(dest):
                remove_leftovers(dest)
                yield
                return
    raise UsageError(f"{dest} is not empty. Choose a new or empty folder to export to.")
