"""Describing a corpus without preparing it, for `voxmill info`."""

from collections import Counter
from contextlib import closing
from typing import Any

import pyarrow.compute as pc

from voxmill._audio.clips import CLIP_COLUMNS, ClipReader, clips_of, reading_order
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._corpus.corpus import COLUMNS, Corpus
from voxmill._corpus.understanding import understanding_of, unread_text
from voxmill._tasks.runner import cut_into_tasks


def survey(corpus: Corpus) -> dict[str, Any]:
    """Count and time the usable utterances. Each is decoded, since headers can be wrong."""
    problems = corpus.problems(needs_text=False)
    rows = corpus.rows_without(problems)

    def measure(task: Array) -> tuple[Counter[int], dict[int, str]]:
        counts, faults = Counter[int](), {}
        clips = list(clips_of(corpus.table.take(task)))
        with closing(ClipReader(corpus.root, clips)) as reader:
            for row, clip in zip(task.tolist(), clips, strict=True):
                try:
                    samples, rate = reader.decode(clip)
                    counts[rate] += len(samples)
                except DataError as error:
                    faults[row] = str(error)
                progress.advance()
        return counts, faults

    samples_at: Counter[int] = Counter()  # by rate
    threads = thread_count(None)
    tasks = cut_into_tasks(*reading_order(corpus.table, rows))
    results = run_in_order(measure, tasks, threads=threads, ahead=threads)
    with show_progress("Reading", len(rows)) as progress, closing(results):
        for counts, faults in results:
            samples_at.update(counts)
            problems |= faults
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
