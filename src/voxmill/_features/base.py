"""What every kind of feature declares, and what it is given."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from voxmill._audio.decoding import AudioSettings, Waveform
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.hashing import random_bits
from voxmill._base.settings import Positive, Table
from voxmill._features.encodings import LOSSLESS, Encoding
from voxmill._features.supplied import read_frames
from voxmill._storage.reading import File
from voxmill._text.base import TextSettings
from voxmill._text.notices import Notice
from voxmill.dsp._framing import Framing
from voxmill.dsp._padding import Scaling

# The corpus columns that features are made from. A row has raw text if its text is normalised.
AUDIO, TEXT, RAW_TEXT = "audio_file", "text", "raw_text"

Unit = Literal["samples", "frames", "tokens", "fixed", "free"]

_Kind = TypeVar("_Kind")
_Shared = TypeVar("_Shared")


class Axis(NamedTuple):
    """What a stored feature's first axis counts. Padding, budgets, crops and augmentation go by it.

    Features with equal axes are as long as each other, in a row and in a batch.

    - "samples": those of the field `of`, which holds the clip at the recipe's rate.
    - "frames": those of the spectrogram `of`, which `framing` places.
    - "tokens": those of the field `of`.
    - "fixed": `length` steps in every utterance, as in a speaker's embedding.
    - "free": any number, which is that of the field `of`, as with a codec's tokens.
    """

    counts: Unit
    of: str | None = None
    framing: Framing | None = None
    length: int | None = None

    def steps_in(self, inputs: "Inputs", like: str | None = None) -> int | None:
        """Return the length that a row must have, unless any will do. `like` has this axis too."""
        if like:
            return len(inputs[like])
        return self.framing.require(len(inputs.samples)) if self.framing else self.length


# Changes a feature's padded batch in place, given each row's length.
Finisher = Callable[[Array, Array], None]


class RowRandom(NamedTuple):
    """A batch's source of random numbers. Only a row's id, the seed and the epoch decide them."""

    rows: Array  # a hash of each row's id
    seed: int
    epoch: Any  # a number, or an array with one for each row

    def uniform(self, purpose: str, count: int) -> Array:
        """Return `count` numbers from [0, 1) for each row, in the shape (count, rows)."""
        counters = self.rows + (np.arange(count, dtype=np.uint64)[:, None] << np.uint64(32))
        if isinstance(self.epoch, np.ndarray):
            bits = np.empty_like(counters)
            for epoch in set(self.epoch.tolist()):
                own = self.epoch == epoch
                bits[:, own] = random_bits(counters[:, own], purpose, self.seed, epoch)
        else:
            bits = random_bits(counters, purpose, self.seed, self.epoch)
        return np.asarray((bits >> np.uint64(11)) * 2.0**-53)


class Padded(NamedTuple):
    """A stored feature's batch, of shape (rows, longest, ...), with each row's length."""

    values: Array
    lengths: Array
    pad_value: float = 0


class Inputs(Protocol):
    """One utterance, as a feature sees it."""

    notices: dict[str, list[Notice]]  # what each feature has lost of the text, by its name
    spelled: str | None  # the text as its front end spells it, if fitting has worked that out

    @property
    def text(self) -> str: ...

    @property
    def has_audio(self) -> bool: ...

    @property
    def waveform(self) -> Waveform: ...

    @property
    def samples(self) -> Array:
        """Those of `waveform`."""

    def cell(self, column: str) -> Any:
        """Return its value in one of the feature's columns, or None if that is empty."""

    def __getitem__(self, name: str) -> Array:
        """Return another feature, as it is stored."""

    def once(self, key: Hashable, compute: Callable[[], _Shared]) -> _Shared:
        """Return work that several features share."""


# Gives each row of a block its values, or the reason to reject it. Threads call it at once.
Compute = Callable[[Sequence[Inputs]], Sequence[Array | DataError]]


def row_by_row(compute_row: Callable[[Inputs], Array]) -> Compute:
    """Return the `Compute` of a feature that gains nothing by seeing several rows together."""

    def compute(block: Sequence[Inputs]) -> list[Array | DataError]:
        results: list[Array | DataError] = []
        for inputs in block:
            try:
                results.append(compute_row(inputs))
            except DataError as error:
                results.append(error)
        return results

    return compute


