"""Tar files of clips: WebDataset's shards, and NeMo's tarred sets."""

import logging
import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from voxmill._corpus.audio_names import is_audio_name
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import Columns, CorpusPart, columns_of, to_table
from voxmill._corpus.embedded import interpret_held, untouched
from voxmill._corpus.json_files import JSON_NAME, Entry, first_keys, read_objects
from voxmill._corpus.layouts.base import Layout, Precedence, choose_lists
from voxmill._corpus.layouts.manifests import SKIP_KEY, warn_of_skipped
from voxmill._corpus.locate import Search
from voxmill._corpus.records import records_of
from voxmill._corpus.tar_files import Member, read_tar, warn_of_unlisted
from voxmill._corpus.tar_samples import (
    Sample,
    are_cut_already,
    is_readable,
    records_of_samples,
    samples_of,
    split_key,
)
from voxmill._storage.folders import may_hold_data
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel

_SHARDED = "sharded_manifests"
_NEMO_TAR = re.compile(r"audio.*_[0-9]+\.tar")
_SHARD_MANIFEST = re.compile(r"manifest.*_([0-9]+)\.jsonl?(?:\.gz)?")
_WHOLE_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_([0-9]+))?\.json(?:\.gz)?")
_LATER_USE = re.compile(r"-sub[0-9]+(?=(\.\w+)?\Z)")  # NeMo's mark on a member's further rows
_log = logging.getLogger("voxmill")


class WebDataset(Layout):
    """Tar files in which a clip and its other fields share a key. They are read where they lie."""

    file_names = r".*\.(tar|tar\.gz|tgz)"
    precedence = Precedence.FORMAT
    is_sharded = reads_one_file = holds_audio = True

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """One gzipped archive beside other things is a download that has been unpacked."""
        listing = search.folders[folder]
        paths = super().find(folder, search)
        is_download = len(paths) == 1 and paths[0].suffix.lower() != ".tar"
        return [] if is_download and (listing.folders or listing.audio) else paths

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        chosen = search.roles.headers
        members, damage = read_tar(path, lambda name: is_readable(name, chosen))
        found = samples_of(path, members, chosen)
        samples = [each for each in found if each.audio]
        clips = [each.audio for each in samples if each.audio]
        records, headers = records_of_samples(path, samples, chosen, search.encoding)
        records.columns["audio_filepath"] = _clip_names(samples, "audio" in chosen)
        roles = replace(search.roles, headers=headers, finds_text=False)
        untimed = untouched(records)
        columns = interpret_held(records, range(len(clips)), roles)
        if "audio_start" in columns and are_cut_already(path, clips, columns):
            records = untimed
            columns = interpret(records, spans=False, has_audio=True, roles=roles)
        for at, (sample, name) in enumerate(zip(samples, columns["id"], strict=True)):
            if name.isdigit() or name == posixpath.basename(sample.key):  # these may restart
                columns["id_is_file_name"][at] = True
        columns |= columns_of(clip.columns for clip in clips) | {"id": columns["id"]}
        columns["line"] = [None] * len(clips)
        understood = records.understood | {"audio": "each sample's audio field"}
        if "split" not in columns and (split := search.split_of(path)):
            columns["split"], understood["split"] = [split] * len(clips), "its name or folder"
        lost = [(path.name, damage)] if damage else _without_audio(found)
        for name, values in columns.items():
            rows = ({"id": key, "origin": path.name, "problem": why} for key, why in lost)
            columns[name] = [*values, *(row.get(name) for row in rows)]
        return CorpusPart(path.parent, to_table(columns), understood=understood)


def _clip_names(samples: list[Sample], is_chosen: bool) -> list[str]:
    """Return the names that give ids: the keys if any field has a name, and else the clips' own."""
    clips = [each.audio.name for each in samples if each.audio]
    has_one_field = len({split_key(name)[1].rpartition(".")[0] for name in clips}) == 1
    has_names = any("." in name for each in samples for name in each.fields)
    is_keyed = is_chosen or (has_one_field and has_names)
    uses: Counter[str] = Counter()
    names = []
    for sample, clip in zip(samples, clips, strict=True):
        stem, ending = posixpath.splitext(clip)
        uses[clip] += 1
        again = f"~{uses[clip]}" if uses[clip] > 1 else ""
        ending = ending if is_audio_name(clip) else ".wav"
        names.append(f"{sample.key if is_keyed else stem}{again}{ending}")
    return names


