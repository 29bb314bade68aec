"""`prepare` for a corpus in sections, from start to finish."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.hashing import fingerprint
from voxmill._base.out_of_core import Scratch
from voxmill._base.process import saying_once
from voxmill._corpus.corpus import UNNAMED_SPEAKER, Corpus
from voxmill._corpus.join_tables import JoinTable
from voxmill._corpus.reading import SearchedPart
from voxmill._features.base import TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._features.labels import labels_of
from voxmill._features.tokens import READING, tokens_of
from voxmill._preparation.commit import commit_tables, noting_damage, tables_of
from voxmill._preparation.compute import Computed, compute, screened
from voxmill._preparation.exclusions import (
    warn_of_dropped_lists,
    warn_of_unused_corrections,
)
from voxmill._preparation.fit import needs_only_text_fitted
from voxmill._preparation.labels import fit_labels, unlabelled, unlearnt
from voxmill._preparation.large import merging
from voxmill._preparation.large.identities import CLIPS, give_ids, ids_to_exclude, join_tables
from voxmill._preparation.large.pieces import NeedsWholeError, PieceReader
from voxmill._preparation.large.sample import try_recipe
from voxmill._preparation.large.sections import ROWS, Sections, cut_into_sections
from voxmill._preparation.large.summaries import ONE_FILE_EACH, Draft, PastSections, summarise
from voxmill._preparation.large.unchanged import (
    calls_functions,
    folders_record,
    names_seen,
    recipe_key,
    source_of,
    unchanged,
)
from voxmill._preparation.options import Options
from voxmill._preparation.report import Report, report_of_tables, why_computed
from voxmill._preparation.scan import PreviousVersion, Scan, last_version, match_recipe
from voxmill._preparation.sources import FileStates, Sources
from voxmill._preparation.vocabulary import FittedText, Transcripts, fit_from_store, fit_to_corpus
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill._storage.reading import digest_file, is_file_column
from voxmill._store.arrow_files import map_file, read_table, write_table
from voxmill._store.fitted import classes_in
from voxmill._store.manifest import FEATURES, INDEX, LOCATIONS, SHARDS
from voxmill._store.shard_index import StoredShards
from voxmill._store.shards import FeatureDirectory
from voxmill._store.snapshot import SPEAKER_STATISTICS, Snapshot
from voxmill._store.table_writer import TableFiles, write_blocks, write_file, write_lengths
from voxmill._store.writer import StoreWriter
from voxmill._tasks.runner import TaskRunner

_StoredShards = dict[FeatureDirectory, StoredShards]


def update_in_sections(
    reader: PieceReader,
    read: Iterable[SearchedPart],
    writer: StoreWriter,
    recipe: Recipe,
    options: Options,
) -> tuple[Snapshot, Report]:
    """Do what `update_store` does, with one section in memory at a time."""
    source = source_of(reader, recipe, options)
    if current := unchanged(reader, writer, source):  # another process may have come first
        return current
    exclude, joins = options.lists
    settings = settings_of(recipe)
    needs_text = TEXT in evaluator_of(recipe).columns and not (joins or settings.corpus.text_column)
    scratch = Scratch()
    with scratch, options.runner() as runner, saying_once():
        how = {"needs_text": needs_text, "progress": options.progress}
        sections = cut_into_sections(reader.found, read, scratch, **how)
        run = _Run(sections, writer, runner, recipe, options, exclude, joins)
        with noting_damage(writer):
            result = run.commit(run.compute(), source)
    folders_record(writer).keep_only(())
    if source:
        folders_record(writer).put(source, names_seen(reader.found.search.folders))
    return result


@dataclass
class _Section:
    """What a run knows of one section."""

    key: str  # a hash of its rows, their files and the recipe, or "" if that is not to be trusted
    files: list[str]
    states: str
    draft: Draft | None  # at first, that of the previous version
    left_out_early: list[int] | None = None  # once this run has computed what needs no fit


class _Run:
    """The stages of one run, each of which goes through the sections."""

    def __init__(
        self,
        sections: Sections,
        writer: StoreWriter,
        runner: TaskRunner,
        recipe: Recipe,
        options: Options,
        exclude: list[str],
        joins: list[JoinTable],
    ) -> None:
        self._sections, self._writer, self._runner = sections, writer, runner
        self._recipe, self._strict, self._scratch = recipe, options.strict, sections.scratch
        self._previous: PreviousVersion = last_version(writer.folder)
        self._past = PastSections(writer, self._previous)
        self._gone_files = give_ids(sections, self._previous, writer.hash_cache)
        self._exclude = ids_to_exclude(sections, exclude)
        join_tables(sections, joins)
        warn_of_dropped_lists(self._previous.snapshot, sections.schema.names, self._exclude)
        warn_of_unused_corrections(joins, settings_of(recipe).corpus.text_column)
        self._sample, self._whole_text = try_recipe(
            sections, recipe, self._exclude, self._previous, writer.folder
        )
        self._known = [self._look_at(number) for number in range(len(sections))]
        self._computed: Counter[str] = Counter()
        self._why: dict[str, str] = {}
        self._settings = self._sample.settings

    def _look_at(self, number: int) -> _Section:
        """Hash a section, and find it in the previous version."""
        sections, settings = self._sections, self._sample.settings
        read = Evaluator(settings, has_audio=self._sample.has_audio).columns
        names = [name for name in sections.schema.names if name in read and is_file_column(name)]
        table = sections[number].table
        files = [file for name in names for file in table[name].unique().drop_null().to_pylist()]
        states = FileStates(sections.whole.root, sections.whole.listings).of_all(files)
        if not states or calls_functions(settings) or "audio_command" in table.column_names:
            return _Section("", files, states, None)
        is_listed = pc.is_in(table["id"], pa.array(self._exclude, pa.large_string()))
        excluded = np.flatnonzero(is_listed.to_numpy()).tolist()
        rows = digest_file(self._scratch.path(ROWS, number)), str(table.schema), excluded
        key = fingerprint(
            [rows, states, sections.whole.classes, recipe_key(settings), self._strict]
        )
        return _Section(key, files, states, self._past.draft(key))

    def _scan(self, number: int) -> Scan:
        corpus, clips = self._sections[number], self._scratch.read(CLIPS, number)
        given = self._recipe, clips, self._exclude, self._previous, self._writer.folder
        scan = match_recipe(corpus, *given, self._whole_text)
        if scan.settings != self._sample.settings:
            raise NeedsWholeError("its rows differ in the files that they supply")
        place = f" section {number + 1} of {len(self._sections)}"
        return replace(scan, has_audio=self._sample.has_audio, place=place)

    def compute(self) -> list[Draft]:
        """Compute what the store lacks, fitting on the way whatever is learnt from the corpus."""
        settings = self._sample.settings
        text = fit_from_store(settings, self._writer.folder)
        if not text or not needs_only_text_fitted(self._sample):
            shards: _StoredShards = {}
            rows = [self._compute_early(n, shards) for n in range(len(self._sections))]
            text = text or fit_to_corpus(settings, Transcripts(rows), self._writer.folder)
            classes = classes_in(self._writer.folder)
            text = replace(
                text, settings=fit_labels(text.settings, self._sections.whole, rows, classes)
            )
        self._settings, shards = text.settings, {}
        # A user's function may prove stale in any section. The earlier ones are then done again.
        fitted = self._fitted_key(Evaluator(text.settings, has_audio=self._sample.has_audio))
        while (number := self._first_unfinished(fitted)) is not None:
            fitted = self._compute_section(number, text, shards)
        return [own.draft for own in self._known if own.draft]

    def _first_unfinished(self, fitted: str) -> int | None:
        drafts = enumerate(own.draft for own in self._known)
        return next((n for n, own in drafts if not own or own.summary.fitted != fitted), None)

    def _compute_early(self, number: int, shards: _StoredShards) -> pa.Table:
        """Compute what needs no fit. Return the cells that the fit reads, in a mapped file."""
        own, scan = self._known[number], self._scan(number)
        if own.draft:
            left_out = own.draft.summary.left_out_early
        else:
            computed = compute(scan, None, self._writer, self._runner, stored_shards=shards)
            self._count(computed)
            left_out = own.left_out_early = sorted(computed.problems)
            self._scratch.write("sources", number, computed.sources.as_table())
            reasons = [computed.problems[row] for row in left_out]
            flags = {n: np.isin(left_out, [*getattr(computed, n)]) for n in ("excluded", "retried")}
            self._scratch.write("problems", number, pa.table({"reason": reasons, **flags}))
        table, settings = scan.corpus.table, scan.settings
        read = {"split", TEXT, *(each.column for each in tokens_of(settings).values())}
        read |= {each.column for each in labels_of(settings).values()}
        table = table.select([n for n in table.column_names if n in read or n.startswith(READING)])
        good, folder = np.delete(np.arange(len(table)), left_out), Path(self._scratch.name)
        path = folder / write_table(folder, table.take(good)).name
        return read_table(path, map_file(path))

    def _as_computed_early(self, number: int, scan: Scan) -> Computed | None:
        """Take a section up where `_compute_early` left it, so that no file is read twice."""
        if (rows := self._known[number].left_out_early) is None:
            return None
        sources = Sources(scan.corpus, self._writer.hash_cache)
        sources.restore(self._scratch.read("sources", number))
        saved = self._scratch.read("problems", number).to_pydict()
        excluded, retried = (
            {row for row, is_so in zip(rows, saved[name], strict=True) if is_so}
            for name in ("excluded", "retried")
        )
        problems = dict(zip(rows, saved["reason"], strict=True))
        evaluator = Evaluator(scan.settings, has_audio=scan.has_audio)
        return Computed(
            scan, scan.settings, evaluator, sources, problems, excluded, retried=retried
        )

    def _compute_section(self, number: int, text: FittedText, shards: _StoredShards) -> str:
        """Finish a section, and write its tables. Return the key of the recipe that it was for."""
        own, scan, store = self._known[number], self._scan(number), self._writer.folder
        early = self._as_computed_early(number, scan)
        left_out_early = own.left_out_early
        if left_out_early is None:
            left_out_early = own.draft.summary.left_out_early if own.draft else None
        unknown = unlabelled(scan.corpus, text.settings, learnt=unlearnt(scan.settings))
        early = early and early.rejecting(unknown | early.problems)
        scan = replace(scan, problems=unknown | scan.problems)
        computed = compute(scan, text, self._writer, self._runner, early, shards)
        self._count(computed)
        if left_out_early is None:
            left_out_early = sorted(computed.problems)
        computed = screened(computed, strict=self._strict)
        fitted = self._fitted_key(computed.evaluator)
        summary = summarise(computed, fitted, left_out_early, own.files, own.states)

        rows = computed.good_table()
        tables = tables_of(computed, rows, np.zeros(len(rows), np.int64))
        self._scratch.write(INDEX, number, tables[INDEX])
        files = write_blocks(store, tables[LOCATIONS], tables[SHARDS])
        files |= {name: [write_file(store, tables[name])] for name in ONE_FILE_EACH}
        own.draft = Draft("" if computed.retried else own.key, summary, files)
        return fitted

    def _fitted_key(self, evaluator: Evaluator) -> str:
        fingerprints = {name: evaluator.fingerprint(name) for name in evaluator.features}
        return fingerprint([recipe_key(self._settings), fingerprints])

    def _count(self, computed: Computed) -> None:
        for name in computed.shard_indexes:
            self._computed[name] += (count := sum(map(len, computed.new_rows.get(name, ()))))
            if count and name not in self._why and self._previous.manifest:
                self._why[name] = why_computed(computed, name, self._recipe) or "new or changed"

    def commit(self, drafts: list[Draft], source: str) -> tuple[Snapshot, Report]:
        store, sections, before = self._writer.folder, self._sections, self._previous.snapshot
        samples, settings = sum(draft.summary.samples for draft in drafts), self._settings
        counts = {name: self._computed[name] for name in drafts[0].summary.features}
        report = report_of_tables(store, _joined(drafts), counts, samples / settings.audio.rate)
        report.require_few_rejected(settings.corpus.max_rejected, strict=self._strict)

        corpus: Corpus = self._sample.corpus
        voices = merging.Voices(drafts, corpus, self._previous, settings)
        merging.write_indexes(store, sections, drafts, voices)
        written = _joined(drafts)
        gone = (self._scratch.read("gone", number) for number in range(self._gone_files))
        written[CLIPS] += [write_file(store, table) for table in gone if len(table)]
        removed = merging.check_ids(store, written, before)
        features = merging.merged_features(store, drafts, settings, written[LOCATIONS], before)
        tables = dict(voices.speakers.tables)
        if (by_speaker := voices.statistics()) is not None:
            tables[SPEAKER_STATISTICS] = by_speaker
        saved = list(self._past.save(drafts))
        manifest = commit_tables(
            self._writer,
            voices.speakers.settings,
            tables,
            [store / FEATURES / entry.fingerprint for entry in features.values()],
            written=written | write_lengths(store, written[INDEX]),
            identity=merging.identity(store, written, features),
            utterances=report.utterances,
            samples=samples,
            named_speakers=voices.speakers.id_of != {UNNAMED_SPEAKER: 0},
            layout=corpus.layout,
            corpus_root=corpus.root,
            source=source,
            features=features,
            sections=saved,
        )
        with suppress(OSError):  # the version stands, and the next commit will tidy up
            self._past.keep_only(saved)
            self._writer.hash_cache.finish([draft.summary.stamps for draft in drafts])
        why = {name: {reason: counts[name]} for name, reason in self._why.items()}
        return Snapshot(store, manifest), replace(report, why=why, removed=removed)


def _joined(drafts: list[Draft]) -> TableFiles:
    names = (INDEX, LOCATIONS, SHARDS, *ONE_FILE_EACH)
    return {name: [*chain(*(draft.tables.get(name, ()) for draft in drafts))] for name in names}
