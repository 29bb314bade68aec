"""What people call their columns and their splits."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.split_names import SPLITS, split_named
from voxmill._corpus.corpus import RESERVED_COLUMNS, Columns, Part, is_file_column, to_table
from voxmill._corpus.folders import composed, stem_of
from voxmill._corpus.locate import Search, find_audio
from voxmill._storage.paths import AnyPath

# For each role, in the order that they are preferred.
ROLES = {
    "audio": "audio_filepath audio_file audio_path audio_filename wav_filename wav_path wav_file "
    "audio wav file_name filename file_path filepath file path clip recording",
    "id": "id utt_id utterance_id uttid utt key __key__ audio_id clip_id segment_id name",
    "normalised": "normalized_text text_normalized normalised_text normalized_transcription "
    "normalized normalised",
    "text": "text transcript transcription sentence txt wrd words utterance raw_text original_text",
    "speaker": "speaker speaker_name speaker_id spk spk_id client_id",
    "split": "split",
    "start": "audio_start offset start start_time begin",
    "end": "audio_end end end_time",
    "duration": "duration",
    "channel": "audio_channel channel_selector channel channel_id channel_index channel_idx "
    "channel_number channel_no chan",
}
KALDI_CHANNEL = "reco2file_and_channel"  # the column in which Kaldi's reader gives a call's side
_ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
_WITH_UNIT = re.compile(
    r"((?:start|begin|end|offset|duration)(?:_time)?)[_(\[]+(?:s|secs?|seconds|ms)[)\]]?"
)


@lru_cache(1024)
def plain_name(name: str) -> str:
    """Turn "File Name" and "fileName" into "file_name", and "Start (s)" into "start"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    plain = re.sub(r"[\s.-]+", "_", parted).lower()
    return timed[1] if (timed := _WITH_UNIT.fullmatch(plain)) else plain


def units_in_a_second(name: str) -> int:
    return 1000 if re.search(r"(?i)ms\W?$", name.strip()) else 1


def plain_split(name: str) -> str:
    return name.strip().lower() if name.strip().lower() in SPLITS else name.strip()


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(plain_name(name)) if len(name) < 40 else None


def split_of(path: AnyPath, top: AnyPath) -> str | None:
    """Read a split from a file's name, or else from a folder between it and `top`, as in "dev/"."""
    names = path.relative_to(top).parts[:-1] if path.is_relative_to(top) else ()
    folders = (name for name in reversed(names) if re.split("[^a-z]", name.lower())[0] in SPLITS)
    own = (name for name in [path.parent.name] if name.lower() in SPLITS)
    return split_named(path.name) or next(map(split_named, (*own, *list(folders)[:1])), None)


WHOLE = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")  # pandas writes 7.0, in a column with gaps
MOST_COLUMNS = 1000
_FEW_CELLS = 2**24
_CLOCK = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5][0-9](?:[.,][0-9]+)?)")


@dataclass
class Records:
    origin: str
    lines: list[int]
    columns: Columns
    problems: dict[int, str] = field(default_factory=dict)  # by position

    def role(self, role: str) -> str | None:
        """Return the name of the column that has this role."""
        return next(iter(self.roles(role)), None)

    def roles(self, role: str) -> list[str]:
        own = {plain_name(name): name for name in reversed(self.columns)}
        return [own[name] for name in ROLES[role].split() if name in own]


def records_of(origin: str, entries: Iterable[tuple[int, Mapping[str, Any] | str]]) -> Records:
    """Gather numbered objects, or in place of one, why it cannot be read."""
    lines, objects, problems = list[int](), list[Mapping[str, Any]](), {}
    for line, entry in entries:
        if isinstance(entry, str):
            problems[len(lines)] = entry
        lines.append(line)
        objects.append({} if isinstance(entry, str) else entry)
    keys = dict.fromkeys(key for shape in dict.fromkeys(map(tuple, objects)) for key in shape)
    kept = list(keys)[:MOST_COLUMNS]
    check_filled(origin, objects, len(kept))
    columns = {str(key): [entry.get(key) for entry in objects] for key in kept}
    return Records(origin, lines, columns, problems)


