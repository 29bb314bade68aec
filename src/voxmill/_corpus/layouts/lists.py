"""Delimited lists: LJ Speech's, FastPitch's, VITS's, a spreadsheet's.

Their columns are named by the header, or else by guessing from their contents.
"""

import logging
import re
from collections.abc import Callable

from voxmill._base.errors import DataError, plural
from voxmill._corpus.columns import Records, check_filled, interpret, role_of
from voxmill._corpus.corpus import CorpusPart
from voxmill._corpus.delimited import Fields, most_common, split_fields
from voxmill._corpus.layouts.base import MOST_LISTS, Layout, Precedence, choose_lists
from voxmill._corpus.locate import (
    Search,
    is_audio_name,
)
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

_LIST = re.compile(r"(?i)(?!readme|licen[cs]e|changelog).*\.([ctp]sv|txt|list|lst|cleaned)(\.gz)?")
_METADATA = re.compile(r"metadata\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]+")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_PHONES = re.compile(r"\{[^{}]*\}")
_SENTENCE = re.compile(r"(\s.*?){3}|[.!?。]$")
_SPEECH = re.compile(r"[\s\u2e80-\U0003ffff]|[.!?]$")  # spaces, a script without them, or a stop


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

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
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
        return search.locate(columns, path)._replace(label=label)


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
    return is_list and search.names_any_audio(files, path)


