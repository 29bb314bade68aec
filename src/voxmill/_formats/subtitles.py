"""SubRip and WebVTT subtitles.

pysubs2 adds a malformed cue to the text of the one before, and webvtt-py drops it. Here it is a cue
with a problem.
"""

import html
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from voxmill._base.strings import tidy_text
from voxmill._formats.cues import Cue, Word, spoken

_TIME = r"(?:[0-9]{1,4}:)?[0-9]{1,2}:[0-5]?[0-9](?:[.,][0-9]{1,9})?"
_TIMING = re.compile(rf"({_TIME}) *--> *({_TIME})(?:\s.*)?")
_PRINTED = re.compile(rf"\[({_TIME} --> {_TIME})\](.*)")  # as Whisper shows a cue while it runs
_LIKE_TIMING = re.compile(r"[-0-9]\S{0,12}:\S{0,12} *[-–—]+ ?>|[0-9]+:[0-9]+:[0-9]+[.,][0-9]")
_NOT_A_CUE = re.compile(r"WEBVTT|(NOTE|STYLE|REGION)(\s|$)")
_INLINE_TIME = re.compile(rf"<({_TIME})>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
# Only the tags that players know, since <unk> and <laugh> are a transcript's own.
_MARKUP = re.compile(
    rf"(?i)<rt>[^<]*|</?(?:[bcisuv]|lang|ruby|rt|font|span|em|strong)(?:[.\s][^<>]*)?>|<{_TIME}>|"
    r"\{\\[^{}]*\}|\{/?[biu]\}"
)
_BREAK = re.compile(r"<br ?/?>|<BR>|\\[Nh]")
_ENTITY = re.compile(r"&#?\w{1,32};")
_INSTANT = 0.05  # seconds, within which nothing can be read


class _Caption(NamedTuple):
    """A cue as it is shown, with its markup. One with no times is malformed."""

    line: int
    times: tuple[float, float] | None
    lines: list[str]


def has_subtitles(lines: list[str]) -> bool:
    """Say whether a file starts as subtitles do, whatever its name."""
    return any(_TIMING.fullmatch(line.strip()) or _PRINTED.match(line) for line in lines[:20])


def parse_subtitles(lines: list[str]) -> list[Cue]:
    """Return the cues that have any text, with each line once, however long it stays on show."""
    cues = []
    for line, times, shown in _unrolled(list(_captions(lines))):
        marked = " ".join(shown)
        if times is None:
            problem = "the cue's times are not as in 00:01:02.500 --> 00:01:04.000. Fix them"
            cues.append(Cue(line=line, problem=problem))
        elif (cue := spoken(*times, _plain(marked), line)).text:
            voices = " + ".join(dict.fromkeys(map(_plain, _VOICE.findall(marked))))
            cues.append(cue._replace(speaker=voices or cue.speaker, words=_words(marked, *times)))
    return _without_overlaps(_without_highlights(cues, lines))


def _captions(lines: list[str]) -> Iterator[_Caption]:
    is_vtt = any(line.startswith("WEBVTT") for line in lines[:20])
    last = _Caption(0, None, [])
    numbered = enumerate(map(str.strip, lines), 1)
    for block in (
        list(group) for filled, group in groupby(numbered, lambda x: bool(x[1])) if filled
    ):
        texts = [text for _, text in block]
        if is_vtt and _NOT_A_CUE.match(texts[0]):
            starts = (at for at, text in enumerate(texts) if _TIMING.fullmatch(text))
            block = block[next(starts, len(block)) :]
        following = [text for _, text in block[1:]] + [""]
        for at, ((number, text), after) in enumerate(zip(block, following, strict=False)):
            may_name = text.isdigit() or (is_vtt and at == 0 and not _LIKE_TIMING.match(text))
            if may_name and _LIKE_TIMING.match(after):
                continue  # the cue's number or name
            printed = _PRINTED.fullmatch(text)
            if timing := _TIMING.fullmatch(printed[1] if printed else text):
                times = _seconds(timing[1]), _seconds(timing[2])
                yield (last := _Caption(number, times, [printed[2]] if printed else []))
            elif _LIKE_TIMING.match(text) or not last.line:
                yield (last := _Caption(number, None, []))
            elif at == 0 and last.lines and (is_vtt or text.isdigit()):  # it has lost its times
                yield (last := _Caption(number, None, [text]))
            else:
                last.lines.append(text)


def _unrolled(captions: list[_Caption]) -> list[_Caption]:
    """In rolling captions, such as YouTube's, each cue repeats the end of the one before."""
    plain = [[*map(_plain, caption.lines)] for caption in captions]
    voices = [_VOICE.findall(" ".join(caption.lines)) for caption in captions]
    unrolled, rolls = captions[:1], 0
    for at, caption in enumerate(captions[1:], 1):
        before, own = plain[at - 1], plain[at]
        kept = next((n for n in (3, 2, 1) if n <= len(own) and before[-n:] == own[:n]), 0)
        start, end = caption.times or (0, 0)
        if end - start < _INSTANT:
            rolls += kept > 0
        elif start - (captions[at - 1].times or (0, 0))[1] > _INSTANT:
            kept = 0  # it was said again, after a pause
        elif voices[at][:1] not in (voices[at - 1][:1], voices[at - 1][-1:]):
            kept = 0  # or by someone else
        elif 0 < kept < len(own):
            rolls += 1
        elif kept > 1 or (kept and _INLINE_TIME.search(caption.lines[-1])):
            kept -= 1  # its last line is new, though the same
        unrolled.append(caption._replace(lines=caption.lines[kept:]))
    return unrolled if 3 * rolls > max(3, len(captions)) else captions


def _without_highlights(cues: list[Cue], lines: list[str]) -> list[Cue]:
    """Join the cues in which Whisper shows one text again and again, to underline each word."""
    if 3 * sum("<u>" in line for line in lines) < len(cues):
        return cues
    joined = cues[:1]
    for cue in cues[1:]:
        last = joined[-1]
        if cue.text and (cue.text, cue.speaker, cue.start) == (last.text, last.speaker, last.end):
            joined[-1] = last._replace(end=cue.end)
        else:
            joined.append(cue)
    return joined


def _without_overlaps(cues: list[Cue]) -> list[Cue]:
    """Where most lines stay on show until the next but one, end each as the next starts."""
    stays = [not a.speaker and a.start < b.start < a.end for a, b in pairwise(cues)]
    through = sum(
        overlaps and a.end > c.start - _INSTANT
        for overlaps, a, c in zip(stays, cues, cues[2:], strict=False)
    )
    if 2 * through <= max(2, len(cues) - 2):
        return cues
    pairs = zip(pairwise(cues), stays, strict=True)
    return [a._replace(end=b.start) if overlaps else a for (a, b), overlaps in pairs] + cues[-1:]


def _words(marked: str, start: float, end: float) -> list[Word]:
    """Return the stretches of text between a cue's inline times, if it has any."""
    parts = _INLINE_TIME.split(marked)
    spans = pairwise([start, *map(_seconds, parts[1::2]), end])
    words = [(_plain(part), *span) for part, span in zip(parts[::2], spans, strict=True)]
    return [word for word in words if word[0]] if len(parts) > 1 else []


def _plain(marked: str) -> str:
    text = _MARKUP.sub("", _BREAK.sub(" ", marked))
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return tidy_text(re.sub("[\u200e\u200f\u202a-\u202e]", "", text))  # marks of direction


def _seconds(clock: str) -> float:
    parts = reversed(clock.replace(",", ".").split(":"))
    return round(
        sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600), strict=False)), 9
    )
