"""The JSON of openai-whisper, WhisperX, whisper.cpp, Transformers and OpenAI's API."""

import json
import math
import re
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.strings import tidy_text
from voxmill._formats.cues import Cue, Word, are_words_or_phones, with_words
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, read_text

_KEY = re.compile(r'"(text|segments|transcription|systeminfo)"\s*:')
_LISTS = ("segments", "transcription", "speakers", "chunks")  # the fullest first
_NEXT_OBJECT = re.compile(r"\}[ \t]*\n\s*\{")
_NOT_AS_EXPECTED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)


def read_whisper(path: AnyPath, encoding: str) -> list[Cue] | None:
    """Return the segments that have any text, or None if the file is some other JSON."""
    start = read_start(path, encoding).lstrip()
    if not start.startswith(("{", "[")) or not _KEY.search(start) or _NEXT_OBJECT.search(start):
        return None
    try:
        result = json.loads(read_text(path, encoding), strict=False)
    except (RecursionError, ValueError) as error:
        raise DataError(f"{path} is not JSON ({error}). Write it again.") from None
    result = {"chunks": result} if isinstance(result, list) else result
    lists = [result[key] for key in _LISTS if isinstance(result.get(key), list)]
    segments = next((each for each in lists if any(map(_is_segment, each))), None)
    try:
        words = [(w["word"].strip(), float(w["start"]), float(w["end"])) for w in result["words"]]
    except _NOT_AS_EXPECTED:
        words = []
    if words and not segments:  # the API gives none, if it is asked only for words
        segments = [{"start": words[0][1], "end": words[-1][2], "text": result.get("text")}]
    if segments is None:
        return [] if [] in (result.get("segments"), result.get("transcription")) else None
    cues = [_cue(segment, number) for number, segment in enumerate(segments, 1)]
    cues = [cue for cue in cues if cue.text or cue.problem]
    if "chunks" in result and are_words_or_phones(cues):  # as return_timestamps="word" gives
        text = tidy_text(str(result.get("text") or "") or " ".join(cue.text or "" for cue in cues))
        timed = [(cue.text, cue.start, cue.end) for cue in cues if cue.text]
        return [Cue(timed[0][1], timed[-1][2], text, words=timed)]
    return with_words(cues, words) if words else cues


def _is_segment(value: Any) -> bool:
    if not isinstance(value, dict) or "text" not in value:
        return False
    return "end" in value or "offsets" in value or isinstance(value.get("timestamp"), list)


def _cue(segment: Any, number: int) -> Cue:
    try:
        speaker = None if segment.get("speaker") in (None, "?") else str(segment["speaker"])
        words = _words_of_tokens(segment) if "offsets" in segment else _words(segment)
        return Cue(*_span(segment), tidy_text(segment["text"]), speaker, words)
    except _NOT_AS_EXPECTED:
        return Cue(problem=f"segment {number} lacks a start, an end or a text. Fix it")


def _span(entry: Any) -> tuple[float, float]:
    if "offsets" in entry:  # whisper.cpp's, in milliseconds
        return entry["offsets"]["from"] / 1000, entry["offsets"]["to"] / 1000
    if isinstance(entry.get("timestamp"), list):  # Transformers', whose last may have no end
        start, end = entry["timestamp"]
        return float(start), math.inf if end is None else float(end)
    return float(entry["start"]), float(entry["end"])


def _words(segment: Any) -> list[Word]:
    """WhisperX gives no times for a word that it cannot align, such as a number."""
    words: list[Word] = []
    for word in segment.get("words") or []:
        times = (None, None) if word.get("start") is None else _span(word)
        words.append((word.get("word", word.get("text")).strip(), *times))
    return words


def _words_of_tokens(segment: Any) -> list[Word]:
    """Join whisper.cpp's tokens. One that starts a word starts with a space."""
    words: list[Word] = []
    for token in segment.get("tokens") or []:
        text = token["text"]
        if "offsets" not in token or text.startswith("[_"):  # as in [_BEG_]
            continue
        start, end = _span(token)
        if words and not text.startswith(" "):
            words[-1] = words[-1][0] + text, words[-1][1], end
        else:
            words.append((text.strip(), start, end))
    return words
