"""What deserves a look in a finished store."""

import math

import numpy as np

from voxmill._base.errors import plural, printable
from voxmill._features.alignments import DurationsFeature
from voxmill._features.base import ScalableFeature
from voxmill._features.per_token import PerTokenFeature
from voxmill._features.pitch import PitchFeature
from voxmill._features.world import WorldFeature
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.schema import Settings
from voxmill._store.snapshot import Snapshot
from voxmill._text.notices import Notice, describe_notices
from voxmill.dsp._padding import Scaling

PITCH = (PitchFeature, WorldFeature)


def cautions(snapshot: Snapshot) -> list[str]:
    """Return what deserves a look in a finished store, apart from its rejected utterances."""
    notices = snapshot.table("notices").to_pylist()
    found = describe_notices([(each["id"], Notice(each["kind"], each["item"])) for each in notices])
    settings = settings_of(snapshot.recipe)
    if settings.text.front_end == "nemo" and any(each["item"].isdigit() for each in notices):
        found.append(
            "NeMo's tokenisers drop digits. Give each line its normalized_text, or set "
            "text.normaliser=nemo to run NeMo's own normaliser."
        )
    for name, feature in settings.features.items():
        if isinstance(feature, DurationsFeature):
            own, tokens = (snapshot.numbers(f"{each}_length") for each in (name, feature.tokens))
            if len(unlike := np.flatnonzero(own != tokens)):
                found.append(
                    f"In {plural(len(unlike), 'utterance')}, such as "
                    f"{printable(snapshot.ids(unlike[:1])[0])}, there are not as many {name} as "
                    "tokens. That serves for guided attention, but not for FastSpeech."
                )
        if not isinstance(feature, PITCH) or feature.on_the_fly:
            continue
        if not snapshot.statistics[name].count:
            found.append(f"No frame of {name} is voiced. Is the audio silent, or whispered?")
        elif off_centre := _off_centre(snapshot, name, feature):
            found.append(f"{off_centre} {_advice(settings, name)}")
    return found


def is_far(mean: float, scaling: Scaling, clips: int, least: float = 0.5) -> bool:
    """Say whether some clips' mean is off by `least` deviations, and by more than chance."""
    deviations = abs(mean - np.mean(scaling.mean)) / np.mean(scaling.std)
    return bool(deviations > max(least, 2 / math.sqrt(clips)))


def _off_centre(snapshot: Snapshot, name: str, feature: ScalableFeature) -> str | None:
    """Say whose pitch is far from the figure by which batches are in fact normalised, if any is."""
    if not (scaling := feature.scaling()):
        return None
    if own := feature.speaker_scalings():
        speakers, counts = np.unique(snapshot.numbers("speaker_id"), return_counts=True)
        clips = dict(zip(speakers.tolist(), counts.tolist(), strict=True))
        measured = [
            (f" of the speaker {printable(who)}", found, own[who], clips[snapshot.speakers[who]])
            for who, found in snapshot.speaker_statistics.get(name, {}).items()
            if who in own
        ]
    else:
        measured = [("", snapshot.statistics[name], scaling, snapshot.manifest.utterances)]
    for whose, found, used, count in measured:
        if is_far(found.mean, used, count):
            return (
                f"The mean {name}{whose} is {found.mean:.0f} Hz, but batches are normalised by "
                f"{np.mean(used.mean):.0f} Hz."
            )
    return None


def _advice(settings: Settings, name: str) -> str:
    keys = [
        f"features.{other}.{key}"
        for other, feature in settings.features.items()
        if other == name or (isinstance(feature, PerTokenFeature) and feature.of == name)
        for key in ("mean", "std", "speaker_scales")
        if getattr(feature, key) is not None
    ]
    return f"To use this corpus's own figures, set {', '.join(keys[:-1])} and {keys[-1]} to none."
