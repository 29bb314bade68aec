"""The kinds of feature, and the one evaluator that `prepare`, `extract` and `compat` share.

Each kind is one class: its settings, its version, what its first axis counts, what
it needs and how it is computed. A new kind is added to `KINDS`.
"""

from voxmill._features.alignments import AlignmentScoreFeature, DurationsFeature, MasksFeature
from voxmill._features.audio import AudioFeature
from voxmill._features.base import Feature
from voxmill._features.derived import GuidedAttentionFeature, PriorFeature, ShiftedFeature
from voxmill._features.labels import LabelFeature
from voxmill._features.per_token import PerTokenFeature
from voxmill._features.prosody import EnergyFeature, PitchFeature, VoicingFeature, WorldFeature
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.tokens import LmTokensFeature, TokensFeature
from voxmill._features.user.feature import PythonFeature, PythonFramesFeature

KINDS: dict[str, type[Feature]] = {
    "tokens": TokensFeature,
    "lm_tokens": LmTokensFeature,
    "audio": AudioFeature,
    "spectrogram": SpectrogramFeature,
    "pyin": PitchFeature,
    "voicing": VoicingFeature,
    "world": WorldFeature,
    "energy": EnergyFeature,
    "durations": DurationsFeature,
    "per_token": PerTokenFeature,
    "masks": MasksFeature,
    "prior": PriorFeature,
    "guided_attention": GuidedAttentionFeature,
    "shifted": ShiftedFeature,
    "label": LabelFeature,
    "python": PythonFeature,
    "python_frames": PythonFramesFeature,
}


_IMPLIED = {"alignment_score": AlignmentScoreFeature}  # kinds that no recipe names


def kind_name(feature: Feature) -> str:
    return next(name for name, kind in (KINDS | _IMPLIED).items() if kind is type(feature))
