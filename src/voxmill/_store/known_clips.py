"""The clips that a store has given ids, and finding which of them a user's list means."""

import posixpath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import clip_paths
from voxmill._base.errors import UsageError
from voxmill._base.strings import normal_form
from voxmill._storage.paths import AnyPath, real_root, whole_path
from voxmill._store.marks import MarkReader, without_mark
from voxmill._store.snapshot import Snapshot

# The table of every clip that a store has given an id, whether it holds the clip or not.
CLIPS = "clips"
SCHEMA = pa.schema(
    {
        "id": pa.large_string(),
        "name": pa.large_string(),  # the id that it would have with no namesakes
        "path": pa.large_string(),  # from the corpus's root
        "text_hash": pa.uint64(),  # with its speaker. Each hash is 0 if it is not known
        "audio_hash": pa.uint64(),
    }
)


def clips_in_index(snapshot: Snapshot) -> pa.Table:
    """Return the `id`, `name` and `path` of the rows of the index, and then of those rejected."""
    index = snapshot.table("index")
    held = {"id": index["id"], "name": index["id"], "path": [None] * len(index)}
    if "audio_file" in index.column_names:
        last_parts = _last_part(index["id"])
        paths = held["path"] = clip_paths(index, last_parts)
        # An id that is a path was given to tell namesakes apart, so the name is the end of it.
        ends_alike = pc.equal(last_parts, _last_part(paths))
        is_part = pc.and_not(ends_alike, pc.equal(paths, index["audio_file"]))
        names = pc.if_else(is_part, last_parts, index["id"])
        is_path = pc.and_(pc.equal(index["id"], paths), pc.equal(names, index["id"]))
        stems = pc.replace_substring_regex(last_parts, r"\.[^.]*$", "")
        held["name"] = pc.coalesce(pc.if_else(is_path, stems, names), index["id"])
    in_folder = snapshot.manifest.layout in ("folder", "pairs")  # whose reasons start with paths
    others = [
        {"id": each["id"], "name": each["id"]}
        | {"path": each["reason"].partition(": ")[0] if in_folder else None}
        for each in snapshot.table("rejected").to_pylist()
    ]
    schema = pa.schema(list(SCHEMA)[:3])
    return pa.concat_tables([pa.table(held, schema), pa.Table.from_pylist(others, schema)])


def ids_in_store(listed: list[str], snapshot: Snapshot, *, refuse: bool = True) -> list[str]:
    """Return the ids that a list means in a store. See `MarkReader`, and then `ids_meant`."""
    if snapshot.manifest.is_plain_text:
        return listed
    if CLIPS in snapshot.manifest.tables:
        clips = snapshot.table(CLIPS)
        listed = MarkReader(clips).ids_meant(listed, refuse=refuse)
    else:
        clips, listed = clips_in_index(snapshot), list(map(without_mark, listed))
    return ids_meant(listed, clips, snapshot.corpus_root)


def ids_meant(listed: list[str], clips: pa.Table, root: AnyPath) -> list[str]:
    """Return the ids that a list means, which may name a clip by its path, or by the end of it.

    Spaces around an id, and its Unicode form, do not count. A name that is no clip's id, and could
    mean several, is refused.
    """
    listed = _as_typed(listed, clips["id"].combine_chunks())
    given = pa.array(listed, pa.large_string())
    others = given.filter(pc.invert(pc.is_in(given, clips["id"].combine_chunks())))
    if not len(others):
        return listed
    _refuse_lost_zeros(others, given, clips["id"])
    ends_alike = pc.is_in(_last_part(clips["path"]), _last_part(others))
    near = pc.or_(pc.is_in(clips["name"], others), ends_alike)
    start = real_root(root)
    wanted = set(others.to_pylist())
    exact, found = dict[str, str](), dict[str, list[str]]()
    for clip in clips.select(SCHEMA.names[:3]).take(np.flatnonzero(near)).to_pylist():
        exact.setdefault(clip["path"], clip["id"])
        parts = whole_path(start, clip["path"] or "").split(posixpath.sep)
        endings = {"/".join(parts[at:]) for at in range(len(parts)) if clip["path"]}
        for entry in wanted & {clip["name"], *endings}:
            found.setdefault(entry, []).append(clip["id"])
    for entry in listed:
        if entry not in exact and len(ids := found.get(entry, [])) > 1:
            more = ", or others" if len(ids) > 5 else ""
            raise UsageError(
                f"{entry!r} could be {' or '.join(ids[:5])}{more}. "
                "Write the one that you mean in its place."
            )
    meant = {entry: ids[0] for entry, ids in found.items()} | exact
    return [meant.get(entry, entry) if entry in wanted else entry for entry in listed]


def _as_typed(listed: list[str], ids: pa.Array) -> list[str]:
    tidied = [normal_form("NFC", entry.strip()) for entry in listed]
    if tidied == listed:
        return listed
    is_id = pc.is_in(pa.array(listed, ids.type), ids).to_pylist()
    return [own if keep else tidy for own, tidy, keep in zip(listed, tidied, is_id, strict=True)]


def _last_part(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, ".*/", "")


def _refuse_lost_zeros(unknown: pa.Array, listed: pa.Array, ids: pa.ChunkedArray) -> None:
    """Refuse a 7 that a spreadsheet may have made of 007, whose clip would then be kept."""
    numbers = unknown.filter(pc.utf8_is_digit(unknown))
    if not len(numbers):
        return
    padded = ids.filter(pc.and_not(pc.starts_with(ids, "0"), pc.is_in(ids, listed)))
    meant = padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), pc.utf8_ltrim(numbers, "0")))
    if len(meant):
        raise UsageError(
            f"It has {meant[0].as_py()!r} with another number of zeros in front, as if a "
            "spreadsheet had made numbers of the ids. Write them as the corpus does."
        )
