"""Reading and writing Praat's TextGrids, in the long and the short text format.

The two have the same strings and numbers in the same order, and all else in them is comment.
"""

import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from voxmill._base.errors import DataError, UsageError, printable
from voxmill._base.strings import tidy_text
from voxmill._formats.cues import Cue, are_words_or_phones, with_words
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import File, read_bytes
from voxmill._storage.text_files import decode_text

SILENCE = "sil"  # the label of an empty interval, and of a gap

# Any words, indices and remarks, and then a string or a number.
_VALUE = re.compile(
    r'(?:[^"!\[0-9.+-]++|![^\n]*+|\[[^\]\n"]*+\]?)*+("[^"]*+(?:""[^"]*+)*+"|[^\s!]++|\Z)'
)
_Interval = tuple[float, float, str]  # its start and end, in seconds, and its label
_Tiers = list[tuple[str, list[_Interval]]]  # each with its name
_DIGITS = 6  # of a time that is written, after the point
_SLACK = 1e-3  # seconds by which two boundaries may differ, and be one
# What tiers are called, where their names are not their speakers'.
_HAS_PHONES = re.compile(r'(?i)"IntervalTier"\s+(name = )?"([^"\n]* - )?(phone(me)?s?|mau)"')
_WORDS = re.compile(r"(?i)(.* - )?(words?|ort(-mau)?)")
_NOT_SPEECH = re.compile(r"(?i)(.* - )?(phone(me)?|syllable|note|comment|translation|silence)s?")
_TEXT = re.compile(r"(?i)(^| - )(utterance|sentence|phrase|segment|text|transcript(ion)?|ipu)s?$")
_PAUSES = ("", "sil", "sp", "<sil>", "<p:>", "#")


class Tier(NamedTuple):
    """A tier's intervals, with gaps filled. The last of the `ends`, in seconds, is its length."""

    labels: list[str]
    ends: list[float]


def read_tier(file: File, name: str, *, silence: str = SILENCE) -> Tier:
    """Return the interval tier of this name, or the one that is named "speaker - name"."""
    try:
        start, end, tiers = _parsed(_decoded(file.data, file.name), file.name, "Align it again")
    except DataError as error:
        raise DataError(str(error).removesuffix(".")) from None
    labels, ends = [], []
    reached = start
    for begins, until, label in _choose_tier(tiers, name, file.name):
        if begins < reached - _SLACK or not begins <= until <= end + _SLACK:
            raise DataError(
                f"in {file.name}, the interval from {begins:g} to {until:g} s overlaps "
                "another, runs backwards or lies outside the TextGrid. Fix it"
            )
        if begins > reached + _SLACK:
            labels.append(silence)
            ends.append(begins - start)
        reached = max(reached, until)
        labels.append(tidy_text(label) or silence)
        ends.append(reached - start)
    if end > reached + _SLACK:
        labels.append(silence)
        ends.append(end - start)
    return Tier(labels, ends)


def read_utterances(path: AnyPath, encoding: str, only: str | None) -> list[Cue] | None:
    """Return the labelled intervals of each speaker's tier, or None for an aligner's output."""
    text = _decoded(read_bytes(path), str(path), encoding)
    if only is None and _HAS_PHONES.search(text):
        return None
    tiers: dict[str, list[Cue]] = {}
    for name, intervals in _parsed(text, str(path), "Save it again")[2]:
        cues = (Cue(start, end, tidy_text(label)) for start, end, label in intervals)
        tiers.setdefault(tidy_text(name), []).extend(c for c in cues if c.text not in _PAUSES)
    names = ", ".join(repr(printable(name)) for name in tiers)
    if only is not None and only not in tiers:
        raise DataError(f"{path} has no interval tier {only!r}. Those that it has are {names}.")
    chosen = [only] if only else [name for name in tiers if _has_utterances(name, tiers[name])]
    spans = [(cue.start, cue.end) for name in chosen for cue in tiers[name]]
    if not spans and any(tiers.values()):
        return None
    speakers = [_TEXT.sub("", name) for name in chosen]
    if len(chosen) > 1 and ("" in speakers or 3 * len(set(spans)) < 2 * len(spans)):
        option = shlex.quote(
            f"text={printable(chosen[speakers.index('') if '' in speakers else 0])}"
        )
        raise UsageError(
            f"The tiers of {path} are not one for each speaker: {names}. Choose the one with the "
            f"transcript, as in --column {option}."
        )
    words = {name.rpartition(" - ")[0]: tiers[name] for name in tiers if _WORDS.fullmatch(name)}
    found = []
    for name, speaker in zip(chosen, speakers, strict=True):
        own = words.get(speaker) or (words.get("", []) if len(chosen) == 1 else [])
        cues = (cue._replace(speaker=speaker or None) for cue in tiers[name])
        found += with_words(list(cues), [(word.text or "", word.start, word.end) for word in own])
    return sorted(found, key=lambda cue: cue.start)