def _without_audio(samples: list[Sample]) -> list[tuple[str, str]]:
    """Return the key and the problem of each sample that is like the others, but has no clip."""
    usual = {frozenset(each.fields) for each in samples if each.audio}
    return [
        (each.key, f"the sample {each.key} has no audio. Add it, or remove the sample")
        for each in samples
        if not each.audio and frozenset(each.fields) in usual
        if may_hold_data(posixpath.basename(each.key))
    ]


class NemoTarred(Layout):
    """Tar files of clips alone, with one manifest of them all or one for each."""

    covers = ("webdataset", "manifest")
    is_sharded = True

    def fits(self, file: AnyPath) -> bool:
        return bool(JSON_NAME.search(file.name)) and _lists_members(file, Search(file))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        is_inner = folder.name == _SHARDED and folder != search.top
        return [folder] if not is_inner and _manifests(folder, search) else []

    def list_of_lines(self, path: AnyPath, search: Search) -> AnyPath | None:
        """Without `shard_id`, each excerpt would have to list every tar file."""
        manifests = _manifests(path, search) if path.is_dir() else [path]
        return (
            manifests[0] if len(manifests) == 1 and "shard_id" in first_keys(manifests[0]) else None
        )

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        is_folder = path.is_dir()
        manifests = _newest(_manifests(path, search), search) if is_folder else [path]
        folder = _tar_folder(path if is_folder else path.parent)
        shards = _Shards(folder, _tars(folder, search))
        if is_folder and not search.excerpt:
            shards.open_all()
        entries: list[Entry] = []
        places = []
        skipped = 0
        key = search.roles.headers.get("audio", "audio_filepath")
        for manifest in manifests:
            own = _SHARD_MANIFEST.fullmatch(manifest.name) if manifest.parent != folder else None
            place = {"origin": search.name_of(manifest), "split": search.split_of(manifest)}
            for line, entry in read_objects(manifest, search.encoding, search.excerpt):
                where: dict[str, Any] = {}
                if isinstance(entry, dict):
                    name = str(entry.get(key) or "")
                    try:
                        member = shards.take(name, entry.pop("shard_id", own and own[1]))
                        where = member.columns
                        entry[key] = f"{member.archive}/{member.name}"
                    except LookupError as error:
                        where = {"problem": error.args[0]}
                    if entry.pop(SKIP_KEY, None):
                        skipped += 1
                        continue
                entries.append((line, entry))
                places.append(place | where)
        if skipped:
            warn_of_skipped(path, skipped)
        if not search.excerpt:  # whose neighbours use the rest of its first and last tar files
            warn_of_unlisted(shards.unused(), folder, "manifest")
        records = records_of(manifests[0].name, entries)
        columns = interpret(records, has_audio=True, roles=search.roles)
        understood = records.understood | {"audio": f"the tar member in column {key!r}"}
        if "split" not in columns and any(place["split"] for place in places):
            understood["split"] = "its name or folder"
        return CorpusPart(folder, to_table(_filled(columns, places)), understood=understood)


def _filled(columns: Columns, places: list[dict[str, Any]]) -> Columns:
    """Add each row's manifest and member. Its own split or problem comes first."""
    own: Columns = {name: columns[name] for name in ("id", "split") if name in columns}
    problems = zip(columns["problem"], places, strict=True)
    own["problem"] = [problem or place.get("problem") for problem, place in problems]
    return columns | columns_of(places) | own


def _tar_folder(folder: AnyPath) -> AnyPath:
    return folder.absolute().parent if folder.absolute().name == _SHARDED else folder


def _tars(folder: AnyPath, search: Search) -> list[str]:
    return [name for name in search.folders[folder].files if name.endswith(".tar")]


