"""What the ways of finding a recording's clips share: what was heard, and what has been found."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._base.errors import DataError
from voxmill._base.spans import covered, length
from voxmill._segmenting.activity import Activity
from voxmill._segmenting.cues import Turns, snapped
from voxmill._segmenting.cutting import Cut, Run, cut
from voxmill._segmenting.listening import Sound
from voxmill._segmenting.recordings import Recording
from voxmill._segmenting.transcribing import Transcriber

REPORTED_AS_ONE = 150  # frames between two stretches that are left out
TRY_SILERO = "try --detector silero"


class Span(msgspec.Struct, frozen=True):
    """A clip. Times are in seconds."""

    start: float
    end: float
    text: str | None
    speaker: str | None
    score: float
    language: str | None


class LeftOut(msgspec.Struct, frozen=True):
    """Sound that is in no clip, or words that are in none, or both."""

    reason: str
    start: float | None = None
    end: float | None = None
    line: int | None = None
    text: str | None = None


class Found(msgspec.Struct):
    """What one recording gave. With a `problem` it has no clips."""

    clips: list[Span] = []
    left_out: list[LeftOut] = []
    notes: list[str] = []
    problem: str | None = None
    seconds: float = 0
    speech_seconds: float = 0
    kept_seconds: float = 0  # of that speech


class Settings(msgspec.Struct, frozen=True):
    """The options of `segment` that decide a recording's clips."""

    asr: str | None
    language: str | None
    min_seconds: float
    max_seconds: float
    detector: str


class Finder:
    """The search for one recording's clips. `reached` is told of the share that is done."""

    def __init__(
        self,
        recording: Recording,
        heard: Sound,
        activity: Activity,
        settings: Settings,
        transcriber: Transcriber | None,
        reached: Callable[[float], None],
    ) -> None:
        self._recording, self._heard, self._activity = recording, heard, activity
        self._transcriber, self._reached, self._frames = transcriber, reached, len(heard)
        self._language = recording.language or settings.language
        self._shortest = int(np.ceil(round(settings.min_seconds * FRAMES_A_SECOND, 6)))
        self._longest = int(round(settings.max_seconds * FRAMES_A_SECOND, 6))
        self._is_speech = covered(activity.speech, self._frames)
        self._found, self._turns = Found(seconds=self._frames / FRAMES_A_SECOND), None
        if turns := recording.turns:
            spans = snapped(turns, None, activity.sound, self._frames)
            self._turns = Turns(turns, spans, self._frames)

    def find(self) -> Found:
        found = self._found
        try:
            if not len(self._activity.sound):
                raise DataError(self._why_no_speech())
            self._find()
            if not found.clips:
                raise DataError(self._why_no_clips())
        except DataError as error:
            found.problem, found.notes = str(error), []
        found.clips.sort(key=lambda clip: clip.start)
        spans = np.rint(np.array([(c.start, c.end) for c in found.clips]) * FRAMES_A_SECOND)
        kept = self._is_speech & covered(spans, self._frames)
        found.speech_seconds = int(self._is_speech.sum()) / FRAMES_A_SECOND
        found.kept_seconds = int(kept.sum()) / FRAMES_A_SECOND
        return found

    def _find(self) -> None:
        """Add the clips and what is left out, or raise DataError."""
        raise NotImplementedError

    def _why_no_speech(self) -> str:
        if 2 * length(self._activity.music) > length(self._activity.sound):
            return (
                f"it sounds like music, with no speech. Remove it, or if it has some, {TRY_SILERO}"
            )
        if self._heard.speech is not None:
            return "no speech is heard in it. Remove it"
        if len(self._activity.sound):
            return f"no voice is heard in it. Remove it, or if it is whispered, {TRY_SILERO}"
        return f"it has only silence or steady noise. Remove it, or if it has speech, {TRY_SILERO}"

    def _why_no_clips(self) -> str:
        reasons = {each.reason for each in self._found.left_out}
        if "no words heard" in reasons:
            return "the recogniser hears no words in it. Remove it, or try a larger model"
        for reason, advice in (("too short", "Lower --min"), ("too long", "Raise --max")):
            if reason in reasons:
                return f"its speech is {reason} for a clip. {advice}-seconds"
        return "none of its speech is one speaker's alone. Check its turns"

    def _cuts(self, parts: Iterable[Run | Cut]) -> Iterator[Cut]:
        for part in parts:
            yield from cut(part, self._shortest, self._longest) if isinstance(part, Run) else [part]

    def _apart(self, runs: Iterable[Run]) -> Iterator[Run | Cut]:
        """Part runs by the recording's turns, if it has any."""
        for run in runs:
            yield from self._turns.apart(run) if self._turns else [run]

    def _leave_out(
        self, reason: str, span: Iterable[int], line: int | None = None, text: str | None = None
    ) -> None:
        """Report a span of frames, which is empty for words that have no times."""
        start, end = [int(frame) / FRAMES_A_SECOND for frame in span] or (None, None)
        self._found.left_out.append(LeftOut(reason, start, end, line, text))

    def _add(self, own: Cut, text: str | None, score: float, language: str | None) -> None:
        times = own.start / FRAMES_A_SECOND, own.end / FRAMES_A_SECOND
        speaker = own.run.speaker or self._recording.speaker
        self._found.clips.append(Span(*times, text, speaker, round(float(score), 3), language))
