"""The stage that fits statistics and speakers to the good rows. Text is fitted in `vocabulary`.

A store's table of speakers only grows, so that an id always means the same person.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from posixpath import basename

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.split_names import is_training
from voxmill._corpus.corpus import UNNAMED_SPEAKER, Corpus, with_column
from voxmill._corpus.unnamed_speakers import anonymise_folder, folder_is_gone, restore_folder
from voxmill._features.evaluator import Evaluator
from voxmill._preparation.aligner import lacks_aligner
from voxmill._preparation.columns import speaker_columns, with_arguments
from voxmill._preparation.compute import Computed
from voxmill._preparation.labels import unlearnt
from voxmill._preparation.report import is_far
from voxmill._preparation.scan import OWN_SPEAKERS, PreviousVersion, Scan
from voxmill._recipes.schema import Settings
from voxmill._store.manifest import FeatureEntry
from voxmill._store.shard_index import ShardIndex
from voxmill._store.snapshot import SPEAKER_STATISTICS
from voxmill._store.statistics import Moments, measure, merge

_FIGURES = dict.fromkeys(("mean", "std", "min", "max"), pa.float64())
_STATISTICS = pa.schema(
    {"feature": pa.string(), "speaker_id": pa.int64(), "count": pa.int64()} | _FIGURES
)
_ROWS_AT_ONCE = 4096
_SPEAKERS = pa.schema(
    {
        "name": pa.string(),
        "id": pa.int64(),
        "joined": pa.int64(),  # 0 if the first version had them, and else a time in nanoseconds
        "borrowed": pa.bool_(),  # another corpus's unnamed speaker, who came with a recipe
        "first_id": pa.int64(),  # which keeps their place in a mix, if a recipe changes their id
    }
)

_Unnamed = list[tuple[str, str]]  # unnamed speakers' given names, and their corpora's folders
# A feature's mean over the rows of one corpus's unnamed speaker, and the number of those rows.
_MeanOf = Callable[[str, int], tuple[float, int]]

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Fitted:
    """What is learnt from a corpus once all its features are computed."""

    speakers: "Speakers"
    features: dict[str, FeatureEntry]  # with their statistics
    speaker_statistics: pa.Table | None  # if any feature is normalised by speaker


def reads_speakers(scan: Scan) -> bool:
    read = Evaluator(scan.settings, has_audio=scan.has_audio).columns
    return not read.isdisjoint(speaker_columns(scan.corpus))


def needs_only_text_fitted(scan: Scan) -> bool:
    return not (unlearnt(scan.settings) or lacks_aligner(scan.settings) or reads_speakers(scan))


def with_speakers(computed: Computed) -> tuple[Computed, "Speakers | None"]:
    """Name and number the speakers early, and put them in the corpus for the features to read."""
    if not len(rows := computed.good_rows()):
        return computed, None
    speakers, corpus = _fit_speakers(computed), computed.scan.corpus
    places = pc.index_in(np.arange(len(corpus.table)), pa.array(rows))
    table = corpus.with_column("speaker", speakers.rows["speaker"].take(places))
    table = with_column(table, "speaker_id", pa.array(speakers.ids).take(places))
    corpus = with_arguments(replace(corpus, table=table), computed.evaluator)
    return computed.with_corpus(corpus), speakers


def fit_speakers_and_statistics(computed: Computed, early: "Speakers | None" = None) -> Fitted:
    """Name and number the speakers, and measure each feature, by default on the training split."""
    rows = computed.good_rows()
    if early is None:
        speakers = _fit_speakers(computed)
    else:  # since when some rows may have been rejected
        good, unnamed = computed.good_table(), early.settings.corpus.unnamed_speakers
        settings = computed.settings.with_corpus(unnamed_speakers=unnamed)
        speakers = replace(early, rows=good, ids=good["speaker_id"].to_numpy(), settings=settings)
    measured = np.array(is_training(speakers.rows["split"]), bool)
    if computed.settings.corpus.statistics != "train" or not measured.any():
        measured[:] = True
    features = {n: _feature_entry(computed, n, rows[measured]) for n in computed.shard_indexes}
    # A speaker who is wholly held out is measured too: their figures reach no training row.
    measured |= ~np.isin(speakers.ids, speakers.ids[measured])
    by_speaker = _speaker_statistics(computed, rows[measured], speakers.ids[measured])
    return Fitted(speakers, features, by_speaker)


def _feature_entry(computed: Computed, name: str, rows: Array) -> FeatureEntry:
    """Describe a feature for the manifest, with statistics over these rows."""
    index, keys = computed.shard_indexes[name], computed.keys(name, rows)
    directory = index.directory
    moments, measured = None, ""
    if directory.has_statistics:
        measured = digest(keys)
        for entry in computed.scan.previous.features.values():
            if (entry.fingerprint, entry.measured) == (directory.fingerprint, measured):
                moments = entry.moments  # which spares reading the shards that are used in part
        if moments is None:
            moments = index.moments(index.find(keys))
    kind = directory.dtype, directory.shape
    return FeatureEntry(directory.fingerprint, *kind, moments, directory.encoding, measured)


def _speaker_statistics(computed: Computed, rows: Array, speaker_ids: Array) -> pa.Table | None:
    """Measure these rows by speaker, unless the previous version measured the very same."""
    indexes, scalable = computed.shard_indexes, computed.settings.scalable
    names = [name for name in indexes if name in scalable and scalable[name].by_speaker]
    if not names:
        return None
    keys = {name: computed.keys(name, rows) for name in names}
    covered = {name: (indexes[name].directory.fingerprint, digest(keys[name])) for name in names}
    metadata = {b"measured": fingerprint([covered, digest(speaker_ids)]).encode()}
    if (before := computed.scan.previous.snapshot) and SPEAKER_STATISTICS in before.manifest.tables:
        table = before.table(SPEAKER_STATISTICS)
        if table.schema.metadata == metadata:
            return table
    moments = {name: moments_by_speaker(indexes[name], keys[name], speaker_ids) for name in names}
    return statistics_table(moments, computed.settings).replace_schema_metadata(metadata)


def statistics_table(moments: Mapping[str, Mapping[int, Moments]], settings: Settings) -> pa.Table:
    """Make the table of speakers' statistics, from each feature's moments by speaker."""
    found = [
        {"feature": n, "speaker_id": speaker, **vars(own.statistics((), settings.scalable[n].ddof))}
        for n, by_speaker in moments.items()
        for speaker, own in by_speaker.items()
    ]
    return pa.Table.from_pylist(found, _STATISTICS)


def moments_by_speaker(index: ShardIndex, keys: Array, speaker_ids: Array) -> dict[int, Moments]:
    entries = index.find(keys)
    parts: dict[int, list[Moments]] = {speaker: [] for speaker in np.unique(speaker_ids).tolist()}
    if len(parts) == 1:
        return dict.fromkeys(parts, index.moments(entries))
    order = np.argsort(entries, kind="stable")  # so that each shard is read once
    for first in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[first : first + _ROWS_AT_ONCE]
        arrays: dict[int, list[Array]] = {}
        read = index.read_many(entries[rows])
        for values, speaker in zip(read, speaker_ids[rows].tolist(), strict=True):
            arrays.setdefault(speaker, []).append(values)
        for speaker, own in arrays.items():
            values, lengths = np.concatenate(own), np.array([*map(len, own)])
            parts[speaker].append(measure(values, lengths, skip_zeros=index.directory.skip_zeros))
    return {speaker: merge(own) for speaker, own in parts.items()}


@dataclass(frozen=True)
class Speakers:
    """Who speaks each of a corpus's good rows."""

    rows: pa.Table  # the good rows, in which every speaker has a name
    ids: Array  # each row's speaker's
    id_of: dict[str, int]  # every speaker that the store has had
    tables: dict[str, pa.Table]  # for the store
    settings: Settings  # the recipe, with the folder of each unnamed speaker's corpus


