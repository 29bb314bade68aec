"""Audio with no list: each clip has its own transcript, or none."""

import logging
import re
from collections.abc import Iterable

from voxmill._base.errors import DataError, UsageError, listed, plural
from voxmill._corpus.audio_names import composed, stem_of
from voxmill._corpus.corpus import CorpusPart, Row, columns_of, to_table
from voxmill._corpus.layouts.base import Layout, Precedence
from voxmill._corpus.locate import Search
from voxmill._corpus.sidecars import Place, Sidecar, sidecars_in
from voxmill._formats.cues import has_labels
from voxmill._formats.subtitles import has_subtitles
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import split_lines, with_encoding_option

PLAIN_ENDINGS = (".lab", ".txt")
# The one phone of an HTK label file, or one in its context, as HTS writes it with or without times.
_PHONE = re.compile(r"0 [0-9]{6,} \S+$|([0-9]+ +[0-9]+ )?\w+\^\w+-\w+\+\w+=")
_DIGIT = re.compile("[0-9]")
Texts = dict[Sidecar, Row]  # what each file gives its clip's row


class AudioFolder(Layout):
    """Audio at any depth, with or without a `.txt` or `.lab` file of the same name.

    As for the Montreal Forced Aligner, a transcribed clip's folder names its speaker.
    """

    aliases: tuple[str, ...] = ("pairs",)
    precedence = Precedence.LAST_RESORT
    has_lists = has_columns = False
    warns_of_unlisted_audio = False

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        return [folder] if any(listing.audio for _, listing in search.walk(folder)) else []

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        sidecars, rows = sidecars_in(path, search, PLAIN_ENDINGS), FolderRows(search)
        for place in sidecars.places:
            for stem in search.folders[place.path].audio:
                found = (plain_texts(files, search) for files in sidecars.of(place, stem))
                rows.add_whole(place, stem, next(filter(None, found), {}))
        return rows.part(path)


class FolderRows:
    """The rows of a tree of folders as they are gathered, and where their values came from."""

    def __init__(self, search: Search) -> None:
        self.rows: list[Row] = []
        self._search = search
        self._sources: dict[str, dict[str, None]] = {}
        self._in_doubt: list[Texts] = []

    def note(self, role: str, source: str) -> None:
        self._sources.setdefault(role, {})[source] = None

    def add_whole(self, place: Place, stem: str, texts: Texts) -> None:
        """Add the uncut clips of one name. Within a folder, a `.lab` comes before a `.txt`."""
        listing = self._search.folders[place.path]
        given: Row = {}
        for file, text in sorted(texts.items(), key=lambda item: item[0].ending):
            if not given:
                first, given = file, text | {"speaker": place.speaker}
            elif file.place is not first.place and text != texts[first]:
                self._in_doubt.append(texts)
                given = {}
                break
        if given and self._search.keeps_scripts:
            given["origin"] = first.origin
        if given:
            self.note("text", f"each clip's {first.ending} file")
        if given.get("speaker"):
            self.note("speaker", "the folder's name")
        if place.split:
            self.note("split", "the folder's name")
        for name in listing.audio[stem]:
            row = {"id": stem_of(name), "id_is_file_name": True, "split": place.split}
            row |= {"audio_file": place.prefix + name, "origin": place.prefix + name} | given
            if "text" in row and listing.named(f"{stem}.phn"):  # TIMIT's starts with a span
                row["text"] = re.sub("^[0-9]+ [0-9]+ ", "", str(row["text"]))
            self.rows.append(row)

    def part(self, root: AnyPath) -> CorpusPart:
        if self._in_doubt:
            logging.getLogger("voxmill").warning(
                f"No text is taken for {plural(len(self._in_doubt), 'clip')} whose transcripts "
                f"differ, as {listed([file.origin for file in self._in_doubt[0]])} do. Move the "
                "right ones beside their clips, or the others out of the corpus."
            )
        columns = columns_of(sorted(self.rows, key=lambda row: composed(row["audio_file"] or "")))
        understood = {"audio": "the audio files in it"}
        understood |= {role: listed(list(sources)) for role, sources in self._sources.items()}
        label = "timed" if "times" in understood else "pairs" if "text" in columns else "folder"
        return CorpusPart(root, to_table(columns), label, is_listed=False, understood=understood)


def plain_texts(files: Iterable[Sidecar], search: Search) -> Texts:
    """Read those of a clip's files that hold its text, and not times or phones."""
    texts: Texts = {}
    for file in (file for file in files if file.is_exact and file.ending in PLAIN_ENDINGS):
        try:
            lines = split_lines(file.path, search.encoding)
        except (DataError, UsageError) as error:
            texts[file] = {"problem": with_encoding_option(error)}
            continue
        text = " ".join(filter(None, map(str.strip, lines)))
        is_timed = _DIGIT.search(text) and (has_labels(lines) or has_subtitles(lines))
        if not (is_timed or _PHONE.match(text)):
            texts[file] = {"text": "\n".join(lines) if search.keeps_scripts else text}
    return texts
