"""What a store's last version has to pass on, as far as it is sound."""

from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from voxmill._base.errors import DataError
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._preparation.ids import clips_of_index
from voxmill._preparation.speakers import OWN_SPEAKERS
from voxmill._preparation.splits import with_draw_of_index
from voxmill._recipes.recipe import Recipe
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import intact_copy
from voxmill._store.known_clips import CLIPS
from voxmill._store.manifest import FILES, TABLES, Manifest, read_manifest
from voxmill._store.snapshot import Snapshot
from voxmill._store.versions import list_versions


@dataclass
class PreviousVersion:
    manifest: Manifest | None = None
    snapshot: Snapshot | None = None  # if all its tables are sound
    speakers: dict[str, int] = field(default_factory=dict)
    recipe: Recipe | None = None
    sound: dict[str, pa.Table] = field(default_factory=dict)  # its sound tables of who is who
    clips: pa.Table | None = None  # the known clips

    @property
    def unnamed_speakers(self) -> list[tuple[str, str]]:
        """Their names, and their corpora's folders where those are known."""
        corpus = self.manifest.recipe["corpus"] if self.manifest else {}
        listed = [(name, folder) for name, folder in corpus.get("unnamed_speakers") or ()]
        return listed or [(UNNAMED_SPEAKER, "")] * (UNNAMED_SPEAKER in self.speakers)

    @property
    def shards(self) -> set[str]:
        return {name for _, name, _ in self.snapshot.shards()} if self.snapshot else set()


def last_version(folder: AnyPath) -> PreviousVersion:
    manifest = _last_manifest(folder)
    if manifest is None:
        return PreviousVersion()

    snapshot, earlier = Snapshot(folder, manifest), PreviousVersion(manifest)
    with suppress(DataError):
        snapshot.small_files()  # which checks their names
        sound = {
            name for name, file in manifest.tables.items() if intact_copy(folder / TABLES, file)
        }
        if "speakers" not in sound:  # ids must not change, and the index has those in use
            index = snapshot.table("index").to_pydict() if "index" in sound else {}
            pairs = zip(index.get("speaker", ()), index.get("speaker_id", ()), strict=True)
            snapshot.speakers = dict(pairs)
        earlier.speakers = snapshot.speakers
        earlier.sound = {n: snapshot.table(n) for n in sound & {"speakers", OWN_SPEAKERS}}
        if CLIPS in sound:
            earlier.clips = snapshot.table(CLIPS)
        elif {"index", "rejected"} <= sound and "locations" in manifest.tables:
            earlier.clips = with_draw_of_index(clips_of_index(snapshot), snapshot)
        earlier.snapshot = snapshot if len(sound) == len(manifest.tables) else None
        if all(intact_copy(folder / FILES, file) for file in manifest.files.values()):
            earlier.recipe = snapshot.recipe
    return earlier


def _last_manifest(folder: AnyPath) -> Manifest | None:
    """Return the manifest, or if that is lost its latest copy."""
    with suppress(DataError):
        return read_manifest(folder)
    copies = [each.manifest for each in list_versions(folder) if each.manifest]
    return copies[-1] if copies else None
