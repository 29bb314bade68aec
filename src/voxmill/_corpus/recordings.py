"""Finding the recordings that a user's table names, and which rows are cut from each."""

import numpy as np
import pyarrow as pa

from voxmill._audio.clips import Clip, clips_of
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._corpus.audio_names import composed, split_audio_name
from voxmill._corpus.corpus import Corpus
from voxmill._corpus.join_tables import as_strings
from voxmill._storage.paths import real_root, whole_path


def recordings_meant(given: pa.Array, corpus: Corpus, source: str) -> tuple[Array, list[Array]]:
    """Return the number of the recording that each name means, or -1, and those of each row.

    A row has two: for its column `recording`, and for the file that it is a segment or a channel
    of. They are its first row's, plus once or twice the number of rows.
    """
    table, start = corpus.table, real_root(corpus.root)
    count = len(table)
    has_names = "recording" in table.column_names
    names = as_strings(table["recording"]).to_pylist() if has_names else [None] * count
    files = [*map(_file_cut, clips_of(table))]
    by_name, by_file = dict[str | None, int](), dict[str | None, int]()
    of_rows = [
        np.array([by_name.setdefault(name, at) for at, name in enumerate(names, count)]),
        np.array([by_file.setdefault(file, at) for at, file in enumerate(files, 2 * count)]),
    ]
    wanted = [composed((name or "").strip().replace("\\", "/")) for name in given.to_pylist()]
    found: dict[str, list[str]] = {name: [] for name in wanted}
    for file in filter(None, by_file):
        parts = composed(whole_path(start, file)).split("/")
        ends = ["/".join(parts[at:]) for at in range(len(parts))]
        for name in found.keys() & {*ends, *(split_audio_name(end)[0] for end in ends)}:
            found[name].append(file)

    def number_of(name: str) -> int:
        if exact := by_name.get(name) or by_file.get(name):
            return exact
        if len(found[name]) > 1:
            raise UsageError(
                f"{name!r}, among the ids in {source}, could be {' or '.join(found[name][:5])}. "
                "Write the one that you mean in its place."
            )
        return by_file[found[name][0]] if found[name] else -1

    return np.array([*map(number_of, wanted)]), of_rows


def _file_cut(clip: Clip) -> str | None:
    """Return the path of the file or tar member that a clip is only part of."""
    if clip.start is None and clip.channel is None:
        return None
    return f"{clip.file}/{clip.member}" if clip.size else clip.file
