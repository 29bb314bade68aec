"""Finding the clips of a recording by its script, or by its cues."""

from collections.abc import Iterable, Iterator

import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.progress import within
from voxmill._base.spans import covered, joined, length, runs, totals
from voxmill._recognition.recogniser import LONGEST
from voxmill._segmenting.cues import Turns, runs_of_cues, snapped, unbroken
from voxmill._segmenting.cutting import Cut, Run
from voxmill._segmenting.finding import REPORTED_AS_ONE, Finder
from voxmill._segmenting.matching import Match, match
from voxmill._segmenting.scripts import Words
from voxmill._segmenting.searching import Said, Searcher, blocks_of
from voxmill._segmenting.spelling import Speller
from voxmill._segmenting.transcribing import believed

_BY_CHANCE = 0.05  # of a script and of the speech, which may be a phrase that both happen to have
_ENOUGH_TO_JUDGE = 20 * FRAMES_A_SECOND  # of speech, in which right words would be found
_WORD_MARGIN, _LEAST_REPORTED = 25, 40  # frames
_HEARD_AT_ONCE = (LONGEST - 5) * FRAMES_A_SECOND
_LISTENING = 0.9  # a recogniser's share of the work
_NEARLY_ALL = 0.95  # of the words
_MANY_WORDS = 10_000

_CONFIRMED, _UNCONFIRMED_SCORE = 0.7, 0.4  # of the cues' words; and if fewer are found
_LEAST_LEAD = 3.0  # standard errors, by which cues fit their own words better than others


class ByScript(Finder):
    def _find(self) -> None:
        words = Words.of_script(self._recording.script or "")
        found = self._match(words)
        if not found.runs:
            raise DataError(self._why_unheard(words))
        self._write(words, words.lines(), self._apart(found.runs), found)

    def _match(self, words: Words) -> Match:
        if not len(words):
            raise DataError(
                f"its text, {self._recording.transcript}, has no words. Add them, or remove that "
                "file to have the recording cut by its pauses"
            )
        said, sound = self._transcript(), self._activity.sound
        self._speller = Speller(self._language or words.language())
        self._searcher = Searcher(self._heard, sound, words, self._speller, said)
        found = match(self._searcher, within(self._reached, _LISTENING if said else 0, 1))
        heard = sum(length(run.spans) for run in found.runs) / length(sound)
        if found.words < _NEARLY_ALL * len(words) and self._speller.advice:
            self._found.notes.append(f"more might be found if you {self._speller.advice}")
        return found if max(found.words / len(words), heard) > _BY_CHANCE else Match([], [])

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
        heard = self._transcriber(spans, self._language, within(self._reached, 0, _LISTENING))
        languages = [each.language for each in heard]
        self._language = self._language or max(languages, key=languages.count, default=None)
        speech = totals(self._is_speech, np.array(spans, np.int64).reshape(-1, 2))
        texts = map(believed, heard, speech.tolist())
        return [Said(*span, text) for span, text in zip(spans, texts, strict=True) if text]

    def _why_unheard(self, words: Words) -> str:
        if not len(self._activity.speech):
            return self._why_no_speech()
        remedies = [self._speller.advice] if self._speller.advice else []
        if len(words) > _MANY_WORDS:
            remedies.append("cut the text down to what is read")
        if not self._transcriber:
            remedies.append("name a recogniser with --asr")
        if self._is_speech.sum() < _ENOUGH_TO_JUDGE or self._recording.cues:
            remedies.append("give them straight to `prepare`, which takes them on trust")
        advice = f". If they do, {', or '.join(remedies)}" if remedies else ""
        fault = f"the words of {self._recording.transcript} are not heard in it"
        return f"{fault}. Check that the two go together{advice}"

    def _write(self, words: Words, lines: Array, parts: Iterable[Run | Cut], found: Match) -> None:
        """Add the clips, and then report the words and the speech that are in no part."""
        is_placed, spans = np.zeros(len(words), bool), []
        for own in self._cuts(parts):
            first, last = own.run.words[[0, -1]].tolist()
            is_placed[first:last], text = True, words.written(first, last)
            spans.append((own.start - _WORD_MARGIN, own.end + _WORD_MARGIN))
            if own.reason:
                self._leave_out(own.reason, (own.start, own.end), int(lines[first]), text)
            else:
                self._add(own, text, own.run.scores.min(), self._language)
        for first, last in runs(~is_placed).tolist():
            self._leave_out("not heard", (), int(lines[first]), words.written(first, last))
        is_left = self._is_speech & ~covered(np.array(spans), self._frames)
        is_retake = covered(np.array(found.retakes), self._frames)
        for reason, is_own in (("read twice", is_retake), ("not in the text", ~is_retake)):
            left = joined(runs(is_left & is_own), REPORTED_AS_ONE)
            for span in left[totals(is_left, left) >= _LEAST_REPORTED]:
                self._leave_out(reason, span)


class ByCues(ByScript):
    """The cues' words are a script. Where too few are found, the cues' own times serve."""

    def _find(self) -> None:
        cues, frames = self._recording.cues, self._frames
        words, firsts = Words.of_cues(cues)
        found, is_said = self._match(words), np.diff(firsts) > 0
        cues = [cue for cue, has_words in zip(cues, is_said, strict=True) if has_words]
        firsts = np.append(firsts[:-1][is_said], len(words))
        spans = snapped(cues, words.breaks[firsts[:-1]], self._activity.sound, frames)
        turns, of_words = Turns(cues, spans, frames), np.arange(len(cues)).repeat(np.diff(firsts))

        def apart(runs: Iterable[Run]) -> Iterator[Run | Cut]:
            for run in runs:
                own = turns.speakers[of_words[run.words[:-1]]]
                yield from self._apart([run]) if self._turns else turns.apart(run, own)

        parts = apart(found.runs)
        if found.words < _CONFIRMED * len(words):
            if self._seem_wrong(spans, firsts):
                if not found.runs:
                    raise DataError(self._why_unheard(words))
            else:
                self._found.notes.append(
                    f"only {found.words:,} of the {len(words):,} words of "
                    f"{self._recording.transcript} were made out, so its clips follow the cues' "
                    f"times, and score {_UNCONFIRMED_SCORE}"
                )
                speech, found = self._activity.speech, Match([], [])
                timed = runs_of_cues(
                    spans, firsts, words.breaks, _UNCONFIRMED_SCORE, speech, frames
                )
                parts = (each for part in apart(timed) for each in unbroken(part, words.breaks))
        self._write(words, np.array([cue.line or 0 for cue in cues])[of_words], parts, found)

    def _seem_wrong(self, spans: Array, firsts: Array) -> bool:
        """Say whether the cues fit no better than each other's words. A few cannot show it."""
        if not len(self._activity.speech):
            return True
        leads = self._searcher.leads(spans, firsts)
        if len(leads) < 3:
            return bool(self._is_speech.sum() >= _ENOUGH_TO_JUDGE and leads.sum() <= 0)
        return bool(leads.mean() < _LEAST_LEAD * leads.std(ddof=1) / np.sqrt(len(leads)))
