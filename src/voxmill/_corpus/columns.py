"""From the named columns of lists and tables to a corpus's own."""

import re
from itertools import takewhile
from typing import Any

from voxmill._base.split_names import SPLITS
from voxmill._corpus.audio_names import composed, stem_of
from voxmill._corpus.corpus import Columns, unreserved
from voxmill._corpus.naming import find_unnamed
from voxmill._corpus.records import Records
from voxmill._corpus.roles import RoleOptions, plain_name, role_of
from voxmill._corpus.times import refuse_unused_times, spans_of
from voxmill._storage.reading import is_file_column

_WHOLE_NUMBER = re.compile(r"([0-9]{1,18})(?:[.,]0+)?")  # pandas writes 7.0, in a column with gaps
_MOST_DIGITS = 9  # in a speaker's id
_PLACEHOLDER = re.compile(r"(\{\w+\}|\$[a-z_]+)/+")  # for SpeechBrain's folder of data
# What a store's table says of where its audio is, and what it works out from that.
_STORED_NUMBERS = ("audio_offset", "audio_size", "audio_rate", "audio_channel")
_STORED_TEXTS = ("audio_member", "audio_command")
_DERIVED = ("samples", "seconds", "split_position")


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
    `spans`, a start and an end, or an offset and a duration, cut a segment out of that file. With
    `roles`, the user's options apply, and then the evidence, where no name gives the audio or text.
    """
    count = len(records.lines)
    if roles is not None and count:
        _settle_roles(records, roles, has_audio=has_audio)
    audio = records.named_for("audio")
    if not audio and not has_audio:
        audio = records.named_for("id")[:1]
    files = _paths(records.take(audio[:1] if is_from_store(records.columns) else audio))
    columns = _ids(records, files) | _texts(records) | _speakers(records)
    if names := records.named_for("split"):
        splits = ((split or "").strip() for split in records.take(names))
        columns["split"] = [s.lower() if s.lower() in SPLITS else s or None for s in splits]
    if is_from_store(records.columns):  # CSV writes no text as an empty one
        columns["text"] = [each or None for each in columns["text"]]
    _note_sources(records, columns, audio=[] if has_audio else audio)
    if spans:
        columns |= spans_of(records, columns, files)
        if roles is not None and needs_audio:
            refuse_unused_times(records, is_cut="audio_start" in columns)
    if not has_audio:
        columns |= {"audio_file": files} | _stored_places(records)
        commands = columns.get("audio_command") or files
        for at in (at for at, file in enumerate(files) if needs_audio and not file):
            if not commands[at]:
                records.problems.setdefault(at, "it names no audio file. Add its name or path")
    # A column that was found by its values is kept under its own name too.
    found = [name for role in ("text", "split") for name in records.named_for(role)]
    records.used -= {name for name in found if not role_of(name)}
    for name, values in records.columns.items():
        if name not in records.used and name.strip():
            if is_file_column(name):
                values = [v.replace("\\", "/") if isinstance(v, str) else v for v in values]
            columns[unreserved(name)] = values
    places = zip(columns["id"], records.lines, strict=True)
    columns["id"] = [name or f"{records.origin}:{line}" for name, line in places]
    columns |= {"origin": [records.origin] * count, "line": records.lines}
    return columns | {"problem": [*map(records.problems.get, range(count))]}


def _settle_roles(records: Records, roles: RoleOptions, *, has_audio: bool) -> None:
    records.choose(roles.headers)
    if roles.columns:  # then every column is named
        return
    if not has_audio and not records.named_for("audio") and "audio" not in records.chosen:
        find_unnamed(records, "audio")
    has_text = records.named_for("text") or records.named_for("normalised")
    if roles.finds_text and not has_text and "text" not in records.chosen:
        find_unnamed(records, "text")
    if not records.named_for("split") and "split" not in records.chosen:
        find_unnamed(records, "split")


def _note_sources(records: Records, columns: Columns, audio: list[str]) -> None:
    names = {role: records.named_for(role) for role in ("text", "speaker", "split")}
    names["text"] = records.named_for("normalised") or names["text"]
    for role, own in ({"audio": audio} | names).items():
        if own and (role == "audio" or any(columns[role])):
            records.understood[role] = records.describe(own[0])


def _paths(written: list[str | None]) -> list[str | None]:
    files = [file.strip().replace("\\", "/") if file else None for file in written]
    if start := _PLACEHOLDER.match(next(filter(None, files), "")):
        return [file and file.removeprefix(start[1]).lstrip("/") for file in files]
    return files


def _ids(records: Records, files: list[str | None]) -> Columns:
    """Return each row's own id, or else the name of its file."""
    stems = [file and stem_of(file) for file in files]
    by_file: Columns = {"id": stems, "id_is_file_name": [True] * len(files)}
    unused = [name for name in records.named_for("id") if name not in records.used]
    names = [name for name in unused if plain_name(name) != "name"]
    if not names:
        return by_file
    ids = records.take(names)
    given = list(filter(None, ids))
    if len(set(given)) < 0.8 * len(given) and "id" not in records.chosen:
        names_sentences = len(set(stems)) == len(stems)  # that several read, as in FLEURS
        names_recordings = records.named_for("start") and len(set(given)) == len(set(files))
        if names_sentences or names_recordings:
            return by_file | {"corpus_id": ids}
    either = [own or stem for own, stem in zip(ids, stems, strict=True)]
    return {"id": either, "id_is_file_name": [not own for own in ids]}


def _texts(records: Records) -> Columns:
    """Prefer the normalised text, and then keep the written one as `raw_text`."""
    names = records.named_for("text")
    if "raw_text" in names[1:] and not records.named_for("normalised"):
        names = [name for name in names if name != "raw_text"]
        raw = [each or None for each in records.take(["raw_text"])]
        return {"text": records.take(names), "raw_text": raw}
    written = records.take(names)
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
        if (number := _WHOLE_NUMBER.fullmatch(speaker.strip())) and len(number[1]) <= _MOST_DIGITS:
            names[speaker], numbers[speaker] = number[1], int(number[1])
    ids = [*map(numbers.get, written)]
    if is_from_store(records.columns) and "speaker_id" not in records.used:
        ids = _whole_numbers(records, "speaker_id")
    return {"speaker": [*map(names.get, written)], "speaker_id": ids}


def is_from_store(columns: Columns) -> bool:
    return {"id", "speaker", "speaker_id", "samples", "seconds", "audio_file"} <= {*columns}


def _stored_places(records: Records) -> Columns:
    """Take back the columns that a store's table has beside `audio_file`."""
    if "audio_file" not in records.columns:
        return {}
    if is_from_store(records.columns):
        after = [*records.columns][[*records.columns].index("seconds") + 1 :]
        records.used.update(_DERIVED, takewhile(lambda name: name.endswith("_length"), after))
    elif "audio_member" not in records.columns:
        return {}
    names = [name for name in (*_STORED_NUMBERS, *_STORED_TEXTS) if name in records.columns]
    return {
        name: _whole_numbers(records, name)
        if name in _STORED_NUMBERS
        else [each or None for each in records.take([name])]
        for name in names
    }


def _whole_numbers(records: Records, name: str) -> list[Any]:
    numbers = []
    for at, value in enumerate(records.take([name])):
        number = _WHOLE_NUMBER.fullmatch(value or "")
        if value and not number:
            records.problems.setdefault(at, f"its {name} is {value[:40]!r}. Make it a whole number")
        numbers.append(int(number[1]) if number else None)
    return numbers
