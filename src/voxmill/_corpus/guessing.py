"""What the fields of a list with no header are for, as far as their values show.

Each gets a kind. Some, such as "text", settle a field's name. Others, such as "word" and "number",
are named only by a well-known form. The kinds and the forms are in `known.toml`.
"""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from statistics import correlation, median

from voxmill._audio.clips import Clip, Header
from voxmill._corpus.audio_names import stem_of
from voxmill._corpus.headers import read_headers
from voxmill._corpus.known import kind_of
from voxmill._corpus.records import Records
from voxmill._corpus.times import seconds_of

FindClips = Callable[[list[str]], dict[str, str]]  # the whole paths of those names that are there
_TOKEN = re.compile(r"[\u2e80-\U0003ffff]|[^\W\d\u2e80-\U0003ffff]+")
_ID = re.compile(r"(?i)(?!sp(ea)?k|[ps][0-9]+$)\S*[0-9]\S*")


def kinds_of_fields(records: Records, find: FindClips) -> list[str]:
    samples = [records.sample(name) for name in records.columns]
    kinds = [kind_of(sample) for sample in samples]
    if "audio" not in kinds:  # names with no ending: the first field, unless another finds more
        is_first = kinds[0] == "pitch_file" or 2 * len(find(samples[0])) > len(samples[0])
        counts = [0] if is_first else [len(find(sample)) for sample in samples]
        kinds[counts.index(max(counts))] = "audio"
    files = samples[kinds.index("audio")]
    for at, (first, second) in enumerate(pairwise(samples)):
        pair = kinds[at : at + 2]
        if {*pair} <= {"text", "word"} and "normalised" not in kinds and _resemble(first, second):
            kinds[at : at + 2] = "text", "normalised"
        elif {*pair} <= {"number", "decimal"} and _are_times(files, first, second, find):
            kinds[at : at + 2] = "start", "end"
    texts = samples[kinds.index("text")] if "text" in kinds else files
    for at, column in enumerate(records.columns.values()):
        if kinds[at] not in ("word", "number"):
            continue
        pairs = [*zip(samples[at], (f"/{file}".replace("\\", "/") for file in files), strict=True)]
        if all(value == stem_of(file) for value, file in pairs):
            kinds[at] = "id"
        elif all(f"/{value}/" in file or f"/{value}_" in file for value, file in pairs):
            kinds[at] = "speaker"
        elif kinds[at] == "number" and (
            _is_no_speaker(column, samples[at], texts) or _are_lengths(files, samples[at], find)
        ):
            kinds[at] = "unsure"
        elif kinds[at] == "word" and len(set(column)) <= 0.8 * len(column):
            kinds[at] = "repeated"
        elif kinds[at] == "word" and all(map(_ID.fullmatch, samples[at])):
            kinds[at] = "id"
        elif kinds[at] == "word" and len(column) >= 20:  # too many to be speakers of one row each
            kinds[at] = "distinct"
    return kinds


def _resemble(written: list[str], normalised: list[str]) -> bool:
    """Say whether most texts have most of their words again, in order, in the next field."""
    shares = []
    for pair in [*zip(written, normalised, strict=True)][:50]:
        first, second = (_TOKEN.findall(text[:500].lower()) for text in pair)
        kept = sum(m.size for m in SequenceMatcher(None, first, second).get_matching_blocks())
        shares += [kept / len(first)] if first and second else []
    return median(shares or [0]) >= 0.6


def _are_times(files: list[str], first: list[str], second: list[str], find: FindClips) -> bool:
    """A start and an end fit in their recording, where a start and a duration would not."""
    times = ([seconds_of(each) or 0 for each in values] for values in (first, second))
    rows = sorted(row for row in zip(files, *times, strict=True) if row[1] or row[2])
    if sum(a < b for _, a, b in rows) <= 0.9 * len(rows):
        return False
    if any(f == g and b <= c + 0.5 < a + b for (f, a, b), (g, c, _) in pairwise(rows)):
        return True
    headers = _headers_of([file for file, *_ in rows[:20]], find)
    spare = [(a, headers[f].seconds - b) for f, a, b in rows if f in headers]
    fit = all(left > -0.05 for _, left in spare) and any(left > 0.05 for _, left in spare)
    return fit and any(start > max(1, left) for start, left in spare)


def _headers_of(files: list[str], find: FindClips) -> dict[str, Header]:
    clips = {name: Clip(path) for name, path in find(files).items()}
    headers = read_headers(Path(), [*clips.values()])
    return {name: headers[clip] for name, clip in clips.items() if clip in headers}


def _are_lengths(files: list[str], sample: list[str], find: FindClips) -> bool:
    """Say whether numbers are their clips' samples or milliseconds, or in proportion to those."""
    rows = [(file, seconds_of(value) or 0) for file, value in zip(files, sample, strict=True)][:8]
    if any(number < 50 for _, number in rows):  # small ones match by chance
        return False
    headers = _headers_of([file for file, _ in rows], find)
    pairs = [(n, headers[file]) for file, n in rows if file in headers and headers[file].seconds]
    if not pairs:
        return False
    numbers, rates = [n for n, _ in pairs], [n / clip.seconds for n, clip in pairs]
    return (
        all(abs(n - clip.seconds * clip.rate) <= 1 for n, clip in pairs)
        or all(abs(n - clip.seconds * 1000) <= 1 for n, clip in pairs)
        or (max(numbers) > 1.05 * min(numbers) and max(rates) < 1.02 * min(rates))
    )


def _is_no_speaker(column: list[str], sample: list[str], texts: list[str]) -> bool:
    """Say whether numbers count the rows, name their texts, or may be their lengths."""
    numbers, lengths = [seconds_of(value) or 0 for value in sample], [*map(len, texts)]
    if len(set(column)) > 0.8 * len(column):
        counts_up = len(numbers) > 3 and numbers[0] and {b - a for a, b in pairwise(numbers)} == {1}
        return bool(counts_up or len(column) >= 8 or (len(column) > 2 and min(numbers) >= 100))
    names_texts = 1 < len({*sample}) == len({*texts}) == len({*zip(sample, texts, strict=True)})
    varies = len(sample) >= 20 and len(set(numbers)) > 2 and len(set(lengths)) > 1
    return names_texts or median(numbers) > 15e3 or (varies and correlation(numbers, lengths) > 0.7)
