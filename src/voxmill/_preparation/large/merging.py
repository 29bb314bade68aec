"""The last stage for sections: numbering their speakers, merging their statistics, committing."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.out_of_core import KeyTable
from voxmill._base.split_names import training_splits
from voxmill._corpus.corpus import COLUMNS, Corpus, common_schema, conformed, with_column
from voxmill._preparation.commit import identity_of
from voxmill._preparation.fit import Speakers, fit_speakers, statistics_table
from voxmill._preparation.large.sections import ROWS, Sections
from voxmill._preparation.large.summaries import (
    VOICE_COLUMNS,
    Draft,
    Voice,
    VoiceCells,
    voice_numbers,
)
from voxmill._preparation.report import warn_of_gone
from voxmill._preparation.scan import PreviousVersion
from voxmill._preparation.sources import hashes_of
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import numbers
from voxmill._store.manifest import INDEX, LOCATIONS, FeatureEntry, TableFile
from voxmill._store.snapshot import Snapshot
from voxmill._store.statistics import merge
from voxmill._store.table_writer import read_file, write_file


def measured_splits(drafts: list[Draft], settings: Settings) -> set[str | None]:
    """Return the splits that statistics cover: by default those for training, if there are any."""
    every = [split for draft in drafts for split, _ in draft.summary.moments]
    return set((settings.corpus.statistics == "train" and training_splits(every)) or every)


class Voices:
    """The voices of all the sections, which are given their speakers' names and ids."""

    def __init__(
        self, drafts: list[Draft], corpus: Corpus, previous: PreviousVersion, settings: Settings
    ) -> None:
        self._settings, self._measured = settings, measured_splits(drafts, settings)
        merged: dict[VoiceCells, Voice] = {}
        for voice in chain.from_iterable(draft.summary.each_voice() for draft in drafts):
            merged[voice.cells] = (
                _merged([merged[voice.cells], voice]) if voice.cells in merged else voice
            )
        self._voices = list(merged.values())
        self._numbers = {cells: at for at, cells in enumerate(merged)}
        rows = [dict(zip(VOICE_COLUMNS, v.cells, strict=True), id=v.first_id) for v in self._voices]
        table = pa.Table.from_pylist(rows, pa.schema(map(COLUMNS.field, ["id", *VOICE_COLUMNS])))
        self.speakers: Speakers = fit_speakers(table, corpus, previous, settings, self._mean_of)

    def numbers_in(self, draft: Draft) -> Array:
        """Return where each of a section's voices is among the rows of `speakers`."""
        return np.array(
            [self._numbers[each.cells] for each in draft.summary.each_voice()], np.int64
        )

    def statistics(self) -> pa.Table | None:
        """Return the table of each speaker's statistics, if any feature is normalised so."""
        if not (names := list(self._voices[0].moments)):
            return None
        by_speaker: dict[int, list[Voice]] = {}
        for speaker, voice in zip(self.speakers.ids.tolist(), self._voices, strict=True):
            by_speaker.setdefault(speaker, []).append(voice)
        merged = {}
        for speaker, own in sorted(
            by_speaker.items()
        ):  # one who is wholly held out is measured too
            merged[speaker] = _merged([each for each in own if each.split in self._measured] or own)
        moments = {n: {speaker: own.moments[n] for speaker, own in merged.items()} for n in names}
        return statistics_table(moments, self._settings)

    def _mean_of(self, feature: str, unnamed: int) -> tuple[float, int]:
        voice = _merged([each for each in self._voices if each.cells[2] == unnamed])
        return voice.moments[feature].statistics((), 0).mean, voice.rows


def _merged(voices: list[Voice]) -> Voice:
    moments = {name: merge([each.moments[name] for each in voices]) for name in voices[0].moments}
    return Voice(voices[0].cells, voices[0].first_id, sum(each.rows for each in voices), moments)


def write_indexes(store: AnyPath, sections: Sections, drafts: list[Draft], voices: Voices) -> None:
    """Write each section's index with its speakers' ids, unless it is in the store like that."""
    scratch, speakers = sections.scratch, voices.speakers
    filled = [(number, draft) for number, draft in enumerate(drafts) if draft.tables[LOCATIONS]]

    def schema_of(number: int, draft: Draft) -> pa.Schema:
        if INDEX in draft.tables:
            return read_file(store, draft.tables[INDEX][0]).schema
        return scratch.schema(INDEX, number)

    schema = common_schema(schema_of(*each) for each in filled)
    for number, draft in filled:
        own = voices.numbers_in(draft)
        names, ids = speakers.rows["speaker"].take(own), speakers.ids[own]
        numbered = fingerprint([names.to_pylist(), digest(ids), str(schema)])
        if INDEX not in draft.tables:
            index = scratch.read(INDEX, number)
        elif draft.summary.numbered != numbered:
            index = pa.concat_tables(read_file(store, file) for file in draft.tables[INDEX])
        else:
            continue
        rows = scratch.read(ROWS, number, VOICE_COLUMNS)
        _, of_rows = voice_numbers(
            rows.take(np.delete(np.arange(len(rows)), draft.summary.left_out))
        )
        index = with_column(index, "speaker", names.take(of_rows))
        index = conformed(with_column(index, "speaker_id", pa.array(ids[of_rows])), schema)
        index, ends = index.combine_chunks(), np.cumsum([f.rows for f in draft.tables[LOCATIONS]])
        blocks = np.split(np.arange(len(index)), ends[:-1])
        draft.tables[INDEX] = [write_file(store, index.take(block)) for block in blocks]
        draft.summary.numbered = numbered
    for draft in drafts:
        draft.tables.setdefault(INDEX, [])


