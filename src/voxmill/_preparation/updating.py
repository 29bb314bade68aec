"""Bringing a store of utterances up to date, whole or in parts."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from voxmill._corpus.clips import reading_order
from voxmill._corpus.rows import OWN_NAMES, Corpus, names_files
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._io.errors import DataError, UsageError, suggest
from voxmill._preparation.aligned import attach_alignments
from voxmill._preparation.changes import count_removed, reasons
from voxmill._preparation.commit import commit
from voxmill._preparation.ctc import ctc_misfits
from voxmill._preparation.earlier import last_version
from voxmill._preparation.options import Options
from voxmill._preparation.report import Report, cautions, describe_rejected, judge
from voxmill._preparation.run import Run
from voxmill._preparation.splits import draw_split
from voxmill._preparation.vocabulary import fit_vocabulary, transcripts
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.schema import Settings
from voxmill._store.claim import claim
from voxmill._store.ledger import doubt
from voxmill._store.manifest import DamagedError
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store
from voxmill._store.view import View

_log = logging.getLogger("voxmill")


def update_store(
    corpus: Corpus, folder: Path, recipe: Recipe, **given: Any
) -> tuple[Store, Report]:
    """Scan, compute, fit and commit. The keywords are those of `Options`."""
    options = Options(**given)
    corpus, recipe, needs_text = _fitted_together(corpus, recipe)
    limits = settings_of(recipe).corpus
    with claim(folder, corpus.folders()) as held, ExitStack() as stack:
        earlier, run = (
            last_version(folder),
            Run(corpus, held, options, stack, needs_text=needs_text),
        )
        run.in_use = (
            {name for _, name, _ in earlier.snapshot.segments()} if earlier.snapshot else set()
        )

        def usable_texts() -> Iterator[str]:
            """Compute what needs no text first, so that no vocabulary learns from a bad clip."""
            run.compute(settings_of(recipe), without=TEXT)
            return transcripts(corpus.table.take(run.good_rows()))

        recipe = fit_vocabulary(recipe, usable_texts, folder, earlier.recipe)
        run.compute(settings_of(recipe))
        try:
            run.problems |= ctc_misfits(run, limits)
            report = _report(run)
            judge(report, strict=options.strict, max_rejected=limits.max_rejected)
            report = replace(report, why=reasons(run, recipe, earlier))
            report = replace(report, removed=count_removed(run, earlier))
            manifest = commit(run, settings_of(recipe), rejected=report.rejected, earlier=earlier)
        except DamagedError as error:
            doubt(folder, [error.path.relative_to(folder).as_posix()])
            raise
        snapshot = Snapshot(folder, manifest)
        with suppress(OSError):  # the version stands, and the next commit will tidy up
            held.ledger.fold(run.sources.pairs())
    if report.rejected:
        _log.warning(describe_rejected(report.rejected, len(corpus.table)))
    for caution in cautions(snapshot):
        _log.warning(caution)
    return Store(View(snapshot)), report


class _UnfittedError(Exception):
    """The text front end is to be learnt from the whole corpus."""


def compute_part(corpus: Corpus, folder: Path, recipe: Recipe, options: Options) -> Report:
    """Write the segments of one part's rows, for the features that need no fitting."""

    def refuse() -> NoReturn:
        raise _UnfittedError

    corpus, recipe, needs_text = _fitted_together(corpus, recipe)
    own = _part_of(corpus, *options.part or (1, 1))
    with claim(folder, corpus.folders(), shared=True) as held, ExitStack() as stack:
        run = Run(own, held, options, stack, needs_text=needs_text)
        run.has_audio = corpus.has_audio  # fingerprints and keys are those of the whole
        try:
            recipe, without = fit_vocabulary(recipe, refuse, folder, None), None
        except _UnfittedError:
            without = TEXT
        run.compute(settings_of(recipe), without=without)
    report = _report(run)
    if options.strict and len(report.rejected) > report.excluded:
        judge(report, strict=True, max_rejected=1)
    if report.rejected:
        _log.warning(describe_rejected(report.rejected, len(own.table)))
    return report


def _part_of(corpus: Corpus, number: int, parts: int) -> Corpus:
    """Return an equal share of the rows, by the lists alone. A recording's rows stay together."""
    rows, groups = reading_order(corpus.table, np.arange(len(corpus.table)))
    firsts = np.searchsorted(groups, groups)
    mine = np.sort(rows[firsts * parts // len(rows) == number - 1])
    return replace(corpus, table=corpus.table.take(mine))


def _report(run: Run) -> Report:
    rows, rate = run.good_rows(), run.evaluator.context.audio.rate
    rejected, seconds = run.corpus.rejections(run.problems), int(run.samples(rows).sum()) / rate
    return Report(len(rows), rejected, len(run.excluded), run.counts(), seconds)


def _fitted_together(corpus: Corpus, recipe: Recipe) -> tuple[Corpus, Recipe, bool]:
    """Return the corpus with the columns that the recipe reads, and whether text is one."""
    corpus, recipe = attach_alignments(corpus, recipe)
    settings = settings_of(recipe)
    corpus = _with_text(corpus, settings.corpus.text_column)
    evaluator = Evaluator(settings, has_audio=corpus.has_audio)
    if TEXT in evaluator.columns and not corpus.has_text:
        raise DataError(
            f"{corpus.place(0)} has no transcript, nor has any other row, and the recipe needs "
            "them. Add them, or name their column in corpus.text_column, or do without them: set "
            "features.tokens=none, or choose a recipe that needs none, such as kaldi-fbank."
        )
    corpus = draw_split(_with_columns(corpus, evaluator), settings.corpus)
    _tell_notes(corpus, settings, evaluator.columns)
    return corpus, recipe, TEXT in evaluator.columns


def _with_text(corpus: Corpus, column: str | None) -> Corpus:
    """Take the text from another of the corpus's columns, if the recipe says so."""
    if column is None:
        return corpus
    if column not in corpus.table.column_names:
        own = [n for n in corpus.table.column_names if n not in OWN_NAMES or n == RAW_TEXT]
        advice = suggest(column, own) if own else "It has no others."
        raise UsageError(f"corpus.text_column is {column!r}, which the corpus lacks. {advice}")
    table = corpus.with_column("text", corpus.table[column].cast(pa.large_string()))
    return replace(corpus, table=table.drop_columns({RAW_TEXT} & {*table.column_names}))


def _with_columns(corpus: Corpus, evaluator: Evaluator) -> Corpus:
    """Return the corpus with every column that the features read."""
    files = [name for name in corpus.table.column_names if names_files(name)]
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
