"""Joining tables to a corpus by id: their columns are added, or replace its own where not empty."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, naming, plural, printable
from voxmill._corpus.audio_names import composed, split_audio_name
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import UNNAMED_SPEAKER, Corpus, unreserved, with_column
from voxmill._corpus.join_tables import (
    STRINGS,
    TEXT_NAMES,
    JoinTable,
    as_strings,
)
from voxmill._corpus.recordings import recordings_meant
from voxmill._corpus.records import Records
from voxmill._corpus.roles import role_of
from voxmill._corpus.understanding import JOINED, with_understood
from voxmill._features.base import RAW_TEXT
from voxmill._formats.id_lists import is_audit_table
from voxmill._formats.numbers import as_numbers, numbers_in
from voxmill._preparation.ids import mark_reader, new_clips
from voxmill._storage.paths import real_root, whole_path
from voxmill._storage.reading import is_file_column
from voxmill._store.known_clips import ids_meant
from voxmill._store.marks import MarkReader

_Columns = dict[str, pa.Array]  # with a value for each of the corpus's rows, or null

_OF_AUDIO = ("audio", "start", "end", "channel")
_WORD_TIMES = "word_times"
_SLACK = 0.02  # seconds by which times differ, if they are rounded to hundredths

_log = logging.getLogger("voxmill")


def joined(
    corpus: Corpus,
    tables: list[JoinTable],
    clips: pa.Table | None = None,
    marks: MarkReader | None = None,
) -> Corpus:
    """Join tables in order. `clips` are a store's known clips, if the corpus has its ids."""
    if not tables:
        return corpus
    clips = new_clips(corpus) if clips is None else clips
    marks = marks or mark_reader(corpus, clips)
    for join in tables:
        if is_audit_table(join.columns) and not any(map(len, join.columns.values())):
            continue  # a review in which nothing is decided yet
        _refuse_own_list(join, corpus)
        columns, count = _in_corpus_order(join, corpus, clips, marks)
        _drop_audio_columns(columns, corpus, join.name)
        table, roles = _with_texts(corpus.table, columns)
        table, more = _with_speakers_and_splits(table, columns)
        for name, values in columns.items():
            table = _with_other(table, unreserved(name), values, is_typed=join.is_typed)
        if columns:
            more[JOINED] = f"{', '.join(columns)}, for {plural(count, 'row')}"
        corpus = with_understood(replace(corpus, table=table), join.name, roles | more)
    return corpus


def _refuse_own_list(join: JoinTable, corpus: Corpus) -> None:
    """A table in the corpus's folder may pass for its list, which would lose the clips it lacks."""
    names = [name for name, _ in corpus.understood if name.endswith(join.name)]
    found = ((folder / name).resolve() for folder in corpus.paths for name in names)
    if join.path and join.path.resolve() in found:
        raise UsageError(
            f"{join.path} is to be joined, but it lies in the corpus and passes for its list. "
            "Move it out, or if it is the list, leave out --join."
        )


def key_column(join: JoinTable) -> str:
    """Name the column that says which rows a table's are."""
    columns = join.columns
    keys = (name for usual in ("id", "recording") for name in columns if name.lower() == usual)
    key = next(keys, None)
    if key is None:
        raise UsageError(
            f"There is no column id in {join.name}, which has {printable(str([*columns])):.200}. "
            "Put a header above it, and call the column of the utterances' ids id."
        )
    if len(columns) == 1:
        raise UsageError(f"There are only ids in {join.name}. Add the columns to join.")
    return key


