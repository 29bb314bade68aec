"""Finding the clips of a recording that has no text, and having any recogniser transcribe them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from voxmill._base.errors import DataError
from voxmill._base.spans import joined
from voxmill._segmenting.cutting import Run
from voxmill._segmenting.finding import REPORTED_AS_ONE, TRY_SILERO, Finder
from voxmill._segmenting.scripts import Break
from voxmill._segmenting.transcribing import believed

_UNPAUSED = 0.5  # of its score, for a clip that has an edge in no pause


class ByVoice(Finder):
    def _find(self) -> None:
        activity = self._activity
        if not len(activity.speech):
            raise DataError(self._why_no_speech())
        if activity.is_noisy:
            self._found.notes.append(
                f"it is so noisy that words may be cut or missed, so {TRY_SILERO}"
            )
        for span in joined(activity.music, REPORTED_AS_ONE):
            self._leave_out("music", span)
        clips = []
        for own in self._cuts(self._apart(self._runs())):
            if own.reason:
                self._leave_out(own.reason, (own.start, own.end))
            else:
                clips.append(own)
        spans = [(own.start, own.end) for own in clips]
        heard = self._transcriber and self._transcriber(spans, self._language, self._reached)
        for at, own in enumerate(clips):
            is_speech = self._is_speech[own.start : own.end]
            score = float(activity.clarity[own.start : own.end][is_speech].mean(dtype=np.float64))
            if (is_speech[0] and own.start) or (is_speech[-1] and own.end < self._frames):
                score *= _UNPAUSED
            if not heard:
                self._add(own, None, score, self._language)
            elif text := believed(heard[at], int(is_speech.sum())):
                self._add(
                    own,
                    text,
                    min(score, heard[at].confidence),
                    self._language or heard[at].language,
                )
            else:
                self._leave_out("no words heard", spans[at])

    def _runs(self) -> Iterator[Run]:
        """Return the speech between any music. That of a short file is one clip, if it can be."""
        spans, after_pause = self._activity.units(self._longest)
        if self._frames <= self._longest and not self._turns:
            spans, after_pause = np.array([[spans[0, 0], spans[-1, 1]]]), after_pause[:1]
        breaks = np.where(after_pause, Break.SEMICOLON, Break.HYPHEN)
        whole = Run(spans, breaks, np.ones(len(spans)), (0, self._frames), np.zeros(len(spans) + 1))
        music = self._activity.music.mean(axis=1)
        parts = np.unique([0, *spans[:, 0].searchsorted(music), len(spans)]).tolist()
        return (whole.part(first, last) for first, last in pairwise(parts))
