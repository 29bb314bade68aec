"""Reading each of Lhotse's supervisions once, though several cuts or manifests may have it."""

from contextlib import closing, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from voxmill._audio.clips import Clip, ClipReader, clips_of
from voxmill._base.errors import DataError
from voxmill._corpus.corpus import CorpusPart, Row, with_column
from voxmill._storage.paths import AnyPath, real_root, whole_path

_MOST_COMPARED = 8  # copies in Shar that nothing but their bytes tells apart


class _Use(NamedTuple):
    """A row that has been kept."""

    id: str
    labels: tuple[Any, ...]  # its text, speaker and split
    clip: Clip | None  # if it is the whole of a member of a Shar


class Repeats:
    """The supervisions that have been read so far."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}  # of the different utterances that have had each id
        self._uses: dict[tuple[Any, ...], list[_Use]] = {}  # by id and audio

    def leave_out(self, part: CorpusPart, rows: list[Row], seconds: list[Any]) -> CorpusPart:
        """Drop the exact repeats among a part's rows, and number the other utterances of an id.

        The same audio with other labels keeps its id, for the corpus's own rules to settle.
        """
        table, root = part.table, real_root(part.root)
        ids, splits = table["id"].to_pylist(), table["split"].to_pylist()
        is_kept = [True] * len(ids)
        for at, (row, clip) in enumerate(zip(rows, clips_of(table), strict=True)):
            if "problem" in row:
                continue
            name, labels = ids[at], (row.get("text"), row.get("speaker"), splits[at])
            source = clip.command or whole_path(root, clip.file or "")
            key: tuple[Any, ...]
            whole = None
            if clip.member:  # each cut has its own copy, and no start in the recording
                key = name, seconds[at], row["recording"], *labels[:2]
                whole = clip._replace(file=source) if clip.start is None else None
            else:
                key = name, seconds[at], source, round(clip.start or 0, 4), clip.channel, clip.rate
            uses = self._uses.setdefault(key, [])
            same = [use for use in uses[-_MOST_COMPARED:] if _agree(use.clip, whole, part.root)]
            if any(use.labels == labels for use in same):
                is_kept[at] = False
                continue
            if same:
                ids[at] = same[0].id
            else:
                count = self._counts[name] = self._counts.get(name, 0) + 1
                ids[at] = f"{name}~{count}" if count > 1 else name
            uses.append(_Use(ids[at], labels, whole))
        table = with_column(table, "id", pa.array(ids, pa.large_string()))
        return part._replace(table=table.filter(pa.array(is_kept, pa.bool_())))


def _agree(one: Clip | None, other: Clip | None, root: AnyPath) -> bool:
    """Compare two members, if there are two. Each Ogg file has a random serial number."""
    if one is None or other is None:
        return True
    if one.size != other.size:
        return False
    with suppress(DataError), closing(ClipReader(root)) as reader:
        data = reader.fetch(one)
        return data[:4] == b"OggS" or data == reader.fetch(other)
    return False
