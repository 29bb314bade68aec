"""Having a recogniser listen to the clips, and comparing its words with the transcripts."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array
from voxmill._base.progress import show_progress
from voxmill._recognition.comparing import compare
from voxmill._recognition.recogniser import LONGEST, Recogniser
from voxmill.dsp._resample import resample


def cut_at_pauses(samples: Array, rate: int) -> Iterator[Array]:
    """Cut audio into stretches that can be heard at once, at the quietest moments."""
    longest, hop = LONGEST * rate, rate // 5
    while len(samples) > longest:
        late = samples[longest // 2 : longest]
        power = np.square(late[: len(late) // hop * hop]).reshape(-1, hop).sum(axis=1)
        cut = longest // 2 + int(power.argmin()) * hop + hop // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples


def listen(found: Measurements, recogniser: Recogniser, *, progress: bool) -> None:
    """Fill in what was heard, and its disagreement, for each row with speech and a text."""
    rows = np.flatnonzero((found["letters"] > 0) & ~np.isnan(found.of_speech("rate")))
    heard = defaultdict(list)

    def stretches() -> Iterator[tuple[int, Array]]:
        with closing(found.source.readers(rows)) as readers:
            for row, read in readers:
                samples, rate, _ = read()
                resampled = resample(samples, rate, recogniser.rate)
                for piece in cut_at_pauses(resampled, recogniser.rate):
                    yield row, piece
                counter.advance(len(samples) / rate)

    with show_progress("Listening", len(rows), enabled=progress) as counter:
        waiting = stretches()
        while batch := list(islice(waiting, recogniser.batch_size)):
            for (row, _), said in zip(batch, recogniser([clip for _, clip in batch]), strict=True):
                heard[row].append(said.text)
    for row, parts in heard.items():
        found.heard[row] = " ".join(parts)
        found["disagreement"][row] = compare(found.texts[row], found.heard[row])[0]
