"""Making a corpus and a recipe fit each other, before anything is computed."""

import logging
from dataclasses import replace

import pyarrow as pa

from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._corpus.corpus import RESERVED_COLUMNS, Corpus, is_file_column
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.aligned import attach_alignments
from voxmill._preparation.splits import draw_split
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.schema import Settings

_log = logging.getLogger("voxmill")


def pair_up(corpus: Corpus, recipe: Recipe, known: pa.Table) -> tuple[Corpus, Recipe, bool]:
    """Return the corpus with the columns that the recipe reads, and whether text is one.

    `known` is the table of known clips, which may record their splits.
    """
    corpus, recipe = attach_alignments(corpus, recipe)
    settings = settings_of(recipe)
    corpus = with_text_from(corpus, settings.corpus.text_column)
    evaluator = Evaluator(settings, has_audio=corpus.has_audio)
    if TEXT in evaluator.columns and not corpus.has_text:
        raise DataError(
            f"{corpus.place(0)} has no transcript, nor has any other row, and the recipe needs "
            "them. Add them, or name their column in corpus.text_column, or do without them: set "
            "features.tokens=none, or choose a recipe that needs none, such as kaldi-fbank."
        )
    corpus = draw_split(_with_columns(corpus, evaluator), settings.corpus, known)
    _tell_notes(corpus, settings, evaluator.columns)
    return corpus, recipe, TEXT in evaluator.columns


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
    """Return the corpus with every column that the features read."""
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


def _tell_notes(corpus: Corpus, settings: Settings, columns: frozenset[str]) -> None:
    for name, feature in settings.features.items():
        for note in feature.notes(settings):
            _log.info(note)
        if f"{name}_file" in set(corpus.table.column_names) - columns - {AUDIO}:
            _log.info(
                f"The list's {name} files are not read: {name} is computed by the recipe. "
                f"To use them, set features.{name}.from_column to {name}_file."
            )
