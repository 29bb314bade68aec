"""Having a recogniser transcribe spans of a recording, and dropping what it invents."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import msgspec

from voxmill._alignment.cepstra import FRAMES_A_SECOND
from voxmill._audio.decoding import Recording
from voxmill._base.arrays import Array
from voxmill._base.strings import tidy_text
from voxmill._recognition.comparing import words_of
from voxmill._recognition.recogniser import Heard, Recogniser
from voxmill._storage.paths import AnyPath
from voxmill._storage.writing import write_atomically
from voxmill.dsp._resample import resample

Span = tuple[int, int]

_SURE_OF_LANGUAGE = 0.9
_SAVED_EVERY = 8  # batches
_NOTE = re.compile(r"\[[^\[\]]*\]|\A\s*\([^()]*\)\W*\Z|\*[^*]*\*|[♪♫][^♪♫]*[♪♫]?")  # [Music]
# Whisper's authors take a clip for silence by the first two of these, and a text for a loop by
# the third (Radford et al., 2022, section 4.5).
_NO_SPEECH, _UNSURE, _MOST_PACKED = 0.6, 0.37, 2.4
_HOPELESS = 0.2
_FAINT = 0.2  # a chance of no speech, at which a word or two is what Whisper says for any noise
_BYTES_A_SECOND = 3.0, 70.0  # of speech, which any script writes between these
_BRIEF = 1.5  # seconds, which one short word may take


class Transcriber:
    """A recogniser at work on one recording. What it hears is saved as it goes, in a `journal`."""

    def __init__(
        self,
        recogniser: Recogniser,
        audio: Recording,
        channel: int | None,
        journal: AnyPath,
    ) -> None:
        self._recogniser, self._audio, self._channel = recogniser, audio, channel
        self._journal = journal
        self._known: dict[str, Heard] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._known = msgspec.json.decode(journal.read_bytes(), type=dict[str, Heard])

    def __call__(
        self, spans: Sequence[Span], language: str | None, reached: Callable[[float], None]
    ) -> list[Heard]:
        """Transcribe spans of frames. One whose language is in doubt takes the recording's."""
        heard = [*self._hear(spans, language, reached)]
        weights = Counter[str | None]()
        for each, (start, end) in zip(heard, spans, strict=True):
            weights[each.language] += round((end - start) * each.language_confidence)
        usual = max(weights, key=weights.__getitem__, default=None)
        unsure = [
            at
            for at, each in enumerate(heard)
            if each.language != usual and each.language_confidence < _SURE_OF_LANGUAGE
        ]
        again = self._hear([spans[at] for at in unsure], usual, lambda _: reached(1))
        for at, each in zip(unsure, again, strict=True):
            heard[at] = each
        return heard

    def _hear(
        self, spans: Sequence[Span], language: str | None, reached: Callable[[float], None]
    ) -> Iterator[Heard]:
        keys = {span: f"{span[0]}-{span[1]} {language or ''}" for span in spans}
        waiting = (span for span in spans if keys[span] not in self._known)
        unsaved = 0
        try:
            while batch := [*islice(waiting, self._recogniser.batch_size)]:
                reached(batch[0][0] / spans[-1][1])
                found = self._recogniser([*map(self._samples, batch)], language)
                self._known |= dict(zip(map(keys.__getitem__, batch), found, strict=True))
                if (unsaved := unsaved + 1) == _SAVED_EVERY:
                    unsaved = self._save()
        finally:
            if unsaved:
                self._save()
        return (self._known[keys[span]] for span in spans)

    def _samples(self, span: Span) -> Array:
        start, end = (frame / FRAMES_A_SECOND for frame in span)
        return resample(*self._audio.cut(start, end, self._channel), self._recogniser.rate)

    def _save(self) -> int:
        write_atomically(self._journal, msgspec.json.encode(self._known))
        return 0


def believed(heard: Heard, speech: int) -> str | None:
    """Return the words that were heard in so many frames of speech, unless they seem invented."""
    text, seconds = tidy_text(_NOTE.sub(" ", heard.text)), speech / FRAMES_A_SECOND
    data, (least, most) = text.encode(errors="replace"), _BYTES_A_SECOND
    is_invented = (
        not any(map(str.isalnum, text))
        or heard.confidence < (_UNSURE if heard.no_speech > _NO_SPEECH else _HOPELESS)
        or not least * (seconds - _BRIEF) <= len(data) <= most * max(seconds, 0.3)
        or (heard.no_speech > _FAINT and len({*words_of(text)}) <= 2)
        or len(text) > _MOST_PACKED * len(zlib.compress(data))
    )
    return None if is_invented else text
