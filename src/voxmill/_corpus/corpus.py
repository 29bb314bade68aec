"""What a reader gives, and the checks that every corpus gets."""

import json
import operator
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._corpus.folders import Folders
from voxmill._corpus.unnamed_speakers import CorpusLocation, home_of, join_homes
from voxmill._storage.clip_paths import clip_paths, real_root
from voxmill._storage.paths import AnyPath, as_path, is_url, joined

UNNAMED_SPEAKER = "default"

# A reader may add the other CLIP_COLUMNS, and any of the corpus's own. One whose name ends in
# "_file" holds paths, and "raw_text" has the text as written, where "text" has it normalised.
COLUMNS = pa.schema(
    {
        "id": pa.large_string(),
        "id_is_file_name": pa.bool_(),  # then another file of that name is no duplicate
        "shared_name": pa.large_string(),  # that name, where such files have their paths as ids
        "text": pa.large_string(),
        "speaker": pa.large_string(),
        "speaker_id": pa.int64(),  # only where the corpus itself numbers its speakers
        "unnamed_speaker": pa.int64(),  # where it names none, the number of the row's `Home`
        "split": pa.large_string(),
        "audio_file": pa.large_string(),
        "origin": pa.large_string(),  # the name of the list that the row is from
        "line": pa.int64(),
        "problem": pa.large_string(),  # why the row cannot be used, and how to mend it
    }
)
_TYPES = {each.name: each.type for each in (*COLUMNS, *CLIP_COLUMNS)} | {
    "raw_text": pa.large_string()
}
RESERVED_COLUMNS = frozenset([*_TYPES, "samples", "seconds", "split_position"])

Columns = dict[str, list[Any]]


class Part(NamedTuple):
    """The rows of one folder or list, and the folder where their relative paths start."""

    root: AnyPath
    table: pa.Table
    layout: str | None = None  # a closer name than its reader's


