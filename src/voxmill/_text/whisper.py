"""Whisper's format for a transcript (Radford et al., 2022, figure 1).

    [<|startofprev|> text] <|startoftranscript|> <|en|> <|transcribe|> <|notimestamps|> text <end>

With timestamps, each part of the text is between two of them, and `<|notimestamps|>` is left out.
English-only models have no language and no task. With no speech, `<|nospeech|>` and the end are
all that follows the start. No id is a constant here, since large-v3 moved them for Cantonese.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from voxmill._base.errors import DataError
from voxmill._text.encoder import Encoder, SubwordEncoder
from voxmill._text.language_codes import base_language, best_match
from voxmill._text.notices import Notice

START = "<|startoftranscript|>"
MOST_LABELS = 448  # the decoder's positions. The labels are all the tokens but the first
MOST_PREVIOUS = MOST_LABELS // 2 - 1  # tokens of a previous text, as in decoding
STEPS_A_SECOND = 50  # of timestamps
SECONDS = 30

_END_OF_ENGLISH_ONLY = 50256  # these models have GPT-2's vocabulary, and so its id for the end
TIMESTAMP = re.compile(r"<\|([0-9]{1,9}(?:\.[0-9]+)?)\|>")
_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_OTHER_NAMES = {"yue": "zh"}
_UNSPACED = ("<|zh|>", "<|ja|>", "<|yue|>")


def is_whisper(ids: Mapping[str, int]) -> bool:
    return START in ids and "<|notimestamps|>" in ids


def languages_of(ids: Mapping[str, int]) -> tuple[str, ...]:
    """Return the codes of a model's languages. An English-only one lists them, but uses none."""
    if ids.get("<|endoftext|>") == _END_OF_ENGLISH_ONLY:
        return ()
    return tuple(found[1] for found in map(_LANGUAGE.fullmatch, ids) if found)


@lru_cache(1024)
def name_of(language: str, languages: tuple[str, ...]) -> str | None:
    """Return a model's code for a language. Before large-v3, Cantonese counted as Chinese."""
    other = _OTHER_NAMES.get(base_language(language))
    return best_match(language, languages) or (other if other in languages else None)


class Transcript(NamedTuple):
    """A row's tokens, taken apart. `head` is the start, and any language and task."""

    head: list[int]
    body: list[int]  # text, and any timestamps. It is empty where there is no speech


class WhisperFormat:
    """One model's special tokens, and how they go around the text that `pieces` encodes."""

    def __init__(self, pieces: Encoder, source: str) -> None:
        ids = {symbol: n for n, symbol in enumerate(pieces.symbols) if symbol.startswith("<|")}

        def id_of(*names: str) -> int:
            for name in names:
                if f"<|{name}|>" in ids:
                    return ids[f"<|{name}|>"]
            raise DataError(f"{source} lacks Whisper's <|{names[0]}|>. Fetch it again.")

        self.pieces = pieces
        self.start, self.end = ids[START], id_of("endoftext")
        self.previous, self.no_speech = id_of("startofprev"), id_of("nospeech", "nocaptions")
        self.no_timestamps = id_of("notimestamps")
        self.tasks = {task: id_of(task) for task in ("transcribe", "translate")}
        self.languages = {code: id_of(code) for code in languages_of(ids)}
        self.is_multilingual = bool(self.languages)
        self.head_length = 3 if self.is_multilingual else 1
        # Older files do not list the timestamps, which the model has all the same.
        first = ids.get("<|0.00|>", self.no_timestamps + 1)
        self.timestamps = range(first, first + SECONDS * STEPS_A_SECOND + 1)
        self._unspaced = {ids[name] for name in _UNSPACED if name in ids}

    def timestamp(self, seconds: float) -> int:
        return self.timestamps[min(round(seconds * STEPS_A_SECOND), len(self.timestamps) - 1)]

    def seconds(self, timestamp: int) -> float:
        return (timestamp - self.timestamps.start) / STEPS_A_SECOND

    def is_spaced(self, head: Sequence[int]) -> bool:
        """Say whether the model writes a space before each part of such a transcript."""
        return self._unspaced.isdisjoint(head) or self.tasks["translate"] in head

    def join(self, head: Sequence[int], body: Sequence[int]) -> list[int]:
        if not body:
            return [self.start, self.no_speech, self.end]
        if any(number in self.timestamps for number in body):
            return [*head, *body, self.end]
        return [*head, self.no_timestamps, *body, self.end]

    def split(self, ids: list[int]) -> Transcript:
        """Undo `join`."""
        if ids[1] == self.no_speech:
            return Transcript(ids[:1], [])
        at = self.head_length
        return Transcript(ids[:at], ids[at + (ids[at] == self.no_timestamps) : -1])

    def fault(self, ids: Sequence[int]) -> str | None:
        """Say why tokens are not in this format, if they are not."""
        if len(ids) < 3 or ids[0] != self.start:
            return f"lack {START}"
        if ids[1] == self.no_speech:
            return None
        if self.is_multilingual:
            if ids[1] not in self.languages.values():
                return "have no language"
            if ids[2] not in self.tasks.values():
                return "have no task"
        at = self.head_length
        if self.start < ids[at] <= max(self.tasks.values()):
            return "have a language or a task, which an English-only model never sees"
        if ids[at] == self.no_timestamps and any(n in self.timestamps for n in ids[at:]):
            return "have timestamps after <|notimestamps|>"
        return None


