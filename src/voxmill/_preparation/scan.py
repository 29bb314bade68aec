"""The first stage: settling which rows there are, and their ids, columns and splits.

It goes by the corpus's lists and the store's previous version. Audio is read only to recognise a
clip that has moved.
"""

import logging
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, naming, suggest
from voxmill._corpus.channels import with_default_channel
from voxmill._corpus.corpus import RESERVED_COLUMNS, UNNAMED_SPEAKER, Corpus, with_column
from voxmill._corpus.join_tables import JoinTable
from voxmill._corpus.understanding import (
    describe_understanding,
    describe_unread_text,
    understanding_of,
    unread_text,
    with_understood,
)
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.aligner import with_known_aligner
from voxmill._preparation.alignments import attach_alignments
from voxmill._preparation.columns import speaker_columns, with_columns
from voxmill._preparation.exclusions import (
    EXCLUDED,
    warn_of_dropped_lists,
    warn_of_unknown_ids,
    warn_of_unused_corrections,
)
from voxmill._preparation.ids import (
    clips_of_index,
    mark_reader,
    new_clips,
    recall_ids,
    with_audio_hashes,
)
from voxmill._preparation.joining import joined
from voxmill._preparation.labels import unlabelled, with_class_names
from voxmill._preparation.readings import WholeText, with_readings
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._recipes.schema import CorpusSettings, Settings
from voxmill._storage.paths import AnyPath, as_path
from voxmill._storage.reading import in_parallel
from voxmill._store.arrow_files import intact_copy
from voxmill._store.known_clips import CLIPS, ids_meant
from voxmill._store.links import refuse_unlinkable
from voxmill._store.manifest import (
    FILES,
    TABLES,
    FeatureEntry,
    Manifest,
    last_manifest,
)
from voxmill._store.snapshot import Snapshot
from voxmill._store.writer import StoreWriter

OWN_SPEAKERS = "own_speakers"  # the table of speakers as it was, while a recipe gives other ids
_SPLIT_COLUMNS = ("split", "split_position")

_log = logging.getLogger("voxmill")


@dataclass
class PreviousVersion:
    """The version that a run replaces. What is damaged, or what a new store lacks, is empty."""

    manifest: Manifest | None = None
    snapshot: Snapshot | None = None  # if all its tables are intact
    recipe: Recipe | None = None
    speakers: dict[str, int] = field(default_factory=dict)
    speaker_tables: dict[str, pa.Table] = field(default_factory=dict)
    clips: pa.Table | None = None  # the known clips

    @property
    def features(self) -> dict[str, FeatureEntry]:
        return self.manifest.features if self.manifest else {}

    @property
    def unnamed_speakers(self) -> list[tuple[str, str]]:
        """Their names, and their corpora's folders where those are known."""
        if self.manifest and (listed := self.manifest.recipe["corpus"].get("unnamed_speakers")):
            return [(name, folder) for name, folder in listed]
        return [(UNNAMED_SPEAKER, "")] if UNNAMED_SPEAKER in self.speakers else []

    @cached_property
    def shard_names(self) -> set[str]:
        return {name for _, name, _ in self.snapshot.shards()} if self.snapshot else set()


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
    previous: PreviousVersion
    place: str = ""  # among a large corpus's sections, for the label of its progress

    def rows_seen_before(self, rows: Array) -> Array:
        """Return those of some rows whose audio the store may have, under another stamp."""
        if self.is_part:  # whose rows are not matched to the known clips
            return rows if self.previous.manifest else rows[:0]
        return rows[np.flatnonzero(self.clips["audio_hash"].to_numpy()[rows])]


def scan_corpus(
    corpus: Corpus,
    recipe: Recipe,
    exclude: list[str],
    joins: list[JoinTable],
    writer: StoreWriter | None = None,
    part: tuple[int, int] | None = None,
) -> Scan:
    """Match a corpus to a recipe, and to the previous version of the writer's store."""
    previous = last_version(writer.folder) if writer else PreviousVersion()
    if writer and previous.manifest and previous.clips is not None:
        previous_root = as_path(previous.manifest.corpus_root)
        channel = previous.manifest.recipe["audio"].get("channel")
        corpus, clips = recall_ids(
            corpus, previous.clips, previous_root, writer.hash_cache, channel
        )
    else:
        clips = new_clips(corpus)
    reading = settings_of(recipe).audio.channel, writer.hash_cache if writer else None
    marks = mark_reader(corpus, clips, *reading)
    unmarked = marks.ids_meant(exclude)
    # What is left out is never computed, but the store must know it by its mark all the same.
    clips = with_audio_hashes(clips, corpus, set(unmarked).difference(exclude), *reading)
    with naming("The list to exclude"):
        exclude = ids_meant(unmarked, clips, corpus.root)
    corpus = joined(corpus, joins, clips, marks)
    warn_of_dropped_lists(previous.snapshot, corpus.table.column_names, exclude)
    warn_of_unused_corrections(joins, settings_of(recipe).corpus.text_column)
    scan = match_recipe(corpus, recipe, clips, exclude, previous, writer.folder if writer else None)
    warn_of_unknown_ids([] if part else exclude, corpus.table["id"])
    return share_of(scan, (part[0] - 1) / part[1], part[0] / part[1]) if part else scan