def merged_features(
    store: AnyPath,
    drafts: list[Draft],
    settings: Settings,
    locations: list[TableFile],
    before: Snapshot | None,
) -> dict[str, FeatureEntry]:
    """Describe each feature for the manifest, with the statistics of all the sections."""
    splits = measured_splits(drafts, settings)
    measured = [own for draft in drafts for split, own in draft.summary.moments if split in splits]
    features = {}
    for name, entry in drafts[0].summary.features.items():
        moments = merge([own[name] for own in measured]) if name in measured[0] else None
        entry = msgspec.structs.replace(entry, moments=moments)
        same_as = _same_as(store, name, entry, locations, before)
        features[name] = msgspec.structs.replace(entry, same_as=same_as)
    return features


def _same_as(
    store: AnyPath,
    name: str,
    new: FeatureEntry,
    locations: list[TableFile],
    before: Snapshot | None,
) -> str:
    """Return the previous version's fingerprint of some tokens, if new rules have changed none."""
    if before is None or (old := before.manifest.features.get(name)) is None:
        return ""
    if old.fingerprint == new.fingerprint:
        return old.same_as
    if new.moments is not None or "int" not in old.dtype or before.manifest.is_plain_text:
        return ""
    if before.tables.checksums(name, np.arange(1)) is None:
        return ""
    compared = ["id_hash", f"{name}_checksum"]
    versions = [
        _digests(store, files, compared) for files in (locations, before.manifest.tables[LOCATIONS])
    ]
    return (old.same_as or old.fingerprint) if versions[0] == versions[1] else ""


def identity(
    store: AnyPath, tables: dict[str, list[TableFile]], features: dict[str, FeatureEntry]
) -> str:
    found = _digests(store, tables[LOCATIONS], ["id_hash", *(f"{name}_key" for name in features)])
    speakers = _digests(store, tables[INDEX], ["speaker_id"])["speaker_id"]
    keys = {name: found[f"{name}_key"] for name in features}
    return identity_of(found["id_hash"], speakers, features, keys)


def _digests(store: AnyPath, files: Sequence[TableFile], columns: list[str]) -> dict[str, str]:
    """Return the `digest` that each whole column would have."""
    hashes = {name: xxhash.xxh3_128() for name in columns}
    for file in files:
        table = read_file(store, file)
        for name, running in hashes.items():
            running.update(numbers(table[name]).data)
    return {name: running.hexdigest() for name, running in hashes.items()}


def check_ids(store: AnyPath, tables: dict[str, list[TableFile]], before: Snapshot | None) -> int:
    """See that no two rows have one id, and count the previous version's that are now left out."""

    def pairs() -> Iterator[Array]:
        for block, file in enumerate(tables[LOCATIONS]):
            hashes = numbers(read_file(store, file)["id_hash"])
            yield np.stack(
                [hashes, np.uint64(block + 1 << 32) + np.arange(len(hashes), dtype="u8")], 1
            )

    def id_at(place: Any) -> str:
        block, row = divmod(int(place), 2**32)
        return str(read_file(store, tables[INDEX][block - 1])["id"][row].as_py())

    held = KeyTable(pairs())
    for at in held.repeats():
        if (name := id_at(held.values[at])) == id_at(held.values[at + 1]):
            raise DataError(
                f"Two utterances would have the id {name!r}, which the store gave to one of them "
                "earlier. Give the other another id, or prepare a new store."
            )
    if before is None or before.manifest.is_plain_text:
        return 0
    rejected = (hashes_of(read_file(store, file)["id"]) for file in tables["rejected"])
    left_out = KeyTable(np.stack([each, np.ones_like(each)], 1) for each in rejected)
    removed, gone, examples = 0, 0, list[str]()
    for block, start in enumerate(before.tables.block_starts[:-1].tolist()):
        hashes = numbers(before.tables.file(LOCATIONS, block)["id_hash"])
        lacking = np.flatnonzero(held.find(hashes) == 0)
        lost = lacking[left_out.find(hashes[lacking]) == 0]
        removed, gone = removed + len(lacking), gone + len(lost)
        examples += before.ids(start + lost[:10]) if len(examples) < 10 else []
    warn_of_gone(gone, examples, before.manifest.utterances)
    return removed