class WhisperEncoder(SubwordEncoder):
    """Whisper's tokens in one language and for one task. Its tables are those of `format`.

    `rewrite` gives a text in the words that are encoded. `language` is one of the model's own
    codes. Without a `task`, the ids are only those of the text.
    """

    advice = "Add its words"

    def __init__(
        self,
        format: WhisperFormat,
        rewrite: Callable[[str], str],
        language: str | None,
        task: str | None,
    ) -> None:
        self.format, self._rewrite, self._language, self._task = format, rewrite, language, task
        self.symbols, self._ids = format.pieces.symbols, format.pieces._ids

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        body = self._body(text, notices)
        if self._task is None:
            return body
        ids = self.format.join(self._head(self._task) if text else [], body)
        if text and not body:
            raise DataError(f"nothing is left of the text {text[:40]!r}. {self.advice}")
        if len(ids) - 1 > MOST_LABELS:
            raise DataError(
                f"the text makes {len(ids) - 1:,} labels, and Whisper takes {MOST_LABELS}. Cut the "
                "clip and its text into shorter ones"
            )
        return ids

    def clean(self, text: str, notices: list[Notice]) -> str:
        return self._rewrite(TIMESTAMP.sub("", text))

    def _head(self, task: str) -> list[int]:
        format = self.format
        if not format.is_multilingual:
            return [format.start]
        if not self._language:
            raise DataError(
                "Whisper's labels need a language, and none is given. Set text.language, or name "
                'the text\'s own: in a column language, or as in encode(text, language="de")'
            )
        return [format.start, format.languages[self._language], format.tasks[task]]

    def _body(self, text: str, notices: list[Notice]) -> list[int]:
        parts = TIMESTAMP.split(text)  # words and times, by turns
        if (times := [float(part) for part in parts[1::2]]) != sorted(times):
            raise DataError("its timestamps go back in time. Put them in order")
        ids = []
        for at, part in enumerate(parts):
            if at % 2 == 0:
                words = self._rewrite(part)
                if at and part.startswith(" ") and words[:1].strip():  # which rewriting trims
                    words = f" {words}"
                ids += self.format.pieces.encode(words, notices)
            elif float(part) > SECONDS:
                raise DataError(
                    f"the timestamp <|{part}|> is past Whisper's {SECONDS} s. Count from the start "
                    "of the clip"
                )
            else:
                ids.append(self.format.timestamp(float(part)))
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Return the transcript, without timestamps or any previous text."""
        format, numbers = self.format, list(ids)
        if format.start in numbers[1:] and numbers[0] == format.previous:
            numbers = numbers[numbers.index(format.start) :]
        return format.pieces.decode(n for n in numbers if n not in format.timestamps)

    def says_nothing(self, ids: Iterable[int]) -> bool:
        numbers = [number for number in ids if number not in self.format.timestamps]
        return self.format.no_speech not in numbers and self.format.pieces.says_nothing(numbers)
