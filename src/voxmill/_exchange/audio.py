"""The audio behind a store's rows, for exports that name or hold it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from voxmill._audio.clips import Clip, ClipReader, clips_of, reading_order
from voxmill._audio.streams import wav_bytes
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._exchange.changed_audio import corpus_root, require_unchanged
from voxmill._exchange.names import file_stem, final_path, write_new
from voxmill._store.store import Store


def missing_audio(store: Store) -> str | None:
    """Say why a store's audio cannot be read again, if it cannot. A store's commands never run."""
    root, clips = corpus_root(store), list(clips_of(store.table))
    if any(clip.command for clip in clips):
        return "some of the audio came from commands, which an export does not run"
    if not clips or any(clip.file is None for clip in clips):
        return f"some rows of {store.path} came from no audio file"
    for file in dict.fromkeys(str(clip.file) for clip in clips):
        if not (root / file).is_file():
            return f"the audio is no longer at {root / file}"
    return None


def decoded(store: Store, rows: Array | None = None) -> Iterator[tuple[int, Array, int]]:
    """Yield a row's number, samples and rate, in an order that reads each recording once."""
    table, ids = store.table, store.ids
    order, _ = reading_order(table, np.arange(len(store)) if rows is None else rows)
    with closing(ClipReader(corpus_root(store))) as reader:
        for row, clip in zip(order.tolist(), clips_of(table.take(order)), strict=True):
            try:
                yield row, *reader.decode(clip)
            except DataError as error:
                raise DataError(f"Cannot export the audio of {ids[row]!r}: {error}.") from None


def write_wave(folder: Path, utterance: str, samples: Array, rate: int) -> str:
    """Write a clip into an export's staging folder, and return the path that it will have."""
    name = f"wavs/{file_stem(utterance)}.wav"
    write_new(folder / name, wav_bytes(samples, rate), utterance)
    return final_path(folder, name)


def require_audio(store: Store) -> None:
    if why := missing_audio(store):
        raise UsageError(
            f"A manifest names audio files, but {why}. Prepare the store again from such files."
        )


def audio_paths(store: Store, folder: Path, *, copy_all: bool = False) -> list[str]:
    """Return a file for each row: the corpus's own, or for part of a file, one in the export."""
    require_audio(store)
    require_unchanged(store)
    root, clips, ids = corpus_root(store), list(clips_of(store.table)), store.ids
    paths = [(root / str(clip.file)).as_posix() for clip in clips]
    copied = np.flatnonzero([copy_all or clip != Clip(clip.file) for clip in clips])
    for row, samples, rate in decoded(store, copied):
        paths[row] = write_wave(folder, ids[row], samples, rate)
    return paths
