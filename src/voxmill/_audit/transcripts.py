"""Scoring how well each transcript fits its audio, by an aligner that the corpus teaches."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial

import numpy as np

from voxmill._alignment.aligning import DOUBTFUL, align, best_score
from voxmill._alignment.cepstra import highest_frequency
from voxmill._alignment.model import Provenance
from voxmill._alignment.rows import Rows, Speech, TooLittleSpeechError
from voxmill._alignment.sounds import script_of
from voxmill._audit.acoustics import Audio
from voxmill._audit.measuring import Measurements
from voxmill._audit.scales import evenly
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._features.alignments import SCORE, learnt_durations_of
from voxmill._recognition.comparing import TAG
from voxmill._text.detection import looks_english, spread
from voxmill._text.english import spell_out
from voxmill.dsp._resample import resample

LEAST_SECONDS = 90  # from less, letters are learnt so roughly that right texts are flagged
_LEAST_RATE = 16_000  # so that clips at any rates are heard alike
_PROVENANCE = Provenance("letters", None, highest_frequency(_LEAST_RATE), 0, 1200)
_EXAMPLES = 50  # rows that are scored, if all would score badly


def score_transcripts(found: Measurements, *, threads: int, progress: bool) -> None:
    """Fill in the scores: a store's own, or else from the letters of the texts, if that can be.

    English numbers and abbreviations are spelled out. A text that cannot be aligned at all has 0.
    """
    source = found.source
    if source.store is not None and learnt_durations_of(source.settings):
        found[SCORE][:] = np.asarray(source.table[SCORE], np.float64)
        found[SCORE][found.silent | found.cancels] = np.nan
        return
    rows = np.flatnonzero((found["letters"] > 0) & ~np.isnan(found.of_speech("rate")))
    if source.audio == "none" or found["seconds"][rows].sum() < LEAST_SECONDS:
        return
    texts = found.texts
    is_english = looks_english([texts[row] for row in rows[spread(len(rows))].tolist()])

    def speech(row: int, read: Callable[[], Audio]) -> Speech:
        samples, own, _ = read()
        rate = max(own, _LEAST_RATE)
        text = TAG.sub(" ", texts[row])
        script = script_of(spell_out(text) if is_english else text)
        return Speech(resample(samples, own, rate), rate, script)

    def opener(task: Array) -> Generator[tuple[int, Callable[[], Speech]], None, None]:
        with closing(source.readers(task)) as readers:
            yield from ((row, partial(speech, row, read)) for row, read in readers)

    work = Rows(source.table, threads, progress)
    with suppress(TooLittleSpeechError):
        model = work.learn(rows, found["seconds"][rows], opener, _PROVENANCE)
        if best_score(model) < DOUBTFUL:
            rows = rows[evenly(len(rows), _EXAMPLES)]
        scores = work.each("Aligning", rows, opener, lambda speech: align(model, *speech).score)
        with closing(scores):
            for row, score in scores:
                found[SCORE][row] = 0 if isinstance(score, DataError) else score
