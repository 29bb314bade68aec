"""Naming the speakers whom a corpus leaves unnamed. Those of two corpora are two people."""

import logging
import posixpath
from collections.abc import Iterable
from itertools import chain, count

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
from voxmill._features.base import ScalableFeature
from voxmill._preparation.cautions import PITCH, is_far
from voxmill._preparation.previous import PreviousVersion
from voxmill._preparation.run import Run
from voxmill._recipes.schema import Settings, parse

_Folders = list[tuple[str, str]]  # unnamed speakers, and their corpora's folders


def name_unnamed(
    run: Run, table: pa.Table, settings: Settings, earlier: PreviousVersion
) -> tuple[pa.Table, Settings]:
    """Return the run's good rows with these names, and the settings with whose they are."""
    corpus, rows = run.corpus, run.good_rows()
    numbers = np.array(pc.fill_null(table["unnamed_speaker"], -1))
    given, before = (
        [(name, restore_folder(folder, corpus.homes)) for name, folder in recorded]
        for recorded in (_in_recipe(settings), earlier.unnamed_speakers)
    )
    homes = {n: corpus.homes[n] for n in np.unique(numbers[numbers >= 0]).tolist()}
    if corpus.holds_audio:
        homes = {n: home._replace(folder="") for n, home in homes.items()}
    names = {n: name for n in homes for name, folder in given if folder == homes[n].folder != ""}

    def could_be(number: int, name: str, folders: _Folders) -> bool:
        own = [folder for each, folder in folders if each == name]
        return any(_may_be_one(homes[number], folder) for folder in own) and not _sounds_unlike(
            run, rows[numbers == number], name, settings
        )

    def take(number: int, candidates: Iterable[str]) -> None:
        if number not in names and (free := next((n for n in candidates if n not in used), None)):
            used.add(names.setdefault(number, free))

    # A recipe's speaker is another store's, unless this one is known to have had them.
    used = set(names.values())
    inherited = {name for name, folder in given if not folder or (name, folder) not in before}
    for number, name in _last_names(table, numbers, earlier):
        take(number, (n for n in [name] if n not in inherited or could_be(number, n, given)))
    for number, home in homes.items():
        take(number, (n for n, folder in before if folder == home.folder and n not in inherited))
    known = given + [pair for pair in before if pair[0] not in inherited]
    for number, home in homes.items():
        alike = sorted(known, key=lambda pair: _label(pair[1]) != _label(home.folder))
        take(number, (name for name, _ in alike if could_be(number, name, known)))
    taken = {name for name, _ in known}
    for number, home in homes.items():
        if number not in names:
            others = {*earlier.speakers, *settings.speakers, *table["speaker"].unique().to_pylist()}
            stem = "-".join(filter(None, [UNNAMED_SPEAKER, _label(home.folder)]))
            numbered = chain([UNNAMED_SPEAKER, stem], (f"{stem}-{n}" for n in count(2)))
            take(number, (n for n in numbered if n not in taken | (others - {UNNAMED_SPEAKER})))
            _tell(names[number], home)

    if used - {UNNAMED_SPEAKER}:
        each = pa.array(map(names.get, range(len(corpus.homes))), pa.large_string())
        named = pc.coalesce(each.take(table["unnamed_speaker"]), table["speaker"])
        table = with_column(table, "speaker", named)
    folders = [*given, *((name, homes[number].folder) for number, name in names.items())]
    folders += [pair for pair in before if pair[0] not in {name for name, _ in folders}]
    return table, _with_folders(settings, folders) if corpus.has_audio else settings


def with_heir(table: pa.Table, earlier: PreviousVersion) -> dict[str, int]:
    """Return the earlier speakers. The unnamed one takes any name that the corpus gives them."""
    speakers = dict(earlier.speakers)
    if UNNAMED_SPEAKER not in speakers or table["unnamed_speaker"].null_count < len(table):
        return speakers
    encoded = table["speaker"].combine_chunks().dictionary_encode()
    heirs = _last_names(table, encoded.indices.to_numpy(), earlier)
    heir = next((encoded.dictionary[n].as_py() for n, was in heirs if was == UNNAMED_SPEAKER), None)
    if heir and heir not in speakers and table["speaker_id"].null_count == len(table):
        speakers[heir] = speakers.pop(UNNAMED_SPEAKER)
    return speakers


def _in_recipe(settings: Settings) -> _Folders:
    """Return the unnamed speakers whom a recipe has an id or figures for."""
    if settings.corpus.unnamed_speakers:
        return list(settings.corpus.unnamed_speakers)
    scaled = (
        f.speaker_scalings() for f in settings.features.values() if isinstance(f, ScalableFeature)
    )
    return [(UNNAMED_SPEAKER, "")] * (UNNAMED_SPEAKER in chain(settings.speakers, *scaled))


def _last_names(table: pa.Table, numbers: Array, earlier: PreviousVersion) -> list[tuple[int, str]]:
    """Pair the rows' numbers with the unnamed speakers that they had, the commonest first."""
    if earlier.snapshot is None or "locations" not in earlier.snapshot.manifest.tables:
        return []
    index, rows = earlier.snapshot.table("index"), np.flatnonzero(numbers >= 0)
    places = pc.index_in(table["id"].take(rows), index["id"].combine_chunks())
    pairs = pa.table({"number": numbers[rows], "name": index["speaker"].take(places)})
    counts = pairs.group_by(["number", "name"]).aggregate([([], "count_all")]).to_pylist()
    unnamed = {name for name, _ in earlier.unnamed_speakers}
    found = [(-c["count_all"], c["number"], c["name"]) for c in counts if c["name"] in unnamed]
    return [(number, name) for _, number, name in sorted(found)]


def _may_be_one(home: CorpusLocation, folder: str) -> bool:
    """Say whether a corpus could be the one that was in a folder: a part of it, moved or copied."""
    if not home.folder or not folder or _label(folder) == _label(home.folder):
        return True
    return home.nests_with(folder) or home.may_be_split_of(folder) or folder_is_gone(folder)


def _sounds_unlike(run: Run, rows: Array, name: str, settings: Settings) -> bool:
    """Say whether these rows' pitch rules out the speaker whose figures the recipe has."""
    for key, shard_index in run.shard_indexes.items():
        feature = settings.features[key]
        if isinstance(feature, PITCH) and (scaling := feature.speaker_scalings().get(name)):
            found = shard_index.moments(shard_index.find(run.keys(key, rows))).statistics((), 0)
            if is_far(found.mean, scaling, len(rows), least=1):
                return True
    return False


def _label(folder: str) -> str:
    return posixpath.basename(folder)


def _tell(name: str, home: CorpusLocation) -> None:
    if name != UNNAMED_SPEAKER:
        logging.getLogger("voxmill").info(
            f"The unnamed speaker of {home.folder or 'these rows'} is not that of another corpus, "
            f"and is called {name}. To make two into one, give both a name in a column `speaker`."
        )


def _with_folders(settings: Settings, folders: _Folders) -> Settings:
    pairs = tuple(dict.fromkeys((name, anonymise_folder(folder)) for name, folder in folders))
    tree = settings.tree()
    tree["corpus"]["unnamed_speakers"] = pairs or None
    return parse(tree)
