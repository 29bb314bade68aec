"""From the named columns of lists and tables to a corpus's own. `ROLES` says what each is for."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from voxmill._base.errors import DataError
from voxmill._base.split_names import SPLITS
from voxmill._corpus.corpus import Columns, keys_of, unreserved
from voxmill._corpus.locate import composed, stem_of
from voxmill._corpus.roles import RoleOptions
from voxmill._storage.reading import is_file_column

# What people call the column of each role, the preferred name first.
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
MOST_COLUMNS = 1000
_WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")  # pandas writes 7.0, in a column with gaps
_ROLE_OF = {name: role for role, names in ROLES.items() for name in names.split()}
_WITH_UNIT = re.compile(
    r"((?:start|begin|end|offset|duration)(?:_time)?)[_(\[]+(?:s|secs?|seconds|ms)[)\]]?"
)
_IN_MS = re.compile(r"(?i)ms\W?\s*$")
_CLOCK = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5][0-9](?:\.[0-9]+)?)")
_FEW_CELLS = 2**24
_BLANK = (None, "")
Entry = tuple[int, dict[str, Any] | str]  # a line's number, and its object or why it has none


def role_of(name: str) -> str | None:
    return _ROLE_OF.get(_plain_name(name)) if len(name) < 40 else None


@lru_cache(1024)
def _plain_name(name: str) -> str:
    """Turn "File Name" and "fileName" into "file_name", and "Start (s)" into "start"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())
    plain = re.sub(r"[\s.-]+", "_", parted).lower()
    timed = _WITH_UNIT.fullmatch(plain)
    return timed[1] if timed else plain


@dataclass
class Records:
    """The rows of one list, manifest or table, in columns that still have its own names."""

    origin: str  # the file's name
    lines: list[int]
    columns: Columns
    problems: dict[int, str] = field(default_factory=dict)  # by position
    used: set[str] = field(default_factory=set)  # the columns that were taken for a role
    understood: dict[str, str] = field(default_factory=dict)  # as `CorpusPart` has it

    def named_for(self, role: str) -> list[str]:
        """Return the names of the columns that have this role, the preferred one first."""
        own = {_plain_name(name): name for name in reversed(self.columns)}
        return [own[name] for name in ROLES[role].split() if name in own]

    def take(self, names: list[str]) -> list[str | None]:
        """Return the first of these columns as strings, or all None if there is none."""
        if not names:
            return [None] * len(self.lines)
        self.used.add(names[0])
        first, values = self.columns[names[0]], self._strings(names[0])
        for name in names[1:]:  # where lines use different names for one thing, these fill its gaps
            pairs = zip(first, self.columns[name], strict=True)
            if None in first and all(a is None or b is None for a, b in pairs):
                self.used.add(name)
                more = self._strings(name)
                values = [b if a is None else a for a, b in zip(values, more, strict=True)]
        return values

    def require_numbered_speakers(self) -> None:
        problem = "its speaker is {!r}, where others have a number. Fix it"
        for at, name in enumerate(self.columns["speaker"]):
            if not (name.isdigit() or _WHOLE_NUMBER.fullmatch(name)):
                self.problems.setdefault(at, problem.format(name[:40]))

    def _strings(self, name: str) -> list[str | None]:
        values = self.columns[name]
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {str}:
            return values
        if kinds <= {str, int}:
            return [None if value is None else str(value) for value in values]
        strings = []
        for at, value in enumerate(values):
            if isinstance(value, float) and math.isnan(value):  # pandas's gap
                value = None
            elif isinstance(value, float) and value.is_integer():  # its number, beside gaps
                value = int(value)
            elif isinstance(value, list | dict | bytes | bool):
                shown = json.dumps(value, default=repr)[:40]
                self.problems.setdefault(at, f"its {name} is {shown}. Make it a string")
            strings.append(None if value is None or at in self.problems else str(value))
        return strings


def records_of(origin: str, entries: Iterable[Entry]) -> Records:
    """Gather numbered objects. A string in place of one says why it cannot be read."""
    records = Records(origin, [], {})
    objects: list[Mapping[str, Any]] = []
    for line, entry in entries:
        if isinstance(entry, str):
            records.problems[len(objects)] = entry
        records.lines.append(line)
        objects.append({} if isinstance(entry, str) else entry)
    keys = keys_of(objects)[:MOST_COLUMNS]
    check_filled(origin, objects, len(keys))
    records.columns = {str(key): [each.get(key) for each in objects] for key in keys}
    return records


def check_filled(origin: str, rows: Sequence[Sized], width: int) -> None:
    """Refuse rows whose table would be huge and all but empty."""
    cells = len(rows) * width
    if cells > _FEW_CELLS and cells > 20 * sum(map(len, rows)):
        raise DataError(
            f"{origin} has {len(rows):,} rows and {width:,} columns, with under 5% of the cells "
            "filled, which is the limit. If it is the right one, leave out the rare columns."
        )


