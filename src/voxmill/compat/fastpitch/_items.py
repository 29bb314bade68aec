"""FastPitch's items and batches in NumPy, its Triton generator, and its shared dictionary."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._base.threads import run_in_order, thread_count
from voxmill._exchange.fastpitch import MEL_FILE, PITCH_FILE, Line, read_list
from voxmill._formats.torch_files import tensor_bytes
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import File, look_up, read_named
from voxmill._storage.writing import write_atomically
from voxmill._text.dictionary import Dictionary, read_heteronyms
from voxmill.compat._core import AUDIO, Pipeline, Tokeniser, Utterance, Variant, pad, pad_matrices

Item = tuple[Any, ...]
TritonBatch = tuple[Array, dict[str, Array], dict[str, Array]]

_FULL_SCALES = (None, 1, 2**7, 2**15, 2**23, 2**31)


class _Entry(NamedTuple):
    """A line that has been checked and tokenised."""

    place: str
    files: dict[str, str]  # those that an item reads, by column
    tokens: Array
    speaker: int | None
    fields: tuple[str, ...]  # the line as FastPitch keeps it, with its paths joined to the root


class Items:
    """The utterances of FastPitch lists, with its dataset's arguments. All are checked at once.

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
        changes: dict[str, Any] = {k: value for k, value in framing.items() if value is not None}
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
            "features.mel.from_column": MEL_FILE,
            "features.pitch.variant": pitch_variant,
            "features.pitch.normalise": pitch_mean is not None,
            "features.pitch.mean": None if pitch_mean is None else float(pitch_mean),
            "features.pitch.std": None if pitch_std is None else float(pitch_std),
            "features.prior.form": "interpolated" if use_betabinomial_interpolator else "exact",
        }
        self._pipeline = Pipeline("fastpitch", changes)
        self._root = Path(dataset_path)
        self._cache = None if pitch_online_dir is None else Path(pitch_online_dir)
        tokeniser = Tokeniser(self._pipeline, _loaded_dictionary() if p_arpabet else None)
        columns = {
            MEL_FILE if load_mel_from_disk else AUDIO,
            PITCH_FILE if load_pitch_from_disk else AUDIO,
        }
        if isinstance(audiopaths_and_text, str | os.PathLike):
            audiopaths_and_text = [audiopaths_and_text]
        self._entries: list[_Entry] = []
        for path in audiopaths_and_text:
            self._add_list(path, columns, n_speakers, tokeniser)
        tokeniser.log_losses()

    def _add_list(
        self, path: PathLike, columns: set[str], n_speakers: int, tokeniser: Tokeniser
    ) -> None:
        lines = read_list(Path(path))
        if not lines:
            raise DataError(f"{path} lists no utterances. Is it the right file?")
        for line in lines:
            place = f"{path}, line {line.number} ({line.id})"
            try:
                _check_line(line, columns, n_speakers)
                for column in sorted(columns):
                    look_up(self._root, column, line.files[column])
                tokens = tokeniser.ids(line.text, line.id)
            except DataError as error:
                raise DataError(f"{place}: {error}.") from None
            files = {column: line.files[column] for column in columns}
            paths = (line.files.get(MEL_FILE, line.files[AUDIO]), line.files.get(PITCH_FILE))
            fields = (*(str(self._root / each) for each in paths if each), line.text)
            if line.speaker is not None:
                fields += (str(line.speaker),)
            self._entries.append(_Entry(place, files, tokens, line.speaker, fields))

    @property
    def audiopaths_and_text(self) -> list[tuple[str, ...]]:
        """Each line's fields, with its paths joined to `dataset_path`. This is a copy."""
        return [entry.fields for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Item:
        entry, pipeline = self._entries[index], self._pipeline
        first = MEL_FILE if MEL_FILE in entry.files else AUDIO
        try:
            files = {column: read_named(self._root, column, n) for column, n in entry.files.items()}
            utterance = pipeline.utterance({first: files[first]})
            mel, energy = utterance["mel"], utterance["energy"]
            if PITCH_FILE in files:
                pitch = pipeline.read_saved("pitch", files[PITCH_FILE], len(mel))
            else:
                with_audio = utterance if first == AUDIO else pipeline.utterance(files)
                pitch = _match_mel(self._pitch(with_audio, files[AUDIO]), len(mel))
        except DataError as error:
            raise DataError(f"{entry.place}: {error}.") from None
        pitch = pipeline.normalise("pitch", pitch)
        tokens = entry.tokens.astype(np.int64)
        prior = pipeline.derive("prior", (len(mel), len(tokens)), "float64")
        path = str(self._root / entry.files[first])
        return tokens, mel.T.copy(), len(tokens), pitch[None], energy, entry.speaker, prior, path

    def _pitch(self, utterance: Utterance, audio: File) -> Array:
        """Return pitch in Hz. A cached file is named by the settings and audio that made it."""
        if self._cache is None:
            return utterance["pitch"]
        path = self._cache / self._pipeline.fingerprint("pitch") / f"{digest(audio.data)}.pt"
        with suppress(FileNotFoundError, DataError):
            return self._pipeline.read_saved("pitch", File(path.read_bytes(), audio.name))
        write_atomically(path, tensor_bytes(utterance["pitch"][None]))
        return utterance["pitch"]


def _check_line(line: Line, columns: set[str], n_speakers: int) -> None:
    if line.problem:
        raise DataError(line.problem)
    if not line.text:
        raise DataError("the text is empty. Add its transcript")
    if MEL_FILE in columns and MEL_FILE not in line.files:
        raise DataError("the first field is not a saved mel (.pt). Pass load_mel_from_disk=False")
    if PITCH_FILE in columns and PITCH_FILE not in line.files:
        raise DataError("the line names no pitch file. Pass load_pitch_from_disk=False")
    if line.speaker is None and n_speakers > 1:
        raise DataError(f"the line has no speaker, but n_speakers is {n_speakers}. Add '|number'")
    if line.speaker is not None and (n_speakers == 1 or line.speaker >= n_speakers):
        raise DataError(
            f"the line ends with the speaker {line.speaker}, but n_speakers is {n_speakers}. "
            "Raise n_speakers, or take the column out"
        )


def _match_mel(pitch: Array, frames: int) -> Array:
    """Cut or pad pitch to the frames of a saved mel, which may have one more or one fewer."""
    if abs(len(pitch) - frames) > 1:
        raise DataError(
            f"the saved mel has {frames} frames, and the audio {len(pitch)}. Pass the "
            "sampling_rate and hop_length that the mel was made with"
        )
    return pad([pitch[:frames]], np.float32, frames).reshape(frames)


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


def collate(items: Sequence[Item]) -> Item:
    """Return FastPitch's batch: longest text first, and ties in the order given."""
    unsorted_lengths = np.array([item[2] for item in items], np.float32)
    ordered = sorted(items, key=lambda item: -len(item[0]))
    tokens, mels, _, pitches, energies, speakers, priors, paths = zip(*ordered, strict=True)
    return (
        pad(tokens, np.int64),
        np.array([len(ids) for ids in tokens], np.int64),
        pad_matrices(mels),
        np.array([each.shape[1] for each in mels], np.int64),
        unsorted_lengths,
        pad_matrices(pitches),
        pad(energies, np.float32),
        None if speakers[0] is None else np.array(speakers, np.int64),
        pad_matrices(priors, (max(mel.shape[1] for mel in mels), len(tokens[0]))),
        list(paths),
    )


def get_dataloader_fn(
    batch_size: int = 8,
    precision: str = "fp16",
    heteronyms_path: PathLike = "cmudict/heteronyms",
    cmudict_path: PathLike = "cmudict/cmudict-0.7b",
    dataset_path: PathLike = "./LJSpeech_1.1",
    filelist: PathLike = "filelists/ljs_audio_pitch_text_test.txt",
    text_cleaners: Sequence[str] = ["english_cleaners_v2"],
    n_mel_channels: int = 80,
    symbol_set: str = "english_basic",
    p_arpabet: float = 1.0,
    n_speakers: int = 1,
    load_mel_from_disk: bool = False,
    load_pitch_from_disk: bool = True,
    pitch_mean: float | None = 214.72203,
    pitch_std: float | None = 65.72038,
    max_wav_value: float = 32768.0,
    sampling_rate: int = 22050,
    filter_length: int = 1024,
    hop_length: int = 256,
    win_length: int = 1024,
    mel_fmin: float = 0.0,
    mel_fmax: float | None = 8000.0,
    *,
    pitch_variant: Variant = "0.9",
    transliteration: PathLike | None = None,
) -> Callable[[], Iterator[TritonBatch]]:
    """Return a function that yields the list once, as `(ids, inputs, outputs)` in NumPy.

    As in FastPitch, `ids` numbers the batch's slots and not its rows, and `OUTPUT__2` is zeros.
    """
    arguments = dict(locals())  # the dataset takes them under the same names, and ignores the rest
    if batch_size < 1:
        raise UsageError(f"batch_size is {batch_size}, but must be 1 or more.")
    if p_arpabet:
        cmudict.initialize(cmudict_path, heteronyms_path)
    items = Items(audiopaths_and_text=filelist, **arguments)
    floats = np.float16 if precision == "fp16" else np.float32

    def make(first: int) -> TritonBatch:
        rows = range(first, min(first + batch_size, len(items)))
        text, _, mel, frames, _, pitch, energy, *_ = collate([items[row] for row in rows])
        outputs = {
            "OUTPUT__0": mel.astype(floats),
            "OUTPUT__1": frames,
            "OUTPUT__2": np.zeros(pitch.shape, floats),
            "OUTPUT__3": pitch.astype(floats),
            "OUTPUT__4": energy.astype(floats),
        }
        return np.arange(first, first + batch_size, dtype=np.int64), {"INPUT__0": text}, outputs

    def batches() -> Iterator[TritonBatch]:
        threads = min(4, thread_count(None))
        return run_in_order(make, range(0, len(items), batch_size), threads=threads, ahead=threads)

    return batches


# Triton's tools make an option of each parameter, and give its annotation to argparse as `type`.
# So at run time each annotation must be what reads the option's text.
get_dataloader_fn.__annotations__ |= {
    **dict.fromkeys(("heteronyms_path", "cmudict_path", "dataset_path", "filelist"), str),
    **dict.fromkeys(("text_cleaners", "pitch_variant", "transliteration"), str),
    **dict.fromkeys(("pitch_mean", "pitch_std", "mel_fmax"), float),
}


class _CMUDict:
    """The one dictionary that FastPitch's programs load before they read any text.

    A program may import ours or FastPitch's, and its text may be read by our dataset or, at
    inference, by FastPitch's own processor. So loading either object serves both.
    """

    def __init__(self) -> None:
        self._loaded: Dictionary | None = None

    def initialize(self, file_or_path: PathLike, heteronyms_path: PathLike | None = None) -> None:
        """Load a CMUdict file and a list of heteronyms. Nothing is ever downloaded."""
        heteronyms = [] if heteronyms_path is None else read_heteronyms(heteronyms_path)
        self._loaded = Dictionary(file_or_path, heteronyms)
        if (theirs := _fastpitchs_own()) is not None:
            theirs.initialize(self._loaded.lines(), None)
            theirs.heteronyms = heteronyms


cmudict = _CMUDict()


class _FastPitchDictionary(Dictionary):
    """The words that FastPitch's own `cmudict` has loaded."""

    def __init__(self, theirs: Any) -> None:
        self._heteronyms, self._lookup = frozenset(theirs.heteronyms), theirs.lookup

    def _choices(self, word: str) -> list[str]:
        return self._lookup(word) or []


def _fastpitchs_own() -> Any:
    """Return FastPitch's `cmudict` if the running program has imported it, and otherwise None."""
    theirs = getattr(sys.modules.get("common.text"), "cmudict", None)
    return theirs if hasattr(theirs, "lookup") else None


def _loaded_dictionary() -> Dictionary:
    """Return FastPitch's dictionary if that is loaded, or else ours."""
    if (theirs := _fastpitchs_own()) is not None:
        with suppress(ValueError):  # which is its answer until it is initialised
            if len(theirs):
                return _FastPitchDictionary(theirs)
    if cmudict._loaded is None:
        raise UsageError(
            "p_arpabet is 1, but no dictionary is loaded. Call cmudict.initialize(cmudict_path, "
            "heteronyms_path) first, or pass p_arpabet=0 to spell with letters."
        )
    return cmudict._loaded