def match_recipe(
    corpus: Corpus,
    recipe: Recipe,
    clips: pa.Table,
    exclude: Collection[str],
    previous: PreviousVersion,
    store: AnyPath | None,
    whole: WholeText | None = None,
) -> Scan:
    """Give rows that have their ids all that a recipe reads. A section is told of the `whole`."""
    untranscribed = corpus.table["text"].null_count
    corpus, settings = attach_alignments(corpus, recipe)
    if corpus.table["text"].null_count < untranscribed:
        corpus = with_understood(corpus, "text.alignments", {"text": "each TextGrid's words"})
    corpus = with_default_channel(corpus, settings.audio.channel)
    evaluator = Evaluator(settings, has_audio=corpus.has_audio)
    drawn = settings.corpus
    corpus = draw_split(with_text_from(corpus, drawn.text_column), drawn, clips)
    clips = record_draw(clips, corpus.table, drawn.valid_share, drawn.split_seed)
    if whole is None:
        _log_understanding(corpus)
    if TEXT in evaluator.columns and whole is None:
        _require_text(corpus, recipe, evaluator)
    corpus = with_columns(with_class_names(corpus, settings), evaluator)
    corpus = corpus.with_problems(unlabelled(corpus, settings, waiting=speaker_columns(corpus)))
    is_listed = pc.is_in(corpus.table["id"], pa.array(exclude, pa.large_string()))
    excluded = np.flatnonzero(is_listed.to_numpy()).tolist()
    corpus, settings = with_readings(corpus, settings, store, excluded, whole)
    settings = with_known_aligner(settings, corpus, store)
    _log_notes(corpus, settings, evaluator.columns)

    problems = corpus.problems(
        needs_text=TEXT in evaluator.columns, keeps_empty=settings.text.takes_empty_text
    )
    problems |= dict.fromkeys(excluded, EXCLUDED)
    if any(each.encoding == "link" for each in evaluator.features.values()):
        rows, spool = corpus.rows_without(problems), corpus.spool and corpus.spool.name
        refuse_unlinkable(corpus.table.take(rows), lambda at: corpus.place(int(rows[at])), spool)
    return Scan(corpus, settings, clips, problems, set(excluded), corpus.has_audio, False, previous)


def share_of(scan: Scan, start: float, end: float) -> Scan:
    """Return the rows from one fraction up to another, for a part. A recording's stay together."""
    table = scan.corpus.table
    rows, groups = reading_order(table, np.arange(len(table)))
    fractions = np.searchsorted(groups, groups) / len(rows)
    own = np.sort(rows[(start <= fractions) & (fractions < end)])
    numbers = {row: at for at, row in enumerate(own.tolist())} if scan.problems else {}
    return replace(
        scan,
        corpus=replace(scan.corpus, table=table.take(own)),
        problems={numbers[row]: why for row, why in scan.problems.items() if row in numbers},
        excluded={numbers[row] for row in scan.excluded if row in numbers},
        is_part=True,
    )


def with_text_from(corpus: Corpus, column: str | None) -> Corpus:
    """Take the text from another of the corpus's columns, if the recipe says so."""
    if column is None:
        return corpus
    if column not in corpus.table.column_names:
        own = [n for n in corpus.table.column_names if n not in RESERVED_COLUMNS or n == RAW_TEXT]
        advice = suggest(column, own) if own else "It has no others."
        raise UsageError(f"corpus.text_column is {column!r}, which the corpus lacks. {advice}")
    table = corpus.with_column("text", corpus.table[column].cast(pa.large_string()))
    table = table.drop_columns({RAW_TEXT} & {*table.column_names})
    others = [(name, {r: own[r] for r in own if r != "text"}) for name, own in corpus.understood]
    corpus = replace(corpus, table=table, understood=others)
    return with_understood(corpus, "corpus.text_column", {"text": f"column {column!r}"})


def _log_understanding(corpus: Corpus) -> None:
    if corpus.understood:  # as another pipeline's prepared files are not
        rows = describe_understanding(understanding_of(corpus))
        _log.info("\n".join(f"{label:<14}{line}" for label, line in rows))


def _require_text(corpus: Corpus, recipe: Recipe, evaluator: Evaluator) -> None:
    """Refuse a corpus with no text, unless most rows have faults that may be the reason."""
    table = corpus.table
    is_readable = table["problem"].is_null()
    if table["text"].null_count < len(table) or pc.mean(is_readable).as_py() <= 0.5:
        return
    place = corpus.place(pc.index(is_readable, True).as_py())
    lines = [f"{place} has no transcript, nor has any other row, and the recipe needs them."]
    lines += describe_unread_text(unread_text(corpus))
    if evaluator.context.text.learns_alignments:  # which is no use without them
        raise DataError("\n  ".join(lines))
    # Features that only follow the tokens go when those do, so name as few as will serve.
    removed: dict[str, None] = {}
    with suppress(UsageError):  # nothing is left of the recipe
        while name := next((n for n in evaluator.features if TEXT in evaluator.sources(n)), None):
            removed[f"features.{name}"] = None
            evaluator = evaluator_of(load_recipe(recipe, removed))
        lines.append(f"To do without text, add {' '.join(f'--set {k}=none' for k in removed)}")
    raise DataError("\n  ".join(lines))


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


