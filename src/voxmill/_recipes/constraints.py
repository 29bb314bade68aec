"""What a recipe asks of a clip: that it holds a frame and a crop, and fits a fixed span."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voxmill._base.errors import SettingError, UsageError
from voxmill._features.alignments import AlignerFeature
from voxmill._features.audio import AudioFeature, waveform_of
from voxmill._features.base import AUDIO, Context, DerivedFeature, FrameFeature, StoredFeature
from voxmill._features.spectrogram import FrameAlignedFeature
from voxmill._recipes.augment import follows_audio
from voxmill.dsp._framing import FixedFraming, Framing


class Bound(NamedTuple):
    """A number of samples, and the words for it that follow "under" or "over"."""

    samples: int
    reason: str


def framings(context: Context) -> dict[str, Framing]:
    """Return the frames of each feature that has a value for every one."""
    return {
        name: feature.frames(context)
        for name, feature in context.features.items()
        if isinstance(feature, FrameFeature) and feature.source == AUDIO
    }


def fixed_extents(context: Context) -> dict[str, int]:
    """Return the features that every batch pads to the same length, and that length."""
    return {
        n: each.extent for n, each in framings(context).items() if isinstance(each, FixedFraming)
    }


def crop_hop(context: Context) -> int:
    """Count the samples in one frame of a crop. Without frames, crops count samples."""
    return next((framing.hop for framing in framings(context).values()), 1)


def crop_steps(context: Context) -> dict[str, int]:
    """Return the features that are cropped, and how many values each has in one frame."""
    audio = [name for name, each in context.features.items() if isinstance(each, AudioFeature)]
    return dict.fromkeys(framings(context), 1) | dict.fromkeys(audio, crop_hop(context))


def check_crop(context: Context, used: Iterable[str], key: str) -> None:
    """Raise SettingError for the setting `key`, unless the features that are `used` can be cut."""
    frames, steps = framings(context).values(), crop_steps(context)
    if not steps:
        raise SettingError(key, "needs audio or frames, and there are none. Unset it.")
    if len({framing.hop for framing in frames}) > 1:
        raise SettingError(key, "needs one hop for every feature. Make them the same.")
    if any(isinstance(framing, FixedFraming) for framing in frames):
        raise SettingError(key, "does not go with pad_to_seconds. Unset one of them.")
    for name in (name for name in used if name not in steps):
        feature = context.features[name]
        sources = feature.axes() if isinstance(feature, DerivedFeature) else (name,)
        if any(follows_audio(source, context) for source in sources):
            raise SettingError(
                key,
                f"cannot cut {name}, which belongs to a whole utterance. Leave it out of the "
                f"Loader's fields, or set features.{name}.enabled=false.",
            )


def shortest_clip(context: Context, crop: int | None, crop_key: str) -> Bound | None:
    """Return what a crop needs, or a feature made on the fly. A stored one fails by itself."""
    frames, rate, bounds = framings(context), context.audio.rate, []
    for name, feature in context.features.items():
        if isinstance(feature, FrameFeature) and feature.on_the_fly:
            leader = (
                feature.leader(context) if isinstance(feature, FrameAlignedFeature) else feature
            )
            reflect = getattr(leader, "pad_mode", None) == "reflect"
            least = frames[name].least_samples(reflect=reflect)
            bounds.append(Bound(least, f"the {least:,} samples that a frame of {name} needs"))
    if crop:
        least = max(
            int(frames[name].most_samples(np.array(crop - 1))) + 1
            if name in frames
            else crop * step
            for name, step in crop_steps(context).items()
        )
        bounds.append(Bound(least, f"the {least / rate:.3f} s that {crop_key}={crop} needs"))
    return max(bounds, default=None)


def longest_clip(context: Context) -> Bound | None:
    bounds = []
    for name, framing in framings(context).items():
        if isinstance(framing, FixedFraming):
            feature = context.features[name]
            owner = feature.spectrogram if isinstance(feature, FrameAlignedFeature) else name
            seconds = framing.total / context.audio.rate
            bounds.append(Bound(framing.total, f"features.{owner}.pad_to_seconds ({seconds:g})"))
    return min(bounds, default=None)


_NAME = "audio"


def hidden_audio(context: Context) -> dict[str, AudioFeature]:
    """Return the audio feature that must be stored though the recipe does not enable it, if any."""
    wanted = [name for name in context.features if _on_the_fly(context, name)]
    if not wanted or waveform_of(context):
        return {}
    audio = context.known.get(_NAME, AudioFeature())
    if not isinstance(audio, AudioFeature) or not audio.is_unchanged:
        raise UsageError(
            f"features.{wanted[0]}.stored is false, which needs the unchanged samples, and "
            f"features.{_NAME} is something else. Add them: features.waveform.kind=audio."
        )
    return {_NAME: audio}


def check_needs(context: Context) -> None:
    """See that no feature is stored while one that it is made from is not, or the reverse."""
    for name, feature in context.features.items():
        if isinstance(feature, AlignerFeature):
            continue  # it only counts frames, which are the same either way
        for other in feature.needs() if isinstance(feature, StoredFeature) else ():
            if _on_the_fly(context, name) != _on_the_fly(context, other):
                kept, made = (other, name) if _on_the_fly(context, name) else (name, other)
                either = isinstance(context.features[kept], FrameFeature)
                remedy = f"{kept}.stored=false" if either else f"{made}.stored=true"
                raise UsageError(
                    f"features.{made}.stored is false, but {kept} is stored, and {name} needs "
                    f"{other}. Set features.{remedy}."
                )


def _on_the_fly(context: Context, name: str) -> bool:
    feature = context.features[name]
    return isinstance(feature, StoredFeature) and feature.on_the_fly
