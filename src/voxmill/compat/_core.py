"""All that the drop-ins use of voxmill's core.

- `Pipeline` applies a recipe to one clip at a time, and `Tokeniser` to one text.
- `Draws` makes an item's random choices, in the epoch that `ItemEpochs` counts.
- `StoreReader` reads a store in place of a pipeline's own files.
- `PitchStatistics` measures pitch as a store does.
- `__all__` has what is passed on as it is: mostly the array functions of the Loader's batches.

Beside this module, a drop-in imports only plumbing (`_base`, `_storage`, `_formats`) and its own
pipeline's modules in `_exchange` and `_text`. `lint-imports` checks that.
"""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._audio.decoding import decode
from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64, random_bits
from voxmill._features.base import AUDIO, Padded, RowRandom
from voxmill._features.derived import ShiftedFeature
from voxmill._features.evaluator import Utterance
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.supplied import as_counts, read_frames
from voxmill._features.tokens import draw_spellings, to_slots, tokenise
from voxmill._loading.feed import Feed
from voxmill._loading.formats import TransformersFormat
from voxmill._loading.frameworks import ItemEpochs, converter
from voxmill._loading.mix import Mix
from voxmill._loading.options import Batch
from voxmill._recipes.recipe import evaluator_of, recipe, settings_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import File, read_named
from voxmill._store.manifest import is_store
from voxmill._store.statistics import Moments, measure, merge
from voxmill._store.store import Store, open_store, view_of
from voxmill._store.view import position_in
from voxmill._text.dictionary import Dictionary
from voxmill._text.fastpitch import FastPitchSettings
from voxmill._text.letters import IGNORED
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice, describe_notices
from voxmill.dsp._alignment import describe_misfit, guided_attention, per_decoder_step
from voxmill.dsp._framing import Framing
from voxmill.dsp._padding import Recycler, Scaling, pad, pad_matrices, pad_spans
from voxmill.dsp._pyin_model import Variant
from voxmill.dsp._ragged import Ragged, icefall_order
from voxmill.dsp._spectrogram import Spectrogram

__all__ = ["AUDIO", "ItemEpochs", "Ragged", "Store", "Utterance", "Variant"]  # types and constants
__all__ += ["Recycler", "Scaling", "pad", "pad_matrices"]  # padding and normalising
__all__ += ["describe_misfit", "guided_attention", "icefall_order", "per_decoder_step"]  # formulas
__all__ += ["as_counts", "normalise", "position_in"]  # two checks, and the text normaliser
__all__ += ["IGNORED", "Batch", "Feed", "Mix", "TransformersFormat", "converter"]  # for a trainer


class Pipeline:
    """A built-in recipe with some changes, applied to one clip at a time and with no store.

    Methods take a feature's name. Arrays are time-major, as in a store. It can be pickled.
    """

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        self.recipe = recipe(name, changes)
        self._transforms: dict[str, Spectrogram] = {}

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

    def spectrogram(self, name: str, samples: Array, *, in_float64: bool) -> Array:
        """Return a spectrogram of samples as they are, without the recipe's `audio` table."""
        if name not in self._transforms:
            self._transforms[name] = self._spectrogram(name).spectrogram(settings_of(self.recipe))
        transform = self._transforms[name]
        return transform.unrounded(samples) if in_float64 else transform(samples)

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

    `dictionary` is one that a FastPitch program has loaded, in place of a file's name.
    """

    def __init__(self, pipeline: Pipeline, dictionary: Dictionary | None = None) -> None:
        text = settings_of(pipeline.recipe).text
        fastpitch = FastPitchSettings.of(text)
        self._encoder = text.encoder() if fastpitch is None else fastpitch.encoder(dictionary)
        self._notices: dict[str, list[Notice]] = defaultdict(list)  # by utterance
        self.symbols = self._encoder.symbols

    def ids(self, text: str, utterance: str) -> Array:
        """Return a text's token ids. Raises DataError if it gives nothing but spaces."""
        return tokenise(self._encoder, text, self._notices[utterance])

    def spellings(self, text: str, utterance: str) -> Array:
        """Return each word in both phones and letters, for `Draws.ids` to choose between."""
        return to_slots(self._encoder.spellings(text, self._notices[utterance]))

    def log_losses(self) -> None:
        """Warn of the characters and phones that have given no token."""
        notices = [(name, notice) for name, own in self._notices.items() for notice in own]
        for sentence in describe_notices(notices):
            logging.getLogger("voxmill").warning(sentence)


class Draws:
    """The random choices of one reading of an item, which its name, a seed and an epoch decide."""

    def __init__(self, name: str, seed: int, epoch: int) -> None:
        self._random = RowRandom(np.array([hash64(name)], np.uint64), seed, epoch)

    def ids(self, spellings: Array, probability: float) -> Array:
        """Choose from `Tokeniser.spellings`, giving each word its phones with a probability."""
        row_random = None if probability == 1 else self._random
        return draw_spellings([spellings], probability, row_random)[0]

    def tokeniser_seed(self) -> int:
        """Return a seed for another library's tokeniser, which draws spellings by itself."""
        rows, seed, epoch = self._random
        return int(random_bits(rows, "phonemes", seed, epoch)[0])

    def uniform(self, purpose: str) -> float:
        return float(self._random.uniform(purpose, 1).item())


@dataclass(frozen=True)
class PitchStatistics:
    """The statistics of some tracks' voiced frames. They are the same however they are added up."""

    moments: Moments = field(default_factory=Moments)

    @classmethod
    def of(cls, tracks: Sequence[Array]) -> "PitchStatistics":
        return cls(measure(np.concatenate(tracks), np.array([*map(len, tracks)]), skip_zeros=True))

    def __add__(self, other: "PitchStatistics") -> "PitchStatistics":
        return PitchStatistics(merge([self.moments, other.moments]))

    def figures(self) -> dict[str, float]:
        """Return NeMo's table, rounded to float32 as there, or nothing if no frame is voiced."""
        found = vars(self.moments.statistics((), ddof=1))
        table = {f"pitch_{k}": float(np.float32(found[k])) for k in ("mean", "std", "min", "max")}
        return table if self.moments.count else {}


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
