"""Delimited lists: LJ Speech's, FastPitch's, VITS's, FastSpeech 2's, Coqui's, a spreadsheet's."""

import logging
import re

from voxmill._base.errors import DataError
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import Part
from voxmill._corpus.delimited import most_common, records_of_list, split_fields
from voxmill._corpus.layouts.base import MOST_LISTS, Layout, Precedence, choose_lists
from voxmill._corpus.locate import Search, is_audio_name, locate_columns, names_any_audio
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_LIST = re.compile(
    r"(?!readme|licen[cs]e|changelog).*\.(csv|tsv|psv|txt|list|lst|cleaned)(\.gz)?", re.IGNORECASE
)
_METADATA = re.compile(r"metadata\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)


class DelimitedList(Layout):
    """A text file with a line of fields for each clip, with or without a header."""

    aliases = ("ljspeech", "fastpitch", "vits", "csv", "tsv", "audiofolder")
    precedence = Precedence.LIST

    def fits(self, file: AnyPath) -> bool:
        return True

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        listing = search.folders[folder]
        names = [name for name in listing.files if _LIST.fullmatch(name)]
        if metadata := [name for name in names if _METADATA.fullmatch(name)]:
            return [folder / metadata[0]]
        names = [name for name in names if not listing.is_sidecar(name)]
        if len(names) > MOST_LISTS:
            return []
        return choose_lists([folder / n for n in names if _lists_clips(folder / n, search)])

    def read(self, path: AnyPath, search: Search) -> Part:
        if is_audio_name(path.name):
            raise DataError(f"{path} is one clip, not a corpus. Name a folder, or a list of clips.")
        fields = split_fields(split_lines(path))
        columns = interpret(records_of_list(path, fields))
        if not fields.header and most_common(str(text).isdigit() for text in columns["text"][:200]):
            logging.getLogger("voxmill").warning(
                f"{path}: numbers such as {columns['text'][0]} are taken as the text. If they are "
                "speakers, or anything else, add a header."
            )
        if most_common(str(file).endswith(".pt") for file in columns["audio_file"][:200]):
            columns["mel_file"] = columns["audio_file"]
            columns["audio_file"] = [file and audio_of_mel(file) for file in columns["mel_file"]]
            columns["id"] = [name.removesuffix(".pt") for name in columns["id"]]
        label = None
        if fields.separator == "|" and not fields.header:
            has_endings = most_common(is_audio_name(f or "") for f in columns["audio_file"][:200])
            label = "fastpitch" if has_endings else "ljspeech"
        return locate_columns(columns, path, search)._replace(label=label)


def audio_of_mel(mel: str) -> str:
    """Return the clip from which FastPitch made one of its saved mels."""
    return f"/{mel}".replace("/mels/", "/wavs/")[1:].removesuffix(".pt") + ".wav"


def _lists_clips(path: AnyPath, search: Search) -> bool:
    """Say whether a file's first lines name any audio, either alone or with a text."""
    start = read_start(path)
    lines = start.split("\n")
    fields = split_fields(lines[:-1] if len(lines) > 2 else lines)  # the last may be cut short
    if not fields.rows or "\0" in start:
        return False
    try:
        columns = interpret(records_of_list(path, fields))
    except DataError:
        return False
    files = [audio_of_mel(f) if f and f.endswith(".pt") else f for f in columns["audio_file"]]
    is_list = any(columns["text"]) or len(fields.rows[0]) == 1
    return is_list and names_any_audio(files, path, search)
