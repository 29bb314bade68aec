"""A dataset's files: the entries of its manifests, and the folder of data saved for them.

Every entry is checked before any work is done. The folder is a cache that cannot go stale, since
each file that is written to it carries a stamp: the settings and the audio that made it.
"""

import io
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._base.hashing import digest
from voxmill._exchange.nemo import SAVED_TYPES, Line, Stamp, as_saved, file_names, read_manifest
from voxmill._formats.torch_files import read_note, read_pickle, tensor_bytes
from voxmill._storage.paths import AnyPath, PathLike
from voxmill._storage.reading import File, look_up, read_bytes, read_named
from voxmill._storage.text_files import numbered_lines, read_text
from voxmill._storage.writing import write_atomically
from voxmill.compat._core import AUDIO, Utterance, decode_file
from voxmill.compat.nemo._options import Options, audio_pipeline, in_nemos_words

_ROUNDING = 0.01  # seconds, of a manifest's durations
_PICKLE_STARTS = (b"\x80", b"(lp0\n", b"]q\0")  # of a list, under each protocol
# A line that opens a list or an object, and not a path such as "[old]/a.wav".
_JSON_LINE = re.compile(r"""^[ \t]*[\[{]\s*["'\]]""", re.MULTILINE)

Outcome = Literal["current", "written", "replaced"]
REPLACED = "_replaced"  # ends the name of the folder that keeps another program's differing files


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
            paths = [line for _, line in numbered_lines(path)]
        return frozenset(map(_comparable, paths))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"The ignore_file {file} is not a list of strings ({error}). Write the paths in a "
            "text file, one to a line."
        ) from None


def _comparable(path: str) -> str:
    """Spell a path in one way, whether it was listed on Windows, macOS or Linux."""
    return unicodedata.normalize("NFC", path.replace("\\", "/"))


class Folder:
    """The folders that NeMo saves each type of data in, and the pipeline that fills them.

    If they are `trusted`, unstamped files of the right length are used, as in NeMo, and a file
    that other settings made is an error. Otherwise both are computed again.
    """

    def __init__(self, options: Options, *, trusted: bool) -> None:
        self.folders = options.folders()
        self.pipeline = audio_pipeline(options)
        self._trusted = trusted
        self._fingerprints = {k: self.pipeline.fingerprint(SAVED_TYPES[k]) for k in self.folders}

    def frames(self, utterance: Utterance) -> int:
        return self.pipeline.framing("mel").count(len(utterance.samples))

    def fetch(self, entry: Entry) -> tuple[Utterance, dict[str, Array], list[Outcome]]:
        """Return each saved type's values, time-major, writing the files that are not current."""
        audio = entry.read_audio()
        utterance = self.pipeline.utterance({AUDIO: audio})
        checksum = digest(audio.data)
        path = os.fsencode(Path(entry.audio).absolute())
        values = {}
        outcomes = []
        for kind, folder in self.folders.items():
            stamp = Stamp(self._fingerprints[kind], checksum, path)
            file = folder / entry.name
            try:
                values[kind], outcome = self._fetch(file, kind, stamp, utterance)
            except OSError as error:
                is_blocked = isinstance(error, NotADirectoryError | FileExistsError)
                why = "a part of its path is a file" if is_blocked else error.strerror
                advice = f"Check sup_data_path, or {kind}_folder if it is set."
                raise UsageError(f"Cannot write {file}: {why}. {advice}") from None
            outcomes.append(outcome)
        return utterance, values, outcomes

    def _fetch(
        self, file: Path, kind: str, stamp: Stamp, utterance: Utterance
    ) -> tuple[Array, Outcome]:
        feature = SAVED_TYPES[kind]
        data, found = _read_stamped(file)
        if found is not None and found.settings is None and found.audio == stamp.audio:
            found = None  # an export's, which like another program's may have any settings
        is_unstamped = bool(data) and found is None
        is_current = found is not None and found == replace(stamp, path=found.path)
        saved = None
        if is_current or is_unstamped:
            with suppress(DataError):
                frames = None if is_current else self.frames(utterance)
                saved = self.pipeline.read_saved(feature, File(data, str(file)), frames)
        if saved is not None and (is_current or self._trusted):
            return saved, "current"
        if found is not None and found.audio != stamp.audio:
            _refuse_clash(file, found, stamp)
        if found is not None and found.settings not in (None, stamp.settings) and self._trusted:
            raise DataError(
                f"{file} was made with other settings, and is left as it is. Give the dataset the "
                "same ones (pitch_variant among them) or another sup_data_path, or run "
                "python -m voxmill.compat.nemo with these to replace the files"
            )
        fresh = utterance[feature]
        outcome: Outcome = "written"
        if is_unstamped and (saved is None or not np.allclose(saved, fresh, 0, 5e-3)):
            kept = _set_aside(file, data)
            outcome = "replaced"
            if self._trusted:  # the script counts them instead
                logging.getLogger("voxmill").warning(
                    f"{file} does not fit the audio and settings, and is made again. The old one "
                    f"is kept as {kept}."
                )
        write_atomically(file, tensor_bytes(as_saved(fresh), msgspec.json.encode(stamp)))
        return fresh, outcome


def _read_stamped(file: Path) -> tuple[bytes, Stamp | None]:
    """Return a file's contents, which are empty if it is missing, and its stamp if it has one."""
    data = b""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        data = file.read_bytes()
        return data, msgspec.json.decode(read_note(data), type=Stamp)
    return data, None


def _set_aside(file: Path, data: bytes) -> Path:
    """Copy another program's file to a folder beside its own, replacing no earlier copy."""
    folder = file.parent.absolute()
    kept = folder.with_name(folder.name + REPLACED) / file.name
    if kept.exists() and kept.read_bytes() != data:
        kept = kept.with_stem(f"{file.stem}.{digest(data)[:8]}")
    write_atomically(kept, data)
    return kept


def _refuse_clash(file: Path, found: Stamp, wanted: Stamp) -> None:
    """Raise DataError if the file is still right for another clip that has the same name."""
    other = Path(os.fsdecode(found.path))
    if found.path != wanted.path and other.is_file() and digest(other.read_bytes()) == found.audio:
        raise DataError(
            f"{file} belongs to {other}, which NeMo gives the same name. Use another "
            "sup_data_path for this manifest, or delete that file"
        )
