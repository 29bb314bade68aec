"""A corpus as one table with a row for each utterance, and how it is made from its parts."""

import json
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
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
EXCERPT_OF = "excerpt of"  # in the `form` of a part that is not a whole list: that list's path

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
        faults = self.faults(needs_text=needs_text, keeps_empty=keeps_empty)
        return faults | self.duplicates(self.rows_without(faults))

    def faults(self, *, needs_text: bool, keeps_empty: bool = False) -> dict[int, str]:
        """Return the problems that each row has by itself."""
        table = self.table
        unread = np.flatnonzero(table["problem"].is_valid().to_numpy())
        problems = dict(zip(unread.tolist(), table["problem"].drop_null().to_pylist(), strict=True))
        if needs_text:
            texts = table["text"]
            is_empty = texts.is_null() if keeps_empty else pc.equal(texts.fill_null(""), "")
            for row in np.flatnonzero(is_empty.to_numpy()).tolist():
                problems.setdefault(row, "the text is empty. Add its transcript")
        return problems

    def duplicates(self, usable: Array) -> dict[int, str]:
        """Return the problem of each of these rows whose id an earlier one has."""
        problems = {}
        ids = self.table["id"].take(usable).combine_chunks()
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
    form: Mapping[str, str] = MappingProxyType({})  # what else was inferred of how it is written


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
    joiner = PartJoiner(parts, layout=layout, paths=paths, root=root)
    return with_paths_as_shared_ids(joiner.corpus(enumerate(part.table for part in parts)))


class PartJoiner:
    """What the parts of a corpus must agree on: their root, classes, types and unnamed speakers.

    An `outline` of a part serves here as well as the whole of it.
    """

    def __init__(
        self, parts: list[CorpusPart], *, layout: str, paths: list[AnyPath], root: AnyPath | None
    ) -> None:
        self._parts = parts
        parts = [part for part in parts if len(part.table)]
        if not parts:
            named = ", ".join(map(str, paths)) or "The iterable"
            raise DataError(f"{named} lists no utterances. Is it the right one?")
        root = (root or parts[0].root).absolute()
        prefix = ""
        if not is_url(root):
            roots = dict.fromkeys([root, *(part.root for part in parts)])
            names = [real_root(each).split("/") for each in roots if not is_url(each)]
            prefix = "/".join(names[0][len(posixpath.commonprefix(names)) :])
        classes, self._named_classes = _common_classes(parts)
        self.schema = common_schema(self._with_class_names(part).schema for part in parts)
        understood = list({p.name: dict(p.understood) for p in parts if p.understood}.items())
        if len(paths) != 1:  # whose lists may have one name
            understood = [(part.name, dict(part.understood)) for part in parts if part.understood]
        self._locations = _locations_of(self._parts, paths, self.schema)
        locations = list(dict.fromkeys(filter(None, self._locations)))
        self.empty = Corpus(layout, paths, root, self.schema.empty_table(), locations=locations)
        self.empty = replace(self.empty, prefix=prefix, understood=understood, classes=classes)

    def corpus(self, tables: Iterable[tuple[int, pa.Table]]) -> Corpus:
        """Join the rows of some parts, each given with its part's number."""
        rebased, numbers = [], []
        for at, table in tables:
            if len(table):
                part = self._parts[at]._replace(table=table)
                part = part._replace(table=self._with_class_names(part))
                rebased.append(conformed(_rebased(part, self.empty.root), self.schema))
                location = self._locations[at]
                numbers.append(self.empty.locations.index(location) if location else 0)
        table = pa.concat_tables(rebased).combine_chunks()
        table = with_column(table, "speaker", pc.fill_null(table["speaker"], UNNAMED_SPEAKER))
        if self.empty.locations:
            of_rows = np.repeat(numbers, [*map(len, rebased)])
            unnamed = pc.if_else(pc.equal(table["speaker"], UNNAMED_SPEAKER), of_rows, None)
            table = with_column(table, "unnamed_speaker", unnamed)
        return replace(self.empty, table=table)

    def _with_class_names(self, part: CorpusPart) -> pa.Table:
        table = part.table
        for column in self._named_classes & part.classes.keys():
            names, numbers = part.classes[column], table[column]
            places = pc.index_in(numbers, pa.array(range(len(names)), numbers.type))
            table = with_column(table, column, pa.array(names, pa.large_string()).take(places))
        return table


