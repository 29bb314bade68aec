"""Finding the silence at a clip's ends."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill.dsp._framing import Framing

_LEAST_POWER = 1e-10


def loud_span(
    samples: Array, *, db: float, frame: int, hop: int, reflect: bool, reference: float | None
) -> tuple[int, int]:
    """Return the samples from the first loud frame to the last, as `librosa.effects.trim` does.

    A centred frame is loud if its mean square is within `db` of the loudest frame's, or of the
    square of the amplitude `reference`. With no loud frame the span is empty.
    """
    padded = np.pad(samples, frame // 2, "reflect" if reflect else "constant")
    count = Framing(frame, hop, frame // 2).count(len(samples))
    frames = np.lib.stride_tricks.sliding_window_view(padded, frame)[::hop][:count]
    power = np.maximum(np.einsum("ij,ij->i", frames, frames) / frame, _LEAST_POWER)
    top = power.max() if reference is None else max(reference**2, _LEAST_POWER)
    loud = np.flatnonzero(power > top * 10 ** (-db / 10))
    return (int(loud[0]) * hop, min(len(samples), int(loud[-1] + 1) * hop)) if len(loud) else (0, 0)