def records_of_list(path: AnyPath, fields: Fields) -> Records:
    """Name a list's columns, and give a problem to each row that does not fit them."""
    separator, header, lines, rows = fields
    while header and not header[-1]:
        header = header[:-1]
    sample = rows[:: len(rows) // 500 + 1]
    width = len(header) if header else _width(sample, separator)
    check_filled(str(path), rows, width)
    guess = _Guess(path, header or [""] * width, [_fitted(row, width, separator) for row in sample])
    if header:
        guess.complete_header(header)
    else:
        guess.name_all()
    roles = [role_of(name) for name in guess.names]
    least = width
    if header or roles[-1] == "normalised":  # then a row may stop after its text
        least = roles.index("text") + 1 if "text" in roles else 1
    text_takes_the_rest = roles[-1] == "text" and separator in ",;"
    form = separator.join(guess.names)
    problems = {}
    for at in [at for at, row in enumerate(rows) if len(row) != width]:
        has_surplus = any(field.strip() for field in rows[at][width:])
        if len(rows[at]) < least or (has_surplus and not text_takes_the_rest):
            problems[at] = (
                f"the line has {plural(len(rows[at]), 'field')}, and does not read as "
                f"{form!r}. A text that holds {separator!r} must be in quotes"
            )
        rows[at] = _fitted(rows[at], width, separator)
    columns = {name: [row[at].strip() for row in rows] for at, name in enumerate(guess.names)}
    records = Records(path.name, lines, columns, problems)
    if guess.speakers_are_numbers:
        records.require_numbered_speakers()
    return records


def _width(sample: list[list[str]], separator: str) -> int:
    """Count the fields of most rows. A comma before a space is the text's own."""

    def count(row: list[str]) -> int:
        filled = max((at for at, field in enumerate(row) if field.strip()), default=0) + 1
        spaced = [at for at in range(2, filled) if row[at].startswith(" ")]
        return spaced[0] if spaced and separator in ",;" and not row[1].startswith(" ") else filled

    counts = [count(row) for row in sample]
    if len({len(row) for row in sample}) == 1:  # a column that is mostly empty is still one
        return max(counts)
    return most_common(count for count in counts if count > 1) or 1


def _fitted(row: list[str], width: int, separator: str) -> list[str]:
    """Pad a row with empty fields, or join its surplus ones to the last."""
    if not any(row[width:]):
        return row[:width] + [""] * (width - len(row))
    return [*row[: width - 1], separator.join(row[width - 1 :]).rstrip(f" {separator}")]


class _Guess:
    """The names of a list's columns, while they are being worked out from a sample of its rows."""

    def __init__(self, path: AnyPath, header: list[str], sample: list[list[str]]) -> None:
        self.path = path
        self.sample = sample
        self.values = [[v for r in sample if (v := r[at].strip())] for at in range(len(header))]
        names = [name or f"column_{at + 1}" for at, name in enumerate(header)]
        self.names = [f"{n}_{at + 1}" if n in names[:at] else n for at, n in enumerate(names)]
        self.free = [at for at, name in enumerate(self.names) if role_of(name) is None]
        self.speakers_are_numbers = False

    def mostly(self, test: Callable[[str], object]) -> list[int]:
        """Return the columns with no role yet, in which most values pass a test."""
        passed = {at: sum(bool(test(value)) for value in self.values[at]) for at in self.free}
        return [at for at, count in passed.items() if 2 * count > len(self.values[at])]

    def assign(self, name: str, candidates: list[int]) -> int | None:
        """Give a name to the first of some columns, if there is one, and return which it is."""
        if not candidates:
            return None
        self.names[candidates[0]] = name
        self.free.remove(candidates[0])
        return candidates[0]

    def complete_header(self, header: list[str]) -> None:
        """Find the audio and the text, where a header has names for them that are not known."""
        roles = set(map(role_of, self.names))
        if "audio" not in roles:
            named = [] if "id" in roles else [at for at in self.free if header[at]]
            self.assign("audio", self.mostly(is_audio_name) or named)
        if not roles & {"text", "normalised"}:
            self.assign("text", self.mostly(_SPEECH.search))

    def name_all(self) -> None:
        """Name the columns of a list that has no header."""
        is_prose = self.mostly(lambda value: " " in value and not is_audio_name(value))
        if len(self.names) == 1 and is_prose:
            advice = "If it is plain text, prepare it with the recipe lm."
            raise DataError(f"{self.path} does not name clips. {advice}")
        audio = self.assign("audio", self.mostly(is_audio_name) or [0])
        first_is_unique = len(set(self.values[0])) == len(self.values[0])
        if audio != 0 and first_is_unique and 0 not in self.mostly(_SPEECH.search):
            self.assign("id", [0])
        self.assign("pitch_file", self.mostly(lambda v: v.lower().endswith((".pt", ".npy"))))
        if len(self.free) > 2:  # as in FastSpeech 2's lists, beside a speaker and the text
            self.assign("phones", self.mostly(_PHONES.fullmatch))
        numbers = self.mostly(_NUMBER.fullmatch)
        self._name_texts([at for at in self.free if at not in numbers] or self.free[:1])
        fractions = [at for at in numbers if any(map(_FRACTION.search, self.values[at]))]
        not_speakers = fractions + self.mostly(_SENTENCE.search)
        speakers = [at for at in self.free if self.values[at] and at not in not_speakers]
        self.speakers_are_numbers = self.assign("speaker", speakers) in numbers
        self.assign("duration", [at for at in self.free if at in fractions])

    def _name_texts(self, candidates: list[int]) -> None:
        """The text is the first column that reads as speech, and varies about as much as any."""
        spoken = [at for at in self.mostly(_SPEECH.search) if at in candidates]
        variety = {at: len(set(self.values[at])) for at in spoken or candidates}
        most = max(variety.values(), default=0)
        text = self.assign("text", [at for at in variety if 2 * variety[at] > most])
        if text is None or text + 1 not in candidates:
            return
        # The next column may be that text normalised, as in LJ Speech.
        pairs = [(row[text], row[text + 1]) for row in self.sample if row[text + 1].strip()]
        words = [[set(_WORD.findall(field.lower())) for field in pair] for pair in pairs]
        if 2 * sum(bool(a & b) or not a for a, b in words) >= len(words):
            self.assign("normalised", [text + 1])
        elif text + 1 in spoken and 2 * len({second for _, second in pairs}) > most:
            self.assign("normalised", [text + 1])
            logging.getLogger("voxmill").warning(
                f"{self.path}: field {text + 2}, as in {pairs[0][1][:60]!r}, is taken as the "
                "normalised text, though it does not resemble the one before. If that is wrong, "
                "add a header."
            )
