"""All that the drop-ins use of voxmill's core.

- `Pipeline` applies a recipe to one clip at a time, and `Tokeniser` to one text.
- `ItemRandom` decides the random choices of a dataset's items.
- `StoreReader` reads a store in place of a pipeline's own files.
- `PitchStatistics` measures pitch as a store does.
- Batches are made by the Loader's own array functions, which `__all__` ends with.

Beside this module, a drop-in imports only plumbing (`_base`, `_storage`, `_formats`) and its own
pipeline's modules in `_exchange` and `_text`. `lint-imports` checks that.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64, random_bits
from voxmill._features.base import AUDIO
from voxmill._features.batching import Padded, RowRandom
from voxmill._features.evaluator import Utterance
from voxmill._features.front_ends import build_front_end
from voxmill._features.shifted import ShiftedFeature
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.spellings import draw_spellings, to_slots
from voxmill._features.supplied import read_frames
from voxmill._features.tokens import tokenise
from voxmill._loading.readings import Readings
from voxmill._recipes.recipe import evaluator_of, recipe, settings_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import File, read_named
from voxmill._store.manifest import is_store
from voxmill._store.statistics import Moments, measure, merge
from voxmill._store.store import Store, open_store, view_of
from voxmill._text.dictionary import Dictionary
from voxmill._text.nemo import NemoFrontEnd
from voxmill._text.notices import Notice, describe_notices
from voxmill.dsp._framing import Framing
from voxmill.dsp._padding import pad_spans
from voxmill.dsp._ragged import Ragged
from voxmill.dsp._spectrogram import Spectrogram

__all__ = [  # noqa: RUF022 - grouped by purpose
    *("Pipeline", "Utterance", "Spectrogram", "Framing", "Variant", "AUDIO", "decode_file"),
    *("Tokeniser", "ItemRandom", "RowRandom", "draw_ids", "spelling_seed", "PitchStatistics"),
    *("Store", "StoreReader", "open_if_store", "position_in", "as_counts", "Ragged", "lm_batch"),
    *("pad", "pad_matrices", "Scaling", "Recycler", "guided_attention", "per_step"),
    *("describe_misfit", "icefall_order"),
]


class Pipeline:
    """A built-in recipe with some changes, applied to one clip at a time and with no store.

    Methods take a feature's name. Arrays are time-major, as in a store. It can be pickled.
    """

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        self.recipe = recipe(name, changes)

    def utterance(self, files: Mapping[str, File]) -> Utterance:
        """Return a clip, from its files by column. Indexing it computes a feature, once."""
        return Utterance(evaluator_of(self.recipe), files=files)

    def fingerprint(self, feature: str) -> str:
        """Return a hash of all the settings that decide a feature's values, to key a cache."""
        return evaluator_of(self.recipe).fingerprint(feature)

    def frame_shape(self, feature: str) -> tuple[int, ...]:
        settings = settings_of(self.recipe)
        return settings.stored[feature].shape(settings)

    def read_saved(self, feature: str, file: File, frames: int | None = None) -> Array:
        """Read a feature from a `.pt` or `.npy` file, which must have any `frames` given."""
        return read_frames(*file, self.frame_shape(feature), frames)

    def normalise(self, feature: str, values: Array) -> Array:
        """Return values as a batch would have them."""
        scaling = settings_of(self.recipe).stored[feature].scaling()
        return values if scaling is None else scaling.apply(values)

    def derive(self, feature: str, lengths: Sequence[int], dtype: str) -> Array:
        """Return a matrix that depends only on lengths, such as the prior of (frames, tokens)."""
        return settings_of(self.recipe).derived[feature].derive_one(lengths, dtype)

    def framing(self, spectrogram: str) -> Framing:
        """Return where a spectrogram's frames lie, even if it is turned off."""
        return self._spectrogram(spectrogram).frames(settings_of(self.recipe))

    def transform(self, spectrogram: str) -> Spectrogram:
        """Return the function from samples to a spectrogram, which can also work in float64."""
        return self._spectrogram(spectrogram).spectrogram(settings_of(self.recipe))

    def notes(self) -> dict[str, list[str]]:
        """Return what a user should know about each feature's settings."""
        settings = settings_of(self.recipe)
        return {name: feature.notes(settings) for name, feature in settings.features.items()}

    def _spectrogram(self, name: str) -> SpectrogramFeature:
        settings = settings_of(self.recipe)
        return settings.named(name, name, SpectrogramFeature, "spectrogram", enabled=False)


def decode_file(path: str) -> tuple[Array, int]:
    """Return an audio file's samples, in mono, and its own rate."""
    return decode(*read_named(Path(), AUDIO, path))


