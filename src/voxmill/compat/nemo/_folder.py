"""The folder of saved data, as a cache that cannot go stale.

Each file that is written here carries a stamp: the settings and the audio that made it.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._exchange.nemo import SAVED_TYPES, Stamp, as_saved
from voxmill._formats.torch_files import read_note, tensor_bytes
from voxmill._storage.reading import File
from voxmill._storage.writing import write_atomically
from voxmill.compat._core import AUDIO, Utterance
from voxmill.compat.nemo._entries import Entry
from voxmill.compat.nemo._options import Options, audio_pipeline

Outcome = Literal["current", "written", "replaced"]
REPLACED = "_replaced"  # ends the name of the folder that keeps another program's differing files
_NOT_A_FOLDER = (NotADirectoryError, FileExistsError)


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
            with _naming_setting(
                folder / entry.name, f"sup_data_path, or {kind}_folder if it is set"
            ):
                values[kind], outcome = self._fetch(folder / entry.name, kind, stamp, utterance)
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


@contextmanager
def _naming_setting(file: Path, setting: str) -> Iterator[None]:
    """Name the setting that gave a path which cannot be written."""
    try:
        yield
    except OSError as error:
        why = "a part of its path is a file" if isinstance(error, _NOT_A_FOLDER) else error.strerror
        raise UsageError(f"Cannot write {file}: {why}. Check {setting}.") from None


def _refuse_clash(file: Path, found: Stamp, wanted: Stamp) -> None:
    """Raise DataError if the file is still right for another clip that has the same name."""
    other = Path(os.fsdecode(found.path))
    if found.path != wanted.path and other.is_file() and digest(other.read_bytes()) == found.audio:
        raise DataError(
            f"{file} belongs to {other}, which NeMo gives the same name. Use another "
            "sup_data_path for this manifest, or delete that file"
        )