def outline(part: CorpusPart) -> CorpusPart:
    """Keep just the rows that show where a part lies, its splits and any unnamed speaker."""
    table = part.table
    if not len(table):
        return part
    files, splits = table["audio_file"].combine_chunks(), table["split"].combine_chunks()
    ends = pa.array(pc.min_max(files).as_py().values(), files.type)
    rows = [
        *pc.index_in(ends, files).to_pylist(),
        *pc.index_in(splits.unique(), splits).to_pylist(),
    ]
    rows.append(max(0, pc.index(_is_unnamed(table), True).as_py()))
    return part._replace(table=table.take(sorted(set(rows))))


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


def _common_classes(parts: list[CorpusPart]) -> tuple[dict[str, list[str]], set[str]]:
    """Join the parts' classes. Also name the columns that they number differently."""
    classes, differing = {}, set()
    for column in {column for part in parts for column in part.classes}:
        lists = sorted({tuple(part.classes[column]) for part in parts if column in part.classes})
        classes[column] = list(dict.fromkeys(name for names in lists for name in names))
        if len(lists) > 1:
            differing.add(column)
    return classes, differing


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Give each column one type: floats if tables differ in its numbers, and else strings."""
    types: dict[str, set[pa.DataType]] = {}
    for column in (column for schema in dict.fromkeys(schemas) for column in schema):
        types.setdefault(column.name, set()).add(column.type)

    def common(kinds: set[pa.DataType]) -> pa.DataType:
        if len(kinds) == 1:
            return kinds.pop()
        return pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.large_string()

    return pa.schema({name: common(kinds) for name, kinds in types.items()})


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a table with just these columns. Those that it lacks are empty."""
    if table.schema == schema:
        return table
    own = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        own[c.name].cast(c.type, safe=False) if c.name in own else pa.nulls(len(table), c.type)
        for c in schema
    ]
    return pa.table(columns, schema=schema)


def _is_unnamed(table: pa.Table) -> pa.ChunkedArray:
    return pc.equal(table["speaker"], UNNAMED_SPEAKER).fill_null(True)


def _locations_of(
    parts: list[CorpusPart], paths: list[AnyPath], schema: pa.Schema
) -> list[CorpusLocation | None]:
    """Return where each part's corpus lies, if any row of any part names no speaker."""
    filled = [part for part in parts if len(part.table)]
    if not any(pc.any(_is_unnamed(part.table)).as_py() for part in filled):
        return [None] * len(parts)
    if len(paths) == 1 and "audio_member" in schema.names:  # shards, wherever they lie
        folder = paths[0] if paths[0].is_dir() else filled[0].root
        table = pa.concat_tables(part.table.select(["audio_file", "split"]) for part in filled)
        own = [location_of(table, folder, is_listed=False)] * len(filled)
    else:
        own = _listed_locations(filled)
    merged = iter(merge_locations(own))
    return [next(merged) if len(part.table) else None for part in parts]


def _listed_locations(parts: list[CorpusPart]) -> list[CorpusLocation]:
    """The excerpts of a list lie where the whole of it does."""
    found = []
    for _, run in groupby(enumerate(parts), lambda item: item[1].form.get(EXCERPT_OF, item[0])):
        same = [part for _, part in run]
        table = pa.concat_tables(part.table.select(["audio_file", "split"]) for part in same)
        found += [location_of(table, same[0].root, is_listed=same[0].is_listed)] * len(same)
    return found


def with_paths_as_shared_ids(corpus: Corpus) -> Corpus:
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