def _has_utterances(name: str, cues: list[Cue]) -> bool:
    is_other = _WORDS.fullmatch(name) or _NOT_SPEECH.fullmatch(name)
    return bool(cues) and not is_other and not are_words_or_phones(cues)


def _decoded(data: bytes, name: str, encoding: str = "utf-8") -> str:
    if data.startswith(b"ooBinaryFile"):
        raise DataError(f"{name} is a binary TextGrid. Save it from Praat as a text file.")
    return decode_text(data, name, encoding=encoding)


def _parsed(text: str, name: str, advice: str) -> tuple[float, float, _Tiers]:
    try:
        return _parse(text)
    except (StopIteration, ValueError):
        raise DataError(
            f"{name} is not a TextGrid, or is cut short or damaged. {advice}."
        ) from None


def _parse(text: str) -> tuple[float, float, _Tiers]:
    """Return a TextGrid's start, its end and its interval tiers."""
    values = filter(None, (match[1] for match in _VALUE.finditer(text)))

    def string() -> str:
        found: str = next(values)
        if len(found) < 2 or not found[0] == found[-1] == '"':
            raise ValueError
        return found[1:-1].replace('""', '"')

    def number() -> float:
        if not math.isfinite(found := float(next(values))):
            raise ValueError
        return found

    if not string().startswith("ooTextFile") or string() != "TextGrid":
        raise ValueError
    start, end = number(), number()
    tiers = []
    for _ in range(0 if "<absent>" in text[:200] else int(number())):
        kind, name, _, _, count = string(), string(), number(), number(), int(number())
        if kind == "IntervalTier":
            tiers.append((name, [(number(), number(), string()) for _ in range(count)]))
        else:
            for _ in range(count):
                number(), string()
    if next(values, None):  # a count is too low, and the rest would be lost
        raise ValueError
    return start, end, tiers


def _choose_tier(tiers: _Tiers, wanted: str, file: str) -> list[_Interval]:
    def plain(name: str) -> str:
        return name.strip().lower().removesuffix("s")

    found = (
        [tier for tier in tiers if tier[0] == wanted]
        or [tier for tier in tiers if plain(tier[0]) == plain(wanted)]
        or [tier for tier in tiers if plain(tier[0]).endswith(f" - {plain(wanted)}")]
    )
    if len(found) != 1:
        names = ", ".join(repr(printable(name)) for name, _ in found or tiers) or "none"
        raise DataError(
            f"{file} has {'more than one' if found else 'no'} interval tier {wanted!r}. Set "
            f"text.tier to one of those that it has: {names}"
        )
    if not any(label.strip() for _, _, label in found[0][1]):
        raise DataError(f"the tier {wanted!r} of {file} has no labels. Align it again")
    return found[0][1]


def textgrid_text(tiers: Mapping[str, Iterable[_Interval]], seconds: float) -> str:
    """Write interval tiers in the long format. What lies between their intervals has no label."""
    span = ["xmin = 0", f"xmax = {_time(seconds)}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, labelled) in enumerate(tiers.items(), 1):
        intervals = list(_without_gaps(labelled, seconds))
        own = ['class = "IntervalTier"', f"name = {_quoted(name)}", *span]
        own.append(f"intervals: size = {len(intervals)}")
        for at, (start, end, label) in enumerate(intervals, 1):
            own += [f"intervals [{at}]:", f"    xmin = {_time(start)}", f"    xmax = {_time(end)}"]
            own.append(f"    text = {_quoted(label)}")
        lines += [f"    item [{number}]:", *(f"        {line}" for line in own)]
    return "\n".join(lines) + "\n"


def _without_gaps(intervals: Iterable[_Interval], seconds: float) -> Iterator[_Interval]:
    """Fill gaps. An interval with no length, which Praat would lose, is left out."""
    reached = 0.0
    for start, end, label in (*intervals, (seconds, seconds, "")):
        start, end = round(start, _DIGITS), round(end, _DIGITS)
        if start > reached:
            yield reached, start, ""
        if end > start:
            yield start, end, label
        reached = end


def _time(seconds: float) -> str:
    return f"{seconds:.{_DIGITS}f}".rstrip("0").rstrip(".")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