@dataclass(frozen=True)
class Corpus:
    layout: str
    paths: list[AnyPath]  # as the user gave them
    root: AnyPath
    table: pa.Table
    spool: Any = None  # a temporary file, with the audio that was given in memory
    listings: Folders = field(default_factory=Folders)  # of object storage
    locations: Sequence[CorpusLocation] = ()  # one for each corpus that was joined
    prefix: str = ""  # the way to the root from the folder that holds them all

    @property
    def homes(self) -> Sequence[CorpusLocation]:  # MOVED
        return self.locations

    @property
    def has_audio(self) -> bool:
        named = self.table["audio_file"].null_count < len(self.table)
        return named or "audio_command" in self.table.column_names

    @property
    def holds_audio(self) -> bool:
        """Say whether some of the audio is in the spool."""
        return self.spool is not None and self.spool.tell() > 0

    @property
    def has_text(self) -> bool:
        """Say whether any row has a text, or might have if it could be read."""
        return any(self.table[name].null_count < len(self.table) for name in ("text", "problem"))

    def problems(self, *, needs_text: bool) -> dict[int, str]:
        """Return the rows that cannot be used, by what the lists alone show."""
        table = self.table
        unread = _where(pc.is_valid(table["problem"]))
        problems = dict(
            zip(unread.tolist(), table["problem"].take(unread).to_pylist(), strict=True)
        )
        if needs_text:
            for row in _where(pc.equal(pc.fill_null(table["text"], ""), "")).tolist():
                problems.setdefault(row, "the text is empty. Add its transcript")
        usable = self.rows_without(problems)
        ids = table["id"].take(usable).combine_chunks()
        first_uses = usable[pc.index_in(ids, ids).to_numpy()]
        for at in np.flatnonzero(first_uses != usable):
            problems[int(usable[at])] = (
                f"the id is a duplicate of {self.place(int(first_uses[at]))}. Rename or remove one"
            )
        return problems

    def rows_without(self, problems: dict[int, str]) -> Array:
        return np.delete(np.arange(len(self.table)), list(problems))

    def folders(self) -> set[AnyPath]:
        """Return the folders that are the corpus's own: those named, and those of its clips."""
        files = self.table["audio_file"].take(
            np.arange(0, len(self.table), len(self.table) // 200 + 1)
        )
        own = (
            file for file in files.to_pylist() if file and file != getattr(self.spool, "name", None)
        )
        paths = (joined(self.root, file) for file in own if "\0" not in file)
        holders = {_holder(path) for path in paths}
        holders -= {self.root.resolve(), *self.root.resolve().parents}
        return holders | {path for path in self.paths if path.is_dir()}

    def unless_spooled(self, values: pa.ChunkedArray, files: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return values, with none for the rows whose files are the spool."""
        if self.spool is None:
            return values
        spooled = pc.fill_null(pc.equal(files, self.spool.name), False).to_numpy()
        # `if_else` would leave the spool's random name in the bytes, and so in a table's checksum.
        return values.take(pa.array(np.arange(len(values)), mask=spooled))

    def id_of_path(self, path: str) -> str:
        """Return the id of a clip whose name alone would not do."""
        if not self.prefix or is_url(path):
            return path
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def place(self, row: int) -> str:
        """Say where a row is written."""
        origin, line = (self.table[column][row].as_py() for column in ("origin", "line"))
        unit = "line" if self.paths and not str(origin).endswith(".parquet") else "row"
        return f"{origin}, {unit} {line}" if line else str(origin)

    def with_column(self, name: str, values: pa.Array) -> pa.Table:
        """Return the table with a column added or replaced."""
        return with_column(self.table, name, values)

    def rejections(self, problems: dict[int, str]) -> list[dict[str, Any]]:
        """Describe rejected rows, in corpus order."""
        return [
            {
                "id": self.table["id"][row].as_py(),
                "line": self.table["line"][row].as_py(),
                "reason": f"{self.place(row)}: {encodable(problem)}.",
            }
            for row, problem in sorted(problems.items())
        ]


def _holder(path: str) -> AnyPath:
    return as_path(path).parent if is_url(path) else Path(os.path.realpath(Path(path).parent))


def is_file_column(column: str) -> bool:
    return column.endswith("_file")


def columns_of(rows: Iterable[Mapping[str, Any]]) -> Columns:
    listed = list(rows)
    names = dict.fromkeys(name for shape in dict.fromkeys(map(tuple, listed)) for name in shape)
    return {name: [row.get(name) for row in listed] for name in ("id", "audio_file", *names)}


def to_table(columns: Columns) -> pa.Table:
    """Make a reader's table. A column of the corpus's own keeps its type, if it has just one."""
    count, arrays = len(columns["id"]), dict[str, pa.Array]()
    problems = columns.get("problem") or [None] * count
    for name in dict.fromkeys([*COLUMNS.names, *columns]):
        values = columns.get(name)
        try:
            array = pa.nulls(count, _TYPES[name]) if values is None else _array(name, values)
        except UnicodeError:  # a file's name that is not UTF-8, or half a character in JSON
            mended = [encodable(v) if isinstance(v, str) else v for v in values or ()]
            changed = map(operator.ne, values or (), mended)
            for at in (at for at, differs in enumerate(changed) if differs):
                problems[at] = f"its {name} is not UTF-8, or has half a character. Write it again"
            array = _array(name, mended)
        if name in COLUMNS.names or array.null_count < count:
            arrays[encodable(name)] = array
    return pa.table(arrays | {"problem": _array("problem", [p and encodable(p) for p in problems])})


def _array(name: str, values: list[Any]) -> pa.Array:
    if (
        name in _TYPES
        and values
        and values[0] is values[-1]
        and values.count(values[0]) == len(values)
    ):
        return pa.repeat(pa.scalar(values[0], _TYPES[name]), len(values))
    if name in _TYPES:
        return pa.array(values, _TYPES[name])
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({bool}, {int}, {float}, {int, float}) and not is_file_column(name):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):
            pass
    if kinds - {str}:
        values = [
            v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values
        ]
    return pa.array(values, pa.large_string())


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def join_parts(
    parts: list[Part], *, layout: str, paths: list[AnyPath], root: AnyPath | None = None
) -> Corpus:
    """Join parts into one corpus, whose paths all start at `root` or the first part's."""
    parts = [part for part in parts if len(part.table)]
    if not parts:
        named = ", ".join(map(str, paths)) or "The iterable"
        raise DataError(f"{named} lists no utterances. Is it the right one?")
    root = (root or parts[0].root).absolute()
    prefix = _way_to_first([root, *(part.root for part in parts)])
    tables = _alike([_rebase(part.table, part.root.absolute(), root) for part in parts])
    table = pa.concat_tables(tables, promote_options="default").combine_chunks()
    table, locations = _with_unnamed_speakers(table, parts, paths)
    return _tell_namesakes_apart(
        Corpus(layout, paths, root, table, locations=locations, prefix=prefix)
    )


def _way_to_first(roots: list[AnyPath]) -> str:
    """Return the first folder's path from the one that holds them all."""
    ways = [real_root(root).split("/") for root in dict.fromkeys(roots) if not is_url(root)]
    return "" if is_url(roots[0]) else "/".join(ways[0][len(posixpath.commonprefix(ways)) :])


def _with_unnamed_speakers(
    table: pa.Table, parts: list[Part], paths: list[AnyPath]
) -> tuple[pa.Table, list[CorpusLocation]]:
    """Say which corpus each row with no speaker is from."""
    speakers = pc.fill_null(table["speaker"], UNNAMED_SPEAKER)
    unnamed = pc.equal(speakers, UNNAMED_SPEAKER)
    table = with_column(table, "speaker", speakers)
    if not pc.any(unnamed).as_py():
        return table, []
    if len(paths) == 1 and "audio_member" in table.column_names:  # shards, wherever they lie
        own = [home_of(table, paths[0] if paths[0].is_dir() else parts[0].root, is_listed=False)]
        own *= len(parts)
    else:
        listed = (part.layout not in ("folder", "pairs") for part in parts)
        own = [
            home_of(p.table, p.root, is_listed=each) for p, each in zip(parts, listed, strict=True)
        ]
    own = join_homes(own)
    locations = list(dict.fromkeys(own))
    numbers = np.repeat([*map(locations.index, own)], [len(part.table) for part in parts])
    return with_column(table, "unnamed_speaker", pc.if_else(unnamed, numbers, None)), locations


def _alike(tables: list[pa.Table]) -> list[pa.Table]:
    """Give a column one type in all tables: floats if they differ in numbers, and else strings."""
    types: dict[str, set[pa.DataType]] = {}
    for column in (column for table in tables for column in table.schema):
        types.setdefault(column.name, set()).add(column.type)
    for name, kinds in types.items():
        common = pa.float64() if kinds == {pa.int64(), pa.float64()} else pa.large_string()
        for at, table in enumerate(tables if len(kinds) > 1 else ()):
            if name in table.column_names:
                tables[at] = with_column(table, name, table[name].cast(common, safe=False))
    return tables


def _tell_namesakes_apart(corpus: Corpus) -> Corpus:
    """Give different files of one name their paths as ids, so that no order decides whose it is."""
    table = corpus.table
    names = pc.coalesce(table["shared_name"], table["id"])
    firsts, paths = pc.index_in(names, names), clip_paths(table, names)
    others = names.filter(pc.not_equal(paths, paths.take(firsts))).combine_chunks()
    if not len(others):
        return corpus
    shared = pc.and_(pc.is_in(names, others), pc.and_(table["id_is_file_name"], pc.is_valid(paths)))
    if corpus.prefix:
        paths = _array("id", [path and corpus.id_of_path(path) for path in paths.to_pylist()])
    shared = pc.fill_null(shared, False)
    table = with_column(table, "shared_name", pc.if_else(shared, names, None))
    return replace(corpus, table=with_column(table, "id", pc.if_else(shared, paths, names)))


def _rebase(table: pa.Table, own: AnyPath, root: AnyPath) -> pa.Table:
    if own == root:
        return table
    prefix = own
    if is_url(own) == is_url(root) and own.is_relative_to(root):
        prefix = own.relative_to(root)
    if not is_url(own) and not is_url(root) and (prefix is own or ".." in prefix.parts):
        prefix = Path(os.path.relpath(own.resolve(), root.resolve()))
    for name in filter(is_file_column, table.column_names):
        moved = pc.binary_join_element_wise(
            _large(encodable(prefix.as_posix())), table[name], _large("/")
        )
        absolute = pc.match_substring_regex(table[name], "^(/|[A-Za-z]:/|[a-z0-9]+://)")
        table = with_column(table, name, pc.if_else(absolute, table[name], moved))
    return table


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, values)
    return table.set_column(table.column_names.index(name), name, values)


def _large(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _where(mask: pa.ChunkedArray) -> Array:
    return np.flatnonzero(mask.to_numpy())
