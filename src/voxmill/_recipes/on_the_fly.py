"""Features that are not stored, but computed from stored audio."""

from voxmill._features.alignments import AlignerFeature
from voxmill._features.audio import AudioFeature, waveform_of
from voxmill._features.base import Context, FrameFeature, StoredFeature
from voxmill._io.errors import UsageError

_NAME = "audio"


def unasked_audio(context: Context) -> dict[str, AudioFeature]:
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
