"""Audio with no list: each recording has its own transcript, or none."""

import re

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import split_named
from voxmill._corpus.corpus import CorpusPart, Row, columns_of, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import (
    Search,
    composed,
    folded,
    split_audio_name,
    stem_of,
)
from voxmill._corpus.unnamed_speakers import CLIP_FOLDER
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import numbered_lines


class AudioFolder(Layout):
    """Audio at any depth, with or without a `.txt` or `.lab` file of the same name.

    A transcript is beside its clip, or else the only one of its name in a folder with no audio.
    As for the Montreal Forced Aligner, a transcribed clip's folder names its speaker.
    """

    aliases = ("pairs",)
    precedence = Precedence.LAST_RESORT
    has_lists = False
    warns_of_unlisted_audio = False

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return [folder] if any(listing.audio for _, listing in search.walk(folder)) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        folders = list(search.walk(path))
        apart: dict[str, list[AnyPath]] = {}
        for folder, listing in folders:
            if not listing.audio:
                for stem, name in _transcripts(listing.files):
                    apart.setdefault(stem, []).append(folder / name)
        rows = []
        for folder, listing in folders:
            prefix = "" if folder == path else f"{folder.relative_to(path).as_posix()}/"
            is_generic = CLIP_FOLDER.fullmatch(folder.name) or split_named(folder.name)
            speaker = folder.name if prefix and not is_generic else None
            split = search.split_of_folder(folder)
            beside = dict(reversed(_transcripts(listing.files)))
            for stem, names in listing.audio.items():
                texts = [folder / beside[stem]] if stem in beside else apart.get(stem, [])
                for name in names:
                    row = {"id": stem_of(name), "id_is_file_name": True, "split": split}
                    row |= {"audio_file": prefix + name, "origin": prefix + name}
                    if len(texts) == 1:
                        row |= read_transcript(texts[0], search.encoding) | {"speaker": speaker}
                    if "text" in row and listing.named(f"{stem}.phn"):  # TIMIT's starts with a span
                        row["text"] = re.sub("^[0-9]+ [0-9]+ ", "", str(row["text"]))
                    rows.append(row)
        columns = columns_of(sorted(rows, key=lambda row: composed(str(row["audio_file"]))))
        label = "pairs" if "text" in columns else "folder"
        return CorpusPart(path, to_table(columns), label, is_listed=False)


def _transcripts(files: list[str]) -> list[tuple[str, str]]:
    """Return each transcript's name, after the folded stem of the clip that it would be for."""
    names = (name for name in files if name.lower().endswith((".lab", ".txt")))
    return [(folded(split_audio_name(name[:-4])[0]), name) for name in names]


def read_transcript(path: AnyPath, encoding: str) -> Row:
    """Return a row's text, from a file of its own with the lines joined, or else its problem."""
    try:
        return {"text": " ".join(line for _, line in numbered_lines(path, encoding))}
    except (DataError, UsageError) as error:
        return {"problem": str(error).rstrip(".")}


class TimedTranscripts(Layout):
    """Recordings with subtitles or labels."""

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        raise NotImplementedError
