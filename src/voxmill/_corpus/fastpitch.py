"""FastPitch's file lists: `audio|[pitch|]text[|speaker]`, where the audio may be a saved mel."""

import re
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from voxmill._corpus import lists
from voxmill._corpus.rows import Part, to_batches

LOOKS_LIKE = "a FastPitch list of 'audio|text', with a pitch file or a speaker's number if any"

_SPEAKER = re.compile(r"[0-9]{1,9}")


class Form(NamedTuple):
    """Which of the optional fields a list has."""

    pitch: bool
    speaker: bool

    def __str__(self) -> str:
        return f"audio|{'pitch|' * self.pitch}text{'|speaker number' * self.speaker}"


def fits(path: Path) -> bool:
    return lists.names_files(path) is True


def read(path: Path, root: Path | None) -> Part:
    file = lists.list_file(path)
    rows = read_rows(file)
    root = root or lists.find_root(file, [row["audio_file"] for row in rows])
    return Part(root, to_batches(rows))


def read_rows(file: Path) -> list[dict[str, Any]]:
    """Read each line in the form that most of them have."""
    lines = lists.read_list(file)
    form = lists.usual(_form(line.fields) for line in lines) or Form(False, False)
    shared = {"origin": file.name, "split": lists.split_of(file)}
    return [shared | _row(line, form) for line in lines]


def _form(fields: list[str]) -> Form:
    pitch = len(fields) > 2 and fields[1].lower().endswith((".pt", ".npy"))
    return Form(pitch, len(fields) > 2 + pitch and bool(_SPEAKER.fullmatch(fields[-1])))


def _row(line: lists.Line, form: Form) -> dict[str, Any]:
    width = 2 + form.pitch + form.speaker
    fields = line.fields if any(line.fields[width:]) else line.fields[:width]
    first = fields[0].replace("\\", "/")
    row: dict[str, Any] = {"id": PurePosixPath(first).stem, "id_is_file_name": True}
    row |= {"line": line.number, "audio_file": first}
    if first.endswith(".pt"):
        audio = f"/{first}".replace("/mels/", "/wavs/")[1:].removesuffix(".pt") + ".wav"
        row |= {"mel_file": first, "audio_file": audio}
    if len(fields) != width or _form(fields) != form:
        return row | {"problem": lists.wrong_width(line, str(form))}
    if form.pitch:
        row["pitch_file"] = fields[1].replace("\\", "/")
    if form.speaker:
        row |= {"speaker": str(int(fields[-1])), "speaker_id": int(fields[-1])}
    return row | {"text": fields[1 + form.pitch]}
