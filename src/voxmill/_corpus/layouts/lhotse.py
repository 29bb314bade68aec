"""Lhotse's manifests, and its Shar, in which tar files beside the cuts hold their audio."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from weakref import WeakKeyDictionary

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import split_named
from voxmill._corpus.corpus import CorpusPart, Row, columns_of, to_table
from voxmill._corpus.json_files import JSON_NAME, first_keys, read_objects
from voxmill._corpus.layouts.base import MOST_LISTS, Layout, Precedence
from voxmill._corpus.lhotse_cuts import (
    CHOSEN_ROLES,
    STICKS_OUT,
    cut_rows,
    recording_row,
    supervision_row,
)
from voxmill._corpus.lhotse_repeats import Repeats
from voxmill._corpus.locate import Search
from voxmill._corpus.roles import NO_COLUMN
from voxmill._corpus.tar_files import Member, read_tar, warn_of_unlisted
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel, why_unreadable
from voxmill._storage.text_files import read_start

_KINDS = ("cuts", "supervisions", "recordings")  # the one that says most comes first
_NOT_OF_ONE_CLIP = re.compile("|".join([*_KINDS, r"\.jsonl"]))
_SHAR_LIST = re.compile(r"([^.]+)(.*)\.jsonl(?:\.gz)?")  # a field, and the shard's suffix
_IN_SHAR = re.compile(r'type":\s*"shar"')
_NUMBER = re.compile("[0-9]+")
_Recordings = dict[str, Row | None]  # by id, with None for an id that different ones have


@dataclass
class _Memory:
    """What one reading of a corpus has seen, since manifests share supervisions and recordings."""

    repeats: Repeats = field(default_factory=Repeats)
    manifests: dict[AnyPath, list[AnyPath]] = field(
        default_factory=dict
    )  # of recordings, by folder
    recordings: dict[tuple[AnyPath, ...], _Recordings] = field(default_factory=dict)


_memories: WeakKeyDictionary[object, _Memory] = WeakKeyDictionary()


def _memory(search: Search) -> _Memory:
    return _memories.setdefault(search.folders, _Memory())  # which last as long as a reading


class Lhotse(Layout):
    """Cuts, or recordings with their supervisions. Each supervision is a row."""

    precedence = Precedence.FORMAT

    def fits(self, file: AnyPath) -> bool:
        return _kind(file) is not None

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """Large splits are often in pieces, in a folder such as XL_split beside the small ones."""
        kinds = {path: _kind(path) for path in _json_files(folder, search)}
        best = [kind for kind in _KINDS if kind in kinds.values()][:1]
        for name in search.folders[folder].folders if best else ():
            if "split" in name or "shard" in name:
                kinds |= {path: _kind(path) for path in _json_files(folder / name, search)}
        paths = [path for path, kind in kinds.items() if kind in best]
        splits = {split_named(path.name) for path in paths}
        if None not in splits:  # some splits may not have been made into cuts
            rest = (path for path, kind in kinds.items() if kind == "supervisions")
            paths += [path for path in rest if split_named(path.name) not in (None, *splits)]
        return paths

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        kind = _kind(path)
        if kind == "recordings" and (supervisions := _twin(path, kind, "supervisions")):
            return self.read(supervisions, search)
        find_recording = _recording_finder(path, search) if kind == "supervisions" else None

        def rows_of(entry: Row) -> Iterable[Row]:
            if find_recording:
                return [supervision_row(entry, find_recording(entry["recording_id"]), search)]
            if kind == "recordings":
                return [recording_row(entry, search)]
            return cut_rows(entry, search)

        return _part(list(_rows(path, path.name, rows_of, search)), {path.name: path}, search)


class Shar(Layout):
    """Shards of cuts, each with a tar file of their audio, and a file for each other field."""

    covers = ("lhotse", "webdataset", "manifest")
    is_sharded = True

    def fits(self, file: AnyPath) -> bool:
        match = _SHAR_LIST.fullmatch(file.name)
        if not match or match[1] != "cuts":
            return False
        has_audio = file.with_name(f"recording{match[2]}.tar").is_file()
        return has_audio or bool(_IN_SHAR.search(read_start(file)))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        names = [name for name in search.folders[folder].files if name.startswith("cuts")]
        return [folder] if any(self.fits(folder / name) for name in names) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        folder = path if path.is_dir() else path.parent
        shards: dict[str, dict[str, AnyPath]] = defaultdict(dict)  # lists, by suffix and field
        for name in search.folders[folder].files:
            if (match := _SHAR_LIST.fullmatch(name)) and folder / name not in search.unreadable:
                shards[match[2]][match[1]] = folder / name
            elif name.startswith("recording.") and name.endswith(".tar"):
                shards[name[len("recording") : -len(".tar")]]["recording"] = folder / name
        wanted = [each for each in shards.values() if path in (folder, each.get("cuts"))]
        wanted = [each for each in wanted if each.keys() & {"cuts", "recording"}]
        cuts = {search.name_of(each["cuts"]): each["cuts"] for each in wanted if "cuts" in each}
        if not cuts:
            raise DataError(f"{path} is not a Shar's cuts, such as cuts.000000.jsonl.gz. Check it.")
        rows, unused = [], []
        for own, spare in in_parallel(lambda shard: _read_shard(shard, search), wanted, folder):
            rows += own
            unused += spare
        warn_of_unlisted(unused, folder, "cut")
        whole = {(row["id"], row.get("recording")) for row in rows if "problem" not in row}
        rows = [
            row
            for row in rows
            if row.get("problem") != STICKS_OUT or (row["id"], row["recording"]) not in whole
        ]
        return _part(rows, cuts, search)


def _read_shard(files: dict[str, AnyPath], search: Search) -> tuple[list[Row], list[Member]]:
    """Return the rows of one shard of a Shar, and the clips that none of its cuts has."""
    members, damage = read_tar(files["recording"]) if "recording" in files else ([], None)
    clips: dict[str, deque[Member]] = defaultdict(deque)  # in order, since an id may come again
    for member in members:
        name, _, ending = member.name.rpartition(".")
        if ending not in ("json", "nometa"):
            clips[name].append(member)
    custom: dict[str, dict[str, deque[Row]]] = {}
    for name in sorted(files.keys() - {"cuts", "recording"}):
        for line, entry in read_objects(files[name], search.encoding):
            if isinstance(entry, str):
                raise DataError(f"{files[name]}, line {line}: {entry}.")
            own = custom.setdefault(str(entry.pop("cut_id", None)), {})
            own.setdefault(name, deque()).append(entry)

    def rows_of(cut: Row) -> Iterable[Row]:
        for waiting in filter(None, custom.get(cut["id"], {}).values()):
            cut["custom"] = (cut.get("custom") or {}) | waiting.popleft()
        if clips.get(cut["id"]):
            member = clips[cut["id"]].popleft()
            if member.name.endswith(".nodata"):
                raise DataError("it has no recording. Export cuts that have one")
            return cut_rows(cut, search, member)
        if "recording" in files:
            raise DataError(damage or f"its audio is not in {files['recording'].name}. Restore it")
        if "recording" in cut and cut["recording"]["sources"][0]["type"] == "shar":
            raise DataError("the recording tar of its shard is missing. Fetch it")
        return cut_rows(cut, search)

    rows = []
    if "cuts" in files:
        rows = list(_rows(files["cuts"], search.name_of(files["cuts"]), rows_of, search))
    return rows, [member for spare in clips.values() for member in spare if member.size]


def _rows(
    path: AnyPath, origin: str, rows_of: Callable[[Row], Iterable[Row]], search: Search
) -> Iterator[Row]:
    for line, entry in read_objects(path, search.encoding):
        place = {"id": f"{path.name}:{line}", "origin": origin, "line": line}
        try:
            if isinstance(entry, str):
                raise DataError(entry)
            place["id"] = str(entry["id"])
            yield from [place | row for row in rows_of(entry)]
        except DataError as error:
            yield place | {"problem": str(error)}
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            yield place | {"problem": f"it is not as Lhotse writes it ({error!r}). Write it again"}


def _part(rows: list[Row], manifests: dict[str, AnyPath], search: Search) -> CorpusPart:
    """Make the part for the rows of some manifests in one folder, which are given by origin."""
    manifest = next(iter(manifests.values()))
    if role := min(search.roles.headers.keys() - set(CHOSEN_ROLES), default=""):
        raise UsageError(
            f"Lhotse itself gives the {role} in {manifest}. Leave out --column {role}."
        )
    columns = columns_of(rows)
    seconds = columns.pop("seconds", [])
    in_shar = "audio_member" in columns
    understood = {"audio": "the recording tar" if in_shar else "each recording's source"}
    for role in CHOSEN_ROLES:
        name = search.roles.headers.get(role)
        if any(columns.get(role, ())):
            understood[role] = (
                f"the field {name!r}" if name else f"each supervision's or cut's {role}"
            )
        elif name not in (None, NO_COLUMN) and any(columns["audio_file"]):
            raise UsageError(f"No supervision or cut in {manifest} has {name!r}. Check the name.")
    understood.pop("language", None)
    if "audio_start" in columns:
        understood["times"] = "each start and duration"
    splits = {origin: search.split_of(file) for origin, file in manifests.items()}
    if "split" not in understood and any(splits.values()):
        columns["split"] = [splits[row["origin"]] for row in rows]
        understood["split"] = "its name or folder"
    if in_shar:
        part = CorpusPart(manifest.parent, to_table(columns), understood=understood)
    else:
        part = search.locate(columns, manifest, understood)
    return _memory(search).repeats.leave_out(part, rows, seconds)


def _kind(path: AnyPath) -> str | None:
    keys = first_keys(path)
    if keys & {"supervisions", "tracks"} or {"sources", "recording"} <= keys:
        return "cuts"
    if "sources" in keys and keys & {"sampling_rate", "source"}:
        return "recordings"
    if keys & {"storage_type", "audio_filepath"}:  # a manifest of features, or NeMo's
        return None
    return "supervisions" if {"recording_id", "start", "duration", "id"} <= keys else None


def _json_files(folder: AnyPath, search: Search) -> list[AnyPath]:
    """Return the files that may be manifests. Of very many, most are each about one clip."""
    listing = search.folders[folder]
    names = [n for n in listing.files if JSON_NAME.search(n) and not listing.is_sidecar(n)]
    return [folder / n for n in names if len(names) <= MOST_LISTS or _NOT_OF_ONE_CLIP.search(n)]


def _twin(path: AnyPath, kind: str, other: str) -> AnyPath | None:
    """Return the other kind's manifest. A broken link counts, so that reading it says so."""
    twin = path.with_name(path.name.replace(kind, other))
    return twin if twin != path and (os.path.lexists(twin) or twin.is_file()) else None


