"""One path for each clip, which tells it from others of its name."""

import os
import posixpath
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._storage.paths import AnyPath, is_url, joined


def clip_paths(table: pa.Table, names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return each row's file, and after it its member, channel, or segment's or row's name.

    `table` has a corpus's or an index's `audio_` columns. The paths start at the corpus's root.
    """

    def has(name: str) -> Any:
        return pc.is_valid(table[name]) if name in table.column_names else pa.scalar(False)

    def extended(paths: Any, where: Any, mark: str, more: Any) -> Any:
        longer = pc.binary_join_element_wise(paths, more, pa.scalar(mark, pa.large_string()))
        return pc.if_else(where, longer, paths)

    paths = table["audio_file"]
    is_part = pc.or_(has("audio_start"), pc.and_not(has("audio_offset"), has("audio_size")))
    if "audio_member" in table.column_names:
        paths = extended(paths, has("audio_size"), "/", table["audio_member"])
    if "audio_channel" in table.column_names:
        channels = pc.fill_null(table["audio_channel"], 0)
        is_later = pc.and_not(pc.greater(channels, 0), is_part)
        paths = extended(paths, is_later, "#", channels.cast(pa.large_string()))
    return extended(paths, is_part, "/", names)


def real_root(root: AnyPath) -> str:
    """Return a folder's one true spelling, or its URL."""
    return str(root) if is_url(root) else Path(os.path.realpath(root)).as_posix()


def whole_path(root: str, path: str) -> str:
    """Return where a path leads from a `real_root`."""
    whole = joined(root, path)
    return whole if is_url(whole) else posixpath.normpath(whole.replace(os.sep, "/"))
