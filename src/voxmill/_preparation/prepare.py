"""`prepare`, from start to finish. `update_store` lists its stages, and each has a module."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from voxmill._alignment.rows import Rows
from voxmill._base.errors import UsageError
from voxmill._base.process import saying_once
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource, paths_or_rows, plain_text
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._corpus.reading import FoundCorpus, SearchedPart
from voxmill._corpus.uncut import warn_of_uncut_recordings
from voxmill._features.base import AUDIO
from voxmill._formats.id_lists import IdSource
from voxmill._preparation.aligner import (
    lacks_aligner,
    warnings_about_alignments,
    with_learnt_aligner,
)
from voxmill._preparation.commit import commit, noting_damage
from voxmill._preparation.compute import Computed, compute, lost_letters, screened
from voxmill._preparation.fit import (
    Speakers,
    fit_speakers_and_statistics,
    needs_only_text_fitted,
    reads_speakers,
    with_speakers,
)
from voxmill._preparation.labels import fit_labels, unlabelled, unlearnt
from voxmill._preparation.large import sections
from voxmill._preparation.large.parts import scans_of_share
from voxmill._preparation.large.pieces import NeedsWholeError, PieceReader
from voxmill._preparation.large.summaries import SECTIONS
from voxmill._preparation.large.unchanged import source_of, unchanged
from voxmill._preparation.large.update import update_in_sections
from voxmill._preparation.options import Options
from voxmill._preparation.plain_text import text_part, update_from_text
from voxmill._preparation.report import Report, report_on, warnings_about, with_changes
from voxmill._preparation.scan import Scan, scan_corpus
from voxmill._preparation.vocabulary import (
    Transcripts,
    fit_from_store,
    fit_to_corpus,
    spelling_ahead,
)
from voxmill._recipes.recipe import Recipe, bind_functions, evaluator_of, settings_of
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._storage.text_files import checked_encoding
from voxmill._store.fitted import classes_in
from voxmill._store.hash_cache import Records
from voxmill._store.manifest import MANIFEST, is_store, last_manifest
from voxmill._store.recipes import Overrides, find_recipe
from voxmill._store.shard_index import StoredShards
from voxmill._store.shards import FeatureDirectory
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store
from voxmill._store.view import View
from voxmill._store.writer import StoreWriter, open_writer
from voxmill._tasks.runner import TaskRunner

_log = logging.getLogger("voxmill")


def update_store(
    corpus: Corpus, folder: AnyPath, recipe: Recipe, options: Options
) -> tuple[Store, Report]:
    """Scan the corpus, compute, fit what is learnt, compute what rests on that, and commit."""
    exclude, joins = options.lists
    # A new store's corpus is scanned before its folder is made, so that a mistake leaves none.
    scan = None if is_store(folder) else scan_corpus(corpus, recipe, exclude, joins)
    with open_writer(folder, corpus.folders()) as writer, options.runner() as runner:
        if scan is None or (folder / MANIFEST).exists():  # another process may have come first
            scan = scan_corpus(corpus, recipe, exclude, joins, writer)
        computed, speakers = _compute_and_fit(scan, writer, runner, options)

        with noting_damage(writer):
            computed = screened(computed, strict=options.strict)
            report = report_on(computed)
            report.require_few_rejected(scan.settings.corpus.max_rejected, strict=options.strict)
            report = with_changes(report, computed, recipe)
            fitted = fit_speakers_and_statistics(computed, speakers)
            snapshot = Snapshot(folder, commit(computed, fitted, writer))
        with suppress(OSError):  # the version stands, and the next commit will tidy up
            writer.hash_cache.finish(
                [writer.hash_cache.save_stamps(computed.sources.stamped_hashes())]
            )
            Records(writer.folder, SECTIONS).keep_only(())
    return _reported(snapshot, report)


def _reported(snapshot: Snapshot, report: Report) -> tuple[Store, Report]:
    report.log_rejected()
    for warning in warnings_about(snapshot) + warnings_about_alignments(snapshot):
        _log.warning(warning)
    return Store(View(snapshot)), report


def _compute_and_fit(
    scan: Scan, writer: StoreWriter, runner: TaskRunner, options: Options
) -> tuple[Computed, Speakers | None]:
    """Compute every feature. Also return the speakers, if a feature had to wait for them."""
    text, speakers = fit_from_store(scan.settings, writer.folder), None
    if text and needs_only_text_fitted(scan):
        return compute(scan, text, writer, runner), None
    ahead = spelling_ahead(scan.settings, Transcripts([scan.corpus.table]), writer.folder)
    with ahead if thread_count(options.jobs) > 1 and not text else nullcontext():
        computed = compute(scan, None, writer, runner)  # first, so that bad clips teach nothing
    if reads_speakers(scan):
        computed, speakers = with_speakers(computed)
    corpus, good = computed.scan.corpus, [computed.good_table()]
    text = text or fit_to_corpus(scan.settings, Transcripts(good), writer.folder)
    settings = fit_labels(text.settings, corpus, good, classes_in(writer.folder))
    unknown = unlabelled(corpus, settings, learnt=unlearnt(scan.settings))
    computed = computed.rejecting(unknown | computed.problems)
    if lacks_aligner(settings):
        rows, work = (
            computed.good_rows(),
            Rows(corpus.table, thread_count(options.jobs), options.progress),
        )
        seconds = computed.samples(rows) / settings.audio.rate
        settings = with_learnt_aligner(settings, corpus, work, rows, seconds, writer.folder)
    text = replace(text, settings=settings)
    return compute(computed.scan, text, writer, runner, after=computed), speakers


def compute_part(corpus: Corpus, folder: AnyPath, recipe: Recipe, options: Options) -> Report:
    """Do the stages of `update_store` that come before the fit, for one part of the rows."""
    exclude, joins = options.lists
    part = options.part
    scan = None if is_store(folder) else scan_corpus(corpus, recipe, exclude, joins, part=part)
    with open_writer(folder, corpus.folders(), shared=True) as writer:
        if scan is None or (folder / MANIFEST).exists():  # another process may have come first
            scan = scan_corpus(corpus, recipe, exclude, joins, writer, part)
        return _compute_scans([scan], writer, options)


def _compute_scans(scans: Iterable[Scan], writer: StoreWriter, options: Options) -> Report:
    """Compute what needs no more fitting, for a part's sections in turn."""
    report, shards = Report(0, [], 0, {}), dict[FeatureDirectory, StoredShards]()
    with options.runner() as runner:
        for scan in scans:
            is_fitted = needs_only_text_fitted(scan)
            text = fit_from_store(scan.settings, writer.folder) if is_fitted else None
            computed = compute(scan, text, writer, runner, stored_shards=shards)
            if options.strict:
                computed = computed.rejecting(lost_letters(computed))
            report += report_on(computed)
    if options.strict and report.bad:
        report.require_few_rejected(1, strict=True)
    report.log_rejected()
    return report