def check_filled(origin: str, rows: Sequence[Sized], width: int) -> None:
    """Refuse rows whose table would be huge and all but empty."""
    cells = len(rows) * width
    if cells > _FEW_CELLS and cells > 20 * sum(map(len, rows)):
        raise DataError(
            f"{origin} has {len(rows):,} rows and {width:,} columns, with under 5% of the cells "
            "filled, which is the limit. If it is the right one, leave out the rare columns."
        )


def interpret(
    records: Records, *, spans: bool = True, has_audio: bool = False, needs_audio: bool = True
) -> Columns:
    """Return a corpus's columns, with each audio file as it is written.

    With `has_audio` the reader says where the audio is, and a column of files only names it. With
    `spans`, a start and an end, or an offset and a duration, cut a segment out of that file.
    """
    count, problems, used = len(records.lines), records.problems, set[str]()

    def take(role: str, names: list[str] | None = None) -> list[Any] | None:
        """Of columns with one role, the first serves, with any whose names other lines use."""
        names = records.roles(role) if names is None else names
        if names:
            first = records.columns[names[0]]
            rest = (
                name for name in names[1:] if None in first and _apart(first, records.columns[name])
            )
            names = [names[0], *rest]
        used.update(names)
        values = None
        for name in names:
            own = _strings(name, records.columns[name], problems)
            values = (
                own
                if values is None
                else [b if a is None else a for a, b in zip(values, own, strict=True)]
            )
        return values

    keyed = records.roles("id")
    named = records.roles("audio") or [name for name in keyed if not has_audio][:1]
    files = take("audio", named) or [None] * count
    files = [file and file.strip().replace("\\", "/") for file in files]
    stems = [file and stem_of(file) for file in files]
    ids = take("id", [name for name in keyed if name not in used and plain_name(name) != "name"])
    columns: Columns = {"id": stems, "id_is_file_name": [True] * count}
    if ids is not None and _often_repeats(ids) and len(set(stems)) == count:
        columns["corpus_id"] = ids  # as in FLEURS, where it numbers sentences that several read
    elif ids is not None:
        columns["id"] = [own or stem for own, stem in zip(ids, stems, strict=True)]
        columns["id_is_file_name"] = [not own for own in ids]
    columns["text"] = written = take("text") or [None] * count
    if normalised := take("normalised"):
        columns["text"] = [a or b for a, b in zip(normalised, written, strict=True)]
        columns["raw_text"] = [
            (b or "") if a else None for a, b in zip(normalised, written, strict=True)
        ]
    if speakers := take("speaker"):
        numbers = {s: int(m[1]) for s in set(speakers) if s and (m := WHOLE.fullmatch(s.strip()))}
        names = {s: composed(s.strip()) or None for s in set(speakers) if s}
        names |= {s: re.split("[.,]", s.strip())[0] for s in numbers}
        columns["speaker"] = [*map(names.get, speakers)]
        columns["speaker_id"] = [*map(numbers.get, speakers)]
    if splits := take("split"):
        columns["split"] = [plain_split(split or "") or None for split in splits]
    if spans:
        columns |= _spans(records, columns, files, used)
    if not has_audio:
        columns["audio_file"] = files
        for at in (at for at, file in enumerate(files) if not file and needs_audio):
            problems.setdefault(at, "it names no audio file. Add its name or path")
    for name, values in records.columns.items():
        if name not in used and name.strip():
            if is_file_column(name):
                values = [v.replace("\\", "/") if isinstance(v, str) else v for v in values]
            columns[f"corpus_{name}" if name in RESERVED_COLUMNS else name] = values
    places = zip(columns["id"], records.lines, strict=True)
    columns["id"] = [name or f"{records.origin}:{line}" for name, line in places]
    columns |= {"origin": [records.origin] * count, "line": records.lines}
    return columns | {"problem": [*map(problems.get, range(count))]}


