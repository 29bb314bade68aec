"""The example's data in NumPy: `DataGenerator`, a batch, and the recurrent states beside it."""

import logging
import os
import random
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable, suggest
from voxmill._base.threads import run_in_order, thread_count
from voxmill._exchange.deepspeech import Utterance, read_manifest, text_bytes
from voxmill._storage.paths import PathLike
from voxmill._storage.writing import Output
from voxmill._text.deepspeech import cut_into_pairs
from voxmill.compat._core import Scaling, pad
from voxmill.compat.mxnet_speech._inputs import Spectrograms, is_saved_array, labels_of

Shapes = list[tuple[str, tuple[int, ...]]]
Padded = tuple[Array, list[int]]  # a batch, and each row's length

_PREFIXES = {"train": "train_", "validation": "val_", "test": "test_"}
_COUNTS = {"train": "count", "validation": "val_count", "test": "test_count"}
_LISTS = ("durations", "audio_paths", "texts")
_STATES = {"gru": "h", "lstm": "ch", "bigru": "h", "bilstm": "ch"}
_EPSILON = 1e-14

_log = logging.getLogger("voxmill")


def utterances_of(datagen: Any, partition: str, *more: str) -> list[Utterance]:
    """Return partitions of any object that has the three lists. Together they must have some."""
    found: list[Utterance] = []
    for prefix in map(_prefix, (partition, *more)):
        found += zip(*(getattr(datagen, prefix + name) for name in _LISTS), strict=True)
    if not found:
        raise DataError(f"The partition {partition} has no utterances. Load a manifest that has.")
    return found


def _prefix(partition: str) -> str:
    if partition not in _PREFIXES:
        raise UsageError(f"There is no partition {partition!r}. {suggest(partition, _PREFIXES)}")
    return _PREFIXES[partition]