def _fit_speakers(computed: Computed) -> Speakers:
    table, scan = computed.good_table(), computed.scan

    def mean_of(feature: str, unnamed: int) -> tuple[float, int]:
        is_own = pc.equal(table["unnamed_speaker"], unnamed).fill_null(False).to_numpy()
        entries = computed.entries(feature, computed.good_rows()[is_own])
        return computed.shard_indexes[feature].moments(entries).statistics((), 0).mean, len(entries)

    return fit_speakers(table, scan.corpus, scan.previous, computed.settings, mean_of)


def fit_speakers(
    rows: pa.Table, corpus: Corpus, previous: PreviousVersion, given: Settings, mean_of: _MeanOf
) -> Speakers:
    """Name and number the speakers of some rows. One row of each speaker is enough."""
    rows, settings = _UnnamedSpeakers(rows, corpus, previous, given, mean_of).named()
    unnamed = {name for name, _ in settings.corpus.unnamed_speakers or ()}
    present = set(rows["speaker"].unique().to_pylist())
    fixed, known = settings.speakers, _previous_ids(rows, previous)

    # While a recipe gives speakers other ids, the store keeps its own table aside to go back to.
    set_aside, last = map(previous.speaker_tables.get, (OWN_SPEAKERS, "speakers"))
    if set_aside is not None and not fixed:
        known = {each["name"]: each["id"] for each in set_aside.to_pylist()}
        set_aside, last = None, set_aside
    kept = dict(known)
    if present.isdisjoint(unnamed) and UNNAMED_SPEAKER not in present:
        kept.pop(UNNAMED_SPEAKER, None)  # the corpus has come to name its speakers
    elif not kept and not fixed and UNNAMED_SPEAKER in unnamed - present:
        kept[UNNAMED_SPEAKER] = 0  # as in the store that the recipe is from
    id_of, ids = _numbered(rows, fixed, kept)
    if set_aside is None and any(id_of[name] != number for name, number in kept.items()):
        set_aside = last

    tables = {"speakers": _speaker_table(id_of, last, known, borrowed=unnamed - present)}
    if set_aside is not None:
        tables[OWN_SPEAKERS] = set_aside
    return Speakers(rows, ids, id_of, tables, settings)