def _in_corpus_order(
    join: JoinTable, corpus: Corpus, clips: pa.Table, marks: MarkReader
) -> tuple[_Columns, int]:
    """Return a table's columns as the corpus's rows have them, and how many rows it names."""
    columns = dict(join.columns)
    key = key_column(join)
    given, ids = as_strings(columns.pop(key)), corpus.table["id"].combine_chunks()
    if pc.any(pc.match_substring(given, "@")).as_py():
        given = pa.array(marks.ids_meant(given.fill_null("").to_pylist()), STRINGS)
    rows = _rows_meant(given, ids, clips, corpus, join.name)
    # Each of the corpus's rows takes the values of its id, or else those of its recording. A
    # duplicate is joined as its first is. Recordings are numbered on from the rows.
    owners = [pc.index_in(ids, ids).fill_null(0).to_numpy()]
    if (rows < 0).any():
        rows[rows < 0], recordings = recordings_meant(given.filter(rows < 0), corpus, join.name)
        owners += recordings
        _drop_recordings_texts(columns, rows >= len(ids), join.name)
    matched = np.flatnonzero(rows >= 0)
    if len(matched) < len(rows):
        example = given[int(rows.argmin())].as_py() or ""
        if not len(matched):
            raise DataError(
                f"No id in {join.name} is the corpus's. It has ids such as {example!r:.80}, and "
                f"the corpus such as {ids[0].as_py()!r:.80}. Write them as the corpus does."
            )
        _log.warning(
            f"The corpus lacks {plural(len(rows) - len(matched), 'id')} of those in {join.name}, "
            f"such as {example!r:.80}. Check that the table is this corpus's."
        )
    elif not len(rows):
        raise DataError(f"There are no rows in {join.name}. Is it the right one?")
    for name, values in columns.items():
        filled = matched[values.is_valid().to_numpy(zero_copy_only=False)[matched]]
        sources = np.full(len(ids) * len(owners), -1)
        sources[rows[filled]] = filled
        passed = filled[sources[rows[filled]] != filled]  # those whose id comes again
        own, kept = values.take(passed), values.take(sources[rows[passed]])
        if (at := pc.index(pc.not_equal(own, kept), True).as_py()) >= 0:
            raise DataError(
                f"The id {given[int(passed[at])].as_py()!r:.80} comes twice in {join.name}, with "
                f"the {printable(name)} {own[at].as_py()!r:.80} and {kept[at].as_py()!r:.80}. "
                "Keep one."
            )
        places = (pa.array(sources[each], mask=sources[each] < 0) for each in owners)
        columns[name] = values.take(pc.coalesce(*places))
    return columns, int(np.isin(owners, rows[matched]).any(0).sum())


def _drop_recordings_texts(columns: _Columns, is_recording: Array, source: str) -> None:
    """Empty what a whole recording has and its segments do not share: its text and its length."""
    for name, values in columns.items():
        is_text = name.lower() in (*TEXT_NAMES, _WORD_TIMES) or role_of(name) == "normalised"
        if is_text or role_of(name) == "duration":
            columns[name] = pc.if_else(is_recording, None, values)
            if is_text and columns[name].null_count > values.null_count:
                _log.warning(
                    f"The column {name!r} in {source} is left out where an id is a whole "
                    "recording's. To replace a segment's text, give that segment's id."
                )


def _rows_meant(
    given: pa.Array, ids: pa.Array, clips: pa.Table, corpus: Corpus, name: str
) -> Array:
    """Return the first row that has each id, or -1. Each later way is for the ids that are left."""

    def as_typed(left: pa.Array) -> pa.Array:
        """Take off spaces, and the apostrophe that keeps a spreadsheet from rewriting an id."""
        bare = pc.replace_substring_regex(pc.utf8_trim_whitespace(left), "^'", "")
        if pc.all(pc.string_is_ascii(bare)).as_py():
            return bare
        return pa.array([each and composed(each) for each in bare.to_pylist()], STRINGS)

    def by_file(left: pa.Array) -> pa.Array:
        """Do for millions what `ids_meant` would: match a path, or a file's name if it is one's."""
        paths = clips["path"].combine_chunks()
        names = pc.replace_substring_regex(paths, ".*/", "")
        shared = names.filter(pc.not_equal(pc.index_in(names, names), np.arange(len(names))))
        names = pc.if_else(pc.is_in(names, shared), None, names)
        places = pc.coalesce(pc.index_in(left, paths), pc.index_in(left, names))
        return pc.coalesce(clips["id"].take(places).combine_chunks(), left)

    def by_name_or_path(left: pa.Array) -> pa.Array:
        padded = given.filter(pc.starts_with(given, "0")).to_pylist()  # so a 7 is not one of these
        with naming(name):
            meant = ids_meant(left.to_pylist() + padded, clips, corpus.root)
        return pa.array(meant[: len(left)], STRINGS)

    rows, at, left = np.full(len(given), -1), np.arange(len(given)), given.fill_null("")
    ways: list[Callable[[pa.Array], pa.Array]] = [as_typed, by_file, by_name_or_path]
    for way in (None, *ways):
        left = way(left) if way else left
        rows[at] = pc.index_in(left, ids).fill_null(-1).to_numpy()
        at, left = at[rows[at] < 0], left.filter(rows[at] < 0)
        if not len(at):
            break
    return rows


