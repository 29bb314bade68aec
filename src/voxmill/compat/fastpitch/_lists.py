"""Reading FastPitch's lists, with every line checked before the first item is made."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from voxmill._corpus.fastpitch import read_rows
from voxmill._features.base import AUDIO
from voxmill._io.arrays import Array
from voxmill._io.errors import DataError
from voxmill._io.named_files import look_up
from voxmill._io.text import PathLike
from voxmill._text.notices import Notice, describe_notices

MEL, PITCH = "mel_file", "pitch_file"


class Entry(NamedTuple):
    place: str
    files: dict[str, str]  # those that an item reads, by column
    tokens: Array
    speaker: int | None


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
        rows = read_rows(Path(path))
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
            entries.append(
                Entry(place, files, tokens, row["speaker_id"] if n_speakers > 1 else None)
            )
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