@dataclass(frozen=True)
class Context:
    """The recipe around a feature. `known` has all its features, and `features` the enabled."""

    audio: AudioSettings
    text: TextSettings
    features: Mapping[str, "Feature"]
    known: Mapping[str, "Feature"]

    @cached_property
    def stored(self) -> dict[str, "StoredFeature"]:
        """The features that are computed for each utterance, if only on the fly."""
        return {n: each for n, each in self.features.items() if isinstance(each, StoredFeature)}

    @cached_property
    def scalable(self) -> dict[str, "ScalableFeature"]:
        """Those of `stored` that have statistics, and that a batch may normalise."""
        return {n: each for n, each in self.stored.items() if isinstance(each, ScalableFeature)}

    @cached_property
    def derived(self) -> dict[str, "DerivedFeature"]:
        """The features that are made for each batch."""
        return {n: each for n, each in self.features.items() if isinstance(each, DerivedFeature)}

    @cached_property
    def axes(self) -> dict[str, Axis]:
        """The first axis of each of `stored`."""
        return {name: feature.axis(self) for name, feature in self.stored.items()}

    @cached_property
    def framings(self) -> dict[str, Framing]:
        """The frames of each feature that has a step for every one."""
        return {name: axis.framing for name, axis in self.axes.items() if axis.framing}

    def counting(self, unit: Unit) -> list[str]:
        """Name the features whose first axis counts this, in the recipe's order."""
        return [name for name, axis in self.axes.items() if axis.counts == unit]

    def axis_of(self, name: str) -> Axis:
        """Return a feature's axis. If it is of a later release's kind, its length is free."""
        return self.stored[name].axis(self) if name in self.stored else Axis("free", name)

    def depends_on_timing(self, name: str) -> bool:
        """Say whether a stored feature is made from the audio, or has to fit one that is.

        One of a fixed length, such as a speaker's embedding, fits any part of a clip at any speed.
        """
        if name not in self.stored or self.axes[name].counts == "fixed":
            return False
        feature = self.stored[name]
        return feature.source == AUDIO or any(map(self.depends_on_timing, feature.needs()))

    def name_of(self, feature: object) -> str:
        return next(name for name, each in self.known.items() if each is feature)

    def named(
        self, key: str, name: str, kind: type[_Kind], called: str, *, enabled: bool = True
    ) -> _Kind:
        """Return the feature that the setting `key` names, which must be of a `kind`."""
        feature = self.known.get(name)
        if not isinstance(feature, kind):
            fitting = [repr(n) for n, other in self.known.items() if isinstance(other, kind)]
            advice = f"Use {' or '.join(fitting)}." if fitting else "The recipe has none: add one."
            raise SettingError(key, f"is {name!r}, but must name a {called} feature. {advice}")
        if enabled and name not in self.features:
            raise SettingError(key, f"is {name!r}, which is off. Set features.{name}.enabled=true.")
        return feature


class Feature(Table, frozen=True, kw_only=True):
    """One table under a recipe's `features`. Its fields are its settings."""

    # The settings that change nothing stored, and so are in no fingerprint.
    batch_settings: ClassVar[tuple[str, ...]] = ("enabled",)
    in_batches: ClassVar[bool] = True
    tokens_from: ClassVar[str] = "tokens"  # if it has this setting, it follows what that names

    enabled: bool = True

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        """Return the feature with the settings worked out that depend on those tables."""
        return self

    def check(self, context: Context) -> None:
        """Raise SettingError if the settings do not go together."""

    def borrows_from(self) -> tuple[str, ...]:
        """Name the features whose settings it uses, which must be valid even if they are off."""
        return ()

    def notes(self, context: Context) -> list[str]:
        """Return what a user should know about these settings."""
        return []