def _drop_audio_columns(columns: _Columns, corpus: Corpus, source: str) -> None:
    """Take out what says where the audio is, which must agree with the corpus."""
    table = corpus.table
    for name, values in list(columns.items()):
        role = role_of(name)
        if role == "duration" and "audio_end" in table.column_names:
            lengths = pc.subtract(table["audio_end"], table["audio_start"])
            differs = _differs(pc.if_else(lengths.is_valid(), values, None), lengths)
        elif role in _OF_AUDIO or name in CLIP_COLUMNS.names:
            del columns[name]
            known = (name, "audio_file" if role == "audio" else f"audio_{role}")
            own = next((table[each] for each in known if each in table.column_names), None)
            differs = _differs(values, pa.nulls(len(table), STRINGS) if own is None else own)
            if role == "audio" and own is not None and differs.any():
                differs[differs] = _other_files(values.filter(differs), own.filter(differs), corpus)
        else:
            continue
        if differs.any():
            row = int(differs.argmax())
            raise UsageError(
                f"The column {name!r} in {source} would change the audio of "
                f"{table['id'][row].as_py()!r:.80}, to {values[row].as_py()!r:.80}, which a join "
                "cannot do. Change the corpus's list, or remove or rename that column."
            )


def _differs(values: pa.Array, own: pa.ChunkedArray) -> Array:
    """Say which rows have a value that is not the corpus's own."""
    if pa.types.is_floating(own.type) and values.type == STRINGS:
        values = as_numbers(values)
    if pa.types.is_floating(own.type) and values.type != STRINGS:
        same = pc.less(pc.abs(pc.subtract(values.cast(own.type), own)), _SLACK)
    else:
        same = pc.equal(as_strings(values), as_strings(own))
    return np.array(pc.and_not(values.is_valid(), same.fill_null(False)))


def _other_files(written: pa.Array, files: pa.ChunkedArray, corpus: Corpus) -> list[bool]:
    """Say which paths are not the end of their row's own, with or without its extension."""
    start = real_root(corpus.root)

    def is_other(given: str, file: str | None) -> bool:
        path, end = whole_path(start, file or ""), given.replace("\\", "/").lstrip("./")
        return not any(each.endswith(f"/{end}") for each in (path, split_audio_name(path)[0]))

    return list(map(is_other, as_strings(written).to_pylist(), as_strings(files).to_pylist()))


def _take(columns: _Columns, names: list[str]) -> tuple[pa.Array | None, str]:
    """Take the first of these columns out, as strings, with the words that say so."""
    if not names:
        return None, ""
    values = as_strings(columns.pop(names[0]))
    return values, f"column {names[0]!r}, for {plural(len(values) - values.null_count, 'row')}"


