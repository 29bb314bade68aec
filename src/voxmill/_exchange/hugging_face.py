"""Clips with their columns, as a folder of audio for Hugging Face `datasets`."""

from collections.abc import Iterator, Sequence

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


def write(export: Export) -> str:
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


def _advice(export: Export, splits: Sequence[str]) -> str:
    pairs = dict.fromkeys(zip(export.column("split"), splits, strict=True))
    moved = [f"{own!r} is in {split}" for own, split in pairs if own and own != split]
    note = f"The split {listed(moved)}. The column split keeps the names.\n" if moved else ""
    return f"{note}Read it with datasets.load_dataset({export.final_path()!r})."