def _previous_ids(rows: pa.Table, previous: PreviousVersion) -> dict[str, int]:
    """Return the store's speakers. If the corpus now names its unnamed one, they keep their id."""
    speakers = dict(previous.speakers)
    if any(map(str.isdigit, speakers)):  # a speaker who was only a number may have gained a name
        own = rows.group_by(["speaker", "speaker_id"]).aggregate([]).to_pydict()
        present = set(own["speaker"])
        for name, number in zip(own["speaker"], map(str, own["speaker_id"]), strict=True):
            if name not in speakers and number in speakers and number not in present:
                speakers[name] = speakers.pop(number)
    if UNNAMED_SPEAKER not in speakers or rows["unnamed_speaker"].null_count < len(rows):
        return speakers
    encoded = rows["speaker"].combine_chunks().dictionary_encode()
    pairs = _past_names(rows, encoded.indices.to_numpy(), previous)
    name = next((encoded.dictionary[n].as_py() for n, was in pairs if was == UNNAMED_SPEAKER), None)
    if name and name not in speakers and rows["speaker_id"].null_count == len(rows):
        speakers[name] = speakers.pop(UNNAMED_SPEAKER)
    return speakers


def _numbered(
    rows: pa.Table, fixed: Mapping[str, int], kept: Mapping[str, int]
) -> tuple[dict[str, int], Array]:
    """Return each speaker's id, and each row's.

    A speaker takes the first of these ids that is free: the one `fixed` by the recipe, the one
    `kept` from the previous version, the corpus's own number, the next after the highest.
    """
    encoded = rows["speaker"].combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    numbers = rows["speaker_id"].take(pc.index_in(encoded.dictionary, rows["speaker"])).to_pylist()
    in_corpus = dict(zip(names, numbers, strict=True))
    id_of, taken = dict(fixed), set(fixed.values())
    for name, number in (*kept.items(), *in_corpus.items()):
        if name not in id_of and number is not None and number not in taken:
            id_of[name] = number
            taken.add(number)
    newcomers = [name for name in dict.fromkeys([*names, *kept]) if name not in id_of]
    id_of |= {name: n for n, name in enumerate(newcomers, max(taken, default=-1) + 1)}
    if moved := [name for name, number in in_corpus.items() if number not in (None, id_of[name])]:
        _log.warning(
            f"The corpus's speaker {moved[0]} has the id {id_of[moved[0]]} in this store, since "
            "ids that were given earlier never change. To keep its own, prepare a new store."
        )
    ids = np.array([id_of[name] for name in names], np.int64)[encoded.indices.to_numpy()]
    return dict(sorted(id_of.items(), key=lambda item: item[1])), ids