class DataGenerator:
    """A source of normalised log spectrograms, from manifests of `key`, `duration` and `text`.

    `step` and `window` are in milliseconds, at each clip's own rate. `seed` chooses the sample for
    the statistics. `overwrite` is accepted everywhere and changes nothing, as no cache is trusted.
    """

    test_texts: Sequence[str]

    def __init__(
        self,
        save_dir: PathLike,
        model_name: str,
        step: float = 10,
        window: float = 20,
        max_freq: float = 8000,
        desc_file: PathLike | None = None,
        *,
        seed: int = 0,
    ) -> None:
        self.save_dir, self.model_name, self._seed = save_dir, model_name, seed
        self.step, self.window, self.max_freq = step, window, max_freq
        self._current = Spectrograms(step, window, max_freq)
        self._frames: dict[str, int | DataError] = {}
        self._places: dict[tuple[str, str, str], str] = {}
        self.feat_dim = self._current.width
        self.feats_mean: Array = np.zeros(self.feat_dim)
        self.feats_std: Array = np.ones(self.feat_dim)
        self.max_seq_length = self.max_label_length = 0
        for partition in _PREFIXES:
            self._set_partition(partition, [])
        if desc_file is not None:
            self.load_metadata_from_desc_file(desc_file)

    def load_metadata_from_desc_file(
        self, desc_file: PathLike, partition: str = "train", max_duration: float = 16.0
    ) -> None:
        """Read a manifest. A line that cannot be read is left out whole, with a warning."""
        _prefix(partition)
        kept = []
        too_long = 0
        for line, entry in read_manifest(Path(desc_file)):
            place = f"{desc_file}, line {line}"
            if isinstance(entry, str):
                _log.warning(f"{place} is left out: {printable(entry)}.")
            elif entry[0] > max_duration:
                too_long += 1
            else:
                kept.append(entry)
                self._places[partition, *entry[1:]] = place
        if not kept:
            _log.warning(f"{desc_file} gives no utterances.")
        if too_long:
            _log.warning(f"{desc_file}: left out {plural(too_long, 'line')} over {max_duration} s.")
        self._set_partition(partition, kept)

    def load_train_data(self, desc_file: PathLike, max_duration: float = 16.0) -> None:
        self.load_metadata_from_desc_file(desc_file, "train", max_duration)

    def load_validation_data(self, desc_file: PathLike, max_duration: float = 16.0) -> None:
        self.load_metadata_from_desc_file(desc_file, "validation", max_duration)

    def featurize(
        self, audio_clip: PathLike, overwrite: bool = False, save_feature_as_csvfile: bool = False
    ) -> Array:
        """Return a clip's log spectrogram, float64 of shape (frames, bins)."""
        path = os.fspath(audio_clip)
        return self._spectrograms.of(path, exact=True, save=save_feature_as_csvfile)

    @staticmethod
    def sort_by_duration(
        durations: Sequence[float], audio_paths: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[Any, ...]]:
        """Return the three lists, from the shortest clip to the longest."""
        return zip(*sorted(zip(durations, audio_paths, texts, strict=True)), strict=True)

    def normalize(self, feature: Array, eps: float = _EPSILON) -> Array:
        return np.asarray((feature - self.feats_mean) / (self.feats_std + eps))

    def get_meta_from_file(self, feats_mean: Array, feats_std: Array) -> None:
        width = self._spectrograms.width
        mean = _checked_statistic("feats_mean", feats_mean, width)
        std = _checked_statistic("feats_std", feats_std, width)
        self.feats_mean, self.feats_std = mean, std

    def sample_normalize(self, k_samples: int = 1000, overwrite: bool = False) -> None:
        """Measure each bin over so many training clips, or all if that is negative, and save it.

        Files that the example wrote are replaced only with `overwrite`.
        """
        paths = [path for _, path, _ in utterances_of(self, "train")]
        if not k_samples:
            raise UsageError("k_samples is 0. Give a number of clips, or -1 for all.")
        if 0 < k_samples < len(paths):
            paths = random.Random(self._seed).sample(paths, k_samples)

        prefix = Path(self.model_name)
        saved = Output("file of statistics")
        files = [
            prefix / name if prefix.is_absolute() else Path(self.save_dir, f"{prefix}_{name}")
            for name in ("feats_mean", "feats_std")
        ]
        for file in files:
            saved.check(file, is_saved_array)

        def sums(path: str) -> Array:
            frames = self.featurize(path)
            count = np.full(frames.shape[1], len(frames))
            return np.array([count, frames.sum(0), (frames**2).sum(0)])

        count, total, squares = reduce(np.add, _on_threads(sums, paths))
        self.feats_mean = total / count
        self.feats_std = np.sqrt(np.maximum(0, squares / count - self.feats_mean**2))
        for file, values in zip(files, (self.feats_mean, self.feats_std), strict=True):
            saved.write(file, text_bytes(values), is_saved_array if overwrite else None)

    def get_max_seq_length(self, partition: str) -> int:
        """Return and keep the most frames of any clip. "train" covers validation too."""
        utterances = self._to_measure(partition)
        self.max_seq_length = 0
        for (_, path, text), frames in zip(utterances, self._frame_counts(utterances), strict=True):
            if isinstance(frames, DataError):
                raise DataError(f"{self._place(partition, path, text)}{frames}")
            self.max_seq_length = max(self.max_seq_length, frames)
        return self.max_seq_length

    def get_max_label_length(self, partition: str, is_bi_graphemes: bool = False) -> int:
        """Return and keep the most labels of any text. "train" covers validation too."""

        def count(text: str) -> int:
            try:
                return len(labels_of(text, is_bi_graphemes))
            except DataError:  # its map may be loaded later
                return len(cut_into_pairs(text) if is_bi_graphemes else text)

        self.max_label_length = max(count(text) for _, _, text in self._to_measure(partition))
        return self.max_label_length

    def prepare_minibatch(
        self,
        audio_paths: Sequence[str],
        texts: Sequence[str],
        overwrite: bool = False,
        is_bi_graphemes: bool = False,
        seq_length: int = -1,
        save_feature_as_csvfile: bool = False,
    ) -> dict[str, Any]:
        """Return `x`, `y`, `texts`, `input_lengths` and `label_lengths`, in float64.

        They are padded to `seq_length`, or else to the sizes last asked for, or else tightly.
        """
        if len(audio_paths) != len(texts) or not len(texts):
            raise UsageError(f"There are {len(audio_paths)} clips and {len(texts)} texts.")
        save = save_feature_as_csvfile
        features = [self.featurize(path, overwrite, save) for path in audio_paths]
        self._check_widths(audio_paths, features)
        normalised = [self.normalize(feature) for feature in features]
        frames = seq_length if seq_length > 0 else self.max_seq_length
        _check_lengths(normalised, audio_paths, "frames", frames)
        x = pad(normalised, np.float64, frames or None)
        y, lengths = padded_labels(audio_paths, texts, is_bi_graphemes, self.max_label_length)
        inputs = {"x": x, "y": y, "texts": texts}
        return inputs | {"input_lengths": [*map(len, features)], "label_lengths": lengths}

    def _float32_inputs(self, paths: Sequence[str], frames: int, save: bool) -> Padded:
        """Return `x` and `input_lengths` like `prepare_minibatch`, but on threads, in float32."""
        spectrograms = self._spectrograms
        features = [*_on_threads(lambda path: spectrograms.of(os.fspath(path), save=save), paths)]
        self._check_widths(paths, features)
        _check_lengths(features, paths, "frames", frames)
        scaling = Scaling(self.feats_mean, self.feats_std + _EPSILON, keep_zeros=False)
        return pad(features, np.float32, frames or None, scaling=scaling), [*map(len, features)]

    def _frame_counts(self, utterances: Sequence[Utterance]) -> list[int | DataError]:
        """Decode each clip, once, and return its frames or what is wrong with it."""
        spectrograms = self._spectrograms

        def count(path: str) -> int | DataError:
            try:
                return spectrograms.frames(os.fspath(path))
            except DataError as error:
                return error

        listed = dict.fromkeys(path for _, path, _ in utterances)
        paths = [path for path in listed if not isinstance(self._frames.get(path), int)]
        self._frames.update(zip(paths, _on_threads(count, paths), strict=True))
        return [self._frames[path] for _, path, _ in utterances]

    def _place(self, partition: str, path: str, text: str) -> str:
        """Return "<manifest>, line <n>: " for an utterance, or nothing if no manifest gave it."""
        keys = ((each, path, text) for each in (partition, *_PREFIXES))
        return next((f"{self._places[key]}: " for key in keys if key in self._places), "")

    @property
    def _spectrograms(self) -> Spectrograms:
        if self._current.settings != (self.step, self.window, self.max_freq):
            self._current = Spectrograms(self.step, self.window, self.max_freq)
            self._frames = {}
        return self._current

    def _set_partition(self, partition: str, utterances: list[Utterance]) -> None:
        setattr(self, _COUNTS[partition], len(utterances))
        for at, name in enumerate(_LISTS):
            setattr(self, _PREFIXES[partition] + name, [each[at] for each in utterances])

    def _to_measure(self, partition: str) -> list[Utterance]:
        if partition == "test" and not len(self.test_texts):
            return utterances_of(self, "test", "train")  # where prediction loads its manifest
        more = ["validation"] if partition == "train" else []
        return utterances_of(self, partition, *more)

    def _check_widths(self, paths: Sequence[str], features: Sequence[Array]) -> None:
        for path, feature in zip(paths, features, strict=True):
            if feature.shape[1] != np.size(self.feats_mean):
                raise DataError(
                    f"{path} has {feature.shape[1]} bins, and the statistics "
                    f"{np.size(self.feats_mean)}. Resample it, or measure them again."
                )


