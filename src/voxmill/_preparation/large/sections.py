"""Cutting a corpus's rows into sections on a disk, and settling the names that they share."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.out_of_core import Scratch, give_back_memory
from voxmill._base.progress import show_progress
from voxmill._corpus.channels import channel_columns
from voxmill._corpus.corpus import (
    COLUMNS,
    Corpus,
    common_schema,
    conformed,
    outline,
    with_column,
    with_paths_as_shared_ids,
)
from voxmill._corpus.reading import FoundCorpus, SearchedPart, with_clips_settled
from voxmill._corpus.repeats import rejecting_uncut_segments, with_scoped_ids, without_repeated_rows
from voxmill._preparation.large.pieces import NeedsWholeError, bytes_of, table_from

SECTION_ROWS = 2**18  # at most
ROWS = "rows"  # the name of the sections' own table

_RENAMED = ("id", "shared_name", "id_is_file_name")
_SHARED_NAMES = """
    SELECT number, hash(name) AS name_hash FROM names
    WHERE hash(name) IN (SELECT hash(name) FROM names GROUP BY ALL HAVING count(*) > 1)
    ORDER BY number"""


class Sections:
    """A corpus whose rows are in temporary files, one for each section. `whole` has the rest."""

    def __init__(self, whole: Corpus, scratch: Scratch) -> None:
        self.whole, self.scratch = whole, scratch
        self._schemas: dict[int, pa.Schema] = {}

    def __len__(self) -> int:
        return len(self._schemas)

    def __iter__(self) -> Iterator[Corpus]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Corpus:
        return replace(self.whole, table=conformed(self.scratch.read(ROWS, number), self.schema))

    def __setitem__(self, number: int, corpus: Corpus) -> None:
        self.scratch.write(ROWS, number, corpus.table)
        self._schemas[number] = corpus.table.schema

    @property
    def schema(self) -> pa.Schema:
        return common_schema(self._schemas.values())

    def column(self, number: int, name: str) -> pa.ChunkedArray:
        return self.scratch.read(ROWS, number, [name])[name]


def cut_into_sections(
    found: FoundCorpus,
    read: Iterable[SearchedPart],
    scratch: Scratch,
    *,
    needs_text: bool,
    progress: bool,
) -> Sections:
    """Give the rows that `FoundCorpus.joined` would, in sections."""
    with tempfile.TemporaryFile() as spool:
        outlines: list[SearchedPart] = []
        places: dict[int, tuple[int, int]] = {}  # in the spool, by the identity of the outline
        with show_progress("Reading", None, "rows", enabled=progress) as counter:
            for search, part in read:
                outlines.append((search, own := outline(part)))
                places[id(own)] = spool.tell(), spool.write(bytes_of(part.table))
                counter.advance(count=len(part.table))
                give_back_memory()
        parts = [part for _, part in found.with_unreadable(outlines)]
        joiner = found.joiner(parts)
        if names := channel_columns(joiner.schema.names):
            raise NeedsWholeError(f"all its rows decide what the column {names[0]} means")

        def tables() -> Iterator[tuple[int, pa.Table]]:
            for at, part in enumerate(parts):
                if id(part) not in places:
                    yield at, part.table
                    continue
                spool.seek(places[id(part)][0])
                yield at, table_from(spool.read(places[id(part)][1]))

        sections, starts = Sections(joiner.empty, scratch), [0]
        origins: dict[str, None] = {}
        for number, run in enumerate(in_sections(tables())):
            corpus = joiner.corpus(run)
            corpus = with_clips_settled(corpus, [len(corpus.table)], found.search, found.channel)
            sections[number], table = corpus, corpus.table
            starts.append(starts[-1] + len(table))
            names = pc.coalesce(table["shared_name"], table["id"])
            scratch.write(
                "names", number, pa.table({"number": np.arange(*starts[-2:]), "name": names})
            )
            origins |= dict.fromkeys(table["origin"].unique().to_pylist())

    def files() -> pa.ChunkedArray:
        own = [sections.column(n, "audio_file").unique() for n in range(len(sections))]
        return pa.chunked_array(own)

    found.warn_of_unlisted_audio(
        replace(sections.whole, table=sections.schema.empty_table()), files
    )
    may_repeat = found.is_one_folder and len(origins) > 1
    has_changes = _settle_names(sections, starts, [*origins] if may_repeat else None, needs_text)
    for number, before in enumerate(sections):
        changes = (
            _between(scratch, "changes", *starts[number : number + 2]) if has_changes else None
        )
        after = _with_changes(before, changes, starts[number], found.search.needs_audio)
        if after is not before:
            sections[number] = after
    return sections


def in_sections(tables: Iterable[tuple[int, pa.Table]]) -> Iterator[list[tuple[int, pa.Table]]]:
    """Group numbered tables. Only one that is larger than a section is cut."""
    run: list[tuple[int, pa.Table]] = []
    count = 0
    for at, table in tables:
        for start in range(0, len(table), SECTION_ROWS):
            own = table.slice(start, SECTION_ROWS)
            if count + len(own) > SECTION_ROWS:
                yield run
                run, count = [], 0
            run.append((at, own))
            count += len(own)
    if run:
        yield run


def _settle_names(
    sections: Sections, starts: list[int], origins: list[str] | None, needs_text: bool
) -> bool:
    """Bring together the rows that share a name, and apply the rules for those to them alone.

    The result is the table `changes`. Say whether there is any.
    """
    scratch = sections.scratch
    scratch.query(_SHARED_NAMES, ["names"], into="shared")
    scratch.remove("names")
    if not scratch.count("shared"):
        return False
    schema = pa.schema(c for c in sections.schema if c.name in COLUMNS.names + CLIP_COLUMNS.names)
    for number, corpus in enumerate(sections):
        shared = _between(scratch, "shared", *starts[number : number + 2])
        rows = conformed(corpus.table, schema).take(shared["number"].to_numpy() - starts[number])
        table = pa.table([*rows.columns, *shared.columns], [*schema.names, *shared.column_names])
        scratch.write("namesakes", number, table)
    scratch.query("FROM namesakes ORDER BY name_hash", ["namesakes"], into="together")
    schema = schema.append(pa.field("number", pa.int64()))
    for at, table in enumerate(_whole_groups(scratch.batches("together"))):
        table = conformed(table, schema).sort_by("number").combine_chunks()
        corpus = with_paths_as_shared_ids(replace(sections.whole, table=table))
        corpus = with_scoped_ids(without_repeated_rows(corpus, origins) if origins else corpus)
        places = pc.index_in(table["number"], corpus.table["number"].combine_chunks())
        duplicates = corpus.duplicates(corpus.rows_without(corpus.faults(needs_text=needs_text)))
        problems = [duplicates.get(row) for row in range(len(corpus.table))]
        changes = corpus.table.select(_RENAMED).append_column(
            "problem", pa.array(problems, pa.large_string())
        )
        # A row that is only a repeat is left with no id.
        scratch.write("unsorted", at, changes.take(places).append_column("number", table["number"]))
    scratch.query("FROM unsorted ORDER BY number", ["unsorted"], into="changes")
    for name in ("shared", "namesakes", "together", "unsorted"):
        scratch.remove(name)
    return True


def _whole_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Cut rows that are sorted by `name_hash` only where that changes."""
    rest: list[pa.Table] = []
    for batch in batches:
        table = pa.concat_tables([*rest, pa.Table.from_batches([batch])])
        hashes: Array = table["name_hash"].to_numpy()
        if last := int(hashes.searchsorted(hashes[-1])):
            yield table.slice(0, last)
        rest = [table.slice(last)]
    yield from rest


def _between(scratch: Scratch, name: str, start: int, end: int) -> pa.Table:
    return scratch.read(name, where=(pc.field("number") >= start) & (pc.field("number") < end))


def _with_changes(corpus: Corpus, changes: pa.Table | None, start: int, has_audio: bool) -> Corpus:
    """Finish a section's rows. It returns the very same corpus if nothing changes."""
    if changes is not None and len(changes):
        table = corpus.table
        places = pc.index_in(np.arange(start, start + len(table)), changes["number"].chunk(0))
        for name in _RENAMED:
            own = changes[name].take(places).cast(table[name].type)
            table = with_column(table, name, pc.if_else(places.is_valid(), own, table[name]))
        is_kept = table["id"].is_valid()
        duplicates = changes["problem"].take(places).cast(pa.large_string()).filter(is_kept)
        corpus = replace(corpus, table=table.filter(is_kept).combine_chunks())
        corpus = rejecting_uncut_segments(corpus) if has_audio else corpus
        problems = pc.coalesce(corpus.table["problem"], duplicates)
        return replace(corpus, table=corpus.with_column("problem", problems))
    return rejecting_uncut_segments(corpus) if has_audio else corpus