def last_version(folder: AnyPath) -> PreviousVersion:
    manifest = last_manifest(folder)
    previous = PreviousVersion(manifest)
    if manifest is None:
        return previous
    snapshot = Snapshot(folder, manifest)
    with suppress(DataError):
        snapshot.small_files()  # which checks their names
        intact = {
            name
            for name, files in manifest.tables.items()
            if all(in_parallel(partial(intact_copy, folder / TABLES), files, folder))
        }
        if "speakers" not in intact:  # ids must not change, and the index has those in use
            index = {}
            if "index" in intact and not manifest.is_plain_text:
                columns = ["speaker", "speaker_id"]
                grouped = snapshot.columns(columns, None).group_by(columns, use_threads=False)
                index = grouped.aggregate([]).to_pydict()
            pairs = zip(index.get("speaker", ()), index.get("speaker_id", ()), strict=True)
            snapshot.speakers = dict(pairs)
        previous.speakers = snapshot.speakers
        for name in intact & {"speakers", OWN_SPEAKERS}:
            previous.speaker_tables[name] = snapshot.table(name)
        if CLIPS in intact:
            previous.clips = snapshot.table(CLIPS)
        elif {"index", "rejected"} <= intact and not manifest.is_plain_text:
            drawn = manifest.recipe["corpus"]  # for a version from before the table of clips
            draw = drawn.get("valid_share", 0), drawn.get("split_seed", 0)
            previous.clips = record_draw(clips_of_index(snapshot), snapshot.table("index"), *draw)
        if len(intact) == len(manifest.tables):
            previous.snapshot = snapshot
        if all(intact_copy(folder / FILES, file) for file in manifest.files.values()):
            previous.recipe = snapshot.recipe
    return previous


def draw_split(corpus: Corpus, settings: CorpusSettings, known: pa.Table | None = None) -> Corpus:
    """Split a corpus that has no splits of its own.

    Every row takes part, good or bad. `split_position` keeps the order in which they were drawn.
    Rows that the `known` clips record as drawn keep their split, even if others bring their own,
    and the rest are drawn to make up the share.
    """
    if not settings.valid_share:
        return corpus
    rows = len(corpus.table)
    unsplit = pc.is_null(corpus.table["split"]).to_numpy()
    held_out, positions = np.zeros(rows, bool), np.full(rows, -1)
    next_position = 0
    split_column, position_column = _recorded_as(settings.valid_share, settings.split_seed)
    if known is not None and split_column in known.column_names:
        was_held_out = np.array(pc.fill_null(pc.equal(known[split_column], "valid"), False))
        held_out = unsplit & was_held_out[:rows]
        recorded = pc.fill_null(known[position_column], -1).to_numpy().copy()
        positions, next_position = recorded[:rows], recorded.max() + 1
    if not unsplit.all() and (positions[unsplit] < 0).all():
        return corpus
    new = np.flatnonzero(unsplit & (positions < 0))
    # The order of scikit-learn's `train_test_split`, so that TensorFlowTTS's recipes get its own
    # split. NumPy promises that the legacy generator's streams never change.
    order = np.argsort(np.random.RandomState(settings.split_seed).permutation(len(new)))
    held_out[new] = order < math.ceil(settings.valid_share * unsplit.sum()) - held_out.sum()
    positions[new] = next_position + order
    drawn = pa.array(["train", "valid"], pa.large_string()).take(held_out.astype(np.int8))
    table = corpus.with_column("split", pc.coalesce(corpus.table["split"], drawn))
    table = with_column(table, "split_position", pa.array(positions, mask=~unsplit))
    said = {"split": f"{settings.valid_share:g} of the rows, drawn for validation"}
    return with_understood(replace(corpus, table=table), "corpus.valid_share", said)


def record_draw(known: pa.Table, table: pa.Table, share: float, seed: int) -> pa.Table:
    """Return the known clips, which start with the table's rows, with any split drawn for those."""
    if "split_position" not in table.column_names:
        return known
    was_drawn = pc.is_valid(table["split_position"])
    for column, name in zip(_SPLIT_COLUMNS, _recorded_as(share, seed), strict=True):
        own = pc.if_else(was_drawn, table[column], None)
        values = pa.chunked_array([*own.chunks, pa.nulls(len(known) - len(own), own.type)])
        values = pc.coalesce(values, known[name]) if name in known.column_names else values
        known = with_column(known, name, values)
    return known


def _recorded_as(share: float, seed: int) -> list[str]:
    """Each share and seed has columns of its own, so that another recipe's draw undoes none."""
    return [f"{column} {float(share)} {seed}" for column in _SPLIT_COLUMNS]