def _checked_statistic(name: str, given: Any, width: int) -> Array:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf":
        raise UsageError(f"{name} is not an array of numbers. Read its file with numpy.loadtxt.")
    if values.shape != (width,):
        raise UsageError(
            f"{name} has the shape {values.shape}, but needs {width} values, one for each bin. "
            "Is its file whole, and made with this window and max_freq?"
        )
    if not (finite := np.isfinite(values)).all():
        raise UsageError(
            f"Value {finite.argmin() + 1} of {name} is {values[finite.argmin()]}. "
            "Measure the statistics again with sample_normalize."
        )
    if name == "feats_std" and values.min() < 0:
        raise UsageError(
            f"Value {values.argmin() + 1} of {name} is {values.min():g}, but no deviation is "
            "negative. Are the two files swapped?"
        )
    return values


def padded_labels(paths: Sequence[str], texts: Sequence[str], in_pairs: bool, size: int) -> Padded:
    """Return `y`, in float64, and `label_lengths`. A `size` of 0 pads to the longest."""
    labels = [np.array(labels_of(text, in_pairs)) for text in texts]
    _check_lengths(labels, paths, "labels", size)
    return pad(labels, np.float64, size or None), [*map(len, labels)]


def _check_lengths(arrays: list[Array], paths: Sequence[str], unit: str, size: int) -> None:
    for path, array in zip(paths, arrays, strict=True):
        if 0 < size < len(array):
            raise DataError(
                f"{path} has {len(array):,} {unit}, and a batch holds {size:,}. Raise that."
            )


def _on_threads(work: Callable[[str], Any], paths: Sequence[str]) -> Iterator[Any]:
    threads = thread_count(None)
    return run_in_order(work, paths, threads=threads, ahead=4 * threads)


class SimpleBatch:
    """Named inputs and labels. An iterator's also has `input_lengths` and `label_lengths`."""

    def __init__(
        self,
        data_names: Sequence[str],
        data: Sequence[Any],
        label_names: Sequence[str],
        label: Sequence[Any],
    ) -> None:
        self.data_names, self.data = data_names, data
        self.label_names, self.label = label_names, label
        self.pad = 0
        self.index = self.effective_sample_count = None

    @property
    def provide_data(self) -> Shapes:
        return [(name, x.shape) for name, x in zip(self.data_names, self.data, strict=True)]

    @property
    def provide_label(self) -> Shapes:
        return [(name, x.shape) for name, x in zip(self.label_names, self.label, strict=True)]


def initial_states(rnn_type: str, hidden: Sequence[int] | int, batch_size: int) -> Shapes:
    """Return `init_states` for a "gru", "lstm", "bigru" or "bilstm" with layers of these sizes."""
    if rnn_type not in _STATES:
        raise UsageError(f"There is no network {rnn_type!r}. {suggest(rnn_type, _STATES)}")
    hidden = [hidden] if isinstance(hidden, int) else hidden
    directions = ("forward_", "backward_") if rnn_type.startswith("bi") else ("",)
    return [
        (f"{direction}l{layer}_init_{state}", (batch_size, size))
        for state in _STATES[rnn_type]
        for direction in directions
        for layer, size in enumerate(hidden)
    ]
