"""Finding one recording's clips: by its script, by its cues, or by voice activity alone."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import within
from voxmill._base.spans import covered, joined, length, runs, totals
from voxmill._recognition.recogniser import LONGEST, Heard
from voxmill._segmenting import cues as timing
from voxmill._segmenting.activity import find_activity
from voxmill._segmenting.cutting import Cut, Run, cut
from voxmill._segmenting.listening import Sound
from voxmill._segmenting.matching import Match, Matcher, Said, blocks_of
from voxmill._segmenting.recordings import Recording
from voxmill._segmenting.scripts import Break, Speller, Words
from voxmill._segmenting.transcribing import Transcriber, believed
from voxmill._text.language_codes import language_code

_CONFIRMED = 0.7  # of the cues' words. With fewer found, the cues' own times are used
_UNCONFIRMED_SCORE, _UNPAUSED_SCORE = 0.4, 0.5  # the latter multiplies
_ENOUGH_TO_JUDGE = 20 * FRAMES_A_SECOND  # of speech, in which right words would be found
_BY_CHANCE = 0.05  # of a script and of the speech, which may be a phrase that both happen to have
_WORD_MARGIN, _LEAST_REPORTED, _REPORTED_AS_ONE = 25, 40, 150  # frames
_HEARD_AT_ONCE = (LONGEST - 5) * FRAMES_A_SECOND
_SILERO = "try --detector silero"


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
    detector: Literal["level", "silero"]


class Finder:
    """The search for one recording's clips. `reached` is told of the share that is done."""

    def __init__(
        self,
        recording: Recording,
        heard: Sound,
        settings: Settings,
        transcriber: Transcriber | None,
        reached: Callable[[float], None],
    ) -> None:
        self._recording, self._heard, self._frames = recording, heard, len(heard)
        self._transcriber, self._reached = transcriber, reached
        self._language = recording.language or settings.language
        self._lengths = (
            int(np.ceil(round(settings.min_seconds * FRAMES_A_SECOND, 6))),
            int(round(settings.max_seconds * FRAMES_A_SECOND, 6)),
        )
        self._activity = find_activity(heard)
        self._is_speech = covered(self._activity.speech, self._frames)
        self._turns = self._turns_of(recording)
        self._found = Found(seconds=self._frames / FRAMES_A_SECOND)

    def find(self) -> Found:
        found, recording = self._found, self._recording
        try:
            if not len(self._activity.sound):
                raise DataError(self._why_no_speech())
            if recording.script is not None or recording.cues:
                self._by_text()
            else:
                self._by_voice()
            if not found.clips:
                raise DataError(self._why_no_clips())
        except DataError as error:
            found.problem = str(error)
        found.clips.sort(key=lambda clip: clip.start)
        spans = np.rint(np.array([(c.start, c.end) for c in found.clips]) * FRAMES_A_SECOND)
        kept = self._is_speech & covered(spans, self._frames)
        found.speech_seconds = int(self._is_speech.sum()) / FRAMES_A_SECOND
        found.kept_seconds = int(kept.sum()) / FRAMES_A_SECOND
        return found

    def _turns_of(self, recording: Recording) -> timing.Turns | None:
        if not recording.turns:
            return None
        spans = timing.snapped(recording.turns, None, self._activity.sound, self._frames)
        return timing.Turns(recording.turns, spans, self._frames)

    def _why_no_speech(self) -> str:
        if 2 * length(self._activity.music) > length(self._activity.sound):
            return f"it sounds like music, with no speech. Remove it, or if it has some, {_SILERO}"
        if self._heard.speech is not None:
            return "no speech is heard in it. Remove it"
        if len(self._activity.sound):
            return f"no voice is heard in it. Remove it, or if it is whispered, {_SILERO}"
        return f"it has only silence or steady noise. Remove it, or if it has speech, {_SILERO}"

    def _why_no_clips(self) -> str:
        reasons = {each.reason for each in self._found.left_out}
        for reason, advice in (("too short", "Lower --min"), ("too long", "Raise --max")):
            if reason in reasons:
                return f"its speech is {reason} for a clip. {advice}-seconds"
        if "no words heard" in reasons:
            return "the recogniser hears no words in it. Remove it, or try a larger model"
        return "none of its speech is one speaker's alone. Check its turns"

    def _cuts(self, parts: Iterable[Run | Cut]) -> Iterator[Cut]:
        for part in parts:
            yield from cut(part, *self._lengths) if isinstance(part, Run) else [part]

    def _leave_out(self, reason: str, span: Iterable[int], **text: object) -> None:
        start, end = (int(frame) / FRAMES_A_SECOND for frame in span)
        self._found.left_out.append(LeftOut(reason, start, end, **text))  # type: ignore[arg-type]

    def _add(self, own: Cut, text: str | None, score: float, language: str | None) -> None:
        times = own.start / FRAMES_A_SECOND, own.end / FRAMES_A_SECOND
        speaker = own.run.speaker or self._recording.speaker
        self._found.clips.append(Span(*times, text, speaker, round(float(score), 3), language))

    def _by_voice(self) -> None:
        activity = self._activity
        if not len(activity.speech):
            raise DataError(self._why_no_speech())
        if activity.is_noisy:
            self._found.notes.append(f"it is so noisy that speech may be missed, so {_SILERO}")
        for span in joined(activity.music, _REPORTED_AS_ONE):
            self._leave_out("music", span)
        clips = []
        for own in self._cuts(self._voiced_runs()):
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
                score *= _UNPAUSED_SCORE
            if not heard:
                self._add(own, None, score, self._language)
            elif text := believed(heard[at], int(is_speech.sum())):
                self._add(own, text, min(score, heard[at].confidence), self._spoken(heard[at]))
            else:
                self._leave_out("no words heard", spans[at])

    def _spoken(self, heard: Heard) -> str | None:
        return self._language or (heard.language and language_code(heard.language))

    def _voiced_runs(self) -> Iterator[Run | Cut]:
        """Yield the speech between any music. That of a short file is one clip, if it can be."""
        spans, after_pause = self._activity.units(self._lengths[1])
        if self._frames <= self._lengths[1] and not self._turns:
            spans, after_pause = np.array([[spans[0, 0], spans[-1, 1]]]), after_pause[:1]
        breaks = np.where(after_pause, Break.SEMICOLON, Break.HYPHEN)
        whole = Run(spans, breaks, np.ones(len(spans)), (0, self._frames))
        music = self._activity.music.mean(axis=1)
        parts = np.unique([0, *spans[:, 0].searchsorted(music), len(spans)]).tolist()
        for first, last in pairwise(parts):
            run = whole.part(first, last)
            yield from self._turns.apart(run) if self._turns else [run]

    def _by_text(self) -> None:
        cues, script = self._recording.cues, self._recording.script
        if script is not None:
            words = Words.of(script)
            lines = words.lines()
        else:
            words, firsts = Words.of_cues(cues)
            of_words = np.arange(len(cues)).repeat(np.diff(firsts))
            lines = np.array([cue.line or 0 for cue in cues])[of_words]
        if not len(words):
            raise DataError(
                f"its text, {self._recording.transcript}, has no words. Add them, or remove that "
                "file to have the recording cut by its pauses"
            )
        match = self._match(words)
        found = sum(len(run.spans) for run in match.runs)
        parts: Iterable[Run | Cut]
        if script is None:
            match, parts = self._with_cues(words, firsts, match, found)
        elif not found:
            raise DataError(self._why_unmatched())
        elif self._turns:
            parts = [part for run in match.runs for part in self._turns.apart(run)]
        else:
            parts = match.runs

        is_placed, spans = np.zeros(len(words), bool), []
        for own in self._cuts(parts):
            assert own.run.words is not None
            first, last = own.run.words[[0, -1]].tolist()
            is_placed[first:last], text = True, words.written(first, last) if first < last else ""
            spans.append((own.start - _WORD_MARGIN, own.end + _WORD_MARGIN))
            if own.reason:
                self._leave_out(own.reason, (own.start, own.end), line=int(lines[first]), text=text)
            else:
                self._add(own, text, own.run.scores.min(), self._language)
        for first, last in runs(~is_placed).tolist():
            place = {"line": int(lines[first]), "text": words.written(first, last)}
            self._found.left_out.append(LeftOut("not heard", **place))  # type: ignore[arg-type]
        self._report_speech(np.array(spans), match)

    def _report_speech(self, placed: Array, match: Match) -> None:
        """Report the speech that has no words of the text."""
        is_left = self._is_speech & ~covered(placed, self._frames)
        is_retake = covered(np.array(match.retakes), self._frames)
        for reason, is_own in (("read twice", is_retake), ("not in the text", ~is_retake)):
            spans = joined(runs(is_left & is_own), _REPORTED_AS_ONE)
            for span in spans[totals(is_left, spans) >= _LEAST_REPORTED]:
                self._leave_out(reason, span)

    def _match(self, words: Words) -> Match:
        said, done = self._transcript(), 0.9 if self._transcriber else 0
        self._speller = Speller(self._language or words.language())
        matcher = Matcher(self._heard, self._activity.sound, words, self._speller, said)
        match = matcher.match(within(self._reached, done, 1))
        found = sum(len(run.spans) for run in match.runs) / len(words)
        heard = sum(length(run.spans) for run in match.runs) / length(self._activity.sound)
        return match if max(found, heard) > _BY_CHANCE else Match([], [])

    def _transcript(self) -> list[Said]:
        """Have any recogniser listen to all of the speech, and take its word for the language."""
        if not self._transcriber:
            return []
        spans: list[tuple[int, int]] = []
        for start, end in blocks_of(self._activity.sound, self._frames):
            if spans and end - spans[-1][0] <= _HEARD_AT_ONCE:
                spans[-1] = spans[-1][0], end
            elif self._is_speech[start:end].any():
                spans.append((start, end))
        heard = self._transcriber(spans, self._language, within(self._reached, 0, 0.9))
        languages = [self._spoken(each) for each in heard]
        self._language = max(languages, key=languages.count, default=self._language)
        texts = (
            believed(e, self._is_speech[slice(*s)].sum()) for e, s in zip(heard, spans, strict=True)
        )
        return [Said(*span, text) for span, text in zip(spans, texts, strict=True) if text]

    def _why_unmatched(self) -> str:
        if not len(self._activity.speech):
            return self._why_no_speech()
        advice = "Check that the two go together"
        if self._is_speech.sum() < _ENOUGH_TO_JUDGE:
            advice += ". If they do, it is too short to tell, and `prepare` takes it as it is"
        elif not self._speller.can_speak:
            advice += ". If they do, give --language, and install eSpeak NG if it is not there"
        elif not self._transcriber:
            advice += ". If they do, give its --language, or a recogniser with --asr"
        return f"the words of {self._recording.transcript} are not heard in it. {advice}"

    def _with_cues(
        self, words: Words, firsts: Array, match: Match, found: int
    ) -> tuple[Match, list[Run | Cut]]:
        """Give the words that were found their cues' speakers, or else go by the cues' times."""
        cues, sound, frames = self._recording.cues, self._activity.sound, self._frames
        spans = timing.snapped(cues, words.breaks[firsts[:-1]], sound, frames)
        is_confirmed = found >= _CONFIRMED * len(words)
        if not is_confirmed:
            may_judge = self._speller.can_speak and self._is_speech.sum() >= _ENOUGH_TO_JUDGE
            may_judge |= not len(self._activity.speech)
            if not found and may_judge and not timing.times_fit(cues, sound, frames):
                raise DataError(self._why_unmatched())
            self._found.notes.append(
                f"only {found:,} of the {len(words):,} words of {self._recording.transcript} were "
                f"found by ear, so its clips follow the cues' times, and score {_UNCONFIRMED_SCORE}"
            )
            score, speech = _UNCONFIRMED_SCORE, self._activity.speech
            match = Match(
                [*timing.runs_of_cues(spans, firsts, words.breaks, score, speech, frames)], []
            )
        own = timing.Turns(cues, spans, frames)
        of_words = np.append(own.speakers.repeat(np.diff(firsts)), own.speakers[-1])
        parts: list[Run | Cut] = []
        for run in match.runs:
            assert run.words is not None
            parts += (
                self._turns.apart(run) if self._turns else own.apart(run, of_words[run.words[:-1]])
            )
        if not is_confirmed:
            parts = [timing.unbroken(part) if isinstance(part, Run) else part for part in parts]
        return match, parts
