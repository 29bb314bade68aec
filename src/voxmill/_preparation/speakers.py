"""Fitting speakers: naming those whom a corpus leaves unnamed, and numbering them all.

A store's table of speakers only grows, so that an id always means the same person.
"""

import logging
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count
from posixpath import basename

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._corpus.corpus import UNNAMED_SPEAKER, with_column
from voxmill._corpus.unnamed_speakers import (
    CorpusLocation,
    anonymise_folder,
    folder_is_gone,
    restore_folder,
)
from voxmill._preparation.compute import Computed
from voxmill._preparation.previous import OWN_SPEAKERS, PreviousVersion
from voxmill._preparation.report import is_far
from voxmill._recipes.schema import Settings

_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "id": pa.int64(),
        "joined": pa.int64(),  # 0 if the first version had them, and else a time in nanoseconds
        "borrowed": pa.bool_(),  # another corpus's unnamed speaker, who came with a recipe
        "first_id": pa.int64(),  # which keeps their place in a mix, if a recipe changes their id
    }
)

_Unnamed = list[tuple[str, str]]  # unnamed speakers' given names, and their corpora's folders

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Speakers:
    """Who speaks each of a corpus's good rows."""

    rows: pa.Table  # the good rows, in which every speaker has a name
    ids: Array  # each row's speaker's
    id_of: dict[str, int]  # every speaker that the store has had
    tables: dict[str, pa.Table]  # for the store
    settings: Settings  # the recipe, with the folder of each unnamed speaker's corpus


def fit_speakers(computed: Computed, previous: PreviousVersion) -> Speakers:
    rows, settings = _UnnamedSpeakers(computed, previous).named()
    unnamed = {name for name, _ in settings.corpus.unnamed_speakers or ()}
    present = set(rows["speaker"].unique().to_pylist())
    fixed, known = settings.speakers, _previous_ids(rows, previous)

    # While a recipe gives speakers other ids, the store keeps its own table aside to go back to.
    set_aside, last = (
        previous.speaker_tables.get(OWN_SPEAKERS),
        previous.speaker_tables.get("speakers"),
    )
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
    if UNNAMED_SPEAKER not in speakers or rows["unnamed_speaker"].null_count < len(rows):
        return speakers
    encoded = rows["speaker"].combine_chunks().dictionary_encode()
    pairs = _previous_names(rows, encoded.indices.to_numpy(), previous)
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
        rows.append(dict(zip(_SCHEMA.names, values, strict=True)))
    return pa.Table.from_pylist(rows, _SCHEMA)


