"""The recordings in a corpus, each with whatever is written about it: a script, cues or turns."""

import logging
import math
import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from voxmill._audio.clips import Clip, clips_of
from voxmill._base.errors import printable
from voxmill._corpus.audio_names import AUDIO_ENDINGS, split_audio_name, stem_of
from voxmill._corpus.corpus import UNNAMED_SPEAKER, Corpus
from voxmill._corpus.headers import read_headers
from voxmill._formats.cues import Cue
from voxmill._storage.folders import list_names
from voxmill._storage.paths import AnyPath, as_path, joined
from voxmill._text.language_codes import language_cells, language_code

_COLUMNS = "id", "id_is_file_name", "text", "speaker", "split", "origin", "line", "problem"
_SAME_LENGTH = 0.5  # seconds
_DOCUMENT = re.compile(
    r"(?i)(?!readme|licen[cs]e|\.).*\.(txt|md|docx?|odt|rtf|pdf|epub|html?|ass|ssa|sbv)"
)


class Recording(NamedTuple):
    """One channel of a file, or the mean of them all. Times are in seconds."""

    name: str  # which starts its clips' ids
    file: str
    channel: int | None
    seconds: float  # or 0, if its header does not say
    transcript: str | None  # the file that has its text
    script: str | None
    cues: list[Cue]  # those with a text, in order
    turns: list[Cue]  # those with none
    speaker: str | None
    split: str | None
    language: str | None


def recordings_of(corpus: Corpus) -> tuple[list[Recording], list[str]]:
    """Return the recordings, and a message for each row that is of no use."""
    table, problems = corpus.table, []
    groups: dict[tuple[str, int | None], list[dict[str, Any]]] = {}
    rows = table.select(_COLUMNS).to_pylist()
    languages = language_cells(table).to_pylist()
    for at, (row, clip, language) in enumerate(zip(rows, clips_of(table), languages, strict=True)):
        if problem := row["problem"] or _why_unnamed(clip):
            problems.append(f"{corpus.place(at)}: {problem}.")
        else:
            row |= {"clip": clip, "language": language_code(language) if language else None}
            row["speaker"] = None if row["speaker"] == UNNAMED_SPEAKER else row["speaker"]
            groups.setdefault((str(clip.file), clip.channel), []).append(row)

    files = sorted({file for file, _ in groups}, key=_rank)
    headers = read_headers(corpus.root, [*map(Clip, files)])
    lengths = {file: headers[Clip(file)].seconds if Clip(file) in headers else 0 for file in files}
    names = _names_of(lengths)
    recordings = [
        _recording(names[file], file, channel, lengths[file], own)
        for (file, channel), own in groups.items()
        if file in names
    ]
    return recordings, problems


def _names_of(lengths: dict[str, float]) -> dict[str, str]:
    """Name each file as briefly as tells it from the others. The better formats come first.

    Of a video and the audio from it, or a WAV file and its MP3, only the first gets a name.
    """
    names: dict[str, str] = {}
    firsts: dict[str, str] = {}
    for file, seconds in lengths.items():
        path = split_audio_name(file)[0]
        if (first := firsts.setdefault(path, file)) == file:
            names[file] = path
        elif seconds and abs(seconds - lengths[first]) > _SAME_LENGTH:
            names[file] = file
    stems = Counter(map(stem_of, names))
    return {
        file: stem_of(file) if stems[stem_of(file)] == 1 else own for file, own in names.items()
    }


def warn_of_unread_scripts(root: AnyPath, recordings: list[Recording]) -> None:
    """Name a document that lies beside a recording with no text, and is nobody's transcript."""
    used = {PurePosixPath(each.transcript).name for each in recordings if each.transcript}
    bare = (each.file for each in recordings if each.transcript is None and not each.turns)
    for folder, file in {as_path(joined(root, file)).parent: file for file in bare}.items():
        names = (name for name in sorted(list_names(folder)) if name not in used)
        if unread := next(filter(_DOCUMENT.fullmatch, names), None):
            logging.getLogger("voxmill").warning(
                printable(
                    f"{file} has no text, and {unread} beside it is not read. A script must be "
                    f"plain text, with its recording's name: {stem_of(file)}.txt."
                )
            )


def _why_unnamed(clip: Clip) -> str | None:
    if clip.file and clip.offset is None and not clip.command:
        return None
    return "its audio is not a file of its own, which a list of spans needs. Unpack it into one"


def _rank(file: str) -> tuple[int, str]:
    return (*AUDIO_ENDINGS, "").index(split_audio_name(file)[1]), file


def _recording(
    name: str, file: str, channel: int | None, seconds: float, rows: list[dict[str, Any]]
) -> Recording:
    whole = next((row for row in rows if row["clip"].start is None), None)
    timed = sorted((r for r in rows if r["clip"].start is not None), key=lambda r: r["clip"].start)
    cues = [
        Cue(r["clip"].start, r["clip"].end or math.inf, r["text"], r["speaker"], line=r["line"])
        for r in timed
    ]
    worded = next((row for row in rows if row["text"] is not None), None)
    first = whole or worded or rows[0]
    if whole and not whole["id_is_file_name"]:
        name = whole["id"]
    return Recording(
        name if channel is None else f"{name}-{channel_name(channel)}",
        file,
        channel,
        seconds,
        worded["origin"] if worded else None,
        whole["text"] if whole else None,
        [cue for cue in cues if cue.text],
        [cue for cue in cues if not cue.text],
        whole["speaker"] if whole else None,
        first["split"],
        first["language"],
    )


def channel_name(channel: int) -> str:
    """Return a letter if there is one, since a number might count from 0 or from 1."""
    return "ABCDEFGH"[channel] if channel < 8 else str(channel + 1)