def prepare(
    corpus: CorpusSource,
    store: PathLike,
    recipe: Recipe | PathLike,
    *,
    overrides: Overrides = None,
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    jobs: int | None = None,
    strict: bool = False,
    run_commands: bool = False,
    progress: bool = True,
    exclude: IdSource | None = None,
    part: tuple[int, int] | None = None,
    ray: str | None = None,
    isolate: bool = False,
) -> Store | Any:  # None only with `part`, which other callers need not rule out
    """Compute a corpus's features into a store. A later run computes only what has changed.

    Bad utterances are skipped, logged and listed in `store.rejected`.

    Args:
        corpus: A folder, a list of clips or a text file, or several of them, which are joined in
            order. It may also be any iterable of rows, such as `{"audio": path, "text": "Hello."}`.
        store: A new or empty folder, or a store to bring up to date. The store and the corpus may
            be URLs, such as `s3://bucket/lj.store`.
        recipe: A built-in recipe's name, a TOML file, a store's path or a `Recipe`.
        overrides: Changes to the recipe, by dotted key, as in `{"audio.rate": 16000}`.
        layout: The corpus's layout, such as "kaldi". By default it is detected.
        root: The folder where a list's relative paths start, if it is not beside or above the list.
        columns: The role of each field of a list that has no header, as in "audio,speaker,-,text".
        column: The column that has a role, as in `{"text": "label"}` or "text=label".
        encoding: The encoding of text files that have no byte-order mark, if it is not UTF-8.
        join: A table with a column `id`. Its other columns are added to the corpus's, or replace
            them where a cell is not empty. It may be a file, a PyArrow or pandas table, rows, or
            several of those.
        jobs: The number of threads. By default, one for each core.
        strict: Fail if any utterance is bad, or if its transcript loses a letter or a digit.
        run_commands: Allow a shell to run the commands in a Kaldi `wav.scp` that voxmill cannot
            carry out itself.
        progress: Show progress on standard error.
        exclude: Ids to leave out, or a file of them such as `voxmill audit --save` writes.
        part: Compute only one part of the corpus, such as `(1, 8)` for the first of eight. When
            every part is done, a last run without `part` joins them.
        ray: The address of a Ray cluster to compute on, or "auto".
        isolate: Compute in child processes, so that a clip which crashes a decoder is only
            rejected.

    Returns:
        The store, or None with `part`.

    Raises:
        DataError: If no utterance is usable, or if the bad ones are more than 10 and also more than
            the share `corpus.max_rejected`. The work that was done is kept for the next run.

    Examples:
        >>> store = voxmill.prepare("LJSpeech-1.1", "lj.store", recipe="fastpitch")
    """
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    options = Options(jobs, strict, progress, exclude, part, ray, isolate, reading)
    chosen = find_recipe(recipe, overrides)
    made, report = prepare_with_report(corpus, as_path(store), chosen, options)
    for line in report.describe_changes():
        _log.info(line)
    return made


