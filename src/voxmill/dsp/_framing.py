"""The one rule for cutting a signal into frames."""

from dataclasses import dataclass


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
        return max(0, 1 + (samples + 2 * self.pad - self.span) // self.hop)

    @property
    def centre(self) -> int:
        """The sample on which frame 0 is centred; frame t is `t * hop` later."""
        return self.span // 2 - self.pad
