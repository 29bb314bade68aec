"""Every clip that a store has given an id, whether it holds the clip or not."""

import posixpath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import clip_paths
from voxmill._base.errors import UsageError
from voxmill._storage.paths import AnyPath, as_path, real_root, whole_path
from voxmill._store.snapshot import Snapshot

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
    index, rejected = snapshot.table("index"), snapshot.table("rejected").to_pylist()
    names = pc.replace_substring_regex(index["id"], ".*/", "")
    paths = clip_paths(index, names) if "audio_file" in index.column_names else None
    writer = {"id": index["id"], "name": index["id"], "path": paths or [None] * len(index)}
    if paths is not None:
        is_part = pc.equal(names, pc.replace_substring_regex(paths, ".*/", ""))
        is_file = pc.equal(paths, index["audio_file"])
        stems = pc.replace_substring_regex(names, r"\.[^.]*$", "")
        own = pc.if_else(pc.and_not(is_part, is_file), names, index["id"])
        is_path = pc.and_(pc.equal(index["id"], paths), pc.equal(own, index["id"]))
        writer["name"] = pc.coalesce(pc.if_else(is_path, stems, own), index["id"])
    in_folder = snapshot.manifest.layout in ("folder", "pairs")  # whose reasons start with paths
    others = [
        {"id": each["id"], "name": each["id"]}
        | {"path": each["reason"].partition(": ")[0] if in_folder else None}
        for each in rejected
    ]
    schema = pa.schema(list(SCHEMA)[:3])
    return pa.concat_tables([pa.table(writer, schema), pa.Table.from_pylist(others, schema)])


def ids_in_store(listed: list[str], snapshot: Snapshot) -> list[str]:
    """Return the ids that a list means in a store. See `ids_meant`."""
    if CLIPS in snapshot.manifest.tables:
        clips = snapshot.table(CLIPS)
    elif not snapshot.manifest.is_plain_text:
        clips = clips_in_index(snapshot)
    else:  # plain text
        return listed
    return ids_meant(listed, clips, as_path(snapshot.manifest.corpus_root))


def ids_meant(listed: list[str], clips: pa.Table, root: AnyPath) -> list[str]:
    """Return the ids that a list means, which may name a clip by its path, or by the end of it.

    A name that is no clip's id, and could mean several, is refused.
    """
    given = pa.array(listed, pa.large_string())
    others = given.filter(pc.invert(pc.is_in(given, clips["id"].combine_chunks())))
    if not len(others):
        return listed
    _refuse_lost_zeros(others, given, clips["id"])
    last_parts = (pc.replace_substring_regex(each, ".*/", "") for each in (clips["path"], others))
    near = pc.or_(pc.is_in(clips["name"], others), pc.is_in(*last_parts))
    start, wanted = real_root(root), set(others.to_pylist())
    exact, found = dict[str, str](), dict[str, list[str]]()
    for clip in clips.select(SCHEMA.names[:3]).take(np.flatnonzero(near)).to_pylist():
        exact.setdefault(clip["path"], clip["id"])
        parts = whole_path(start, clip["path"] or "").split(posixpath.sep)
        endings = {"/".join(parts[at:]) for at in range(len(parts)) if clip["path"]}
        for entry in wanted & {clip["name"], *endings}:
            found.setdefault(entry, []).append(clip["id"])
    for entry in listed:
        if entry not in exact and len(ids := found.get(entry, [])) > 1:
            raise UsageError(
                f"{entry!r}, among the ids to exclude, could be {' or '.join(ids[:5])}"
                f"{', or others' * (len(ids) > 5)}. Write the one that you mean in its place."
            )
    meant = {entry: ids[0] for entry, ids in found.items()} | exact
    return [meant.get(entry, entry) if entry in wanted else entry for entry in listed]


def _refuse_lost_zeros(unknown: pa.Array, listed: pa.Array, ids: pa.ChunkedArray) -> None:
    """Refuse a 7 that a spreadsheet may have made of 007, whose clip would then be kept."""
    numbers = unknown.filter(pc.utf8_is_digit(unknown))
    if not len(numbers):
        return
    padded = ids.filter(pc.and_not(pc.starts_with(ids, "0"), pc.is_in(ids, listed)))
    meant = padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), pc.utf8_ltrim(numbers, "0")))
    if len(meant):
        raise UsageError(
            f"The ids to exclude have {meant[0].as_py()!r} with another number of zeros in front, "
            "as if a spreadsheet had made numbers of them. Write them as the corpus does."
        )
