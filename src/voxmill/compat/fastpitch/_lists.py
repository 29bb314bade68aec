"""Reading FastPitch's lists, with every line checked before the first item is made."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural
from voxmill._corpus.delimited import split_fields, usual
from voxmill._corpus.layouts.lists import audio_of_mel
from voxmill._features.base import AUDIO
from voxmill._storage.named_files import look_up
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import split_lines
from voxmill._text.notices import Notice, describe_notices

MEL, PITCH = "mel_file", "pitch_file"
_SPEAKER = re.compile(r"[0-9]{1,9}")


class Entry(NamedTuple):
    place: str
    files: dict[str, str]  # those that an item reads, by column
    tokens: Array
    speaker: int | None
    fields: tuple[str, ...]  # the line as FastPitch keeps it, with its paths joined to the root


def read_entries(
    root: Path,
    lists: PathLike | Sequence[PathLike],
    tokenise: Callable[[str, list[Notice]], Array],
    *,
    n_speakers: int,
    mel_from_disk: bool,
    pitch_from_disk: bool,
) -> list[Entry]:
    columns = {MEL if mel_from_disk else AUDIO, PITCH if pitch_from_disk else AUDIO}
    entries, dropped = [], []
    for path in [lists] if isinstance(lists, str | os.PathLike) else lists:
        rows = _read_rows(Path(path))
        if not rows:
            raise DataError(f"{path} lists no utterances. Is it the right file?")
        for row in rows:
            place = f"{path}, line {row['line']} ({row['id']})"
            notices: list[Notice] = []
            try:
                _check_form(row, columns, n_speakers)
                for column in sorted(columns):
                    look_up(root, column, row[column])
                tokens = tokenise(row["text"], notices)
            except DataError as error:
                raise DataError(f"{place}: {error}.") from None
            files = {column: row[column] for column in columns}
            speaker = row.get("speaker_id")
            paths = (row.get(MEL, row[AUDIO]), row.get(PITCH))
            fields = (*(str(root / each) for each in paths if each), row["text"])
            fields += () if speaker is None else (str(speaker),)
            entries.append(Entry(place, files, tokens, speaker, fields))
            dropped += [(row["id"], notice) for notice in notices]
    for sentence in describe_notices(dropped):
        logging.getLogger("voxmill").warning(sentence)
    return entries


def _check_form(row: dict[str, Any], columns: set[str], n_speakers: int) -> None:
    speaker = row.get("speaker_id")
    if "problem" in row:
        raise DataError(row["problem"])
    if not row["text"]:
        raise DataError("the text is empty. Add its transcript")
    if MEL in columns and MEL not in row:
        raise DataError("the first field is not a saved mel (.pt). Pass load_mel_from_disk=False")
    if PITCH in columns and PITCH not in row:
        raise DataError("the line names no pitch file. Pass load_pitch_from_disk=False")
    if speaker is None and n_speakers > 1:
        raise DataError(f"the line has no speaker, but n_speakers is {n_speakers}. Add '|number'")
    if speaker is not None and (n_speakers == 1 or speaker >= n_speakers):
        raise DataError(
            f"the line ends with the speaker {speaker}, but n_speakers is {n_speakers}. "
            "Raise n_speakers, or take the column out"
        )


def _read_rows(path: Path) -> list[dict[str, Any]]:
    """Read each line in the form that most of them have: `audio|[pitch|]text[|speaker]`."""
    _, _, numbers, rows = split_fields(split_lines(path), "|")
    rows = [[field.strip() for field in row] for row in rows]
    while rows and all(len(row) > 2 and not row[-1] for row in rows):
        rows = [row[:-1] for row in rows]
    form = usual(map(_form, rows)) or (False, False)
    return [{"line": number} | _row(row, form) for number, row in zip(numbers, rows, strict=True)]


def _form(fields: list[str]) -> tuple[bool, bool]:
    pitch = len(fields) > 2 and fields[1].lower().endswith((".pt", ".npy"))
    return pitch, len(fields) > 2 + pitch and bool(_SPEAKER.fullmatch(fields[-1]))


def _row(fields: list[str], form: tuple[bool, bool]) -> dict[str, Any]:
    (pitch, speaker), width, first = form, 2 + sum(form), fields[0].replace("\\", "/")
    fields = fields if any(fields[width:]) else fields[:width]
    row: dict[str, Any] = {"id": PurePosixPath(first).stem, AUDIO: first}
    if first.endswith(".pt"):
        row |= {MEL: first, AUDIO: audio_of_mel(first)}
    if len(fields) != width or _form(fields) != form:
        wanted = f"audio|{'pitch|' * pitch}text{'|speaker number' * speaker}"
        row["problem"] = (
            f"the line has {plural(len(fields), 'field')}, and does not read as {wanted}. "
            "A speaker must be a number, and a text cannot hold '|'"
        )
        return row
    row |= {PITCH: fields[1].replace("\\", "/")} if pitch else {}
    return row | {"text": fields[1 + pitch]} | ({"speaker_id": int(fields[-1])} if speaker else {})
