"""The entries of NeMo's manifests, all checked before any work is done."""

import io
import json
import logging
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from voxmill._audio.decoding import decode
from voxmill._base.errors import DataError, plural, printable
from voxmill._corpus.finder import find_root
from voxmill._corpus.layouts.manifests import read_rows
from voxmill._corpus.records import seconds_of
from voxmill._exchange.nemo import file_names
from voxmill._features.base import AUDIO, RAW_TEXT, TEXT
from voxmill._formats.inert_pickle import read_pickle
from voxmill._storage.named_files import File, look_up, read_named
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_bytes, read_lines, read_text
from voxmill.compat.nemo._options import Options, in_nemos_words

_ROUNDING = 0.01  # seconds, of a manifest's durations
_PICKLE_STARTS = (b"\x80", b"(lp0\n", b"]q\0")  # of a list, under each protocol
# A line that opens a list or an object, and not a path such as "[old]/a.wav".
_JSON_LINE = re.compile(r"""^[ \t]*[\[{]\s*["'\]]""", re.MULTILINE)


class Entry(NamedTuple):
    place: str
    audio: str  # a path that starts at the working folder
    size: int  # of that file
    name: str  # of its saved files
    text: str | None
    normalised: bool
    speaker: int | None
    mel_file: str | None
    written: str  # the audio's path, as the manifest has it
    raw_text: str | None
    seconds: float | None

    def read_audio(self) -> File:
        return read_named(Path(), AUDIO, self.audio)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say in any problem with the data where it is."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {printable(in_nemos_words(str(error)))}.") from None


def read_entries(options: Options) -> list[Entry]:
    """Return the entries that the duration limits and `ignore_file` leave, in order."""
    ignored = _ignored(options.ignore_file)
    limits = options.min_duration, options.max_duration
    entries, listed = [], 0
    for manifest in options.manifests:
        rows = list(read_rows(manifest))
        listed += len(rows)
        root = find_root(manifest, [row[AUDIO] for row in rows if AUDIO in row], first=Path())
        for row in (row for row in rows if _comparable(row.get(AUDIO) or "") not in ignored):
            place = f"{manifest}, line {row['line']}"
            with naming(place):
                entry = _entry(place, root, row, options)
                if _within_limits(entry.audio, entry.seconds, *limits):
                    if seconds_of(row.get("offset")):
                        _refuse_segment(entry)
                    entries.append(entry)
    manifests = ", ".join(map(str, options.manifests))
    if not listed:
        raise DataError(
            f"{manifests or 'manifest_filepath'} lists no clips. Give a manifest with a line of "
            'JSON for each, with its "audio_filepath".'
        )
    if not entries:
        raise DataError(
            f"No entry of {manifests} is within the duration limits and not ignored. Check "
            "min_duration, max_duration and ignore_file."
        )
    if len(entries) < listed:
        logging.getLogger("voxmill").warning(
            f"The duration limits and ignore_file leave out {listed - len(entries):,} of "
            f"{plural(listed, 'utterance')}."
        )
    names = file_names([entry.written for entry in entries], [entry.place for entry in entries])
    return [entry._replace(name=name) for entry, name in zip(entries, names, strict=True)]


def _entry(place: str, root: Path, row: dict[str, Any], options: Options) -> Entry:
    if "problem" in row:
        raise DataError(row["problem"])
    path, facts = look_up(root, AUDIO, row[AUDIO])
    speaker, normalised = row.get("speaker_id"), row.get(RAW_TEXT) is not None
    if speaker is None and "speaker_id" in options.sup_data_types:
        raise DataError(
            'sup_data_types has speaker_id, but the line has no "speaker" number. Add it'
        )
    return Entry(
        place,
        path,
        facts.st_size,
        "",
        row.get(TEXT),
        normalised,
        speaker,
        mel_file=row.get("mel_filepath"),
        written=row[AUDIO],
        raw_text=row.get(RAW_TEXT, row.get(TEXT)),
        seconds=seconds_of(row.get("duration")),
    )


def _refuse_segment(entry: Entry) -> None:
    """NeMo ignores an offset, which is right only for a file that has been cut already."""
    samples, rate = decode(*entry.read_audio())
    if entry.seconds is None or abs(len(samples) / rate - entry.seconds) > _ROUNDING:
        raise DataError(
            f'it has an "offset", but NeMo would pair its text with all of {entry.written}. Cut '
            "the segments out with voxmill prepare and then voxmill export --to nemo"
        )


def filter_files(
    data: list[dict[str, Any]],
    ignore_file: PathLike | None,
    min_duration: float | None,
    max_duration: float | None,
    total_duration: float | None = None,
) -> list[dict[str, Any]]:
    """Return the lines of a manifest that the limits and `ignore_file` leave.

    NeMo's datasets for vocoders call this as a method of `TTSDataset`.
    """
    ignored = _ignored(ignore_file)
    return [
        line
        for line in data
        if _comparable(line["audio_filepath"]) not in ignored
        and _within_limits(line["audio_filepath"], line.get("duration"), min_duration, max_duration)
    ]


def _within_limits(
    audio: str, seconds: float | None, least: float | None, most: float | None
) -> bool:
    """The manifest's duration decides, as it will in NeMo's trainer; with none, the audio's."""
    if not least and not most:
        return True
    if seconds is None:
        samples, rate = decode(*read_named(Path(), AUDIO, audio))
        seconds = len(samples) / rate
    return (least or 0) <= seconds <= (most or seconds)


def _ignored(file: PathLike | None) -> frozenset[str]:
    """Read a list of audio paths: pickled up to NeMo 2, JSON from NeMo 3, or one to a line."""
    if not file:
        return frozenset()
    path = Path(file).expanduser()
    try:
        if (data := read_bytes(path)).startswith(_PICKLE_STARTS):
            paths = read_pickle(io.BytesIO(data), frozenset())  # which runs nothing
        elif _JSON_LINE.search(text := read_text(path)):
            if not isinstance(paths := json.loads(text), list):
                raise TypeError("it is a JSON object")
        else:
            paths = [line for _, line in read_lines(path)]
        return frozenset(map(_comparable, paths))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"The ignore_file {file} is not a list of strings ({error}). Write the paths in a "
            "text file, one to a line."
        ) from None


def _comparable(path: str) -> str:
    """Spell a path in one way, whether it was listed on Windows, macOS or Linux."""
    return unicodedata.normalize("NFC", path.replace("\\", "/"))
