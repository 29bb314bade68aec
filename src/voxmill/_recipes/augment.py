"""The settings of augmentation, and which features they go with."""

from collections.abc import Collection
from typing import Annotated, ClassVar

from msgspec import Meta

from voxmill._base.errors import SettingError, listed
from voxmill._base.settings import Fraction, Step, Table
from voxmill._features.alignments import aligner_features_of
from voxmill._features.audio import waveform_of
from voxmill._features.base import AUDIO, Context
from voxmill._features.spectrogram import spectrograms_of

_Factor = Annotated[float, Meta(ge=0.25, le=4)]
_Decibels = Annotated[float, Meta(ge=-100, le=100)]
_Seconds = Annotated[float, Meta(gt=0, le=10)]
_Count = Annotated[int, Meta(ge=0, le=1000)]

# A number, or two. A tuple of fixed length beside a bounded number crashes msgspec.
Range = float | tuple[float, ...]


class AugmentSettings(Table, frozen=True, kw_only=True):
    """A recipe's `augment` table: effects on the waveform, and then SpecAugment."""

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
        if self.spec_augment and not spectrograms_of(context):
            raise SettingError(
                self.spec_augment[0], "needs a spectrogram, and there is none. Set it to 0."
            )
        for name, each in spectrograms_of(context).items():
            is_masked = self.frequency_masks and name in used
            if is_masked and each.cepstra and self.frequency_mask_bins >= each.cepstra:
                raise SettingError(
                    "frequency_mask_bins",
                    f"is {self.frequency_mask_bins}, so one mask could hide all {each.cepstra} "
                    f"coefficients of {name}. Lower it, as to {max(1, each.cepstra // 3)}.",
                )
        stored = [name for name in used if name in context.stored]
        timed = [name for name in stored if _is_aligned_to_frames(context, name)]
        if self.time_warp_frames and timed:
            raise SettingError(
                "time_warp_frames",
                f"moves a spectrogram's frames, which {listed(timed)} would no longer match. "
                "Set it to 0, or do without them.",
            )
        waveform = waveform_of(context)
        for key in self.effects:
            if stale := [n for n in stored if n != waveform and _is_outdated_by(key, context, n)]:
                remedies = [
                    f"features.{n}.{'stored' if can_be_on_the_fly(context, n) else 'enabled'}=false"
                    for n in stale
                ]
                raise SettingError(
                    key,
                    f"changes the audio, which the stored {listed(stale)} would no longer "
                    f"match. Prepare with {listed(remedies)}.",
                )
            if waveform is None:
                raise SettingError(
                    key, "needs the samples to be stored. Prepare with features.audio.kind=audio."
                )


def can_be_on_the_fly(context: Context, name: str) -> bool:
    """Say whether a feature takes `stored = false`. A Loader never runs a user's function."""
    return name in context.framings and not context.stored[name].calls_function


def _is_aligned_to_frames(context: Context, name: str) -> bool:
    """Say whether a stored feature would no longer match spectrograms whose frames have moved."""
    counts = context.axes[name].counts
    if counts == "frames":
        return name not in spectrograms_of(context)
    if counts == "tokens":
        return context.depends_on_timing(name)
    return name in aligner_features_of(context)


def _is_outdated_by(effect: str, context: Context, name: str) -> bool:
    """Say whether an effect would change a stored feature: speed its timing, the rest its level."""
    feature = context.stored.get(name)
    if feature is None or feature.on_the_fly:
        return False
    if effect == "speed":
        return context.depends_on_timing(name)
    if name in aligner_features_of(context):  # which need only the number of frames
        return False
    if feature.source == AUDIO and feature.measures_level:
        return True
    return any(_is_outdated_by(effect, context, other) for other in feature.needs())
