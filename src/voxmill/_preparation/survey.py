"""Measuring a corpus without preparing it."""

from contextlib import closing
from typing import Any

import pyarrow.compute as pc

from voxmill._audio.decoding import decode
from voxmill._corpus.rows import Corpus
from voxmill._features.base import AUDIO
from voxmill._io.errors import DataError
from voxmill._io.named_files import read_named
from voxmill._io.progress import show_progress
from voxmill._io.threads import run_in_order, thread_count


def survey(corpus: Corpus) -> dict[str, Any]:
    """Count and time the usable utterances. Each is decoded, since headers can be wrong."""
    problems = corpus.problems(needs_text=False)
    rows = corpus.rows_without(problems).tolist()
    samples_at: dict[int, int] = {}

    def measure(row: int) -> tuple[int, int] | DataError:
        try:
            name = corpus.table[AUDIO][row].as_py()
            samples, rate = decode(*read_named(corpus.root, AUDIO, name))
        except DataError as error:
            return error
        return len(samples), rate

    results = run_in_order(measure, rows, threads=thread_count(None), ahead=256)
    with show_progress("Reading", len(rows)) as progress, closing(results):
        for row, result in zip(rows, results, strict=True):
            if isinstance(result, DataError):
                problems[row] = str(result)
            else:
                samples_at[result[1]] = samples_at.get(result[1], 0) + result[0]
            progress.advance()
    usable = corpus.table.take(corpus.rows_without(problems))
    return {
        "layout": corpus.layout,
        "utterances": len(usable),
        "seconds": sum(samples / rate for rate, samples in samples_at.items()),
        "speakers": pc.count_distinct(usable["speaker"]).as_py(),
        "rates": sorted(samples_at),
        "rejected": corpus.rejections(problems),
    }