def _lists_members(file: AnyPath, search: Search) -> bool:
    """Say whether a manifest's paths are those of members of the tar files that it lies by."""
    folder = _tar_folder(file.parent)
    if not (tars := _tars(folder, search)):
        return False
    if folder != file.parent or _WHOLE_MANIFEST.fullmatch(file.name):
        return True
    keys, listing = first_keys(file), search.folders[folder]
    has_only_tars = all(map(_NEMO_TAR.fullmatch, tars)) and not (listing.audio or listing.folders)
    return "audio_filepath" in keys and ("shard_id" in keys or has_only_tars)


def _manifests(folder: AnyPath, search: Search) -> list[AnyPath]:
    """Return the manifests beside a folder's tar files, or else those of its shards."""
    if not _tars(_tar_folder(folder), search):
        return []
    for each in (folder, folder / _SHARDED):
        files = [each / name for name in search.folders[each].files if JSON_NAME.search(name)]
        if found := [file for file in files if _lists_members(file, search)]:
            return found
    return []


def _newest(manifests: list[AnyPath], search: Search) -> list[AnyPath]:
    """Choose the last version of the whole manifest, or else all the shards' in their order."""
    for pattern in (_WHOLE_MANIFEST, _SHARD_MANIFEST):
        numbers = {p: int(m[1] or 0) for p in manifests if (m := pattern.fullmatch(p.name))}
        if ordered := sorted(numbers, key=numbers.__getitem__):
            chosen = ordered[-1:] if pattern is _WHOLE_MANIFEST else ordered
            if others := [path.name for path in manifests if path not in numbers]:
                _log.warning(f"Reading {chosen[0]}, and not {', '.join(others[:10])}.")
            return chosen
    return choose_lists(manifests, search)


class _Shards:
    """The tar files of a NeMo set, each listed when a row first names it."""

    def __init__(self, folder: AnyPath, names: list[str]) -> None:
        self._folder = folder
        self._names: dict[str | None, list[str]] = defaultdict(list, {None: names})  # by shard
        for name in names:
            for number in re.findall("[0-9]+", name)[-1:]:
                self._names[str(int(number))].append(name)
        self._opened: set[str | None] = set()
        self._damage: dict[str, str | None] = {}  # of each tar file that has been listed
        self._by_stem: dict[str, dict[str, list[Member]]] = defaultdict(dict)  # and by tar file
        self._used: set[Member] = set()

    def open_all(self) -> None:
        self._open(None)

    def take(self, name: str, shard: Any) -> Member:
        """Return a row's member, or raise LookupError with its problem."""
        shard = None if shard is None else str(shard).removesuffix(".0").lstrip("0") or "0"
        self._open(shard)
        tars = self._names[shard]
        if not tars:
            raise LookupError(f"the tar file of its shard, {shard}, is missing. Fetch it")
        for each in (name, _LATER_USE.sub("", name)):
            by_tar = self._by_stem.get(_stem(each), {})
            found = [m for tar in (tars if shard else by_tar) for m in by_tar.get(tar, ())]
            found = [member for member in found if member.name == each] or found
            if len(found) > 1:
                places = " or ".join(f"{m.name} in {m.archive}" for m in found[:2])
                raise LookupError(f"{name} could be {places}. Give its whole name and shard_id")
            if found:
                self._used.add(found[0])
                return found[0]
        where = tars[0] if len(tars) == 1 else "any tar file"
        damage = self._damage[tars[0]] if len(tars) == 1 else None
        raise LookupError(damage or f"{name!r} is not in {where}. Restore it, or remove the line")

    def unused(self) -> list[Member]:
        groups = (group for by_tar in self._by_stem.values() for group in by_tar.values())
        members = (each for group in groups for each in group if each not in self._used)
        return [member for member in members if is_audio_name(member.name)]

    def _open(self, shard: str | None) -> None:
        if shard in self._opened:
            return
        self._opened.add(shard)
        names = [name for name in self._names[shard] if name not in self._damage]
        archives = in_parallel(read_tar, [self._folder / name for name in names], self._folder)
        for name, (members, damage) in zip(names, archives, strict=True):
            self._damage[name] = damage
            for member in members:
                self._by_stem[_stem(member.name)].setdefault(name, []).append(member)


def _stem(name: str) -> str:
    """With `force_codec`, some versions of NeMo left the old ending in the manifest."""
    return posixpath.splitext(name.removeprefix("./"))[0]