def _speaker_table(
    id_of: Mapping[str, int], last: pa.Table | None, known: Collection[str], borrowed: set[str]
) -> pa.Table:
    """Make the table of speakers, who keep what the `last` one says of them, by any name."""
    before = {each["name"]: each for each in last.to_pylist()} if last is not None else {}
    renamed = {each["id"]: each for name, each in before.items() if name not in id_of}
    latest = max((each.get("joined", 0) for each in before.values()), default=0)
    rows = []
    for name, number in id_of.items():
        was = before.get(name) or renamed.get(number, {})
        joined = was.get("joined", 0)
        if known and not was and name not in known:
            joined = latest = max(time.time_ns(), latest + 1)
        is_borrowed = was.get("borrowed", name in borrowed)
        values = name, number, joined, is_borrowed, was.get("first_id", was.get("id", number))
        rows.append(dict(zip(_SPEAKERS.names, values, strict=True)))
    return pa.Table.from_pylist(rows, _SPEAKERS)


class _UnnamedSpeakers:
    """The unnamed speakers of the corpora that were joined. Those of two corpora are two people.

    Each corpus goes by the number of its location. Its speaker may be one whom the recipe or the
    store knows: both record the folder of each unnamed speaker's corpus.
    """

    def __init__(
        self,
        rows: pa.Table,
        corpus: Corpus,
        previous: PreviousVersion,
        settings: Settings,
        mean_of: _MeanOf,
    ) -> None:
        self._rows, self._corpus, self._previous = rows, corpus, previous
        self._settings, self._mean_of = settings, mean_of
        self._numbers = np.array(pc.fill_null(self._rows["unnamed_speaker"], -1))
        present = np.unique(self._numbers[self._numbers >= 0]).tolist()
        self._locations = {number: corpus.locations[number] for number in present}
        if corpus.holds_audio:
            self._locations = {n: each._replace(folder="") for n, each in self._locations.items()}
        self._in_recipe, self._in_store = (
            [(name, restore_folder(folder, corpus.locations)) for name, folder in recorded]
            for recorded in (_unnamed_in(settings), previous.unnamed_speakers)
        )
        self._names: dict[int, str] = {}

    def named(self) -> tuple[pa.Table, Settings]:
        """Return the good rows with these speakers' names, and the recipe with their folders."""
        self._choose_names()
        corpus, rows, settings = self._corpus, self._rows, self._settings
        if set(self._names.values()) - {UNNAMED_SPEAKER}:
            names = pa.array(map(self._names.get, range(len(corpus.locations))), pa.large_string())
            speakers = pc.coalesce(names.take(rows["unnamed_speaker"]), rows["speaker"])
            rows = with_column(rows, "speaker", speakers)
        if not corpus.has_audio:
            return rows, settings
        chosen = [(name, self._locations[number].folder) for number, name in self._names.items()]
        folders = self._in_recipe + chosen
        folders += [pair for pair in self._in_store if pair[0] not in dict(folders)]
        pairs = tuple(dict.fromkeys((name, anonymise_folder(folder)) for name, folder in folders))
        return rows, settings.with_corpus(unnamed_speakers=pairs or None)

    def _choose_names(self) -> None:
        """Go through the evidence from strongest to weakest. The first name for a corpus stands."""
        in_recipe, in_store = self._in_recipe, self._in_store
        # A recipe's speaker is another store's, unless this store is known to have had them.
        foreign = {n for n, folder in in_recipe if not folder or (n, folder) not in in_store}
        own = [(name, folder) for name, folder in in_store if name not in foreign]
        known = in_recipe + own

        # 1. The recipe has a speaker for this very folder.
        for number, location in self._locations.items():
            for name, folder in in_recipe:
                if folder and folder == location.folder:
                    self._names[number] = name
        # 2. These rows had an unnamed speaker in the previous version.
        for number, name in _past_names(self._rows, self._numbers, self._previous):
            if number in self._names:
                continue
            if name not in foreign or self._could_be(number, name, in_recipe):
                self._take_first_free(number, [name])
        # 3. The store has a speaker for this very folder.
        for number, location in self._locations.items():
            self._take_first_free(number, (n for n, folder in own if folder == location.folder))
        # 4. A known speaker's corpus may have been moved or copied. Its own name suggests it most.
        for number, location in self._locations.items():
            alike = sorted(known, key=lambda pair: basename(pair[1]) != basename(location.folder))
            self._take_first_free(number, (n for n, _ in alike if self._could_be(number, n, known)))
        # 5. They are someone new.
        for number in sorted(self._locations.keys() - self._names.keys()):
            self._make_up_name(number, {name for name, _ in known})

    def _take_first_free(self, number: int, names: Iterable[str]) -> None:
        free = (name for name in names if name not in self._names.values())
        if number not in self._names and (name := next(free, None)):
            self._names[number] = name

    def _make_up_name(self, number: int, known: set[str]) -> None:
        folder = self._locations[number].folder
        in_corpus = self._rows["speaker"].unique().to_pylist()
        named = {*self._previous.speakers, *self._settings.speakers, *in_corpus}
        taken = known | (named - {UNNAMED_SPEAKER})
        stem = "-".join(filter(None, [UNNAMED_SPEAKER, basename(folder)]))
        names = chain([UNNAMED_SPEAKER, stem], (f"{stem}-{n}" for n in count(2)))
        self._take_first_free(number, (name for name in names if name not in taken))
        if (name := self._names[number]) != UNNAMED_SPEAKER:
            _log.info(
                f"The unnamed speaker of {folder or 'these rows'} is not that of another corpus, "
                f"and is called {name}. To make two into one, give both a name in a column "
                "`speaker`."
            )

    def _could_be(self, number: int, name: str, known: _Unnamed) -> bool:
        """Say whether neither a corpus's place nor its pitch rules out a known speaker."""
        now = self._locations[number]

        def may_have_been_in(folder: str) -> bool:  # as a part of it, or before a move or a copy
            if not now.folder or not folder or basename(folder) == basename(now.folder):
                return True
            return now.nests_with(folder) or now.may_be_split_of(folder) or folder_is_gone(folder)

        if not any(may_have_been_in(folder) for each, folder in known if each == name):
            return False
        for key, feature in self._settings.stored.items():
            is_measured = feature.is_pitch and not feature.on_the_fly
            if is_measured and (scaling := feature.speaker_scalings().get(name)):
                mean, clips = self._mean_of(key, number)
                if is_far(mean, scaling, clips, least=1):
                    return False
        return True


