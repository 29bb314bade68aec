"""What a list's columns are for where no name says, as far as their values settle it.

Each field gets a kind. Some kinds, such as "text" or "speaker", are settled; "word", "number" and
"count" are not, and only a well-known form can name them. Any other list is refused.
"""

import re
import shlex
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from statistics import correlation, median

from voxmill._audio.clips import Clip
from voxmill._corpus.audio_names import is_audio_name, stem_of
from voxmill._corpus.headers import read_headers
from voxmill._corpus.known import kinds_of_value, list_forms
from voxmill._corpus.records import Records
from voxmill._corpus.roles import role_of
from voxmill._corpus.times import seconds_of

FindClips = Callable[[list[str]], dict[str, str]]  # the whole paths of those names that are there
_DOUBTFUL = {"word": "speaker", "number": "speaker", "count": "-"}  # with what is offered for each
_TOKEN = re.compile(r"[\u2e80-\U0003ffff]|[^\W\d\u2e80-\U0003ffff]+")
_ID = re.compile(r"(?i)(?!sp(ea)?k|[ps][0-9]+$)\S*[0-9]\S*")
_NOT_TEXT = re.compile(  # parts of the names of columns whose sentences are not what was said
    "(?i)note|comment|descr|title|transl|summary|question|answer|instr|name|source|licen|topic|"
    "categ|accent|phon|caption"
)


def kind_of(sample: list[object]) -> str:
    values = [value[:500] for value in sample if isinstance(value, str) and value]
    if 2 * sum(map(is_audio_name, values)) > len(values):
        return "audio"
    for kind, share, pattern in kinds_of_value() if values else ():
        if sum(bool(pattern.fullmatch(value)) for value in values) >= share * len(values):
            is_fraction = (re.search("[.,]0*[1-9]|:", value) for value in values)
            return "decimal" if kind == "number" and any(is_fraction) else kind
    return "empty"


def find_unnamed(records: Records, role: str) -> None:
    """Choose the only column whose values are of audio files, or of sentences, if there is one."""
    names = [n for n in records.columns if not role_of(n) and n not in records.used]
    names = [n for n in names if role == "audio" or not _NOT_TEXT.search(n)]
    found = [name for name in names if kind_of(records.sample(name)[:100]) == role]
    if len(found) > 1:
        options = " or ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in found[:4])
        none = f", or --column {role}=- for none" if role == "text" else ""
        raise records.refusal(f"several columns could be the {role}", f"Give {options}{none}")
    if found:
        records.chosen[role] = found


def name_fields(records: Records, separator: str, find: FindClips) -> tuple[list[str], str | None]:
    """Return a name for each field of a list that has no header, and its form's if it is known."""
    samples = [records.sample(name) for name in records.columns]
    kinds = [kind_of(sample) for sample in samples]
    audio = kinds.index("audio") if "audio" in kinds else _field_of_clips(samples, kinds, find)
    files, kinds[audio] = samples[audio], "audio"
    for at, (first, second) in enumerate(pairwise(samples)):
        pair = set(kinds[at : at + 2])
        if pair <= {"text", "word"} and "normalised" not in kinds and _resemble(first, second):
            kinds[at : at + 2] = "text", "normalised"
        elif pair <= {"number", "decimal"} and _are_times(files, first, second, find):
            kinds[at : at + 2] = "start", "end"
        elif kinds[at : at + 2] == ["number", "decimal"]:  # it may be a start, and no speaker
            kinds[at] = "count"
    texts = samples[kinds.index("text")] if "text" in kinds else files
    for at, column in enumerate(records.columns.values()):
        if kinds[at] in ("word", "number"):
            kinds[at] = _kind_of_name(kinds[at], column, samples[at], files, texts)
    if form := next((form for form in list_forms() if form.fits(separator, kinds)), None):
        return form.names, form.label

    names = ["speaker" if kind == "repeated" else kind for kind in kinds]
    doubtful = [
        at
        for at, name in enumerate(names)
        if name in _DOUBTFUL or (name != "empty" and name in names[:at])
    ]
    if "text" not in names and set(names) - {"audio", "id", "start", "end", "empty"}:
        doubtful = doubtful or [at for at, name in enumerate(names) if name != "audio"][-1:]
    if doubtful:
        fields = " or ".join(str(at + 1) for at in doubtful[:5])
        doubtful.sort(key=lambda at: -sum(map(len, samples[at])))
        advice = f"Name each field, or skip it with -, as in --columns {_offer(names, doubtful)}"
        raise records.refusal(
            f"it has no header, and nothing shows what field {fields} is for", advice
        )
    own = zip(names, records.columns, strict=True)
    return [old if name in ("decimal", "empty") else name for name, old in own], None


