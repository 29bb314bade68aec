"""Columns that cut a segment out of a recording, in seconds, milliseconds or samples."""

import math
import re
import shlex
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, clips_of
from voxmill._corpus.corpus import Columns, Corpus, with_column
from voxmill._corpus.headers import read_headers
from voxmill._corpus.records import Records
from voxmill._corpus.roles import plain_name, role_of, unit_of

IN_SAMPLES = "times_are_samples"  # a column that marks rows until their files' rates are known
_CLOCK = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5][0-9](?:\.[0-9]+)?)")
_RANGE_NAME = re.compile("times?|timestamps?|span|range|interval|segment")
_RANGE = re.compile(r"\W?[0-9:.]{1,15} ?(-|–|-->|to|, ) ?[0-9:.]{1,15}\W?")
_BLANK = (None, "")
_LONG = 1000  # as seconds, this is no utterance's length
_SPEECHBRAIN = {"wav", "start", "stop", "duration"}
# Other names that people give to times. They might mean something else, so the user is asked.
_QUALIFIER = (
    "(t|ts|time|timestamp|s|secs?|seconds|ms|samples?|frames?|pos|at|"
    "seg|segment|utt|audio|speech|clip)"
)
_START, _END, _LENGTH = (
    re.compile(rf"({_QUALIFIER}_?){{,2}}({words})([_(\[]*{_QUALIFIER}[)\]]?){{,3}}")
    for words in (
        "start|st|begin|beg|onset|from|[tx]min|t0|t1|in|anfang|beginn|d[eé]but|inicio|开始",
        "end|et|stop|finish|offset|until|to|[tx]max|t1|t2|out|ende|fin|结束",
        "length|len|dur|duration|dauer",
    )
)


def spans_of(records: Records, columns: Columns, files: list[str | None]) -> Columns:
    """Return the segments' times. An id that is a file's name gains its start."""
    named = (records.named_for(role) for role in ("start", "end", "duration"))
    start, end, duration = (names[0] if names else "" for names in named)
    is_offset = plain_name(start) in ("offset", "audio_start") or "start" in records.chosen
    if not start or not (end or duration or is_offset):
        return {}
    records.used.update((start, end))
    last_name = end or duration
    records.understood["times"] = " and ".join(
        map(records.describe, filter(None, (start, last_name)))
    )
    units = [unit_of(start), unit_of(last_name)]
    shared = units[0] or (units[1] if end else None) or _unit_of_values(records, start, last_name)
    first_unit, last_unit = units[0] or shared, units[1] or (shared if end or not units[0] else "s")
    if (first_unit == "samples") != (last_unit == "samples") and last_name:
        advice = "Give both in samples, as start_samples and duration_samples, or both in seconds"
        raise records.refusal(f"only one of {start!r} and {last_name!r} is in samples", advice)
    if first_unit != "s":
        records.understood["times"] += f", in {first_unit}"
    first_scale, last_scale = (1000 if unit == "ms" else 1 for unit in (first_unit, last_unit))

    firsts = records.columns[start]
    lasts = records.columns[last_name] if last_name else [None] * len(files)
    cut_files = {file for file, first in zip(files, firsts, strict=True) if not _is_blank(first)}
    starts: list[float | None] = [None] * len(files)
    ends = starts.copy()
    for at, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        if first is None and last is not None and files[at] in cut_files:
            first = 0  # NeMo leaves out the offset of a recording's first segment
        if _is_blank(first) and (_is_blank(last) or not end):
            continue  # the whole file
        begins, stops = seconds_of(first, first_scale), seconds_of(last, last_scale)
        if begins is not None and stops is not None and not end:
            stops += begins
        starts[at], ends[at] = begins, stops
        end_is_unreadable = stops is None and not _is_blank(last)
        if problem := check_span(begins, -1 if end_is_unreadable else stops):
            records.problems.setdefault(at, problem)
        elif columns["id_is_file_name"][at] and columns["id"][at]:
            in_a_unit = 1 if first_unit == "samples" else 1000
            columns["id"][at] += f"-{round(in_a_unit * (begins or 0)):08}"
    marks = {IN_SAMPLES: [True] * len(files)} if first_unit == "samples" else {}
    return {"audio_start": starts, "audio_end": ends} | marks


def _is_blank(value: Any) -> bool:
    return value in _BLANK or value != value  # NaN is pandas's gap