class StoredFeature(Feature, frozen=True, kw_only=True):
    """A feature that is computed once: an array of shape (length, *shape) for each utterance.

    A new kind gives `source`, `axis` and `build`.
    """

    version: ClassVar[int] = 1  # raised whenever the same settings come to give other numbers
    source: ClassVar[str]  # what it is made from: AUDIO, or TEXT, which stands for any cells
    dtype: ClassVar[str] = "float32"  # or "int32"
    measures_level: ClassVar[bool] = True  # if made from audio: gain, noise or echoes change it
    is_pitch: ClassVar[bool] = False  # in Hz, and 0 where unvoiced
    is_column: ClassVar[bool] = False  # it `is_scalar`, and the index has a copy of it
    needs_fit: ClassVar[bool] = False  # it uses what is learnt from the corpus, as tokens do
    batch_settings: ClassVar[tuple[str, ...]] = ("pad_value", "enabled")

    from_column: str | None = None
    pad_value: float = 0.0

    def __init_subclass__(cls) -> None:
        if isinstance(cls.dtype, str) and cls.dtype not in ("float32", "int32"):
            raise TypeError(f"{cls.__name__}.dtype is {cls.dtype}, but must be float32 or int32.")

    def axis(self, context: Context) -> Axis:
        """Say what its length counts."""
        raise NotImplementedError

    def shape(self, context: Context) -> tuple[int, ...]:
        """Return the shape of one step along `axis`."""
        return ()

    def columns(self) -> set[str]:
        """Name the corpus columns that it is computed from, apart from those of its `needs`.

        The corpus must have them. A row is computed again when one of these cells changes.
        """
        return {self.source}

    def optional_columns(self, context: Context) -> set[str]:
        """Name other columns that count where the corpus has them, and the cell is not empty."""
        return set()

    def needs(self) -> tuple[str, ...]:
        """Name the features whose values this one is computed from, or checked against."""
        return ()

    def audio_description(self, context: Context) -> dict[str, Any]:
        """Return what decides its samples, and any frames that it takes from a spectrogram."""
        if AUDIO not in self.columns():
            return {}
        axis = self.axis(context)
        if axis.framing and axis.of != context.name_of(self):
            return context.audio.description() | {"frames": axis.framing}
        return context.audio.description()

    def depends_on(self, context: Context) -> dict[str, Any]:
        """Return what else decides the values, beyond its settings, its `needs` and its audio."""
        return {}

    def build(self, context: Context) -> Compute:
        """Return the function that computes it for a block of rows."""
        raise NotImplementedError

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        """Return the values in a file that `from_column` names."""
        raise DataError(f"{file.name} cannot supply this feature. Unset its from_column")

    @property
    def batch_dtype(self) -> str:
        return "int64" if self.dtype == "int32" else self.dtype

    @property
    def is_scalar(self) -> bool:
        """Whether it is one number: stored with the shape (1,), and in a batch (rows,)."""
        return False

    @property
    def is_durations(self) -> bool:
        """Whether it counts each token's frames, so that its values add up to all of them."""
        return False

    @property
    def block_rows(self) -> int:
        """How many rows it should be given at once."""
        return 1

    @property
    def calls_function(self) -> bool:
        """Whether a user's code computes it, of which no fingerprint sees all."""
        return False

    @property
    def encoding(self) -> Encoding:
        """How a store keeps the values."""
        return getattr(self, "stored_as", "plain")

    @property
    def packing_step(self) -> float:
        """What its values are multiples of, if they are packed."""
        return 0

    @property
    def unhashed(self) -> tuple[str, ...]:
        """The settings that change none of its values, and so are not in its fingerprint."""
        lossless = ("stored_as",) if self.encoding in LOSSLESS else ()
        return self.batch_settings + lossless

    @property
    def on_the_fly(self) -> bool:
        """Whether it is not stored after all, but computed from stored audio when it is read."""
        return False

    def screen(self, name: str, values: Array) -> None:
        """Raise DataError if an utterance with these values is to be rejected."""

    def scaling(self) -> Scaling | None:
        """Return how a batch is normalised, if it is. A store's recipe has the figures."""
        return None

    def speaker_scalings(self) -> dict[str, Scaling]:
        """Return the speakers who have a scaling of their own, by name."""
        return {}

    def finisher(self, context: Context) -> Finisher | None:
        """Return the last step in making a batch, if it has one that each row's values decide."""
        return None

    def varies(self, context: Context) -> bool:
        """Say whether what is stored is alternatives, from which `draw` makes the values."""
        return False

    def draw(
        self, context: Context, stored: Sequence[Array], row_random: RowRandom | None
    ) -> list[Array]:
        """Return each row's values, none longer than it is stored. None gives the usual ones."""
        raise NotImplementedError

    def row_values(self, context: Context, stored: Array) -> Array:
        """Return what a user sees of one row: what is stored, or the usual draw from that."""
        return self.draw(context, [stored], None)[0] if self.varies(context) else stored