def _field_of_clips(samples: list[list[str]], kinds: list[str], find: FindClips) -> int:
    """Names with no ending are in the field that finds the most clips, or else in the first."""
    if len(samples) == 1 or kinds[0] == "pitch_file":  # or FastPitch's saved mels
        return 0
    counts = [len(find(samples[0]))]
    if 2 * counts[0] <= len(samples[0]):
        counts += [len(find(sample)) for sample in samples[1:]]
    return counts.index(max(counts))


def _resemble(written: list[str], normalised: list[str]) -> bool:
    pairs = [[_TOKEN.findall(t[:500].lower()) for t in p] for p in zip(written, normalised) if p[1]]  # noqa: B905
    kept = (SequenceMatcher(None, a, b).get_matching_blocks() for a, b in pairs[:50])
    shares = [sum(m.size for m in own) / len(a) if a else 1 for own, (a, _) in zip(kept, pairs)]  # noqa: B905
    return median(shares) >= 0.7


def _are_times(files: list[str], first: list[str], second: list[str], find: FindClips) -> bool:
    """A start and an end fit in their recording, where a start and a duration would not."""
    times = ([seconds_of(each) or 0 for each in values] for values in (first, second))
    rows = sorted(row for row in zip(files, *times, strict=True) if row[1] or row[2])
    if sum(a < b for _, a, b in rows) <= 0.9 * len(rows):
        return False
    if any(f == g and b <= c + 0.5 < a + b for (f, a, b), (g, c, _) in pairwise(rows)):
        return True
    clips = {name: Clip(path) for name, path in find([file for file, *_ in rows[:20]]).items()}
    headers = read_headers(Path(), [*clips.values()])
    spare = [(a, headers[clips[f]].seconds - b) for f, a, b in rows if clips.get(f) in headers]
    fit = all(left > -0.05 for _, left in spare) and any(left > 0.05 for _, left in spare)
    return fit and any(start > max(1, left) for start, left in spare)


def _kind_of_name(
    kind: str, column: list[str], sample: list[str], files: list[str], texts: list[str]
) -> str:
    """Tell a speaker, who repeats or has a folder, from an id, a sentence's number or a length."""
    pairs = [(value, file.replace("\\", "/")) for value, file in zip(sample, files, strict=True)]
    rows, distinct = len(column), len(set(column))
    if all(value == stem_of(file) for value, file in pairs):
        return "id"
    if all(f"/{value}/" in f"/{file}" or f"/{value}_" in f"/{file}" for value, file in pairs):
        return "speaker"
    if kind == "word":
        if distinct <= 0.8 * rows:
            return "repeated"
        return "id" if distinct == rows and all(map(_ID.fullmatch, sample)) else kind
    numbers = [seconds_of(value) or 0 for value in sample]
    if distinct > 0.8 * rows:
        counts_up = rows >= 10 and numbers == sorted(numbers)
        return "count" if counts_up or rows >= 200 or (rows > 2 and min(numbers) >= 1000) else kind
    names_texts = 1 < len(set(sample)) == len(set(zip(sample, texts, strict=True))) < len(sample)
    lengths = [*map(len, texts)]
    varies = len(sample) >= 20 and len(set(numbers)) > 2 and len(set(lengths)) > 1
    is_length = median(numbers) > 15_000 or (varies and correlation(numbers, lengths) > 0.7)
    return "count" if names_texts or is_length else "speaker"


def _offer(names: list[str], doubtful: list[int]) -> str:
    """Write the likeliest `--columns`, for the user to check against the first line."""
    offered = [
        "-" if at in doubtful or name in ("decimal", "empty") else name
        for at, name in enumerate(names)
    ]
    for at in [at for at in range(1, len(names)) if {*names[at - 1 : at + 1]} <= {"decimal"}][:1]:
        offered[at - 1 : at + 1] = "start", "end"
    for at in doubtful:
        wanted = _DOUBTFUL.get(names[at], "-") if "text" in offered else "text"
        offered[at] = offered[at] if wanted in offered or offered[at] != "-" else wanted
    return ",".join(offered)