def _unit_of_values(records: Records, start: str, last: str) -> str:
    """Times are seconds, unless they are too long for that. A duration then shows their unit."""
    if not last:
        return "s"
    is_end = role_of(last) == "end"
    pairs = zip(_numbers(records, start), _numbers(records, last), strict=True)
    lengths = [b - a if is_end else b for a, b in pairs]
    known = [length for length in lengths if not math.isnan(length)]
    if not known or median(known) < _LONG:
        return "s"
    for duration in records.named_for("duration")[:is_end]:
        scale = 1000 if unit_of(duration) == "ms" else 1
        pairs = zip(lengths, _numbers(records, duration), strict=True)
        ratio = median([scale * a / b for a, b in pairs if a > 0 and b > 0] or [0])
        if 990 < ratio < 1010:
            return "ms"
        if ratio > 7900 or set(records.columns) >= _SPEECHBRAIN:
            return "samples"
    if records.called.get(start, "").startswith("field"):
        advice = "In --columns, call them start_ms and end_ms"
    else:
        options = (f"{role_of(name)}_ms={records.header_of(name)}" for name in (start, last))
        advice = "Say so, as in " + " ".join(f"--column {shlex.quote(each)}" for each in options)
    raise records.refusal(
        f"nothing gives its times' unit, and as seconds most segments would last over {_LONG:,}",
        f"{advice}, or with _samples or _s in place of _ms",
    )


def _numbers(records: Records, name: str) -> list[float]:
    numbers = map(seconds_of, records.sample(name))
    return [math.nan if number is None else number for number in numbers]


def refuse_unused_times(records: Records, *, is_cut: bool) -> None:
    """Refuse a list with columns whose names or values are of times, and which cut nothing."""
    if "end" in records.chosen or records.chosen.get("start") == []:
        return
    if is_cut and records.named_for("end"):
        return
    for name in [name for name in records.columns if _RANGE_NAME.fullmatch(plain_name(name))]:
        texts = (each for each in records.sample(name)[:50] if isinstance(each, str))
        if not is_cut and any(map(_RANGE.fullmatch, texts)):
            advice = (
                "To cut by them, make two columns, start and end. Otherwise give --column start=-"
            )
            raise records.refusal(f"{name!r} may be the times of segments", advice)
    starts, ends = _like_times(records, _START), _like_times(records, _END)
    if is_cut:
        own = records.named_for("start")[:1]
        is_onset = [name.lower() for name in starts[:1]] == ["onset"]  # then "offset" is an end
        starts, ends = (starts, own) if is_onset else (own, ends)
    found = {"start": starts[0]} if starts else {}
    if ends := [name for name in ends if name not in starts[:1]]:
        found["end"] = ends[0]
    elif starts and not records.named_for("duration") and (own := _like_times(records, _LENGTH)):
        found["duration"] = own[0]
    if "start" in found and (len(found) > 1 or not is_cut):
        headers = {role: records.header_of(name) for role, name in found.items()}
        options = " ".join(f"--column {shlex.quote('='.join(each))}" for each in headers.items())
        otherwise = "end=-" if is_cut else "start=-"
        raise records.refusal(
            f"{' and '.join(map(repr, headers.values()))} may be the times of segments",
            f"To cut by them, give {options}. Otherwise give --column {otherwise}",
        )


def _like_times(records: Records, names: re.Pattern[str]) -> list[str]:
    """Return the unused columns of numbers that have such a name, and those such as 1:02.5."""
    found = []
    for name in [name for name in records.columns if name not in records.used]:
        values = [value for value in records.sample(name)[:50] if not _is_blank(value)]
        numbers = [seconds_of(value) for value in values if not isinstance(value, bool)]
        if 2 * sum(number is not None and number < 1e9 for number in numbers) > len(values):
            is_clock = not role_of(name) and all(_CLOCK.fullmatch(str(each)) for each in values)
            is_clock &= names is not _LENGTH and not _LENGTH.fullmatch(plain_name(name)[:40])
            found += [name] if is_clock or names.fullmatch(plain_name(name)[:40]) else []
    return found


def with_times_in_seconds(corpus: Corpus) -> Corpus:
    """Divide times that are in samples by their files' rates."""
    table = corpus.table
    if IN_SAMPLES not in table.column_names:
        return corpus
    marked = zip(clips_of(table), table[IN_SAMPLES].to_pylist(), strict=True)
    sources = [Clip(*clip.source) if is_marked else None for clip, is_marked in marked]
    headers = read_headers(corpus.root, [each for each in dict.fromkeys(sources) if each])
    # A file that cannot be read is rejected later, by name.
    rates = np.array([headers[each].rate if each in headers else 1.0 for each in sources], float)
    for name in {"audio_start", "audio_end"} & set(table.column_names):
        table = with_column(table, name, pc.divide(table[name], pa.array(rates)))
    return replace(corpus, table=table.drop_columns(IN_SAMPLES))


def seconds_of(value: Any, units_in_a_second: int = 1) -> float | None:
    """Read a finite number, which may have a decimal comma, or a time such as 1:02.5."""
    if isinstance(value, str):
        value = value.replace(",", ".")
        if clock := _CLOCK.fullmatch(value):
            value = 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number / units_in_a_second if math.isfinite(number) else None


def check_span(start: float | None, end: float | None) -> str | None:
    """Say what is wrong with a segment's times, if anything. It need have no end."""
    if start is None or not 0 <= start < 1e9 or not (end is None or start < end < 1e9):
        return "its times are not a start and a later end, in seconds. Check them"
    return None