def _recording_finder(supervisions: AnyPath, search: Search) -> Callable[[str], Row]:
    """Look for a recording in the manifest of the same name, and only then in others."""
    others = cache(lambda: _recordings_beside(supervisions, search))
    twin = _twin(supervisions, "supervisions", "recordings")
    own = _recordings([twin], search) if twin else others()

    def find(name: str) -> Row:
        found = own if name in own else others()
        if name not in found:
            raise DataError(f"no manifest beside it has its recording {name!r}. Add one")
        if (recording := found[name]) is None:
            raise DataError(f"different recordings have the id {name!r}. Rename one")
        return recording

    return find


def _recordings_beside(supervisions: AnyPath, search: Search) -> _Recordings:
    """Return the recordings of all shards with the supervisions' name, or else of every name."""
    memory, folder = _memory(search), supervisions.parent
    if folder not in memory.manifests:
        found = _json_files(folder, search)
        memory.manifests[folder] = [
            f for f in found if _kind(f) == "recordings" or why_unreadable(f)
        ]
    name = _NUMBER.sub("", supervisions.name.replace("supervisions", "recordings"))
    shards = [file for file in memory.manifests[folder] if _NUMBER.sub("", file.name) == name]
    files = tuple(shards or memory.manifests[folder])
    if files not in memory.recordings:
        memory.recordings[files] = _recordings(files, search)
    return memory.recordings[files]


def _recordings(files: Iterable[AnyPath], search: Search) -> _Recordings:
    found: _Recordings = {}
    for file in files:
        for _, entry in read_objects(file, search.encoding):
            if isinstance(entry, dict) and found.setdefault(str(entry.get("id")), entry) != entry:
                found[str(entry.get("id"))] = None
    return found
