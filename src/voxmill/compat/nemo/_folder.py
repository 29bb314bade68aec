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

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._exchange.nemo import SAVED_TYPES, Stamp, as_saved
from voxmill._features.base import AUDIO
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.supplied import read_frames
from voxmill._formats.torch_files import read_note, tensor_bytes
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill._storage.files import write_atomically
from voxmill.compat.nemo._entries import Entry
from voxmill.compat.nemo._options import Options, audio_recipe

Outcome = Literal["current", "written", "replaced"]
REPLACED = "_replaced"  # ends the name of the folder that keeps another program's differing files
_NOT_A_FOLDER = (NotADirectoryError, FileExistsError)


class Folder:
    """If the folder is `trusted`, unstamped files of the right length are used, as in NeMo, and
    a file that other settings made is an error. Otherwise both are computed again.
    """

    def __init__(self, options: Options, *, trusted: bool) -> None:
        self.folders, self.recipe = options.folders(), audio_recipe(options)
        self._trusted, evaluator = trusted, evaluator_of(self.recipe)
        self._settings = {kind: evaluator.fingerprint(SAVED_TYPES[kind]) for kind in self.folders}

    def frames(self, utterance: Utterance) -> int:
        settings = settings_of(self.recipe)
        mel = settings.known["mel"]
        assert isinstance(mel, SpectrogramFeature)
        return mel.frames(settings).count(len(utterance.samples))

    def samples(self, entry: Entry) -> Array:
        return Utterance(evaluator_of(self.recipe), files={AUDIO: entry.read_audio()}).samples

    def fetch(self, entry: Entry) -> tuple[Utterance, dict[str, Array], list[Outcome]]:
        """Return each saved type's values, time-major, writing the files that are not current."""
        audio = entry.read_audio()
        utterance = Utterance(evaluator_of(self.recipe), files={AUDIO: audio})
        heard, path = digest(audio.data), os.fsencode(Path(entry.audio).absolute())
        values, outcomes = {}, []
        for kind, folder in self.folders.items():
            stamp = Stamp(self._settings[kind], heard, path)
            with _writing(folder / entry.name, f"sup_data_path, or {kind}_folder if it is set"):
                values[kind], outcome = self._fetch(folder / entry.name, kind, stamp, utterance)
            outcomes.append(outcome)
        return utterance, values, outcomes

    def read(self, data: bytes, file: Path | str, kind: str, frames: int | None) -> Array:
        evaluator = evaluator_of(self.recipe)
        shape = evaluator.features[SAVED_TYPES[kind]].shape(evaluator.context)
        return read_frames(data, str(file), shape, frames)

    def _fetch(
        self, file: Path, kind: str, stamp: Stamp, utterance: Utterance
    ) -> tuple[Array, Outcome]:
        data, found, saved = b"", None, None
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = file.read_bytes()
            found = msgspec.json.decode(read_note(data), type=Stamp)
        if found is not None and (found.settings, found.audio) == (None, stamp.audio):
            found = None  # an export's, which like another program's may have any settings
        with suppress(DataError):
            if found is None and data:
                saved = self.read(data, file, kind, self.frames(utterance))
            elif found is not None and (found.settings, found.audio) == (
                stamp.settings,
                stamp.audio,
            ):
                return self.read(data, file, kind, None), "current"
        if saved is not None and self._trusted:
            return saved, "current"
        if found is not None and found.audio != stamp.audio:
            _refuse_clash(file, found, stamp)
        if found is not None and found.settings not in (None, stamp.settings) and self._trusted:
            raise DataError(
                f"{file} was made with other settings, and is left as it is. Give the dataset the "
                "same ones (pitch_variant among them) or another sup_data_path, or run "
                "python -m voxmill.compat.nemo with these to replace the files"
            )
        fresh, outcome = utterance[SAVED_TYPES[kind]], "written"
        if data and found is None and (saved is None or not np.allclose(saved, fresh, 0, 5e-3)):
            kept, outcome = _keep(file, data), "replaced"
            if self._trusted:  # the script counts them instead
                logging.getLogger("voxmill").warning(
                    f"{file} does not fit the audio and settings, and is made again. The old one "
                    f"is kept as {kept}."
                )
        write_atomically(file, tensor_bytes(as_saved(fresh), msgspec.json.encode(stamp)))
        return fresh, outcome  # type: ignore[return-value]


def _keep(file: Path, data: bytes) -> Path:
    """Keep another program's file aside, and any that was kept before it too."""
    folder = file.parent.absolute()
    kept = folder.with_name(folder.name + REPLACED) / file.name
    if kept.exists() and kept.read_bytes() != data:
        kept = kept.with_stem(f"{file.stem}.{digest(data)[:8]}")
    write_atomically(kept, data)
    return kept


@contextmanager
def _writing(file: Path, setting: str) -> Iterator[None]:
    """Name the setting that gave a path which cannot be written."""
    try:
        yield
    except OSError as error:
        why = "a part of its path is a file" if isinstance(error, _NOT_A_FOLDER) else error.strerror
        raise UsageError(f"Cannot write {file}: {why}. Check {setting}.") from None


def _refuse_clash(file: Path, found: Stamp, wanted: Stamp) -> None:
    """A file that is still right for another clip is that clip's."""
    other = Path(os.fsdecode(found.path))
    if found.path != wanted.path and other.is_file() and digest(other.read_bytes()) == found.audio:
        raise DataError(
            f"{file} belongs to {other}, which NeMo gives the same name. Use another "
            "sup_data_path for this manifest, or delete that file"
        )
