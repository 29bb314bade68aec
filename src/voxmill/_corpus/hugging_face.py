"""The rows of a Hugging Face dataset. Audio that lies in its Arrow files is left there."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import Clip
from voxmill._audio.table_cells import arrow_batches, open_table
from voxmill._corpus import embedded
from voxmill._corpus.corpus import Row

_AT_ONCE = 1024  # rows


def is_dataset(corpus: Any) -> bool:
    return hasattr(corpus, "cast_column")


def schema_of(dataset: Any) -> pa.Schema:
    """Return the schema of the columns that a dataset's format shows, as far as they are known."""
    schema = dataset.features.arrow_schema if dataset.features else pa.schema([])
    shown = getattr(dataset, "format", None)
    if shown is None or shown["output_all_columns"]:
        return schema
    return pa.schema([each for each in schema if each.name in shown["columns"]], schema.metadata)


def dataset_rows(dataset: Any, audio: pa.Field | None) -> Iterator[Row]:
    """Yield a dataset's rows. Audio that is on a disk has its `Clip` in place of its bytes."""
    if not hasattr(dataset, "cache_files"):  # it is streamed
        yield from _undecoded(dataset).with_format(None)
    elif dataset.format["type"] == "custom":  # a transform, which only the dataset can apply
        with suppress(Exception):  # whatever it raises if it needs the audio decoded
            (undecoded := _undecoded(dataset))[0]
            dataset = undecoded
        yield from dataset
    else:
        yield from _table_rows(dataset, schema_of(dataset), audio)


def _undecoded(dataset: Any) -> Any:
    """Its own decoding needs FFmpeg, and loses the clips' names."""
    for name, kind in (dataset.features or {}).items():
        if type(kind).__name__ == "Audio" and kind.decode:
            dataset = dataset.cast_column(name, type(kind)(decode=False))
    return dataset


def _table_rows(dataset: Any, schema: pa.Schema, audio: pa.Field | None) -> Iterator[Row]:
    """Read from the table behind a dataset, in the order that `select` or `shuffle` has given."""
    table = dataset.data.table
    plain = [column.name for column in schema if not embedded.audio_fields(column)]
    others = table.select([name for name in plain if audio is None or name != audio.name])
    indices = dataset._indices
    order = np.arange(len(table)) if indices is None else indices.column(0).to_numpy()
    others = others if indices is None else others.take(order)
    rows = (row for batch in others.to_batches(_AT_ONCE) for row in batch.to_pylist())
    if audio is None:
        yield from rows
        return
    rows = rows if others.num_columns else ({} for _ in order)
    key = audio.name
    paths, is_held = embedded.paths_in(table, audio), embedded.is_held(table, audio).tolist()
    blocks = list(_blocks_with(dataset.data, audio.name))
    starts = np.cumsum([0, *map(len, blocks)])
    firsts = [_first_clip(block, audio.name) for block in blocks]
    numbers = starts.searchsorted(order, "right") - 1
    places = zip(order.tolist(), numbers.tolist(), (order - starts[numbers]).tolist(), strict=True)
    for row, (at, block, within) in zip(rows, places, strict=True):
        if not is_held[at]:
            row[key] = paths[at] and {"path": paths[at]}
        elif first := firsts[block]:
            clip = Clip(first.file, None, first.member, (first.offset or 0) + within)
            row[key] = {"path": paths[at], "bytes": clip}
        else:
            row[key] = table[audio.name][at].as_py()
        yield row


def _blocks_with(data: Any, column: str) -> Iterator[Any]:
    """Yield the tables, each in memory or in one file, that were joined to make a column."""
    for side_by_side in getattr(data, "blocks", [[data]]):
        yield next((b for b in side_by_side if column in b.column_names), side_by_side[0])


def _first_clip(block: Any, column: str) -> Clip | None:
    """Return where a block's first cell lies, if its file still has the column as the block does.

    A mapped block lists what has been done to it since it was opened.
    """
    if not hasattr(block, "replays") or not len(block):
        return None
    with suppress(OSError, LookupError, ValueError, pa.ArrowException):
        path = Path(block.path).absolute()
        with open_table(path) as file:
            schema, batches = arrow_batches(file)
            stored = pa.Table.from_batches(batches, schema)
        sources = dict(zip(schema.names, schema.names, strict=True))  # each column's in the file
        first = 0
        for step, arguments, _ in block.replays:
            if step == "slice":
                first += int(arguments[0])
            elif step == "rename_columns":
                sources = dict(zip(arguments[0], sources.values(), strict=True))
            elif step == "select":
                sources = {name: sources[name] for name in arguments[0]}
            elif step == "drop":
                sources = {name: own for name, own in sources.items() if name not in arguments[0]}
            elif step not in ("cast", "replace_schema_metadata"):
                return None
        cells, own = stored[sources[column]], block.table[column]
        if all(cells[first + at] == own[at] for at in (0, len(own) - 1)):
            return Clip(path.as_posix(), None, sources[column], first)
    return None
