"""`prepare`, from start to finish."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from voxmill._corpus import CorpusPaths, read_corpus
from voxmill._corpus.rows import Corpus
from voxmill._features.base import TEXT, FrameFeature
from voxmill._features.evaluator import Evaluator, supplied_by
from voxmill._io.arrays import Array
from voxmill._io.errors import DataError, UsageError, suggest
from voxmill._io.files import TEMPORARY_SUFFIX, is_vacant, locked, sync
from voxmill._io.progress import show_progress
from voxmill._io.text import PathLike
from voxmill._preparation.commit import commit
from voxmill._preparation.report import Report, cautions, describe_rejected, judge
from voxmill._preparation.sources import UNKNOWN, Sources, scan
from voxmill._io.threads import run_in_order, thread_count
from voxmill._preparation.units import Row, Worker, cut_into_units
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._recipes.schema import Settings
from voxmill._store.catalogue import Catalogue, adopt
from voxmill._store.manifest import LOCK, is_store, read_manifest
from voxmill._store.segments import Shelf
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store
from voxmill._store.view import View

_log = logging.getLogger("voxmill")


def prepare(
    corpus: CorpusPaths,
    store: PathLike,
    recipe: Recipe | PathLike,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    jobs: int | None = None,
    strict: bool = False,
    progress: bool = True,
) -> Store:
    """Compute a corpus's features into a store, and return it. A rerun computes only what changed.

    Bad utterances are skipped, logged and listed in `store.rejected`. The run fails, keeping its
    work, if none is good, or if more than both 10 and `corpus.max_rejected` of them are bad.

    Args:
        corpus: A folder or a list of clips, or several, which are joined in order.
        store: A new or empty folder, or a store to bring up to date.
        recipe: A built-in recipe's name, a TOML file, or a `Recipe`.
        layout: The corpus's layout, if it is not to be found by looking.
        root: The folder where a list's relative paths start, if not beside or above the list.
        jobs: The number of threads; by default, one for each core.
        strict: Fail if any utterance is bad.
        progress: Show progress on standard error.
    """
    found = read_corpus(corpus, layout=layout, root=root)
    return update_store(
        found, Path(store), load_recipe(recipe), jobs=jobs, strict=strict, progress=progress
    )[0]


def update_store(
    corpus: Corpus, folder: Path, recipe: Recipe, *, jobs: int | None, strict: bool, progress: bool
) -> tuple[Store, Report]:
    """Do the work of `prepare`, and say what was done."""
    settings, threads = settings_of(recipe), thread_count(jobs)
    evaluator = Evaluator(settings)
    columns = _columns_used(corpus, evaluator)
    _tell_notes(corpus, settings, columns)
    with _claim(folder, corpus):
        committed, speakers = _last_version(folder)
        catalogues = {
            name: Catalogue(shelf, adopt(shelf, committed))
            for name, shelf in _shelves(folder, evaluator).items()
        }
        problems = corpus.problems(needs_text=TEXT in columns)
        sources = scan(corpus, columns, folder, problems)
        try:
            computed = _compute(
                corpus, evaluator, sources, catalogues, problems, committed, threads, progress
            )
        finally:
            sources.remember(folder)
        rows = np.setdiff1d(np.arange(len(corpus.table)), list(problems))
        report = Report(len(rows), corpus.rejections(problems), computed)
        judge(report, strict=strict, max_rejected=settings.corpus.max_rejected)
        manifest = commit(
            folder,
            corpus,
            settings,
            sources,
            catalogues,
            rows=rows,
            rejected=report.rejected,
            earlier_speakers=speakers,
        )
    snapshot = Snapshot(folder, manifest)
    if report.rejected:
        _log.warning(describe_rejected(report.rejected, len(corpus.table)))
    for caution in cautions(snapshot):
        _log.warning(caution)
    return Store(View(snapshot)), report


def _columns_used(corpus: Corpus, evaluator: Evaluator) -> frozenset[str]:
    files = [name for name in corpus.table.column_names if name.endswith("_file")]
    for name, feature in evaluator.features.items():
        if (column := supplied_by(feature)) and column not in files:
            raise UsageError(
                f"features.{name}.from_column is {column!r}, but the corpus has no such column of "
                f"files. {suggest(column, files)}"
            )
    return frozenset().union(*map(evaluator.sources, evaluator.features))


def _tell_notes(corpus: Corpus, settings: Settings, columns: frozenset[str]) -> None:
    for name, feature in settings.features.items():
        for note in feature.notes(settings):
            _log.info(note)
        if f"{name}_file" in set(corpus.table.column_names) - columns:
            _log.info(
                f"The list's {name} files are not read: {name} is computed by the recipe. "
                f"To use them, set features.{name}.from_column to {name}_file."
            )


@contextmanager
def _claim(folder: Path, corpus: Corpus) -> Iterator[None]:
    """Make or find the store's folder, and be the only one who writes to it."""
    for path in corpus.paths:
        if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
            raise UsageError(
                f"The store {folder} would be inside the corpus {path}, and voxmill never writes "
                "into a corpus. Choose a folder outside it."
            )
    try:
        if not is_vacant(folder) and not is_store(folder):
            what = "is not empty and is not a voxmill store" if folder.is_dir() else "is a file"
            raise UsageError(f"{folder} {what}. Choose a new or empty folder for the store.")
        folder.mkdir(parents=True, exist_ok=True)
        waiting = f"Another process is preparing {folder}. Waiting for it."
        with locked(folder / LOCK, on_wait=lambda: _log.warning(waiting)):
            for leftover in list(folder.rglob(f".*{TEMPORARY_SUFFIX}")):
                leftover.unlink()
            yield
    except OSError as error:
        raise DataError(
            f"Cannot write the store {folder}: {error.strerror or error}. Mend that and run again; "
            "the work that is done is kept."
        ) from error