class ScalableFeature(StoredFeature, frozen=True, kw_only=True):
    """A feature of real numbers, with statistics. It is stored raw, and normalised in a batch."""

    batch_settings: ClassVar[tuple[str, ...]] = tuple(
        "stored normalise mean std by_speaker speaker_scales pad_value enabled".split()
    )
    ddof: ClassVar[int] = 0  # the deviation divides by the count less this

    stored: bool = True
    stored_as: Literal["plain", "float16", "packed"] = "plain"
    reject_flat: bool = False
    normalise: bool = False
    mean: float | tuple[float, ...] | None = None
    std: Positive | tuple[Positive, ...] | None = None
    by_speaker: bool = False
    speaker_scales: tuple[tuple[str, float, Positive], ...] | None = None  # name, mean, std

    @property
    def zero_is_missing(self) -> bool:
        """Whether 0 stays 0, and statistics leave it out."""
        return False

    @property
    def on_the_fly(self) -> bool:
        return not self.stored

    def check(self, context: Context) -> None:
        width = int(np.prod(self.shape(context)))
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, tuple) and len(value) != width:
                raise SettingError(
                    key, f"has {len(value)} values, but a frame has {width}. Set it to none."
                )
        if self.stored_as == "packed" and not self.packing_step:
            raise SettingError(
                "stored_as",
                "is packed, which is for spectrograms with a logarithm, where one error suits "
                "every value. Use float16, whose error is in proportion.",
            )
        if self.by_speaker and self.shape(context):
            raise SettingError("by_speaker", "is for one value in each frame, such as pitch.")
        if self.stored:
            return
        if not self.axis(context).framing:
            raise SettingError("stored", "must be true: only frames can be made on the fly.")
        if self.normalise and (self.mean is None or self.std is None):
            raise SettingError(
                "normalise",
                "needs mean and std, since a store has no statistics of a feature that it does "
                "not hold. Give them, or set stored=true.",
            )
        for key in ("from_column", "reject_flat"):
            if getattr(self, key):
                raise SettingError(key, "is for a stored feature. Unset it, or set stored=true.")

    def screen(self, name: str, values: Array) -> None:
        if self.reject_flat and values.min() == values.max():
            raise DataError(
                f"its {name} is {values.flat[0]:g} throughout, as in a clip that is silent or "
                f"mostly unvoiced. Replace the clip, or set features.{name}.reject_flat=false"
            )

    def scaling(self) -> Scaling | None:
        return Scaling(self.mean, self.std, self.zero_is_missing) if self.normalise else None

    def speaker_scalings(self) -> dict[str, Scaling]:
        scales = self.speaker_scales if self.normalise and self.by_speaker else None
        return {name: Scaling(mean, std, self.zero_is_missing) for name, mean, std in scales or ()}


class FrameFeature(ScalableFeature, frozen=True, kw_only=True):
    """A feature with real numbers for each frame: a spectrogram, or one that has its frames."""

    source: ClassVar[str] = AUDIO

    def frames(self, context: Context) -> Framing:
        framing = self.axis(context).framing
        assert framing is not None
        return framing

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        frames = self.frames(context).count(len(inputs.samples)) if inputs.has_audio else None
        return read_frames(*file, self.shape(context), frames)


class DerivedFeature(Feature, frozen=True, kw_only=True):
    """A feature that is cheap or large, and so is made for each batch from others' lengths."""

    dtype: ClassVar[str] = "float32"
    margin: ClassVar[int] = 0  # how much longer it is than its tokens

    def axes(self) -> tuple[str, ...]:
        """Name the stored features whose lengths decide this one's shape."""
        raise NotImplementedError

    def strides(self) -> tuple[int, ...]:
        """Say for each axis how many of its feature's steps make one of this feature's."""
        return (1,) * len(self.axes())

    def reads(self) -> str | None:
        """Name the stored feature whose values it needs too, if any."""
        return None

    def derive(self, lengths: Sequence[Array], out: Array, source: Padded | None = None) -> None:
        """Fill a batch, padding included, given each axis's length in each utterance."""
        raise NotImplementedError

    def own_sizes(self, lengths: Sequence[Any]) -> list[Any]:
        """Turn the lengths of the axes' features into this one's."""
        return [-(-length // step) for length, step in zip(lengths, self.strides(), strict=True)]

    def derive_one(self, lengths: Sequence[int], dtype: str, values: Array | None = None) -> Array:
        out = np.empty((1, *self.own_sizes(lengths)), dtype)
        source = None if values is None else Padded(values[None], np.array([len(values)]))
        self.derive([np.array([length]) for length in lengths], out, source)
        return out.reshape(out.shape[1:])
