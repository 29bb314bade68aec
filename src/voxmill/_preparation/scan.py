"""The first stage: settling which rows there are, and their ids, columns and splits.

It goes by the corpus's lists. Audio is read only to recognise a clip that has moved.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import reading_order
from voxmill._base.errors import DataError, UsageError, plural, suggest
from voxmill._corpus.corpus import RESERVED_COLUMNS, Corpus
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.alignments import attach_alignments
from voxmill._preparation.ids import new_clips, recall_ids
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.splits import draw_split, record_draw
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import as_path
from voxmill._storage.reading import is_file_column
from voxmill._store.hash_cache import HashCache
from voxmill._store.known_clips import ids_meant

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Scan:
    """A corpus and a recipe that fit each other, before anything is computed."""

    corpus: Corpus  # with lasting ids and splits, and every column that the features read
    settings: Settings  # in which an aligner's features name their columns, or are off
    clips: pa.Table  # every clip that the store has given an id, starting with the corpus's rows
    problems: dict[int, str]  # why each of some rows is left out
    excluded: set[int]  # those of them that are left out on purpose
    has_audio: bool  # of the whole corpus, so that a part has the same fingerprints and keys
    is_part: bool


def scan_corpus(
    corpus: Corpus,
    recipe: Recipe,
    exclude: list[str],
    previous: PreviousVersion | None = None,
    hash_cache: HashCache | None = None,
    *,
    part: tuple[int, int] | None = None,
) -> Scan:
    """Match a corpus to a recipe, and to the store's previous version if there is one."""
    if previous and previous.manifest and previous.clips is not None and hash_cache:
        previous_root = as_path(previous.manifest.corpus_root)
        corpus, clips = recall_ids(corpus, previous.clips, previous_root, hash_cache)
    else:
        clips = new_clips(corpus)
    exclude = ids_meant(exclude, clips, corpus.root)

    corpus, settings = attach_alignments(corpus, recipe)
    evaluator = Evaluator(settings, has_audio=corpus.has_audio)
    corpus = _with_columns(with_text_from(corpus, settings.corpus.text_column), evaluator)
    corpus = draw_split(corpus, settings.corpus, clips)
    clips = record_draw(
        clips, corpus.table, settings.corpus.valid_share, settings.corpus.split_seed
    )
    _log_notes(corpus, settings, evaluator.columns)

    own = _part_of(corpus, *part) if part else corpus
    excluded = _rows_listed(own, exclude, warn=not part)
    problems = own.problems(needs_text=TEXT in evaluator.columns)
    problems |= dict.fromkeys(excluded, "it is in the list of utterances to exclude")
    return Scan(own, settings, clips, problems, set(excluded), corpus.has_audio, bool(part))


def with_text_from(corpus: Corpus, column: str | None) -> Corpus:
    """Take the text from another of the corpus's columns, if the recipe says so."""
    if column is None:
        return corpus
    if column not in corpus.table.column_names:
        own = [n for n in corpus.table.column_names if n not in RESERVED_COLUMNS or n == RAW_TEXT]
        advice = suggest(column, own) if own else "It has no others."
        raise UsageError(f"corpus.text_column is {column!r}, which the corpus lacks. {advice}")
    table = corpus.with_column("text", corpus.table[column].cast(pa.large_string()))
    return replace(corpus, table=table.drop_columns({RAW_TEXT} & {*table.column_names}))


def _with_columns(corpus: Corpus, evaluator: Evaluator) -> Corpus:
    """Return the corpus with every column that the features read, or say which it lacks."""
    if TEXT in evaluator.columns and not corpus.has_text:
        raise DataError(
            f"{corpus.place(0)} has no transcript, nor has any other row, and the recipe needs "
            "them. Add them, or name their column in corpus.text_column, or do without them: set "
            "features.tokens=none, or choose a recipe that needs none, such as kaldi-fbank."
        )
    files = [name for name in corpus.table.column_names if is_file_column(name)]
    for name, feature in evaluator.features.items():
        if (column := feature.from_column) and column not in files:
            others = [each for each in files if each != AUDIO]
            raise UsageError(
                f"features.{name}.from_column is {column!r}, but the corpus has no such column of "
                f"files. To compute it, set features.{name}.from_column=none."
                + (f" Or: {suggest(column, others)}" if others else "")
            )
    if RAW_TEXT in evaluator.columns.difference(corpus.table.column_names):
        nothing = pa.nulls(len(corpus.table), pa.large_string())
        return replace(corpus, table=corpus.with_column(RAW_TEXT, nothing))
    return corpus


def _log_notes(corpus: Corpus, settings: Settings, columns_read: frozenset[str]) -> None:
    unread = set(corpus.table.column_names) - columns_read - {AUDIO}
    for name, feature in settings.features.items():
        for note in feature.notes(settings):
            _log.info(note)
        if f"{name}_file" in unread:
            _log.info(
                f"The list's {name} files are not read: {name} is computed by the recipe. "
                f"To use them, set features.{name}.from_column to {name}_file."
            )


def _part_of(corpus: Corpus, number: int, parts: int) -> Corpus:
    """Return an equal share of the rows, by the lists alone. A recording's rows stay together."""
    rows, groups = reading_order(corpus.table, np.arange(len(corpus.table)))
    group_starts = np.searchsorted(groups, groups)
    own = np.sort(rows[group_starts * parts // len(rows) == number - 1])
    return replace(corpus, table=corpus.table.take(own))


def _rows_listed(corpus: Corpus, ids: list[str], *, warn: bool) -> list[int]:
    """Return the rows that have these ids, and perhaps warn of ids that no row has."""
    if not ids:
        return []
    own, listed = corpus.table["id"], pa.array(ids, pa.large_string())
    unknown = listed.filter(pc.invert(pc.is_in(listed, own.combine_chunks())))
    if warn and len(unknown):
        _log.warning(
            f"The corpus lacks {plural(len(unknown), 'id')} of those to exclude, such as "
            f"{unknown[0].as_py()!r}. Check that the list is this corpus's."
        )
    return list(np.flatnonzero(pc.is_in(own, listed).to_numpy()).tolist())