def _with_texts(table: pa.Table, columns: _Columns) -> tuple[pa.Table, dict[str, str]]:
    """Replace texts. A row has a `raw_text` only while its text is that one, normalised."""
    names = [name for usual in TEXT_NAMES for name in columns if name.lower() == usual]
    written, words = _take(columns, names)
    normalised, said = _take(columns, [name for name in columns if role_of(name) == "normalised"])
    raw, _ = _take(columns, [RAW_TEXT] if RAW_TEXT in columns else [])
    if not (words or said):
        return table, {}
    nothing = pa.nulls(len(table), STRINGS)
    written, normalised, raw = (nothing if v is None else v for v in (written, normalised, raw))
    old_raw = table[RAW_TEXT] if RAW_TEXT in table.column_names else nothing
    text = pc.coalesce(normalised, written, table["text"])
    is_same = pc.equal(text, table["text"]).fill_null(False)
    raw = pc.if_else(
        pc.equal(raw, old_raw).fill_null(False), None, raw
    )  # an edited copy's is stale
    raw = pc.if_else(normalised.is_valid(), pc.coalesce(written, raw), raw)
    raw = pc.coalesce(raw, pc.if_else(is_same, old_raw, None))
    raw = pc.if_else(normalised.is_valid(), raw.fill_null(""), raw)
    if _WORD_TIMES in table.column_names:  # they are of the old words, as are an edited copy's
        old = as_strings(table[_WORD_TIMES].combine_chunks())
        if (new := columns.get(_WORD_TIMES)) is not None:
            is_copy = pc.equal(as_strings(new), old).fill_null(False)
            columns[_WORD_TIMES] = pc.if_else(is_copy, None, new)
        is_kept = pc.or_(is_same, text.is_null())
        table = with_column(table, _WORD_TIMES, pc.if_else(is_kept, table[_WORD_TIMES], None))
    table = with_column(table, "text", text)
    if RAW_TEXT in table.column_names or raw.null_count < len(raw):
        table = with_column(table, RAW_TEXT, raw)
    return table, {"text": said or words}


def _with_speakers_and_splits(
    table: pa.Table, columns: _Columns
) -> tuple[pa.Table, dict[str, str]]:
    roles = {}
    splits, words = _take(columns, [name for name in columns if role_of(name) == "split"])
    if splits is not None:
        splits = _interpreted("split", splits)["split"]
        table = with_column(table, "split", pc.coalesce(splits, table["split"]))
        roles["split"] = words
    names = [name for name in columns if role_of(name) == "speaker"]
    speakers, words = _take(columns, sorted(names, key=lambda name: name.lower().endswith("id")))
    if speakers is None:
        return table, roles
    found = _interpreted("speaker", pc.if_else(pc.equal(speakers, UNNAMED_SPEAKER), None, speakers))
    speakers, numbers = found["speaker"], found["speaker_id"]
    stated, _ = _take(columns, ["speaker_id"] if "speaker_id" in columns else [])
    if stated is not None:
        numbers = pc.coalesce(_interpreted("speaker", stated)["speaker_id"], numbers)
    # A speaker whom the corpus has keeps the number that it gives them.
    known = table["speaker_id"].take(pc.index_in(speakers, table["speaker"].combine_chunks()))
    is_given = speakers.is_valid()
    changes = {
        "speaker": speakers,
        "speaker_id": pc.coalesce(known, numbers),
        "unnamed_speaker": None,
    }
    for name, values in changes.items():
        table = with_column(table, name, pc.if_else(is_given, values, table[name]))
    return table, roles | {"speaker": words}


def _interpreted(role: str, values: pa.Array) -> Mapping[str, pa.Array]:
    """Read speakers or splits as a list's are read, each distinct one once."""
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    records = Records("", list(range(len(distinct))), {role: distinct})
    found = interpret(records, needs_audio=False)
    types = {role: STRINGS, "speaker_id": pa.int64()}
    return {n: pa.array(found[n], types[n]).take(encoded.indices) for n in types if n in found}


def _with_other(table: pa.Table, name: str, values: pa.Array, *, is_typed: bool) -> pa.Table:
    """Add or replace a column. It holds numbers if the table's are, and all that they leave."""
    own = table[name].combine_chunks() if name in table.column_names else None
    may_be_numbers = not is_typed or values.type in (pa.int64(), pa.float64())
    if own is not None and own.type != values.type:
        may_be_numbers |= own.type != STRINGS and values.null_count == len(values)
        own, values = as_strings(own), as_strings(values)
    values = values if own is None else pc.coalesce(values, own)
    if is_file_column(name):
        values = pc.replace_substring(as_strings(values), "\\", "/")
    elif may_be_numbers and values.type == STRINGS:
        values = as_numbers(values)
        if (numbers := numbers_in(name, values)) and len(numbers.strays):
            stray = values[int(numbers.strays[0])].as_py()
            _log.warning(
                f"The joined column {name!r} holds text, since {stray!r:.80} is not plainly a "
                "number. To filter it by numbers, write each as in 1200.5, or leave it empty."
            )
    return with_column(table, name, values)
