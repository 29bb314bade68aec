"""What is kept of a section once it is computed: its tables, and a summary of its rows.

The summary stays in the hash cache. With it, a later run takes over a section that has not changed
without looking at its rows.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.hashing import digest
from voxmill._corpus.repeats import groups_of
from voxmill._preparation.compute import Computed
from voxmill._preparation.fit import moments_by_speaker
from voxmill._preparation.scan import PreviousVersion
from voxmill._preparation.sources import FileStates
from voxmill._preparation.text_rows import Cells
from voxmill._storage.folders import list_files
from voxmill._store.hash_cache import Records
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import FEATURES, INDEX, LOCATIONS, SHARDS, FeatureEntry, Section
from voxmill._store.statistics import Moments
from voxmill._store.table_writer import TableFiles, read_file
from voxmill._store.writer import StoreWriter

SECTIONS = "sections"  # the folder of summaries, in the hash cache
VOICE_COLUMNS = ["speaker", "speaker_id", "unnamed_speaker", "split"]
VoiceCells = tuple[str, int | None, int | None, str | None]  # of those
ONE_FILE_EACH = ("rejected", "notices", CLIPS)  # the tables in which a section has one file


class Voice(msgspec.Struct, array_like=True, gc=False):
    """The good rows of a section that have one speaker and one split."""

    cells: VoiceCells
    first_id: str
    rows: int
    moments: dict[str, Moments]  # of the features that are normalised by speaker

    @property
    def split(self) -> str | None:
        return self.cells[3]


class Summary(msgspec.Struct):
    """What the store as a whole needs to know of a section."""

    fitted: str  # a hash of the recipe with all that was fitted
    features: dict[str, FeatureEntry]
    # Each split's moments, by feature. Only the whole corpus shows which splits are for training.
    moments: list[tuple[str | None, dict[str, Moments]]]
    samples: int
    left_out: list[int]
    left_out_early: list[int]  # before the fit, which so learns nothing from them
    voices: msgspec.Raw
    stamps: str  # the name of its file of those
    files: msgspec.Raw  # the names of its sources
    states: str  # of those files
    numbered: str = ""  # a hash of the speakers and the columns that its index was written with

    def each_voice(self) -> list[Voice]:
        return msgspec.msgpack.decode(self.voices, type=list[Voice])


@dataclass
class Draft:
    """A section whose files are in the store. Its index may wait for the speakers' ids."""

    key: str  # of its rows and their sources, or "" if a later run must look at them again
    summary: Summary
    tables: TableFiles


def voice_numbers(rows: pa.Table) -> tuple[Array, Array]:
    """Return the first row of each voice, and each row's voice."""
    firsts, numbers = np.unique(groups_of(rows, VOICE_COLUMNS), return_inverse=True)
    return firsts, numbers


def summarise(
    computed: Computed, fitted: str, left_out_early: list[int], files: list[str], states: str
) -> Summary:
    """Measure a section's good rows."""
    rows, table, indexes = computed.good_rows(), computed.good_table(), computed.shard_indexes
    features = {
        name: FeatureEntry(own.fingerprint, own.dtype, own.shape, None, own.encoding)
        for name, own in ((name, index.directory) for name, index in indexes.items())
    }
    measured = [name for name, index in indexes.items() if index.directory.has_statistics]
    moments = [
        (
            split,
            {name: indexes[name].moments(computed.entries(name, rows[own])) for name in measured},
        )
        for split, own in Cells(table["split"]).groups(np.arange(len(rows))).items()
    ]
    stamps = computed.sources.hash_cache.save_stamps(computed.sources.stamped_hashes())
    return Summary(
        fitted,
        features,
        moments,
        samples=int(computed.samples(rows).sum()),
        left_out=sorted(computed.problems),
        left_out_early=left_out_early,
        voices=msgspec.Raw(msgspec.msgpack.encode(_voices(computed, table))),
        stamps=stamps,
        files=msgspec.Raw(msgspec.msgpack.encode(files)),
        states=states,
    )


def _voices(computed: Computed, table: pa.Table) -> list[Voice]:
    if not len(table):
        return []
    firsts, numbers = voice_numbers(table)
    rows, scalable = computed.good_rows(), computed.settings.scalable
    moments = {
        name: moments_by_speaker(index, computed.keys(name, rows), numbers)
        for name, index in computed.shard_indexes.items()
        if name in scalable and scalable[name].by_speaker
    }
    cells = zip(*table.select(VOICE_COLUMNS).take(firsts).to_pydict().values(), strict=True)
    ids, counts = table["id"].take(firsts).to_pylist(), np.bincount(numbers).tolist()
    return [
        Voice(own, ids[at], counts[at], {name: moments[name][at] for name in moments})
        for at, own in enumerate(cells)
    ]


class PastSections:
    """The sections of a store's previous version, as far as they can be taken over."""

    def __init__(self, writer: StoreWriter, previous: PreviousVersion) -> None:
        self._writer, self._records = writer, Records(writer.folder, SECTIONS)
        self._listing = cache(lambda directory: list_files(writer.folder / FEATURES / directory))
        self._sections: dict[str, tuple[Section, TableFiles]] = {}
        self.keys: list[str] = []
        if previous.snapshot and (manifest := previous.snapshot.manifest).sections:
            runs = zip(manifest.sections, manifest.blocks_by_section(), strict=True)
            for at, (section, blocks) in enumerate(runs):
                own = slice(blocks.start, blocks.stop)
                tables = {name: manifest.tables[name][own] for name in (INDEX, LOCATIONS, SHARDS)}
                tables |= {name: [manifest.tables[name][at]] for name in ONE_FILE_EACH}
                self._sections[section.key] = section, tables
                self.keys.append(section.key)

    def draft(self, key: str) -> Draft | None:
        """Return the section that has a key, if its summary and its shards are as they were."""
        if not key or key not in self._sections:
            return None
        section, tables = self._sections[key]
        with suppress(msgspec.DecodeError, DataError):
            if (data := self._records.get(section.summary)) and self._has_shards(tables):
                return Draft(key, msgspec.msgpack.decode(data, type=Summary), dict(tables))
        return None

    def all_stand(self, states: FileStates) -> bool:
        """Say whether every section can be taken over, and has its sources as they were."""
        for draft in map(self.draft, self.keys):
            if draft is None:
                return False
            files = msgspec.msgpack.decode(draft.summary.files, type=list[str])
            if states.of_all(files) != draft.summary.states:
                return False
        return bool(self.keys)

    def save(self, drafts: Iterable[Draft]) -> Iterator[Section]:
        """Keep the summaries, and yield what the manifest says of each section."""
        for draft in drafts:
            name = digest(data := msgspec.msgpack.encode(draft.summary))
            if self._records.get(name) is None:
                self._records.put(name, data)
            yield Section(len(draft.tables[INDEX]), draft.key, name)

    def keep_only(self, sections: Iterable[Section]) -> None:
        self._records.keep_only(section.summary for section in sections)

    def _has_shards(self, tables: TableFiles) -> bool:
        for file in tables[SHARDS]:
            for shard in read_file(self._writer.folder, file).to_pylist():
                directory, name = shard["fingerprint"], shard["name"]
                info = self._listing(directory).get(name)
                if info is None or info.size != shard["size"]:
                    return False
                if not self._writer.hash_cache.is_unchanged(f"{FEATURES}/{directory}/{name}", info):
                    return False
        return True