class _UnnamedSpeakers:
    """The unnamed speakers of the corpora that were joined. Those of two corpora are two people.

    Each corpus goes by the number of its location. Its speaker may be one whom the recipe or the
    store knows: both record the folder of each unnamed speaker's corpus.
    """

    def __init__(self, computed: Computed, previous: PreviousVersion) -> None:
        corpus = computed.scan.corpus
        self._computed, self._previous = computed, previous
        self._rows = computed.good_table()
        self._numbers = np.array(pc.fill_null(self._rows["unnamed_speaker"], -1))
        self._locations: dict[int, CorpusLocation] = {}
        for number in np.unique(self._numbers[self._numbers >= 0]).tolist():
            location = corpus.locations[number]
            self._locations[number] = (
                location._replace(folder="") if corpus.holds_audio else location
            )
        self._in_recipe, self._in_store = (
            [(name, restore_folder(folder, corpus.locations)) for name, folder in recorded]
            for recorded in (_unnamed_in(computed.settings), previous.unnamed_speakers)
        )
        self._names: dict[int, str] = {}

    def named(self) -> tuple[pa.Table, Settings]:
        """Return the good rows with these speakers' names, and the recipe with their folders."""
        self._choose_names()
        corpus, rows, settings = self._computed.scan.corpus, self._rows, self._computed.settings
        if set(self._names.values()) - {UNNAMED_SPEAKER}:
            names = pa.array(map(self._names.get, range(len(corpus.locations))), pa.large_string())
            speakers = pc.coalesce(names.take(rows["unnamed_speaker"]), rows["speaker"])
            rows = with_column(rows, "speaker", speakers)
        if not corpus.has_audio:
            return rows, settings
        folders = self._in_recipe + [
            (n, self._locations[at].folder) for at, n in self._names.items()
        ]
        folders += [pair for pair in self._in_store if pair[0] not in dict(folders)]
        pairs = tuple(dict.fromkeys((name, anonymise_folder(folder)) for name, folder in folders))
        return rows, settings.with_corpus(unnamed_speakers=pairs or None)

    def _choose_names(self) -> None:
        """Go through the evidence from strongest to weakest. The first name for a corpus stands."""
        in_recipe, in_store = self._in_recipe, self._in_store
        # A recipe's speaker is another store's, unless this store is known to have had them.
        foreign = {
            name for name, folder in in_recipe if not folder or (name, folder) not in in_store
        }
        own = [(name, folder) for name, folder in in_store if name not in foreign]
        known = in_recipe + own

        # 1. The recipe has a speaker for this very folder.
        for number, location in self._locations.items():
            for name, folder in in_recipe:
                if folder and folder == location.folder:
                    self._names[number] = name
        # 2. These rows had an unnamed speaker in the previous version.
        for number, name in _previous_names(self._rows, self._numbers, self._previous):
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
        if number not in self._names:
            free = next((name for name in names if name not in self._names.values()), None)
            if free:
                self._names[number] = free

    def _make_up_name(self, number: int, known: set[str]) -> None:
        folder = self._locations[number].folder
        in_corpus = self._rows["speaker"].unique().to_pylist()
        named = {*self._previous.speakers, *self._computed.settings.speakers, *in_corpus}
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
        folders = (folder for each, folder in known if each == name)
        if not any(_may_be_same_corpus(self._locations[number], folder) for folder in folders):
            return False
        computed = self._computed
        rows = computed.good_rows()[self._numbers == number]
        for key, index in computed.shard_indexes.items():
            feature = computed.settings.stored[key]
            if feature.is_pitch and (scaling := feature.speaker_scalings().get(name)):
                mean = index.moments(computed.entries(key, rows)).statistics((), 0).mean
                if is_far(mean, scaling, len(rows), least=1):
                    return False
        return True


def _unnamed_in(settings: Settings) -> _Unnamed:
    """Return the unnamed speakers whom a recipe has an id or figures for."""
    if settings.corpus.unnamed_speakers:
        return list(settings.corpus.unnamed_speakers)
    scalings = (feature.speaker_scalings() for feature in settings.scalable.values())
    return [(UNNAMED_SPEAKER, "")] if UNNAMED_SPEAKER in chain(settings.speakers, *scalings) else []


def _previous_names(
    rows: pa.Table, groups: Array, previous: PreviousVersion
) -> list[tuple[int, str]]:
    """Pair groups of rows with the unnamed speakers that they had, the commonest pair first.

    `groups` has a number for each row, or -1 to pass over it.
    """
    if previous.snapshot is None or previous.snapshot.manifest.is_plain_text:
        return []
    index, grouped = previous.snapshot.table("index"), np.flatnonzero(groups >= 0)
    places = pc.index_in(rows["id"].take(grouped), index["id"].combine_chunks())
    pairs = pa.table({"group": groups[grouped], "name": index["speaker"].take(places)})
    counts = pairs.group_by(["group", "name"]).aggregate([([], "count_all")]).to_pylist()
    unnamed = {name for name, _ in previous.unnamed_speakers}
    found = [(-c["count_all"], c["group"], c["name"]) for c in counts if c["name"] in unnamed]
    return [(group, name) for _, group, name in sorted(found)]


def _may_be_same_corpus(location: CorpusLocation, folder: str) -> bool:
    """Say whether a corpus could be the one that was in a folder: a part of it, moved or copied."""
    if not location.folder or not folder or basename(folder) == basename(location.folder):
        return True
    return location.nests_with(folder) or location.may_be_split_of(folder) or folder_is_gone(folder)