def interpret(
    records: Records,
    *,
    spans: bool = True,
    has_audio: bool = False,
    needs_audio: bool = True,
    roles: RoleOptions | None = None,
) -> Columns:
    """Return a corpus's columns, with each audio file as it is written.

    With `has_audio` the layout says where the audio is, and a column of files only names it. With
    `spans`, a start and an end, or an offset and a duration, cut a segment out of that file.
    """
    count = len(records.lines)
    audio = records.named_for("audio")
    if not audio and not has_audio:
        audio = records.named_for("id")[:1]
    files = [file and file.strip().replace("\\", "/") for file in records.take(audio)]
    columns = _ids(records, files) | _texts(records) | _speakers(records)
    if names := records.named_for("split"):
        splits = ((split or "").strip() for split in records.take(names))
        columns["split"] = [s.lower() if s.lower() in SPLITS else s or None for s in splits]
    if spans:
        columns |= _spans(records, columns, files)
    if not has_audio:
        columns["audio_file"] = files
        for at in (at for at, file in enumerate(files) if needs_audio and not file):
            records.problems.setdefault(at, "it names no audio file. Add its name or path")
    for name, values in records.columns.items():
        if name not in records.used and name.strip():
            if is_file_column(name):
                values = [v.replace("\\", "/") if isinstance(v, str) else v for v in values]
            columns[unreserved(name)] = values
    places = zip(columns["id"], records.lines, strict=True)
    columns["id"] = [name or f"{records.origin}:{line}" for name, line in places]
    columns |= {"origin": [records.origin] * count, "line": records.lines}
    return columns | {"problem": [*map(records.problems.get, range(count))]}


def _ids(records: Records, files: list[str | None]) -> Columns:
    """Return each row's own id, or else the name of its file."""
    stems = [file and stem_of(file) for file in files]
    by_file: Columns = {"id": stems, "id_is_file_name": [True] * len(stems)}
    unused = [name for name in records.named_for("id") if name not in records.used]
    names = [name for name in unused if _plain_name(name) != "name"]
    if not names:
        return by_file
    ids = records.take(names)
    given = list(filter(None, ids))
    if len(set(given)) < 0.8 * len(given) and len(set(stems)) == len(stems):
        return by_file | {"corpus_id": ids}  # as in FLEURS: it numbers sentences that several read
    either = [own or stem for own, stem in zip(ids, stems, strict=True)]
    return {"id": either, "id_is_file_name": [not own for own in ids]}


def _texts(records: Records) -> Columns:
    """Prefer the normalised text, and then keep the written one as `raw_text`."""
    written = records.take(records.named_for("text"))
    if not records.named_for("normalised"):
        return {"text": written}
    normalised = records.take(records.named_for("normalised"))
    raw = [(old or "") if new else None for new, old in zip(normalised, written, strict=True)]
    return {"text": [a or b for a, b in zip(normalised, written, strict=True)], "raw_text": raw}


def _speakers(records: Records) -> Columns:
    """Spell each speaker in one way, and keep one that is a number as its id too."""
    if not records.named_for("speaker"):
        return {}
    written = records.take(records.named_for("speaker"))
    names: dict[str | None, str | None] = {}
    numbers: dict[str | None, int] = {}
    for speaker in filter(None, set(written)):
        names[speaker] = composed(speaker.strip()) or None
        if number := _WHOLE_NUMBER.fullmatch(speaker.strip()):
            names[speaker], numbers[speaker] = number[1], int(number[1])
    return {"speaker": [*map(names.get, written)], "speaker_id": [*map(numbers.get, written)]}


def _spans(records: Records, columns: Columns, files: list[str | None]) -> Columns:
    """Return the segments' times in seconds. An id that is a file's name gains its start."""
    named = (records.named_for(role) for role in ("start", "end", "duration"))
    start, end, duration = (names[0] if names else "" for names in named)
    if not start or not (end or duration or _plain_name(start) in ("offset", "audio_start")):
        return {}
    records.used.update((start, end))
    firsts = records.columns[start]
    lasts = records.columns[end or duration] if end or duration else [None] * len(files)
    first_unit, last_unit = (1000 if _IN_MS.search(n) else 1 for n in (start, end or duration))
    cut_files = {file for file, first in zip(files, firsts, strict=True) if first not in _BLANK}
    starts: list[float | None] = [None] * len(files)
    ends = starts.copy()
    for at, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        if first is None and last is not None and files[at] in cut_files:
            first = 0  # NeMo leaves out the offset of a recording's first segment
        if first in _BLANK and (last in _BLANK or not end):
            continue  # the whole file
        begins, stops = seconds_of(first, first_unit), seconds_of(last, last_unit)
        if begins is not None and stops is not None and not end:
            stops += begins
        starts[at], ends[at] = begins, stops
        end_is_unreadable = stops is None and last not in _BLANK
        if problem := check_span(begins, -1 if end_is_unreadable else stops):
            records.problems.setdefault(at, problem)
        elif columns["id_is_file_name"][at] and columns["id"][at]:
            columns["id"][at] += f"-{round(1000 * (begins or 0)):08}"  # in milliseconds
    return {"audio_start": starts, "audio_end": ends}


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
