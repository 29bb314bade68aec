"""What every kind of feature provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from voxmill._features.settings import AudioSettings, Positive, Table, TextSettings
from voxmill._io.arrays import Array
from voxmill._io.errors import SettingError
from voxmill._text.notices import Notice
from voxmill.dsp._framing import Framing

AUDIO, TEXT = "audio_file", "text"  # the corpus columns that features are made from

_Kind = TypeVar("_Kind")


class Inputs(Protocol):
    """One utterance, as a feature sees it."""

    text: str
    notices: list[Notice]

    @property
    def samples(self) -> Array:
        """The audio at the recipe's rate."""

    def __getitem__(self, name: str) -> Array:
        """Return another feature."""


@dataclass(frozen=True)
class Context:
    """The rest of the recipe."""

    audio: AudioSettings
    text: TextSettings
    features: Mapping[str, "Feature"]

    def named(self, key: str, name: str, kind: type[_Kind], called: str) -> _Kind:
        """Return the feature that the setting `key` names."""
        feature = self.features.get(name)
        if not isinstance(feature, kind):
            fitting = [repr(n) for n, other in self.features.items() if isinstance(other, kind)]
            advice = f"Use {' or '.join(fitting)}." if fitting else "The recipe has none: add one."
            raise SettingError(key, f"is {name!r}, but must name a {called} feature. {advice}")
        return feature


class Feature(Table, frozen=True, kw_only=True):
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
    batch_settings: ClassVar[tuple[str, ...]] = ("pad_value",)  # they change nothing stored

    pad_value: float = 0.0

    def shape(self, context: Context) -> tuple[int, ...]:
        return ()

    def needs(self) -> tuple[str, ...]:
        """Name the features whose values this one is computed from."""
        return ()

    def depends_on(self, context: Context) -> dict[str, Any]:
        """Return whatever else decides the values, beyond this table and `needs`."""
        raise NotImplementedError

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        """Return the function that computes it, which several threads will call at once."""
        raise NotImplementedError


class FrameFeature(StoredFeature, frozen=True, kw_only=True):
    """Real numbers for each frame of audio. They are stored raw, and normalised in a batch."""

    source: ClassVar[str] = AUDIO
    dtype: ClassVar[str] = "float32"
    batch_dtype: ClassVar[str] = "float32"
    batch_settings: ClassVar[tuple[str, ...]] = ("normalise", "mean", "std", "pad_value")
    zero_is_missing: ClassVar[bool] = False  # then 0 stays 0, and statistics leave it out
    ddof: ClassVar[int] = 0  # the deviation divides by the count less this

    from_column: str | None = None
    normalise: bool = False
    mean: float | tuple[float, ...] | None = None
    std: Positive | tuple[Positive, ...] | None = None

    def frames(self, context: Context) -> Framing:
        raise NotImplementedError

    def check(self, context: Context) -> None:
        width = int(np.prod(self.shape(context)))
        for key, value in (("mean", self.mean), ("std", self.std)):
            if isinstance(value, tuple) and len(value) != width:
                raise SettingError(
                    key, f"has {len(value)} values, but a frame has {width}. Set it to none."
                )

    def normalise_in_place(self, values: Array) -> None:
        """Apply `mean` and `std`, in float32. Both must be set."""
        mean = np.array(self.mean, np.float32)
        values -= mean * (values != 0) if self.zero_is_missing else mean
        values /= np.array(self.std, np.float32)


class DerivedFeature(Feature, frozen=True, kw_only=True):
    """A feature that is cheap or large, and so is made for each batch from others' lengths."""

    def axes(self) -> tuple[str, ...]:
        """Name the stored features whose lengths are this one's shape."""
        raise NotImplementedError

    def derive(self, lengths: Sequence[Array], out: Array) -> None:
        """Fill a batch, padding included, given each axis's length in each utterance."""
        raise NotImplementedError

    def derive_one(self, lengths: Sequence[int], dtype: str) -> Array:
        out = np.empty((1, *lengths), dtype)
        self.derive([np.array([length]) for length in lengths], out)
        return out.reshape(lengths)
