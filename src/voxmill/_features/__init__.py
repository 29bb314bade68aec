"""The kinds of feature, and the one evaluator that `prepare`, `extract` and `compat` share.

Each kind is a module with one class: its settings, its version, what it needs and how it is
computed. A new kind is added to `KINDS`.
"""

from voxmill._features.base import Feature
from voxmill._features.energy import EnergyFeature
from voxmill._features.pitch import PitchFeature
from voxmill._features.prior import PriorFeature
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.tokens import TokensFeature

KINDS: dict[str, type[Feature]] = {
    "tokens": TokensFeature,
    "spectrogram": SpectrogramFeature,
    "pyin": PitchFeature,
    "energy": EnergyFeature,
    "prior": PriorFeature,
}
