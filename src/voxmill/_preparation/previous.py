"""What a store's previous version passes on to the next, as far as it is intact."""

from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._preparation.ids import clips_of_index
from voxmill._preparation.splits import with_draw_of_index
from voxmill._recipes.recipe import Recipe
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import intact_copy
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import FILES, TABLES, FeatureEntry, Manifest, read_manifest
from voxmill._store.snapshot import Snapshot
from voxmill._store.versions import list_versions

OWN_SPEAKERS = "own_speakers"  # the table of speakers as it was, while a recipe gives other ids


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

    def shard_names(self) -> set[str]:
        return {name for _, name, _ in self.snapshot.shards()} if self.snapshot else set()


def last_version(folder: AnyPath) -> PreviousVersion:
    manifest = _last_manifest(folder)
    previous = PreviousVersion(manifest)
    if manifest is None:
        return previous
    snapshot = Snapshot(folder, manifest)
    with suppress(DataError):
        snapshot.small_files()  # which checks their names
        intact = {n for n, file in manifest.tables.items() if intact_copy(folder / TABLES, file)}
        if "speakers" not in intact:  # ids must not change, and the index has those in use
            index = snapshot.table("index").to_pydict() if "index" in intact else {}
            pairs = zip(index.get("speaker", ()), index.get("speaker_id", ()), strict=True)
            snapshot.speakers = dict(pairs)
        previous.speakers = snapshot.speakers
        for name in intact & {"speakers", OWN_SPEAKERS}:
            previous.speaker_tables[name] = snapshot.table(name)
        if CLIPS in intact:
            previous.clips = snapshot.table(CLIPS)
        elif {"index", "rejected"} <= intact and not manifest.is_plain_text:
            previous.clips = with_draw_of_index(clips_of_index(snapshot), snapshot)
        if len(intact) == len(manifest.tables):
            previous.snapshot = snapshot
        if all(intact_copy(folder / FILES, file) for file in manifest.files.values()):
            previous.recipe = snapshot.recipe
    return previous


def _last_manifest(folder: AnyPath) -> Manifest | None:
    """Return the manifest, or if that is lost its latest copy."""
    with suppress(DataError):
        return read_manifest(folder)
    copies = [each.manifest for each in list_versions(folder) if each.manifest]
    return copies[-1] if copies else None