class Tokeniser:
    """A pipeline's text front end, which keeps count of what each utterance's text loses.

    `dictionary` is one that a program has loaded, for settings that name none.
    """

    def __init__(self, pipeline: Pipeline, dictionary: Dictionary | None = None) -> None:
        self._front_end = build_front_end(settings_of(pipeline.recipe).text, dictionary)
        self._notices: list[tuple[str, Notice]] = []
        self.symbols = self._front_end.symbols

    def ids(self, text: str, utterance: str) -> Array:
        """Return a text's token ids. Raises DataError if it gives nothing but spaces."""
        notices: list[Notice] = []
        ids = tokenise(self._front_end, text, notices)
        self._notices += [(utterance, notice) for notice in notices]
        return ids

    def spellings(self, text: str, utterance: str) -> Array:
        """Return each word in both phones and letters, for `draw_ids` to choose between."""
        assert isinstance(self._front_end, NemoFrontEnd)
        notices: list[Notice] = []
        spellings = to_slots(self._front_end.spellings(text, notices))
        self._notices += [(utterance, notice) for notice in notices]
        return spellings

    def log_losses(self) -> None:
        """Warn of the characters and phones that have given no token."""
        for sentence in describe_notices(self._notices):
            logging.getLogger("voxmill").warning(sentence)


class ItemRandom:
    """The random choices of a PyTorch dataset's items, from a seed, an epoch and an item's name.

    Until an epoch is set, each reading of an item counts as an epoch. Workers share the counts.
    """

    def __init__(self, items: int, seed: int) -> None:
        self._seed = seed
        self._epochs = Readings(items)

    @property
    def has_epoch(self) -> bool:
        return self._epochs.is_set

    def set_epoch(self, epoch: int) -> None:
        self._epochs.move_to(epoch, is_set=True)

    def for_item(self, index: int, name: str) -> RowRandom:
        """Return what decides one reading of an item."""
        epoch = self._epochs.epoch_of(index)
        return RowRandom(np.array([hash64(name)], np.uint64), self._seed, epoch)


def draw_ids(spellings: Array, probability: float, row_random: RowRandom) -> Array:
    """Return the ids of `Tokeniser.spellings`, giving each word its phones with a probability."""
    return draw_spellings([spellings], probability, None if probability == 1 else row_random)[0]


def spelling_seed(row_random: RowRandom) -> int:
    """Return a seed for another library's tokeniser, which draws spellings by itself."""
    return int(random_bits(row_random.rows, "phonemes", row_random.seed, row_random.epoch)[0])


class PitchStatistics:
    """The statistics of some tracks' voiced frames. They are the same however they are added up."""

    def __init__(self, tracks: Sequence[Array] = ()) -> None:
        self._moments = Moments()
        if tracks:
            lengths = np.array([len(track) for track in tracks])
            self._moments = measure(np.concatenate(tracks), lengths, skip_zeros=True)

    def add(self, *others: "PitchStatistics") -> None:
        self._moments = merge([each._moments for each in (self, *others)])

    def figures(self) -> dict[str, float]:
        """Return the mean, sample deviation, min and max, or nothing if no frame is voiced."""
        if not self._moments.count:
            return {}
        found = self._moments.statistics((), ddof=1)
        return {key: getattr(found, key) for key in ("mean", "std", "min", "max")}


def open_if_store(path: AnyPath) -> Store | None:
    return open_store(path) if is_store(path) else None


class StoreReader:
    """A store's or a view's arrays by position, without the cost of making a row for each."""

    def __init__(self, store: Store) -> None:
        settings = settings_of(store.recipe)
        self._view = view_of(store)
        self.features = tuple(settings.features)
        self.spells_at_random = any(each.varies(settings) for each in settings.stored.values())

    def numbers(self, column: str) -> Array:
        """Return a column of the index, such as "tokens_length"."""
        return self._view.numbers(column)

    def read(self, feature: str, position: int) -> Array:
        """Return a row's values as they are stored."""
        return self._view.snapshot.read(feature, self._view.rows(position))

    def tokens(self, positions: Array) -> Ragged:
        """Return many rows' token ids."""
        if text := self._view.snapshot.plain_text:
            return text.tokens(self._view.rows(positions))
        store = Store(self._view)
        return Ragged.of([store[position]["tokens"] for position in positions])


def lm_batch(rows: Ragged, *, start: int, end: int, blank: int) -> tuple[Array, Array]:
    """Return a language model's inputs and targets, as int64 of shape (rows, longest + 1)."""
    lengths = rows.lengths
    padded = np.empty((rows.rows, lengths.max()), np.int32)
    tokens = Padded(pad_spans(rows.spans(), lengths, padded), lengths)
    inputs, targets = (np.empty((rows.rows, padded.shape[1] + 1), np.int64) for _ in range(2))
    ShiftedFeature(mark=start, pad_value=blank).derive([lengths], inputs, tokens)
    ShiftedFeature(mark=end, at="end", pad_value=blank).derive([lengths], targets, tokens)
    return inputs, targets
