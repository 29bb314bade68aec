"""What a timed transcript holds, and the formats that have one cue on each line."""

import csv
import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import Any, NamedTuple

from voxmill._base.strings import tidy_text

Word = tuple[str, float | None, float | None]  # its start and end, unless it was not aligned

_NUMBER = r"[0-9]{1,12}(?:[.,][0-9]+(?:[eE][-+][0-9]+)?)?"
_LABEL = re.compile(rf"\s*({_NUMBER})[ \t]+({_NUMBER})(?:[ \t]+(.*))?")
_AS_CSV = re.compile(rf'"{_NUMBER}"([\t;,])"|{_NUMBER}(;){_NUMBER};|[0-9]+\.[0-9]+(,)[0-9]+\.[0-9]')
_AUDACITY_TIME = re.compile(r"[0-9]+[.,][0-9]{6}\t")
_FREQUENCIES = re.compile(r"\\\s")
_SPEAKER = re.compile(r"\[\[([^\[\]]+)\]\]|\[(SPEAKER_[0-9]+)\]:")  # as WhisperX writes one
_STM_LABEL = re.compile(r"<(?:[^<>\s]*,[^<>\s]*|[oO]|NA|)>")  # and not a word, such as <unk>
_STM_GAPS = ("ignore_time_segment_in_scoring", "inter_segment_gap", "excluded_region")
_OTHER_RTTM_TYPES = frozenset(
    "SPKR-INFO SEGMENT NOSCORE NO_RT_METADATA LEXEME NON-LEX NON-SPEECH FILLER EDIT IP SU CB "
    "A/P".split()
)


class Cue(NamedTuple):
    """A stretch of a recording, and what is said in it. Times are seconds into the recording."""

    start: float = 0
    end: float = 0  # infinite, if it lasts as long as the recording
    text: str | None = None
    speaker: str | None = None
    words: Sequence[Word] = ()
    recording: str | None = None  # where the format names it
    channel: str | None = None  # as it is written
    line: int | None = None
    problem: str | None = None  # why it cannot be used, and how to fix it
    columns: Mapping[str, Any] = MappingProxyType({})  # the rest of its row, in a table
    sources: Mapping[str, str] = MappingProxyType({})  # the table's column for each role


def spoken(start: float, end: float, text: str, line: int | None = None) -> Cue:
    """Make a cue from a text that may start with its speaker."""
    text = tidy_text(text)
    if named := _SPEAKER.match(text):
        return Cue(start, end, text[named.end() :].strip(), named[1] or named[2], line=line)
    return Cue(start, end, text, line=line)


def with_words(cues: list[Cue], words: Sequence[tuple[str, float, float]]) -> list[Cue]:
    """Give each cue the words whose middles lie in it."""
    words = sorted(words, key=lambda word: word[1] + word[2])
    middles = [(start + end) / 2 for _, start, end in words]
    spans = ((bisect_left(middles, cue.start), bisect_left(middles, cue.end)) for cue in cues)
    return [cue._replace(words=words[a:b]) for cue, (a, b) in zip(cues, spans, strict=True)]


def are_words_or_phones(cues: list[Cue]) -> bool:
    """Tell an alignment from utterances: most of its labels are brief, single and back to back."""
    joined = sum(
        len((cue.text or "").split()) == 1
        and cue.end - cue.start < 1
        and abs(after.start - cue.end) < 1e-3
        for cue, after in pairwise(cues)
    )
    return 2 * joined > len(cues) - 1 > 0


def has_labels(lines: list[str]) -> bool:
    """Say whether most lines start with two times, and not with numbers that were spoken."""
    filled = [_with_tabs(line) for line in lines if line.strip() and not _FREQUENCIES.match(line)]

    def is_label(line: str) -> bool:
        found = _LABEL.fullmatch(line)
        if not found or "\t" in line.strip():
            return bool(found)
        return len(filled) > 1 and (not (found[1] + found[2]).isdigit() or len(found[2]) > 3)

    return are_audacitys(filled) or 2 * sum(map(is_label, filled)) >= len(filled) > 0


def are_audacitys(lines: list[str]) -> bool:
    return any(map(_AUDACITY_TIME.match, lines))


def parse_labels(lines: list[str]) -> list[Cue]:
    """Read Audacity's labels: a start, an end and any text. A line of frequencies may follow."""
    cues = []
    for number, line in enumerate(lines, 1):
        if found := _LABEL.fullmatch(_with_tabs(line)):
            cue = spoken(_seconds(found[1]), _seconds(found[2]), found[3] or "", number)
            if cue.start != cue.end:
                cues.append(cue)
            elif cue.text:
                problem = "it is a point label, with no length. Make it a region, or remove it"
                cues.append(cue._replace(problem=problem))
        elif line.strip() and not _FREQUENCIES.match(line):
            cues.append(_malformed(number, "start end text"))
    return cues


def _with_tabs(line: str) -> str:
    """Undo what a spreadsheet did to a label."""
    saved = _AS_CSV.match(line)
    return "\t".join(_fields(line, saved[1] or saved[2] or saved[3])) if saved else line


def _fields(line: str, separator: str) -> list[str]:
    """With tabs, quotes are the text's own, unless every field has them."""
    is_bare = separator == "\t" and not line.startswith('"')
    if is_bare or len(line) > csv.field_size_limit():
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator), [])


def parse_stm(lines: list[str]) -> list[Cue]:
    """Read NIST's segment time marks, less the gaps that are left out of scoring."""
    cues = []
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields or fields[0].startswith(";;"):
            continue
        if len(fields) < 5:
            form = "recording channel speaker start end text"
            cues.append(_malformed(number, form)._replace(recording=fields[0]))
            continue
        recording, channel, speaker, start, end, *words = fields
        text = tidy_text(" ".join(words[1:] if words and _STM_LABEL.fullmatch(words[0]) else words))
        is_gap = speaker.lower() in _STM_GAPS or text.lower() in _STM_GAPS
        if text and not is_gap:
            times = _seconds(start), _seconds(end)
            cues.append(Cue(*times, text, speaker, (), recording, channel, number))
    return cues


def parse_rttm(lines: list[str]) -> list[Cue]:
    """Read the speakers' turns of an RTTM file.

    Diarisers write 1 as the channel whatever they heard, so it counts only if the file has others.
    """
    cues = []
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if not fields or fields[0].startswith(";;") or fields[0].upper() in _OTHER_RTTM_TYPES:
            continue
        if fields[0].upper() != "SPEAKER" or not 8 <= len(fields) <= 10:
            form = "SPEAKER recording channel start duration <NA> <NA> speaker <NA> <NA>"
            cues.append(_malformed(number, form)._replace(recording="".join(fields[1:2]) or None))
            continue
        recording, channel, start, duration, text, _, speaker = (
            None if field == "<NA>" else field for field in fields[1:8]
        )
        begins = _seconds(start or "")
        ends = round(begins + _seconds(duration or ""), 9)
        cues.append(Cue(begins, ends, text, speaker, (), recording, channel, number))
    if {cue.channel for cue in cues} - {None} in ({"0"}, {"1"}):
        return [cue._replace(channel=None) for cue in cues]
    return cues


def _seconds(written: str) -> float:
    try:
        return float(written.replace(",", "."))
    except ValueError:
        return math.nan


def _malformed(line: int, form: str) -> Cue:
    return Cue(line=line, problem=f"the line is not {form!r}. Fix it")
