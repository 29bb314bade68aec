"""The one rule for cutting a signal into frames."""

from dataclasses import dataclass

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, plural


@dataclass(frozen=True)
class Framing:
    """Frames of `span` samples, `hop` apart, over a signal with `pad` samples added at each end.

    Only whole frames count. Other features follow a spectrogram by sharing its frames' centres.
    """

    span: int
    hop: int
    pad: int

    def count(self, samples: int) -> int:
        """Count the frames of a signal."""
        return int(self.counts(samples))

    def counts(self, samples: Array | int) -> Array:
        """Count the frames of signals of these lengths."""
        return np.asarray(np.maximum(0, 1 + (samples + 2 * self.pad - self.span) // self.hop))

    def require(self, samples: int, *, reflect: bool = False) -> int:
        """Count a signal's frames. Raise DataError if it has none, or is too short to reflect."""
        if samples < (least := self.least_samples(reflect=reflect)):
            raise DataError(
                f"the audio has {plural(samples, 'sample')}, and a frame needs {least:,}. "
                "Replace the clip or leave it out"
            )
        return self.count(samples)

    def least_samples(self, *, reflect: bool) -> int:
        """Return the length of the shortest signal that `require` accepts."""
        return max(self.span - 2 * self.pad, self.pad + 1 if reflect else 1)

    def extend(self, samples: Array) -> Array:
        """Return the signal that frames are cut from, before its ends are padded."""
        return samples

    def most_samples(self, frames: Array) -> Array:
        """Return the lengths of the longest signals that have so many frames."""
        return np.asarray(frames * self.hop + self.span - 2 * self.pad - 1)

    def fill_frames(self, samples: Array) -> Array:
        """Return exactly one hop for each frame, by cutting or by repeating the last sample."""
        length = self.count(len(samples)) * self.hop
        return np.pad(samples[:length], (0, max(0, length - len(samples))), "edge")

    @property
    def centre(self) -> int:
        """The sample on which frame 0 is centred; frame t is `t * hop` later."""
        return self.span // 2 - self.pad


@dataclass(frozen=True)
class UnevenFraming(Framing):
    """Frames over a signal with `pad` samples before it and `end_pad` after. Either may be below 0.

    The last frames are dropped, so that their number is a multiple of `multiple`.
    """

    end_pad: int
    multiple: int

    def counts(self, samples: Array | int) -> Array:
        frames = super().counts(samples + self.end_pad - self.pad)
        return np.asarray(frames - frames % self.multiple)

    def least_samples(self, *, reflect: bool) -> int:
        for_frames = int(self.most_samples(np.array(0))) + 1
        return max(for_frames, self.pad + 1 if reflect else 1)

    def most_samples(self, frames: Array) -> Array:
        before_dropping = frames - frames % self.multiple + self.multiple - 1
        return np.asarray(super().most_samples(before_dropping) + self.pad - self.end_pad)


@dataclass(frozen=True)
class FixedFraming(Framing):
    """The frames of a signal that is padded with zeros to `total` samples, as Whisper's is.

    Only frames that touch the signal are counted. The rest, up to `extent`, hold only zeros.
    """

    total: int

    @property
    def extent(self) -> int:
        """The number of frames in all `total` samples: at most one for each hop."""
        return min(self.total // self.hop, 1 + (self.total + 2 * self.pad - self.span) // self.hop)

    def counts(self, samples: Array | int) -> Array:
        return np.asarray(np.minimum(self.extent, -(-(samples + self.pad) // self.hop)))

    def own_counts(self, samples: Array) -> Array:
        """Count the frames whose hops start within the signals, as an attention mask does."""
        return np.asarray(np.minimum(self.extent, -(-samples // self.hop)))

    def least_samples(self, *, reflect: bool) -> int:
        return 1

    def require(self, samples: int, *, reflect: bool = False) -> int:
        if samples > self.total:
            raise DataError(
                f"the audio has {samples:,} samples, and the spectrogram's pad_to_seconds allows "
                f"{self.total:,}. Cut it into shorter clips"
            )
        return super().require(samples)

    def extend(self, samples: Array) -> Array:
        zeros = np.zeros(min(self.span, self.total - len(samples)), samples.dtype)
        return np.concatenate([samples, zeros])

    def most_samples(self, frames: Array) -> Array:
        return np.asarray(np.where(frames < self.extent, frames * self.hop - self.pad, self.total))
