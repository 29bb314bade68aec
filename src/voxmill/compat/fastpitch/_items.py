"""FastPitch's items and batches, in NumPy."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._features.base import AUDIO, DerivedFeature, FrameFeature
from voxmill._features.evaluator import Utterance
from voxmill._features.front_ends import build_front_end
from voxmill._features.supplied import read_frames
from voxmill._features.tokens import tokenise
from voxmill._formats.torch_files import tensor_bytes
from voxmill._loading.padding import pad, pad_matrices, pad_time_last
from voxmill._recipes.recipe import evaluator_of, recipe, settings_of
from voxmill._storage.files import write_atomically
from voxmill._storage.named_files import read_named
from voxmill._storage.paths import PathLike
from voxmill.compat.fastpitch._cmudict import loaded_dictionary
from voxmill.compat.fastpitch._lists import MEL, PITCH, read_entries
from voxmill.dsp._pyin_model import Variant

Item = tuple[Any, ...]

_FULL_SCALES = (None, 1, 2**7, 2**15, 2**23, 2**31)


class Items:
    """The utterances of FastPitch lists, with its dataset's arguments.

    An item is: ids (L,), mel (bins, T), L, pitch (1, T), energy (T,), the speaker or None, the
    prior (T, L), and the path of the audio or saved mel.

    Audio is scaled by its own format and resampled if need be, so `max_wav_value` is not used.
    Priors are quicker to make than to read, so nothing goes to `betabinomial_online_dir`.
    `pitch_variant` is "0.9", as FastPitch pins, or "0.11" for the pitch of a current librosa.
    `transliteration` is a JSON table for characters that the built-in rule does not cover.
    """

    def __init__(
        self,
        dataset_path: PathLike,
        audiopaths_and_text: PathLike | Sequence[PathLike],
        text_cleaners: Sequence[str],
        n_mel_channels: int,
        symbol_set: str = "english_basic",
        p_arpabet: float = 1.0,
        n_speakers: int = 1,
        load_mel_from_disk: bool = True,
        load_pitch_from_disk: bool = True,
        pitch_mean: float | None = 214.72203,
        pitch_std: float | None = 65.72038,
        max_wav_value: float | None = None,
        sampling_rate: int | None = None,
        filter_length: int | None = None,
        hop_length: int | None = None,
        win_length: int | None = None,
        mel_fmin: float | None = None,
        mel_fmax: float | None = None,
        prepend_space_to_text: bool = False,
        append_space_to_text: bool = False,
        pitch_online_dir: PathLike | None = None,
        betabinomial_online_dir: PathLike | None = None,
        use_betabinomial_interpolator: bool = True,
        pitch_online_method: str = "pyin",
        *,
        pitch_variant: Variant = "0.9",
        transliteration: PathLike | None = None,
        **ignored: Any,
    ) -> None:
        if pitch_online_method != "pyin":
            raise UsageError(f"pitch_online_method is {pitch_online_method!r}, but must be 'pyin'.")
        if pitch_online_dir is not None and load_pitch_from_disk:
            raise UsageError(
                "pitch_online_dir caches computed pitch. Pass load_pitch_from_disk=False."
            )
        if pitch_mean is not None and pitch_std is None:
            raise UsageError("pitch_mean needs pitch_std. For pitch in Hz, pass pitch_mean=None.")
        if max_wav_value not in _FULL_SCALES:
            warnings.warn("max_wav_value is not used: audio is scaled by its format.", stacklevel=2)
        framing = {
            "audio.rate": sampling_rate,
            "features.mel.fft": filter_length,
            "features.mel.hop": hop_length,
            "features.mel.window_length": win_length,
            "features.mel.fmin": mel_fmin,
        }
        changes: dict[str, Any] = {
            key: value for key, value in framing.items() if value is not None
        }
        if sampling_rate is not None or mel_fmax is not None:
            changes["features.mel.fmax"] = mel_fmax
        changes |= {
            "text.cleaner": text_cleaners,
            "text.symbols": symbol_set,
            "text.phoneme_probability": p_arpabet,
            "text.transliteration": transliteration,
            "text.prepend_space": bool(prepend_space_to_text),
            "text.append_space": bool(append_space_to_text),
            "features.mel.bins": n_mel_channels,
            "features.mel.allow_empty_filters": True,
            "features.mel.from_column": MEL,
            "features.pitch.variant": pitch_variant,
            "features.pitch.normalise": pitch_mean is not None,
            "features.pitch.mean": None if pitch_mean is None else float(pitch_mean),
            "features.pitch.std": None if pitch_std is None else float(pitch_std),
            "features.prior.form": "interpolated" if use_betabinomial_interpolator else "exact",
        }
        self._recipe = recipe("fastpitch", changes)
        self._root = Path(dataset_path)
        self._cache = None if pitch_online_dir is None else Path(pitch_online_dir)
        dictionary = loaded_dictionary() if p_arpabet else None
        front_end = build_front_end(settings_of(self._recipe).text, dictionary)
        self._entries = read_entries(
            self._root,
            audiopaths_and_text,
            lambda text, notices: tokenise(front_end, text, notices),
            n_speakers=n_speakers,
            mel_from_disk=load_mel_from_disk,
            pitch_from_disk=load_pitch_from_disk,
        )

    @property
    def audiopaths_and_text(self) -> list[tuple[str, ...]]:
        """Each line's fields, with its paths joined to `dataset_path`. This is a copy."""
        return [entry.fields for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Item:
        entry, features = self._entries[index], settings_of(self._recipe).features
        try:
            files = {column: read_named(self._root, column, n) for column, n in entry.files.items()}
            first = MEL if MEL in files else AUDIO
            utterance = Utterance(evaluator_of(self._recipe), files={first: files[first]})
            mel, energy = utterance["mel"], utterance["energy"]
            if PITCH in files:
                pitch = read_frames(*files[PITCH], (), len(mel))
            else:
                heard = (
                    utterance
                    if first == AUDIO
                    else Utterance(evaluator_of(self._recipe), files=files)
                )
                pitch = _fit(self._pitch(heard, *files[AUDIO]), len(mel))
        except DataError as error:
            raise DataError(f"{entry.place}: {error}.") from None
        pitch_feature, prior_feature = features["pitch"], features["prior"]
        assert isinstance(pitch_feature, FrameFeature)
        assert isinstance(prior_feature, DerivedFeature)
        if scaling := pitch_feature.scaling():
            pitch = scaling.apply(pitch)
        tokens = entry.tokens.astype(np.int64)
        prior = prior_feature.derive_one((len(mel), len(tokens)), "float64")
        path = str(self._root / entry.files[first])
        return tokens, mel.T.copy(), len(tokens), pitch[None], energy, entry.speaker, prior, path

    def _pitch(self, utterance: Utterance, audio: bytes, name: str) -> Array:
        """Return pitch in Hz. A cached file is named by the settings and audio that made it."""
        if self._cache is None:
            return utterance["pitch"]
        path = self._cache / evaluator_of(self._recipe).fingerprint("pitch") / f"{digest(audio)}.pt"
        with suppress(FileNotFoundError, DataError):
            return read_frames(path.read_bytes(), name, (), None)
        write_atomically(path, tensor_bytes(utterance["pitch"][None]))
        return utterance["pitch"]


def ensure_disjoint(*tts_datasets: Any) -> None:
    """Refuse datasets that share a clip, as those for training and validation must not."""
    owners: dict[str, int] = {}
    for number, dataset in enumerate(tts_datasets, 1):
        for path, *_ in dataset.audiopaths_and_text:
            if (owner := owners.setdefault(os.path.normpath(path), number)) != number:
                raise DataError(
                    f"The datasets are not disjoint: {path} is in number {owner} and in number "
                    f"{number}. Take it out of one of their lists."
                )


def _fit(pitch: Array, frames: int) -> Array:
    """Match a saved mel, which may be one frame longer or shorter."""
    if abs(len(pitch) - frames) > 1:
        raise DataError(
            f"the saved mel has {frames} frames, and the audio {len(pitch)}. Pass the "
            "sampling_rate and hop_length that the mel was made with"
        )
    return pad([pitch[:frames]], np.float32, frames)[0]  # type: ignore[no-any-return]


def collate(items: Sequence[Item]) -> Item:
    """Return FastPitch's batch: longest text first, and ties in the order given."""
    unsorted_lengths = np.array([item[2] for item in items], np.float32)
    ordered = sorted(items, key=lambda item: -len(item[0]))
    tokens, mels, _, pitches, energies, speakers, priors, paths = zip(*ordered, strict=True)
    text, mel = pad(tokens, np.int64), pad_time_last(mels)
    prior = pad_matrices(priors, (mel.shape[2], text.shape[1]))
    return (
        text,
        np.array([len(ids) for ids in tokens], np.int64),
        mel,
        np.array([each.shape[1] for each in mels], np.int64),
        unsorted_lengths,
        pad_time_last(pitches),
        pad(energies, np.float32),
        None if speakers[0] is None else np.array(speakers, np.int64),
        prior,
        list(paths),
    )
