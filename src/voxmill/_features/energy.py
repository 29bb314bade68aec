"""Energy: the Euclidean norm of each frame."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._features.base import Compute, Context, Inputs, row_by_row
from voxmill._features.spectrogram import FrameAlignedFeature, SpectrogramFeature
from voxmill.dsp._prosody import OutlierRule, replace_outliers
from voxmill.dsp._spectrogram import frame_norms

# A spectrogram's settings that leave its linear spectrum, and so the energy, as it is.
_AFTER_THE_SPECTRUM = (
    "power density scale bins fmin fmax equal_area offset floor log dynamic_range shift factor "
    "reject_flat stored_as"
).split()


class EnergyFeature(FrameAlignedFeature, frozen=True, kw_only=True):
    """The norm of the linear spectrum, or with `of = "values"` of the spectrogram as stored.

    FastPitch takes the second, of a log-mel, so its energy is largest in silence.
    """

    version: ClassVar[int] = 1
    measures_level: ClassVar[bool] = True

    of: Literal["spectrum", "values"] = "spectrum"
    outliers: OutlierRule = "keep"
    skip_zeros: bool = False

    @property
    def zero_is_missing(self) -> bool:
        return self.skip_zeros

    def check(self, context: Context) -> None:
        super().check(context)
        for name in self.needs():
            context.named("spectrogram", name, SpectrogramFeature, "spectrogram")

    def needs(self) -> tuple[str, ...]:
        return (self.spectrogram,) if self.of == "values" else ()

    def depends_on(self, context: Context) -> dict[str, Any]:
        leader = self.leader(context)
        unused = (*_AFTER_THE_SPECTRUM, *leader.batch_settings)
        spectrum = leader.non_defaults(ignoring=unused)
        return context.audio.description() | {"spectrum": spectrum}

    def build(self, context: Context) -> Compute:
        norms = self._norms(context)
        return row_by_row(lambda inputs: replace_outliers(norms(inputs), self.outliers))

    def _norms(self, context: Context) -> Callable[[Inputs], Array]:
        if self.of == "values":
            return lambda inputs: frame_norms(inputs[self.spectrogram])
        leader = self.leader(context)
        total_power = leader.transform(context, np.ones((1, leader.fft // 2 + 1)), power=2)
        return lambda inputs: np.sqrt(total_power(inputs.samples)[:, 0])