def _unnamed_in(settings: Settings) -> _Unnamed:
    """Return the unnamed speakers whom a recipe has an id or figures for."""
    if settings.corpus.unnamed_speakers:
        return list(settings.corpus.unnamed_speakers)
    scalings = (feature.speaker_scalings() for feature in settings.scalable.values())
    return [(UNNAMED_SPEAKER, "")] if UNNAMED_SPEAKER in chain(settings.speakers, *scalings) else []


def _past_names(rows: pa.Table, groups: Array, previous: PreviousVersion) -> list[tuple[int, str]]:
    """Pair rows' groups (-1 is none) with the unnamed speakers they had, the commonest first."""
    if previous.snapshot is None or previous.snapshot.manifest.is_plain_text:
        return []
    if not len(grouped := np.flatnonzero(groups >= 0)):
        return []
    ids = rows["id"].take(grouped).combine_chunks()
    blocks = previous.snapshot.columns(["id", "speaker"], None)
    index = blocks.filter(pc.is_in(blocks["id"], ids))  # which copies only those that are found
    places = pc.index_in(ids, index["id"].combine_chunks())
    pairs = pa.table({"group": groups[grouped], "name": index["speaker"].take(places)})
    counts = pairs.group_by(["group", "name"]).aggregate([([], "count_all")]).to_pylist()
    unnamed = {name for name, _ in previous.unnamed_speakers}
    found = [(-c["count_all"], c["group"], c["name"]) for c in counts if c["name"] in unnamed]
    return [(group, name) for _, group, name in sorted(found)]