def locate(columns: Columns, listed_in: AnyPath, search: Search, layout: str | None = None) -> Part:
    """Find the audio of a list's rows, and give them the list's split if they have none."""
    root, columns["audio_file"], unclear = find_audio(columns["audio_file"], listed_in, search)
    problems = columns.setdefault("problem", [None] * len(columns["id"]))
    for at, problem in unclear.items():
        problems[at] = problems[at] or problem
    columns.setdefault("split", [split_of(listed_in, search.top)] * len(problems))
    return Part(root, to_table(columns), layout)


def seconds_of(value: Any) -> float | None:
    """Read a finite number, which may have a decimal comma, or a time such as 1:02.5."""
    try:
        if isinstance(value, str) and (clock := _CLOCK.fullmatch(value)):
            seconds = (
                3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
            )
        else:
            seconds = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None
    return seconds if math.isfinite(seconds) else None


def check_span(start: float | None, end: float | None) -> str | None:
    """Say what is wrong with a segment's times, if anything. It need have no end."""
    if start is None or not 0 <= start < 1e9 or not (end is None or start < end < 1e9):
        return "its times are not a start and a later end, in seconds. Check them"
    return None


def _spans(records: Records, columns: Columns, files: list[Any], used: set[str]) -> Columns:
    start, end, duration = map(records.role, ("start", "end", "duration"))
    if start is None or not (end or plain_name(start) in ("offset", "audio_start") or duration):
        return {}
    used.update(filter(None, (start, end)))
    starts, ends = list[float | None](), list[float | None]()
    later = records.columns.get(end or duration or "") or [None] * len(records.lines)
    units = units_in_a_second(start), units_in_a_second(end or duration or "")
    earlier = records.columns[start]
    in_pieces = {
        file for file, first in zip(files, earlier, strict=True) if first not in (None, "")
    }
    for at, (first, last) in enumerate(zip(earlier, later, strict=True)):
        if first is None and last is not None and files[at] in in_pieces:
            first = 0  # NeMo leaves out the offset of a recording's first segment
        begins, stops = seconds_of(first), seconds_of(last)
        begins, stops = begins and begins / units[0], stops and stops / units[1]
        if begins is not None and stops is not None and not end:
            stops += begins
        if first in (None, "") and (last in (None, "") or not end):
            begins = stops = None
        elif problem := check_span(
            begins, -1 if stops is None and last not in (None, "") else stops
        ):
            records.problems.setdefault(at, problem)
        elif columns["id_is_file_name"][at] and columns["id"][at]:
            columns["id"][at] += f"-{round(1000 * (begins or 0)):08}"  # in milliseconds
        starts.append(begins)
        ends.append(stops)
    return {"audio_start": starts, "audio_end": ends}


def _often_repeats(ids: list[str | None]) -> bool:
    given = list(filter(None, ids))
    return len(set(given)) < 0.8 * len(given)


def _apart(first: list[Any], second: list[Any]) -> bool:
    return all(a is None or b is None for a, b in zip(first, second, strict=True))


def _strings(name: str, values: list[Any], problems: dict[int, str]) -> list[str | None]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return values
    if kinds <= {str, int}:
        return [None if value is None else str(value) for value in values]
    strings: list[str | None] = []
    for at, value in enumerate(values):
        if isinstance(value, float) and value != value:  # how pandas writes that there is none
            value = None
        if isinstance(value, float) and value.is_integer():  # and a number, in a column with gaps
            value = int(value)
        if isinstance(value, list | dict | bytes | bool):
            shown = json.dumps(value, default=repr)[:40]
            problems.setdefault(at, f"its {name} is {shown}. Make it a string")
        strings.append(None if value is None or at in problems else str(value))
    return strings
