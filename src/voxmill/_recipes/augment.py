"""The settings of augmentation, and which features they go with."""

from collections.abc import Collection
from typing import Annotated, ClassVar

from msgspec import Meta

from voxmill._base.errors import SettingError
from voxmill._base.settings import Fraction, Step, Table
from voxmill._features.alignments import AlignerFeature
from voxmill._features.audio import AudioFeature, waveform_of
from voxmill._features.base import AUDIO, Context, Feature, FrameFeature, StoredFeature
from voxmill._features.energy import EnergyFeature
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.user.feature import PythonFeature

_Factor = Annotated[float, Meta(ge=0.25, le=4)]
_Decibels = Annotated[float, Meta(ge=-100, le=100)]
_Seconds = Annotated[float, Meta(gt=0, le=10)]
_Count = Annotated[int, Meta(ge=0, le=1000)]

# A number, or two. A tuple of fixed length beside a bounded number crashes msgspec.
Range = float | tuple[float, ...]


class AugmentSettings(Table, frozen=True, kw_only=True):
    folders: ClassVar[tuple[str, ...]] = ("reverb", "noise")

    speed: tuple[_Factor, ...] | None = None
    reverb: str | None = None
    rt60: tuple[_Seconds, ...] | _Seconds | None = None
    reverb_probability: Fraction = 1.0
    noise: str | None = None
    snr_db: tuple[_Decibels, ...] | _Decibels = (10.0, 20.0)
    noise_probability: Fraction = 1.0
    gain_db: tuple[_Decibels, ...] | _Decibels | None = None
    time_warp_frames: _Count = 0
    frequency_masks: _Count = 0
    frequency_mask_bins: Step = 27
    time_masks: _Count = 0
    time_mask_frames: Step = 100
    time_mask_share: Fraction = 0.2
    mask_value: float | None = None

    @property
    def effects(self) -> list[str]:
        """The keys of what is done to the waveform."""
        return [
            key for key in ("speed", "reverb", "rt60", "noise", "gain_db") if getattr(self, key)
        ]

    @property
    def spec_augment(self) -> list[str]:
        """The keys of what is done to spectrograms."""
        keys = ("time_warp_frames", "frequency_masks", "time_masks")
        return [key for key in keys if getattr(self, key)]

    def speed_rates(self, rate: int) -> list[int]:
        """Return for each speed the rate that audio is taken to have, to be resampled from."""
        return [round(rate * factor) for factor in self.speed or ()]

    def check(self, context: Context, used: Collection[str]) -> None:
        """Raise SettingError unless these go together, and with the features that are `used`."""
        for key in ("rt60", "snr_db", "gain_db"):
            ends = getattr(self, key)
            if isinstance(ends, tuple) and (len(ends) != 2 or ends[0] > ends[1]):
                raise SettingError(
                    key, f"is {list(ends)}, but must be two numbers, the lower first."
                )
        if self.reverb and self.rt60:
            raise SettingError("rt60", "does not go with augment.reverb. Set one of them to none.")
        features, waveform = context.features, waveform_of(context)
        if self.spec_augment and not any(
            isinstance(f, SpectrogramFeature) for f in features.values()
        ):
            raise SettingError(
                self.spec_augment[0], "needs a spectrogram, and there is none. Set it to 0."
            )
        timed = [name for name in used if _keeps_time(features[name])]
        if self.time_warp_frames and timed:
            raise SettingError(
                "time_warp_frames",
                f"moves a spectrogram's frames, which {_listed(timed)} would no longer match. "
                "Set it to 0, or do without them.",
            )
        for key in self.effects:
            if stale := [n for n in used if n != waveform and _falsifies(key, n, context)]:
                remedies = [_unstoring(name, features[name]) for name in stale]
                raise SettingError(
                    key,
                    f"changes the audio, which the stored {_listed(stale)} would no longer "
                    f"match. Prepare with {_listed(remedies)}.",
                )
            if waveform is None:
                raise SettingError(
                    key, "needs the samples to be stored. Prepare with features.audio.kind=audio."
                )


def follows_audio(name: str, context: Context) -> bool:
    """Say whether a feature is made from the audio, or has to fit one that is."""
    feature = context.features[name]
    if isinstance(feature, PythonFeature) and feature.length:  # such as a speaker's embedding
        return False
    return isinstance(feature, StoredFeature) and (
        feature.source == AUDIO or any(follows_audio(other, context) for other in feature.needs())
    )


def _keeps_time(feature: Feature) -> bool:
    framed = isinstance(feature, FrameFeature) and not isinstance(feature, SpectrogramFeature)
    return framed or isinstance(feature, AlignerFeature)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _unstoring(name: str, feature: Feature) -> str:
    computable = isinstance(feature, FrameFeature) and feature.source == AUDIO
    return f"features.{name}.{'stored' if computable else 'enabled'}=false"


def _falsifies(effect: str, name: str, context: Context) -> bool:
    """Only speed moves pitch and timing. The other effects change levels."""
    feature = context.features[name]
    if not isinstance(feature, StoredFeature) or feature.on_the_fly:
        return False
    if effect == "speed":
        return follows_audio(name, context)
    if isinstance(feature, AlignerFeature):
        return False
    levels = AudioFeature | SpectrogramFeature | EnergyFeature
    return isinstance(feature, levels) or any(
        _falsifies(effect, n, context) for n in feature.needs()
    )
