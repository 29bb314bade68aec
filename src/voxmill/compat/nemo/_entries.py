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

from voxmill._base.errors import DataError, plural, printable
from voxmill._exchange.nemo import Line, file_names, read_manifest
from voxmill._formats.inert_pickle import read_pickle
from voxmill._storage.paths import AnyPath, PathLike
from voxmill._storage.reading import File, look_up, read_named
from voxmill._storage.text_files import read_bytes, read_lines, read_text
from voxmill.compat._core import AUDIO, decode_file
from voxmill.compat.nemo._options import Options, in_nemos_words

_ROUNDING = 0.01  # seconds, of a manifest's durations
_PICKLE_STARTS = (b"\x80", b"(lp0\n", b"]q\0")  # of a list, under each protocol
# A line that opens a list or an object, and not a path such as "[old]/a.wav".
_JSON_LINE = re.compile(r"""^[ \t]*[\[{]\s*["'\]]""", re.MULTILINE)


class Entry(NamedTuple):
    """A manifest's line whose audio has been found."""

    line: Line
    place: str  # the manifest and the line's number
    audio: str  # a path that starts at the working folder
    size: int  # of that file
    name: str = ""  # of its saved files

    def read_audio(self) -> File:
        return read_named(Path(), AUDIO, self.audio)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Start the message of any DataError with a place, and put it in NeMo's words."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {printable(in_nemos_words(str(error)))}.") from None


def read_entries(options: Options) -> list[Entry]:
    """Return the entries that the duration limits and `ignore_file` leave, in order."""
    ignored = _ignored(options.ignore_file)
    limits = options.min_duration, options.max_duration
    entries = []
    listed = 0
    for manifest in options.manifests:
        root, lines = read_manifest(manifest)
        listed += len(lines)
        for line in lines:
            if _comparable(line.audio) in ignored:
                continue
            place = f"{manifest}, line {line.number}"
            with naming(place):
                entry = _entry(place, root, line, options)
                if _within_limits(entry.audio, line.seconds, *limits):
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
    names = file_names([entry.line.audio for entry in entries], [entry.place for entry in entries])
    return [entry._replace(name=name) for entry, name in zip(entries, names, strict=True)]


def _entry(place: str, root: AnyPath, line: Line, options: Options) -> Entry:
    if line.problem:
        raise DataError(line.problem)
    path, facts = look_up(root, AUDIO, line.audio)
    if line.speaker is None and "speaker_id" in options.sup_data_types:
        raise DataError(
            'sup_data_types has speaker_id, but the line has no "speaker" number. Add it'
        )
    return Entry(line, place, path, facts.st_size)


def _refuse_segment(entry: Entry) -> None:
    """NeMo ignores an offset, which is right only for a file that has been cut already."""
    if not entry.line.offset:
        return
    seconds = _measure_seconds(entry.audio)
    if entry.line.seconds is None or abs(seconds - entry.line.seconds) > _ROUNDING:
        raise DataError(
            f'it has an "offset", but NeMo would pair its text with all of {entry.line.audio}. Cut '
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
        seconds = _measure_seconds(audio)
    return (least or 0) <= seconds <= (most or seconds)


def _measure_seconds(audio: str) -> float:
    samples, rate = decode_file(audio)
    return len(samples) / rate


def _ignored(file: PathLike | None) -> frozenset[str]:
    """Read a list of audio paths: pickled up to NeMo 2, JSON from NeMo 3, or one to a line."""
    if not file:
        return frozenset()
    path = Path(file).expanduser()
    try:
        data = read_bytes(path)
        if data.startswith(_PICKLE_STARTS):
            paths = read_pickle(io.BytesIO(data), frozenset())  # which runs nothing
        elif _JSON_LINE.search(text := read_text(path)):
            paths = json.loads(text)
            if not isinstance(paths, list):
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