def prepare_with_report(
    corpus: CorpusSource, folder: AnyPath, recipe: Recipe, options: Options
) -> tuple[Store | None, Report]:
    """Read a corpus, and prepare it: as plain text, a part or whole."""
    bind_functions(recipe)
    reading, settings = options.reading, settings_of(recipe)
    encoding = checked_encoding(reading.encoding)
    paths, items = paths_or_rows(corpus)
    needs_audio = AUDIO in evaluator_of(recipe).columns
    may_be_text = not needs_audio and not reading.layout
    texts = [path for path in paths if may_be_text and plain_text.is_plain_text(path, encoding)]
    if paths and (reading.layout == plain_text.NAME or texts == paths):
        if unused := [name for name in ("ray", "exclude") if getattr(options, name)]:
            raise UsageError(f"--{unused[0]} has no use with plain text. Leave it out.")
        reading.refuse_with("plain text, which has no columns", but="encoding")
        text = plain_text.PlainText(paths, encoding)
        if options.part:
            return None, text_part(
                text, folder, recipe, options.part, options.strict, options.progress
            )
        return update_from_text(text, folder, recipe, options.strict, options.progress)
    if texts:
        raise UsageError(
            f"{texts[0]} is plain text, which cannot be joined with a corpus of clips."
        )
    lenient = settings.corpus.max_rejected == 1 and not options.strict
    found = reading.find(items, settings, needs_audio=needs_audio, allow_unreadable=lenient)
    if isinstance(found, FoundCorpus):
        return _prepare_lists(PieceReader(found, folder), folder, recipe, options)
    return _prepare_table(found, folder, recipe, options)


def _prepare_table(
    corpus: Corpus, folder: AnyPath, recipe: Recipe, options: Options
) -> tuple[Store | None, Report]:
    if AUDIO in evaluator_of(recipe).columns:
        warn_of_uncut_recordings(corpus)
    elif not options.reading.layout and _mostly_lacks_text(corpus):
        _log.warning("If this is plain text and not a list of clips, say so with --layout text.")
    if options.part:
        return None, compute_part(corpus, folder, recipe, options)
    return update_store(corpus, folder, recipe, options)


def _mostly_lacks_text(corpus: Corpus) -> bool:
    return len(corpus.problems(needs_text=True)) * 2 > len(corpus.table)


def _prepare_lists(
    reader: PieceReader, folder: AnyPath, recipe: Recipe, options: Options
) -> tuple[Store | None, Report]:
    """Prepare a corpus as one table if it is small, and otherwise in sections."""
    found = reader.found
    if options.part and reader.can_share:
        with open_writer(folder, found.paths, shared=True) as writer, saying_once():
            reader.save()
            scans = scans_of_share(reader, writer.folder, recipe, options)
            return None, _compute_scans(scans, writer, options)
    if is_store(folder) and (last := last_manifest(folder)) and last.sections and not options.part:
        with open_writer(folder, found.paths) as writer:
            if current := unchanged(reader, writer, source_of(reader, recipe, options)):
                return _reported(*current)
    try:
        read, rest = _first_section(reader.parts())
        if rest and not options.part:
            return _prepare_sections(reader, read, rest, folder, recipe, options)
        read += rest or ()
    except NeedsWholeError as error:
        _log.warning(f"The whole corpus is held in memory, 2 KB for each utterance: {error}.")
        read = list(reader.parts(in_excerpts=False))
    corpus = found.joined(read)
    del read
    try:
        prepared = _prepare_table(corpus, folder, recipe, options)
    finally:
        if reader.has_unsaved and is_store(folder):
            reader.save()
    if not options.part:
        reader.finish()
    return prepared


def _prepare_sections(
    reader: PieceReader,
    first: list[SearchedPart],
    rest: Iterator[SearchedPart],
    folder: AnyPath,
    recipe: Recipe,
    options: Options,
) -> tuple[Store, Report]:
    folders = reader.found.joined(
        [max(first, key=lambda each: len(each[1].table))], is_all=False
    ).folders()
    with open_writer(folder, folders) as writer:
        reader.save()
        read = chain((first.pop(0) for _ in range(len(first))), rest)  # which frees them as it goes
        result = update_in_sections(reader, read, writer, recipe, options)
        reader.finish()
    return _reported(*result)


def _first_section(
    parts: Iterator[SearchedPart],
) -> tuple[list[SearchedPart], Iterator[SearchedPart] | None]:
    """Read until there are more rows than a section holds. If so, also return what is left."""
    read, count = [], 0
    for each in parts:
        read.append(each)
        if (count := count + len(each[1].table)) > sections.SECTION_ROWS:
            return read, parts
    return read, None
