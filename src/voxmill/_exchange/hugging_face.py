"""Clips with their columns, for Hugging Face `datasets`: as a folder of audio, or in Parquet."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.errors import listed
from voxmill._base.split_names import purposes_of
from voxmill._exchange.clip_lists import write_waves
from voxmill._exchange.writing import Export, file_stem, wave_name
from voxmill._storage.reading import is_file_column

# `datasets` sorts files by the words in their folders' names. So it would put train_dev in two
# splits, and invalidated in none.
_SPLITS = {"train": "train", "valid": "validation", "test": "test", "eval": "test", None: "other"}
_AUDIO = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_FILE_BYTES = 2**29
_GROUP_BYTES = 2**24  # a reader holds a row group in memory


def write_folder(export: Export) -> str:
    """Write a folder for each split, with its clips and `metadata.parquet`.

    From CSV or JSON, `datasets` guesses types: the id 007 becomes 7, and a column that is empty in
    one split is an error.
    """
    import pyarrow.parquet as pq

    export.require_durations("An audio folder")
    splits, ids = _splits_of(export), list(export.store.ids)
    names = [wave_name(name, split) for name, split in zip(ids, splits, strict=True)]
    write_waves(export, names)
    for split, table in _tables(export, splits):
        files = [f"{file_stem(name)}.wav" for name in table["id"].to_pylist()]
        table = table.add_column(0, "file_name", pa.array(files, pa.string()))
        pq.write_table(table, export.folder / split / "metadata.parquet")
    card = ["---", "configs:", "- config_name: default", "  data_files:"]
    for split in _in_order(splits):
        card += [f"  - split: {split}", f"    path: {split}/*"]
    (export.folder / "README.md").write_bytes("\n".join([*card, "---", ""]).encode())
    return _advice(export, splits)


def write_parquet(export: Export) -> str:
    """Write `data/<split>-00000-of-00001.parquet`, with WAV files in the column `audio`."""
    import pyarrow.parquet as pq

    export.require_durations("Parquet with audio")
    splits = _splits_of(export)
    # Recordings are decoded in their own order, so the clips wait on the disk for the store's.
    write_waves(export)
    (export.folder / "data").mkdir()
    feature = {"_type": "Audio", "sampling_rate": export.settings.audio.rate}
    metadata = {"huggingface": json.dumps({"info": {"features": {"audio": feature}}})}
    for split, table in _tables(export, splits):
        schema = table.schema.insert(0, pa.field("audio", _AUDIO)).with_metadata(metadata)
        files = _divided(table, _FILE_BYTES)
        for number, part in enumerate(files):
            path = export.folder / f"data/{split}-{number:05}-of-{len(files):05}.parquet"
            with pq.ParquetWriter(path, schema, use_dictionary=table.column_names) as writer:
                for group in _divided(part, _GROUP_BYTES):
                    waves = (export.folder / wave_name(name) for name in group["id"].to_pylist())
                    audio = pa.array(list(map(_take_wave, waves)), _AUDIO)
                    writer.write_table(group.add_column(0, "audio", audio))
    (export.folder / "wavs").rmdir()
    return _advice(export, splits)


def _splits_of(export: Export) -> list[str]:
    """Return the split that `datasets` will have each row in."""
    own = export.column("split")
    purposes = purposes_of(own)
    return [_SPLITS[purposes[split]] for split in own]


def _in_order(splits: Sequence[str]) -> list[str]:
    return [split for split in dict.fromkeys(_SPLITS.values()) if split in splits]


def _tables(export: Export, splits: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
    """Yield each split's columns, less those about the corpus's files or the store's features."""
    table = export.store.table.replace_schema_metadata()
    dropped = {*CLIP_COLUMNS.names, *(f"{name}_length" for name in export.settings.stored)}
    if export.settings.audio.trim or export.settings.audio.pad_silence:
        dropped.add("word_times")  # which count from a start that the clips no longer have
    table = table.select([n for n in table.column_names if not (n in dropped or is_file_column(n))])
    names = []
    for name in table.column_names:
        is_reserved = name == "audio" or f"_{name}".endswith(("_file_name", "_file_names"))
        names.append(f"{name}_" if is_reserved else name)  # or it would be taken for a clip
    table = table.rename_columns(names)
    for split in _in_order(splits):
        yield split, table.filter(pa.array([each == split for each in splits]))


def _divided(table: pa.Table, size: int) -> list[pa.Table]:
    """Cut a table into runs of rows, each with about `size` bytes of 16-bit audio."""
    sizes = 2 * table["samples"].to_numpy().astype(np.int64)
    _, starts, counts = np.unique(
        (np.cumsum(sizes) - sizes) // size, return_index=True, return_counts=True
    )
    return [table.slice(start, count) for start, count in zip(starts, counts, strict=True)]


def _take_wave(path: Path) -> dict[str, bytes | str]:
    data = path.read_bytes()
    path.unlink()
    return {"bytes": data, "path": path.name}


def _advice(export: Export, splits: Sequence[str]) -> str:
    pairs = dict.fromkeys(zip(export.column("split"), splits, strict=True))
    moved = [f"{own!r} is in {split}" for own, split in pairs if own and own != split]
    note = f"The split {listed(moved)}. The column split keeps the names.\n" if moved else ""
    return f"{note}Read it with datasets.load_dataset({export.final_path()!r})."
