"""Bringing a store of utterances up to date, whole or in parts."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import reading_order
from voxmill._corpus.corpus import Corpus
from voxmill._features.base import TEXT
from voxmill._formats.id_lists import read_ids
from voxmill._preparation.cautions import cautions
from voxmill._preparation.changes import count_removed, reasons
from voxmill._preparation.commit import commit
from voxmill._preparation.ctc import ctc_misfits
from voxmill._preparation.ids import new_clips, recall_ids
from voxmill._preparation.learning import Transcripts
from voxmill._preparation.options import Options
from voxmill._preparation.pairing import pair_up
from voxmill._preparation.previous import PreviousVersion, last_version
from voxmill._preparation.report import Report, describe_rejected, judge
from voxmill._preparation.run import Run
from voxmill._preparation.splits import record_draw
from voxmill._preparation.vocabulary import fit_vocabulary
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._storage.paths import AnyPath, as_path
from voxmill._store.hash_cache import note_damage
from voxmill._store.known_clips import ids_meant
from voxmill._store.manifest import DamagedError, is_store
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store
from voxmill._store.view import View
from voxmill._store.writer import StoreWriter, open_writer

_log = logging.getLogger("voxmill")


def update_store(
    corpus: Corpus, folder: AnyPath, recipe: Recipe, **given: Any
) -> tuple[Store, Report]:
    """Scan, compute, fit and commit. The keywords are those of `Options`."""
    options = Options(**given)
    with _claimed(corpus, folder, recipe, options) as (writer, earlier, work), ExitStack() as stack:
        corpus, recipe, limits = work.corpus, work.recipe, settings_of(work.recipe).corpus
        run = Run(corpus, writer, work.options, stack, needs_text=work.needs_text)
        run.in_use = earlier.shards

        def usable_texts() -> Iterator[str]:
            """Compute what needs no text first, so that no vocabulary learns from a bad clip."""
            run.compute(settings_of(recipe), without=TEXT)
            return Transcripts(corpus.table.take(run.good_rows()))

        recipe = fit_vocabulary(recipe, usable_texts, folder)
        run.compute(settings_of(recipe))
        try:
            run.problems |= ctc_misfits(run, limits)
            report = _report(run)
            judge(report, strict=options.strict, max_rejected=limits.max_rejected)
            report = replace(report, why=reasons(run, recipe, earlier))
            report = replace(report, removed=count_removed(run, earlier))
            manifest = commit(
                run, settings_of(recipe), work.clips, rejected=report.rejected, earlier=earlier
            )
        except DamagedError as error:
            note_damage(folder, [error.path.relative_to(writer.folder).as_posix()])
            raise
        snapshot = Snapshot(folder, manifest)
        with suppress(OSError):  # the version stands, and the next commit will tidy up
            writer.hash_cache.fold(run.sources.pairs())
    if report.rejected:
        _log.warning(describe_rejected(report.rejected, len(corpus.table)))
    for caution in cautions(snapshot):
        _log.warning(caution)
    return Store(View(snapshot)), report


class _Work(NamedTuple):
    """What a run is given, once each clip has its lasting id and split."""

    corpus: Corpus
    recipe: Recipe
    needs_text: bool
    options: Options
    clips: pa.Table  # the known clips, starting with the corpus's rows


@contextmanager
def _claimed(
    corpus: Corpus, folder: AnyPath, recipe: Recipe, options: Options
) -> Iterator[tuple[StoreWriter, PreviousVersion, _Work]]:
    """Take the store, and settle the work by its last version."""
    listed = read_ids(options.exclude)

    def settle(known: Corpus, clips: pa.Table) -> _Work:
        excluding = replace(options, exclude=ids_meant(listed, clips, known.root))
        paired, fitting, needs_text = pair_up(known, recipe, clips)
        drawn = settings_of(fitting).corpus
        clips = record_draw(clips, paired.table, drawn.valid_share, drawn.split_seed)
        return _Work(paired, fitting, needs_text, excluding, clips)

    # For a new store this comes first, so that a mistake leaves no folder behind.
    work = None if is_store(folder) else settle(corpus, new_clips(corpus))
    with open_writer(folder, corpus.folders(), shared=bool(options.part)) as writer:
        earlier = last_version(folder)
        if earlier.manifest and earlier.clips is not None:
            root = as_path(earlier.manifest.corpus_root)
            work = settle(*recall_ids(corpus, earlier.clips, root, writer.hash_cache))
        yield writer, earlier, work or settle(corpus, new_clips(corpus))


class _UnfittedError(Exception):
    """The text front end is to be learnt from the whole corpus."""


def compute_part(corpus: Corpus, folder: AnyPath, recipe: Recipe, options: Options) -> Report:
    """Write the segments of one part's rows, for the features that need no fitting."""

    def refuse() -> NoReturn:
        raise _UnfittedError

    with _claimed(corpus, folder, recipe, options) as (writer, _, work), ExitStack() as stack:
        own, recipe = _part_of(work.corpus, *options.part or (1, 1)), work.recipe
        run = Run(own, writer, work.options, stack, needs_text=work.needs_text)
        run.has_audio = corpus.has_audio  # fingerprints and keys are those of the whole
        try:
            recipe, without = fit_vocabulary(recipe, refuse, folder), None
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
