"""What batches ask of a recipe and its clips: for crops, spans, stacks and features on the fly."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from voxmill._base.errors import SettingError, UsageError
from voxmill._features.alignments import (
    SCORE,
    AlignmentScoreFeature,
    aligner_features_of,
    learnt_durations_of,
)
from voxmill._features.audio import AudioFeature, waveform_of
from voxmill._features.base import Context, Feature
from voxmill._features.spectrogram import spectrogram_under, spectrograms_of
from voxmill._recipes.augment import can_be_on_the_fly
from voxmill.dsp._framing import FixedFraming


class Bound(NamedTuple):
    """A limit on a clip's samples, and the words for it that follow "under" or "over"."""

    samples: int
    reason: str


def sized_by(context: Context, field: str) -> tuple[str, ...]:
    """Name the stored features whose lengths decide a field's shape."""
    return context.derived[field].axes() if field in context.derived else (field,)


def fixed_extents(context: Context) -> dict[str, int]:
    """Return the features that every batch pads to the same length, and that length."""
    return {
        n: each.extent for n, each in context.framings.items() if isinstance(each, FixedFraming)
    }


def stacks(context: Context) -> dict[str, int]:
    """Return the spectrograms whose frames a batch joins at the last, and how many to a step."""
    return {name: each.stack for name, each in spectrograms_of(context).items() if each.stack > 1}


def spare_frames(context: Context) -> dict[str, int]:
    """Return the features that a batch pads beyond its longest row, and by how many frames."""
    return {n: 1 for n in context.framings if spectrogram_under(context, n).mask_last_frame}


def extent_alone(context: Context, name: str, length: int) -> int:
    """Return what a feature of this length is padded to in a batch of one, before any stacking."""
    length += spare_frames(context).get(name, 0)
    return fixed_extents(context).get(name, length + -length % stacks(context).get(name, 1))


def crop_hop(context: Context) -> int:
    """Count the samples in one frame of a crop. Without frames, crops count samples."""
    return next((framing.hop for framing in context.framings.values()), 1)


def crop_steps(context: Context) -> dict[str, int]:
    """Return the features that are cropped, and how many steps each has in one frame."""
    of_samples = dict.fromkeys(context.counting("samples"), crop_hop(context))
    return dict.fromkeys(context.framings, 1) | of_samples


def check_crop(context: Context, used: Iterable[str], key: str, frames: int) -> None:
    """Raise SettingError for the setting `key`, unless the features that are `used` can be cut."""
    steps = crop_steps(context)
    if not steps:
        raise SettingError(key, "needs audio or frames, and there are none. Unset it.")
    if len({framing.hop for framing in context.framings.values()}) > 1:
        raise SettingError(key, "needs one hop for every feature. Make them the same.")
    if fixed_extents(context):
        raise SettingError(key, "does not go with pad_to_seconds. Unset one of them.")
    for name in used:
        if frames % (count := stacks(context).get(name, 1)):
            raise SettingError(
                key,
                f"is {frames}, but must be a multiple of features.{name}.stack, which is {count}.",
            )
        if name not in steps and any(map(context.depends_on_timing, sized_by(context, name))):
            raise SettingError(
                key,
                f"cannot cut {name}, which belongs to a whole utterance. Leave it out of the "
                f"Loader's fields, or set features.{name}.enabled=false.",
            )


def shortest_clip(context: Context, crop: int | None, crop_key: str) -> Bound | None:
    """Return the fewest samples that give a crop, a stack, and a frame of what is made on the fly.

    Stored frames need no bound, since `prepare` rejects a clip that is too short for them.
    """
    bounds = []
    for name, framing in context.framings.items():
        if context.stored[name].on_the_fly:
            reflect = spectrogram_under(context, name).reflects_once
            least = framing.least_samples(reflect=reflect)
            bounds.append(Bound(least, f"the {least:,} samples that a frame of {name} needs"))
    for name, count in stacks(context).items():
        least = int(context.framings[name].most_samples(np.array(count - 1))) + 1
        bounds.append(Bound(least, f"the {least:,} samples that a step of {name} needs"))
    if crop:
        needs = [
            int(each.most_samples(np.array(crop - 1))) + 1 for each in context.framings.values()
        ]
        if context.counting("samples"):
            needs.append(crop * crop_hop(context))
        seconds = max(needs) / context.audio.rate
        bounds.append(Bound(max(needs), f"the {seconds:.3f} s that {crop_key}={crop} needs"))
    return max(bounds, default=None)


def longest_clip(context: Context) -> Bound | None:
    """Return the most samples that fit every fixed span, such as Whisper's 30 s."""
    bounds = []
    for axis in context.axes.values():
        if isinstance(axis.framing, FixedFraming):
            seconds = axis.framing.total / context.audio.rate
            reason = f"features.{axis.of}.pad_to_seconds ({seconds:g})"
            bounds.append(Bound(axis.framing.total, reason))
    return min(bounds, default=None)


def hidden_features(context: Context) -> dict[str, Feature]:
    """Return the features that must be stored though the recipe does not enable them."""
    return _hidden_audio(context) | _hidden_score(context)


def _hidden_score(context: Context) -> dict[str, Feature]:
    durations = next(iter(learnt_durations_of(context).values()), None)
    if durations is None:
        return {}
    if SCORE in context.known and not isinstance(context.known[SCORE], AlignmentScoreFeature):
        raise UsageError(f"{SCORE} is the aligner's own column. Rename features.{SCORE}.")
    return {SCORE: AlignmentScoreFeature(tokens=durations.tokens, aligner=durations.aligner)}


def _hidden_audio(context: Context) -> dict[str, Feature]:
    on_the_fly = [name for name, feature in context.stored.items() if feature.on_the_fly]
    if not on_the_fly or waveform_of(context):
        return {}
    hidden = {"audio": context.known.get("audio", AudioFeature())}
    if not waveform_of(Context(context.audio, context.text, hidden, hidden)):
        raise UsageError(
            f"features.{on_the_fly[0]}.stored is false, which needs the unchanged samples, and "
            "features.audio is something else. Add them: features.waveform.kind=audio."
        )
    return hidden


def check_needs(context: Context) -> None:
    """See that no feature is stored while one that it is made from is not, or the reverse."""
    for name, feature in context.stored.items():
        if feature.is_durations or name in aligner_features_of(context):
            continue  # it only counts frames, which are the same either way
        for other in feature.needs():
            if feature.on_the_fly != context.stored[other].on_the_fly:
                kept, made = (other, name) if feature.on_the_fly else (name, other)
                either = can_be_on_the_fly(context, kept)
                remedy = f"{kept}.stored=false" if either else f"{made}.stored=true"
                raise UsageError(
                    f"features.{made}.stored is false, but {kept} is stored, and {name} needs "
                    f"{other}. Set features.{remedy}."
                )
