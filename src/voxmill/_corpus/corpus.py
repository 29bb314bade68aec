"""A corpus as one table with a row for each utterance, and how it is made from its parts."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS, clip_paths
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.strings import encodable
from voxmill._corpus.unnamed_speakers import CorpusLocation, location_of, merge_locations
from voxmill._storage.folders import FolderCache, Listing
from voxmill._storage.paths import AnyPath, as_path, is_url, joined, real_root
from voxmill._storage.reading import is_file_column

UNNAMED_SPEAKER = "default"

# A layout may add the other CLIP_COLUMNS, and any of the corpus's own. One whose name ends in
# "_file" holds paths, and "raw_text" has the text as written, where "text" has it normalised.
COLUMNS = pa.schema(
    {
        "id": pa.large_string(),
        "id_is_file_name": pa.bool_(),  # then another file of that name is no duplicate
        "shared_name": pa.large_string(),  # that name, where such files have their paths as ids
        "text": pa.large_string(),
        "speaker": pa.large_string(),
        "speaker_id": pa.int64(),  # only where the corpus itself numbers its speakers
        "unnamed_speaker": pa.int64(),  # where it names none, an index into `Corpus.locations`
        "split": pa.large_string(),
        "audio_file": pa.large_string(),
        "origin": pa.large_string(),  # the name of the list that the row is from
        "line": pa.int64(),
        "problem": pa.large_string(),  # why the row cannot be used, and how to fix it
    }
)
_TYPES = {column.name: column.type for column in (*COLUMNS, *CLIP_COLUMNS)}
_TYPES["raw_text"] = pa.large_string()
RESERVED_COLUMNS = frozenset([*_TYPES, "samples", "seconds", "split_position"])

Row = dict[str, Any]
Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Corpus:
    """The utterances of some folders or lists. Those that cannot be used stay, to be reported."""

    layout: str
    paths: list[AnyPath]  # as the user gave them
    root: AnyPath  # where the table's relative paths start
    table: pa.Table
    spool: Any = None  # a temporary file, with the audio that was given in memory
    listings: FolderCache[Any] = field(default_factory=lambda: FolderCache(Listing))  # of buckets
    locations: Sequence[CorpusLocation] = ()  # one for each corpus that was joined
    prefix: str = ""  # the root's path from the folder that holds all those corpora
    understood: Sequence[tuple[str, Mapping[str, str]]] = ()  # each part's name, and its own
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of all its parts

    @property
    def has_audio(self) -> bool:
        has_files = self.table["audio_file"].null_count < len(self.table)
        return has_files or "audio_command" in self.table.column_names

    @property
    def holds_audio(self) -> bool:
        """Say whether some of the audio is in the spool."""
        return self.spool is not None and Path(self.spool.name).stat().st_size > 0

    def problems(self, *, needs_text: bool, keeps_empty: bool = False) -> dict[int, str]:
        """Return the rows that cannot be used, and why, as far as the lists alone show."""
        table = self.table
        unread = np.flatnonzero(table["problem"].is_valid().to_numpy())
        problems = dict(zip(unread.tolist(), table["problem"].drop_null().to_pylist(), strict=True))
        if needs_text:
            texts = table["text"]
            is_empty = texts.is_null() if keeps_empty else pc.equal(texts.fill_null(""), "")
            for row in np.flatnonzero(is_empty.to_numpy()).tolist():
                problems.setdefault(row, "the text is empty. Add its transcript")
        usable = self.rows_without(problems)
        ids = table["id"].take(usable).combine_chunks()
        first_uses = usable[pc.index_in(ids, ids).to_numpy()]
        for at in np.flatnonzero(first_uses != usable):
            first = self.place(int(first_uses[at]))
            problems[int(usable[at])] = f"the id is a duplicate of {first}. Rename or remove one"
        return problems

    def rows_without(self, problems: dict[int, str]) -> Array:
        return np.delete(np.arange(len(self.table)), list(problems))

    def rejections(self, problems: dict[int, str]) -> list[dict[str, Any]]:
        """Describe rejected rows, in corpus order."""
        rows = sorted(problems)
        named = self.table.select(["id", "line"]).take(pa.array(rows, pa.int64())).to_pylist()
        reasons = (f"{self.place(row)}: {encodable(problems[row])}." for row in rows)
        return [each | {"reason": reason} for each, reason in zip(named, reasons, strict=True)]

    def place(self, row: int) -> str:
        """Say where a row is written, as in "metadata.csv, line 3"."""
        origin, line = (self.table[column][row].as_py() for column in ("origin", "line"))
        unit = "line" if self.paths and not str(origin).endswith((".parquet", ".arrow")) else "row"
        return f"{origin}, {unit} {line}" if line else str(origin)

    def folders(self) -> set[AnyPath]:
        """Return the corpus's own folders: those that were named, and those of sampled clips."""
        sample = np.arange(0, len(self.table), len(self.table) // 200 + 1)
        if not self.paths and "audio_member" in self.table.column_names:  # a dataset's caches
            sample = sample[self.table["audio_member"].take(sample).is_null().to_numpy()]
        files = self.table["audio_file"].take(sample)
        names = [f for f in self.unless_spooled(files, files).to_pylist() if f and "\0" not in f]
        found = {as_path(real_root(as_path(joined(self.root, name)).parent)) for name in names}
        found -= {self.root.resolve(), *self.root.resolve().parents}
        return found | {path for path in self.paths if path.is_dir()}

    def unless_spooled(self, values: pa.ChunkedArray, files: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the values, with nulls for the rows whose file is the spool."""
        if self.spool is None:
            return values
        spooled = pc.fill_null(pc.equal(files, self.spool.name), False).to_numpy()
        # `if_else` would leave the spool's random name in the bytes, and so in a table's checksum.
        return values.take(pa.array(np.arange(len(values)), mask=spooled))

    def id_of_path(self, path: str) -> str:
        """Return the id of a clip whose file name alone is not unique."""
        if not self.prefix or is_url(path):
            return path
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def with_problems(self, problems: Mapping[int, str]) -> "Corpus":
        """Give these rows a problem, unless they have one."""
        if not problems:
            return self
        places = pc.index_in(np.arange(len(self.table)), pa.array(problems.keys(), pa.int64()))
        found = pa.array(map(encodable, problems.values()), pa.large_string()).take(places)
        table = self.with_column("problem", pc.coalesce(self.table["problem"], found))
        return replace(self, table=table)

    def with_column(self, name: str, values: pa.Array) -> pa.Table:
        return with_column(self.table, name, values)


class CorpusPart(NamedTuple):
    """The rows of one folder or list, which is what a layout reads."""

    root: AnyPath  # where the rows' relative paths start
    table: pa.Table
    label: str | None = None  # a closer name than the layout's, such as "ljspeech" for "list"
    is_listed: bool = True  # or else the rows are all the audio that was found below the root
    # Where each of "audio", "text", "speaker", "split" and "times" came from, if the rows have it,
    # in words that can follow the part's name: "column 'label'", or "the folder's name".
    understood: Mapping[str, str] = MappingProxyType({})
    name: str = ""  # its path within the corpus, which `read_corpus` fills in
    classes: Mapping[str, Sequence[str]] = MappingProxyType({})  # each ClassLabel's, by column


def unreserved(name: str) -> str:
    """Return the name under which a corpus's own column is kept."""
    return f"corpus_{name}" if name in RESERVED_COLUMNS else name


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, values)
    return table.set_column(table.column_names.index(name), name, values)


def keys_of(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return every key of any row, in the order first seen."""
    shapes = dict.fromkeys(map(tuple, rows))  # a million rows have only a few
    return list(dict.fromkeys(key for shape in shapes for key in shape))


def columns_of(rows: Iterable[Mapping[str, Any]]) -> Columns:
    rows = list(rows)
    return {name: [row.get(name) for row in rows] for name in ("id", "audio_file", *keys_of(rows))}


def to_table(columns: Columns) -> pa.Table:
    """Make a part's table. It has all of `COLUMNS`, and each other column that has a value."""
    count = len(columns["id"])
    problems = columns.get("problem") or [None] * count
    arrays = {column.name: pa.nulls(count, column.type) for column in COLUMNS}
    for name in dict.fromkeys([*COLUMNS.names, *columns]):
        values = columns.get(name, [])
        try:
            array = _to_array(name, values)
        except UnicodeError:  # a file's name that is not UTF-8, or half a character in JSON
            fixed = [encodable(value) if isinstance(value, str) else value for value in values]
            problem = f"its {name} is not UTF-8, or has half a character. Write it again"
            for at, value in enumerate(values):
                if fixed[at] != value:
                    problems[at] = problem
            array = _to_array(name, fixed)
        if array.null_count < len(values):
            arrays[encodable(name)] = array
    arrays["problem"] = _to_array("problem", [each and encodable(each) for each in problems])
    return pa.table(arrays)


def _to_array(name: str, values: list[Any]) -> pa.Array:
    """Convert a column. One of the corpus's own keeps its type, if it has just one."""
    if name in _TYPES:
        if values and values[0] is values[-1] and values.count(values[0]) == len(values):
            return pa.repeat(pa.scalar(values[0], _TYPES[name]), len(values))
        return pa.array(values, _TYPES[name])
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({bool}, {int}, {float}, {int, float}) and not is_file_column(name):
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values)
    if kinds - {str}:
        values = [as_text(value) for value in values]
    return pa.array(values, pa.large_string())


def as_text(value: Any) -> str | None:
    """Return a string or None as it is, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def join_parts(
    parts: list[CorpusPart], *, layout: str, paths: list[AnyPath], root: AnyPath | None = None
) -> Corpus:
    """Join parts into one corpus, whose paths all start at `root` or the first part's."""
    parts = [part for part in parts if len(part.table)]
    if not parts:
        named = ", ".join(map(str, paths)) or "The iterable"
        raise DataError(f"{named} lists no utterances. Is it the right one?")
    root = (root or parts[0].root).absolute()
    parts, classes = _with_common_classes(parts)
    tables = _with_common_types([_rebased(part, root) for part in parts])
    table = pa.concat_tables(tables, promote_options="default").combine_chunks()
    prefix = ""
    if not is_url(root):
        roots = dict.fromkeys([root, *(part.root for part in parts)])
        names = [real_root(each).split("/") for each in roots if not is_url(each)]
        prefix = "/".join(names[0][len(posixpath.commonprefix(names)) :])
    understood = [(part.name, dict(part.understood)) for part in parts if part.understood]
    corpus = Corpus(
        layout, paths, root, table, prefix=prefix, understood=understood, classes=classes
    )
    return _with_paths_as_shared_ids(_with_unnamed_speakers(corpus, parts))


def _rebased(part: CorpusPart, root: AnyPath) -> pa.Table:
    """Return a part's table, with its relative paths starting at `root`."""
    own, table = part.root.absolute(), part.table
    if own == root:
        return table
    if root in own.parents and ".." not in own.parts[len(root.parts) :]:
        prefix = own.relative_to(root).as_posix()
    elif is_url(own) or is_url(root):
        prefix = own.as_posix()
    else:
        prefix = Path(os.path.relpath(own.resolve(), root.resolve())).as_posix()
    for name in filter(is_file_column, table.column_names):
        is_absolute = pc.match_substring_regex(table[name], "^(/|[A-Za-z]:/|[a-z0-9]+://)")
        moved = prefixed(prefix, table[name])
        table = with_column(table, name, pc.if_else(is_absolute, table[name], moved))
    return table


def prefixed(folder: str, paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_replace_slice(paths, 0, 0, f"{encodable(folder)}/")


def _with_common_classes(parts: list[CorpusPart]) -> tuple[list[CorpusPart], dict[str, list[str]]]:
    """Join the parts' classes. If they number a column's differently, it has names instead."""
    tables, classes = [part.table for part in parts], {}
    for column in {column for part in parts for column in part.classes}:
        lists = sorted({tuple(part.classes[column]) for part in parts if column in part.classes})
        classes[column] = list(dict.fromkeys(name for names in lists for name in names))
        for at, part in enumerate(parts):
            if len(lists) > 1 and column in part.classes:
                names, numbers = part.classes[column], part.table[column]
                places = pc.index_in(numbers, pa.array(range(len(names)), numbers.type))
                named = pa.array(names, pa.large_string()).take(places)
                tables[at] = with_column(tables[at], column, named)
    return [part._replace(table=table) for part, table in zip(parts, tables, strict=True)], classes


def _with_common_types(tables: list[pa.Table]) -> list[pa.Table]:
    """Give a column one type in all tables: floats if they differ in numbers, and else strings."""
    types: dict[str, set[pa.DataType]] = {}
    for column in (column for table in tables for column in table.schema):
        types.setdefault(column.name, set()).add(column.type)
    for name in [name for name in types if len(types[name]) > 1]:
        common = pa.float64() if types[name] == {pa.int64(), pa.float64()} else pa.large_string()
        for at, table in enumerate(tables):
            if name in table.column_names:
                tables[at] = with_column(table, name, table[name].cast(common, safe=False))
    return tables


def _with_unnamed_speakers(corpus: Corpus, parts: list[CorpusPart]) -> Corpus:
    """Give each row with no speaker the default name, and the number of the corpus it is from."""
    table = corpus.with_column("speaker", pc.fill_null(corpus.table["speaker"], UNNAMED_SPEAKER))
    is_unnamed = pc.equal(table["speaker"], UNNAMED_SPEAKER)
    if not pc.any(is_unnamed).as_py():
        return replace(corpus, table=table)
    if len(corpus.paths) == 1 and "audio_member" in table.column_names:  # shards, wherever they lie
        folder = corpus.paths[0] if corpus.paths[0].is_dir() else parts[0].root
        of_parts = [location_of(table, folder, is_listed=False)] * len(parts)
    else:
        of_parts = [location_of(part.table, part.root, is_listed=part.is_listed) for part in parts]
    of_parts = merge_locations(of_parts)
    locations = list(dict.fromkeys(of_parts))
    numbers = np.repeat([*map(locations.index, of_parts)], [len(part.table) for part in parts])
    table = with_column(table, "unnamed_speaker", pc.if_else(is_unnamed, numbers, None))
    return replace(corpus, table=table, locations=locations)


def _with_paths_as_shared_ids(corpus: Corpus) -> Corpus:
    """Give different files of one name their paths as ids, so that no order decides whose it is."""
    table = corpus.table
    names = pc.coalesce(table["shared_name"], table["id"])
    paths = clip_paths(table, names)
    first_paths = paths.take(pc.index_in(names, names))
    shared = names.filter(pc.not_equal(paths, first_paths)).combine_chunks()
    if not len(shared):
        return corpus
    may_rename = pc.and_(table["id_is_file_name"], pc.is_valid(paths))
    is_shared = pc.fill_null(pc.and_(pc.is_in(names, shared), may_rename), False)
    if corpus.prefix:
        paths = _to_array("id", [path and corpus.id_of_path(path) for path in paths.to_pylist()])
    table = with_column(table, "shared_name", pc.if_else(is_shared, names, None))
    return replace(corpus, table=with_column(table, "id", pc.if_else(is_shared, paths, names)))
