"""What every kind of feature provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.settings import AudioSettings, Positive, Table
from voxmill._features.batching import Finisher, Padded, RowRandom, Scaling
from voxmill._features.encodings import Encoding
from voxmill._features.inputs import Inputs
from voxmill._features.supplied import read_frames
from voxmill._features.text_settings import TextSettings
from voxmill._storage.named_files import File
from voxmill.dsp._framing import Framing

# The corpus columns that features are made from. A row has raw text if its text is normalised.
AUDIO, TEXT, RAW_TEXT = "audio_file", "text", "raw_text"

_Kind = TypeVar("_Kind")


@dataclass(frozen=True)
class Context:
    """The rest of the recipe. `features` are those of `known` that are enabled."""

    audio: AudioSettings
    text: TextSettings
    features: Mapping[str, "Feature"]
    known: Mapping[str, "Feature"]

    def named(
        self, key: str, name: str, kind: type[_Kind] | Any, called: str, *, enabled: bool = True
    ) -> _Kind:
        """Return the feature that the setting `key` names."""
        feature: Any = self.known.get(name)
        if not isinstance(feature, kind):
            fitting = [repr(n) for n, other in self.known.items() if isinstance(other, kind)]
            advice = f"Use {' or '.join(fitting)}." if fitting else "The recipe has none: add one."
            raise SettingError(key, f"is {name!r}, but must name a {called} feature. {advice}")
        if enabled and name not in self.features:
            raise SettingError(key, f"is {name!r}, which is off. Set features.{name}.enabled=true.")
        return self.known[name]  # type: ignore[return-value]


class Feature(Table, frozen=True, kw_only=True):
    # The settings that change nothing stored, and so are in no fingerprint.
    batch_settings: ClassVar[tuple[str, ...]] = ("enabled",)
    in_batches: ClassVar[bool] = True

    enabled: bool = True

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        """Return the feature with the settings worked out that depend on those tables."""
        return self

    def check(self, context: Context) -> None:
        """Raise SettingError if the settings do not go together."""

    def notes(self, context: Context) -> list[str]:
        """Return what a user should know about these settings."""
        return []


class StoredFeature(Feature, frozen=True, kw_only=True):
    """A feature that is computed once: an array of shape (length, *shape) for each utterance."""

    version: ClassVar[int]  # raised whenever the same settings come to give other numbers
    source: ClassVar[str]
    dtype: ClassVar[str]
    batch_dtype: ClassVar[str]
    batch_settings: ClassVar[tuple[str, ...]] = ("pad_value", "enabled")

    from_column: str | None = None
    pad_value: float = 0.0

    def shape(self, context: Context) -> tuple[int, ...]:
        return ()

    def columns(self) -> set[str]:
        """Name the corpus columns that it is computed from, apart from those of its `needs`."""
        return {self.source}

    def needs(self) -> tuple[str, ...]:
        """Name the features whose values this one is computed from, or checked against."""
        return ()

    def depends_on(self, context: Context) -> dict[str, Any]:
        """Return whatever else decides the values, beyond this table and `needs`."""
        return {}

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        """Return the function that computes it, which several threads will call at once."""
        raise NotImplementedError

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        """Return the values in a file that `from_column` names."""
        raise DataError(f"{file.name} cannot supply this feature. Unset its from_column")

    @property
    def encoding(self) -> Encoding:
        """How a store keeps the values."""
        return getattr(self, "stored_as", "plain")

    @property
    def on_the_fly(self) -> bool:
        """Whether it is not stored after all, but computed from stored audio when it is read."""
        return not getattr(self, "stored", True)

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
        """Return each row's values, none longer than it is stored. No lots give the usual ones."""
        raise NotImplementedError


class FrameFeature(StoredFeature, frozen=True, kw_only=True):
    """Real numbers for each frame of audio. They are stored raw, and normalised in a batch."""

    source: ClassVar[str] = AUDIO
    dtype: ClassVar[str] = "float32"
    batch_dtype: ClassVar[str] = "float32"
    batch_settings: ClassVar[tuple[str, ...]] = (
        "stored",
        "normalise",
        "mean",
        "std",
        "by_speaker",
        "speaker_scales",
        "pad_value",
        "enabled",
    )
    ddof: ClassVar[int] = 0  # the deviation divides by the count less this

    stored: bool = True
    stored_as: Literal["plain", "float16"] = "plain"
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

    def frames(self, context: Context) -> Framing:
        raise NotImplementedError

    def check(self, context: Context) -> None:
        width = int(np.prod(self.shape(context)))
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, tuple) and len(value) != width:
                raise SettingError(
                    key, f"has {len(value)} values, but a frame has {width}. Set it to none."
                )
        if self.by_speaker and self.shape(context):
            raise SettingError("by_speaker", "is for one value in each frame, such as pitch.")
        if self.stored:
            return
        if self.normalise and (self.mean is None or self.std is None):
            raise SettingError(
                "normalise",
                "needs mean and std, since a store has no statistics of a feature that it does "
                "not hold. Give them, or set stored=true.",
            )
        for key in ("from_column", "reject_flat"):
            if getattr(self, key):
                raise SettingError(key, "is for a stored feature. Unset it, or set stored=true.")

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        frames = self.frames(context).count(len(inputs.samples)) if inputs.has_audio else None
        return read_frames(*file, self.shape(context), frames)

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
