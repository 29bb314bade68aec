"""Writing a store's columns, raw features and clips as Parquet files."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, groupby, repeat
from pathlib import Path

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._exchange.clip_lists import Clips, as_waves, decoded_clips, stored_clips
from voxmill._exchange.writing import DecodingError, Export, file_stem, warn
from voxmill._features.base import AUDIO
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import is_file_column
from voxmill._store.columns import column_of
from voxmill._store.store import view_of

_CLIP = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_GROUP_BYTES = 2**25  # the most in a row group, which a reader holds in memory
_GROUP_ROWS = 2**16
_GROUPS_IN_FILE = 16


def write(export: Export) -> str:
    """Write the rows with their clips: from the corpus, or else from the store, or else without."""
    if not export.store.seconds or _is_imported(export):
        _check_present_audio(export)
        return _write_parts(export, None)
    if missing := export.audio.why_missing():
        why = f"{missing}."
    else:
        try:
            return _write_parts(export, decoded_clips(export))
        except DecodingError as error:
            why = f"a clip does not decode here as it did. {error}"
        for path in list(export.folder.iterdir()):
            path.unlink()
        export.progress.advance(count=-export.progress.done)
    _check_present_audio(export)
    clips = stored_clips(export)
    if clips is None:
        warn(
            f"The export has no audio, since {why} A store that is prepared with "
            "features.audio.kind=audio holds its own."
        )
    return _write_parts(export, clips)


def _is_imported(export: Export) -> bool:
    """Say whether every feature was read from a file, with no audio beside it."""
    is_read = all(feature.from_column for feature in export.settings.stored.values())
    return is_read and not any(clip.file or clip.command for clip in export.audio.clips())


def _check_present_audio(export: Export) -> None:
    """Raise if any file that a row names is still there, but has changed."""
    if AUDIO in view_of(export.store).snapshot.column_names:
        is_there = cache(lambda file: bool(file) and (export.audio.root / file).is_file())
        rows = np.flatnonzero([not c.command and is_there(c.file) for c in export.audio.clips()])
        list(export.unchanged_clips(rows))


def _write_parts(export: Export, clips: Clips | None) -> str:
    import pyarrow.parquet as pq

    numbered = enumerate(_row_groups(export, clips))
    for part, groups in groupby(numbered, lambda pair: pair[0] // _GROUPS_IN_FILE):
        _, first = next(groups)
        plain = [field.name for field in first.schema if not pa.types.is_list(field.type)]
        path = export.folder / f"part-{part:05}.parquet"
        with pq.ParquetWriter(path, first.schema, use_dictionary=plain) as writer:
            for table in chain([first], (table for _, table in groups)):
                writer.write_table(table)
                export.progress.advance(count=len(table))
    return _advice(export, has_clips=clips is not None)


def _row_groups(export: Export, clips: Clips | None) -> Iterator[pa.Table]:
    store, stored = export.store, export.settings.stored
    scalars = [name for name in export.features if stored[name].is_scalar]
    names = [name for name in export.features if name not in scalars]
    waves: Iterable[bytes] = repeat(b"", len(store))
    if clips is not None:
        waves = _in_order(as_waves(export, clips, export.settings.audio.rate), export.folder)
    first = size = 0
    waiting: list[list[Array]] = []
    waiting_waves: list[bytes] = []
    for last, (row, wave) in enumerate(zip(store, waves, strict=True), 1):
        waiting.append([row[name] for name in names])
        waiting_waves.append(wave)
        size += sum(values.nbytes for values in waiting[-1]) + len(wave)
        if size >= _GROUP_BYTES or len(waiting) == _GROUP_ROWS or last == len(store):
            table = _with_absolute_paths(store[first:last].table, export.audio.root)
            for name, values in zip(names, zip(*waiting, strict=True), strict=True):
                table = table.append_column(name, _list_column(values))
            for name in scalars:
                table = table.append_column(name, column_of(view_of(store[first:last]), name))
            yield table if clips is None else _with_clips(export, table, waiting_waves)
            first, size = last, 0
            waiting.clear()
            waiting_waves.clear()


def _in_order(waves: Iterable[tuple[int, bytes]], folder: Path) -> Iterator[bytes]:
    """Yield clips by position. Recordings have their own order, so early ones wait on the disk."""
    due = 0
    for at, wave in waves:
        if at != due:
            (folder / f"{at}.wav").write_bytes(wave)
            continue
        yield wave
        due += 1
        while (early := folder / f"{due}.wav").exists():
            yield early.read_bytes()
            early.unlink()
            due += 1


def _clip_column(export: Export) -> str:
    """Name the column of clips, which gives way to the store's own columns and features."""
    taken = {*view_of(export.store).snapshot.column_names, *export.features}
    name = "audio_clip" if "audio" in taken else "audio"
    while name in taken:
        name += "_"
    return name


def _with_clips(export: Export, table: pa.Table, waves: list[bytes]) -> pa.Table:
    """Add the clips as an `Audio` feature, undecoded so that rows are read without TorchCodec."""
    name = _clip_column(export)
    paths = [f"{file_stem(each)}.wav" for each in table["id"].to_pylist()]
    table = table.append_column(name, pa.array(list(zip(waves, paths, strict=True)), _CLIP))
    feature = {"_type": "Audio", "sampling_rate": export.settings.audio.rate, "decode": False}
    declared = json.dumps({"info": {"features": {name: feature}}})
    return table.replace_schema_metadata({**table.schema.metadata, "huggingface": declared})


def _advice(export: Export, *, has_clips: bool) -> str:
    lines = [
        "Read it with PyArrow, Polars or DuckDB, or with datasets:",
        f"rows = datasets.load_dataset('parquet', data_dir={export.final_path()!r})['train']",
    ]
    if has_clips:
        name, rate = _clip_column(export), export.settings.audio.rate
        lines += [
            f"The column {name} has WAV files. To decode them, with TorchCodec:",
            f"rows = rows.cast_column({name!r}, datasets.Audio(sampling_rate={rate}))",
        ]
    if len(set(export.column("split"))) > 1:
        lines += [
            "Those are the rows of every split. To separate them:",
            "splits = {s: rows.filter(lambda own: own == s, input_columns='split') "
            "for s in rows.unique('split')}",
        ]
    return "\n".join(lines)


def _with_absolute_paths(table: pa.Table, root: AnyPath) -> pa.Table:
    for at, name in enumerate(table.column_names):
        if is_file_column(name):
            paths = [file and (root / file).as_posix() for file in table[name].to_pylist()]
            table = table.set_column(at, name, pa.array(paths, pa.large_string()))
    return table


def _list_column(arrays: tuple[Array, ...]) -> pa.Array:
    joined = np.concatenate(arrays)
    values = pa.array(joined.ravel())
    for size in reversed(joined.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    offsets = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, values)