def _last_version(folder: Path) -> tuple[dict[str, int], dict[str, int]]:
    """Return the committed segments' sizes and the speakers, as far as they can be read."""
    sizes: dict[str, int] = {}
    speakers: dict[str, int] = {}
    with suppress(DataError):
        snapshot = Snapshot(folder, read_manifest(folder))
        with suppress(DataError):
            sizes = {name: size for _, name, size in snapshot.segments()}
        speakers = snapshot.speakers
    return sizes, speakers


def _shelves(folder: Path, evaluator: Evaluator) -> dict[str, Shelf]:
    return {
        name: Shelf(
            folder,
            evaluator.fingerprint(name),
            feature.dtype,
            feature.shape(evaluator.context),
            isinstance(feature, FrameFeature) and feature.zero_is_missing,
        )
        for name, feature in evaluator.features.items()
    }


def _compute(
    corpus: Corpus,
    evaluator: Evaluator,
    sources: Sources,
    catalogues: dict[str, Catalogue],
    problems: dict[int, str],
    committed: Mapping[str, int],
    threads: int,
    show: bool,
) -> dict[str, int]:
    """Compute what is missing, and bring `sources`, `catalogues` and `problems` up to date."""
    pending = np.any([hashes == UNKNOWN for hashes in sources.hashes.values()], axis=0)
    for name, catalogue in catalogues.items():
        lacking = catalogue.find(sources.keys(evaluator.sources(name))) < 0
        lacking[list(problems)] = False
        if lacking.any():
            evaluator.function(name)  # a bad dictionary fails the run, not each utterance
        pending |= lacking
    pending[list(problems)] = False
    rows = np.flatnonzero(pending)

    worker, cells = Worker(corpus.root, evaluator, catalogues), corpus.table.select(sources.hashes)
    segments = {name: list(catalogue.segments) for name, catalogue in catalogues.items()}
    computed = Counter(dict.fromkeys(catalogues, 0))

    def listed(unit: Array) -> list[Row]:
        return [
            Row(row, values, {column: int(sources.hashes[column][row]) for column in values})
            for row, values in zip(unit.tolist(), cells.take(unit).to_pylist(), strict=True)
        ]

    for name, found in segments.items():
        for segment in found:
            if segment.file.name not in committed:
                sync(catalogues[name].shelf.folder / segment.file.name)
    with show_progress("Preparing", len(rows), enabled=show) as progress:
        units = map(listed, cut_into_units(rows, sources.sizes))
        outcomes = run_in_order(
            lambda unit: worker.run(unit, progress),
            units,
            threads=threads,
            ahead=3 * threads,
            on_close=worker.stop.set,
        )
        with closing(outcomes):
            for outcome in outcomes:
                problems |= outcome.problems
                computed.update(outcome.computed)
                for row in outcome.rows:
                    for column, value in row.hashes.items():
                        sources.hashes[column][row.number] = value
                for name, written in outcome.segments.items():
                    segments[name] += written
                    for segment in written:  # here, while the workers carry on
                        sync(catalogues[name].shelf.folder / segment.file.name)
    catalogues |= {name: Catalogue(catalogues[name].shelf, segments[name]) for name in segments}
    return dict(computed)
