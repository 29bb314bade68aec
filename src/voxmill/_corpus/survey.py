"""Describing a corpus without preparing it, for `voxmill info`."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS
from voxmill._audio.passes import each_row, open_clips
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.threads import thread_count
from voxmill._corpus.corpus import COLUMNS, Corpus
from voxmill._corpus.understanding import understanding_of, unread_text

_Decoded = tuple[Array, int]  # samples, and their rate


def survey(corpus: Corpus) -> dict[str, Any]:
    """Count and time the usable utterances. Each is decoded, since headers can be wrong."""
    problems = corpus.problems(needs_text=False)
    rows = corpus.rows_without(problems)

    def opener(task: Array) -> Generator[tuple[int, Callable[[], _Decoded]], None, None]:
        with closing(open_clips(corpus.root, corpus.table, task)) as clips:
            yield from ((row, partial(reader.decode, clip)) for row, clip, reader in clips)

    def length(row: int, decode: Callable[[], _Decoded]) -> dict[int, int]:
        samples, rate = decode()
        return {rate: len(samples)}

    samples_at: Counter[int] = Counter()  # by rate
    lengths = each_row(
        "Reading", corpus.table, rows, opener, length, threads=thread_count(None), progress=True
    )
    with closing(lengths):
        for row, found in lengths:
            if isinstance(found, DataError):
                problems[row] = str(found)
            else:
                samples_at.update(found)
    usable = corpus.table.take(corpus.rows_without(problems))
    splits = usable["split"].drop_null().value_counts().to_pylist()
    understood = understanding_of(corpus)
    return {
        "layout": corpus.layout,
        "utterances": len(usable),
        "seconds": sum(samples / rate for rate, samples in samples_at.items()),
        "speakers": len(usable.group_by(["speaker", "unnamed_speaker"]).aggregate([])),
        "rates": sorted(samples_at),
        "transcribed": pc.sum(pc.not_equal(usable["text"], "")).as_py() or 0,
        "splits": {each["values"]: each["counts"] for each in splits},
        "columns": [n for n in usable.column_names if n not in COLUMNS.names + CLIP_COLUMNS.names],
        "understood": understood,
        "unread_text": None if understood["text"] else unread_text(corpus),
        "rejected": corpus.rejections(problems),
    }
