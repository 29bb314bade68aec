"""A recipe's `audio` table: what is done to a clip before any feature is made from it."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._base.settings import Positive, Rate, SampleCount, Step, Table
from voxmill.dsp._effects import loud_span, set_loudness
from voxmill.dsp._resample import resample


class Waveform(NamedTuple):
    """A clip's samples as features see them. Counts are of samples at the recipe's rate."""

    samples: Array
    trimmed_start: int  # how many were trimmed from the start
    untrimmed_length: int  # how many there were before trimming and padding


class AudioSettings(Table, frozen=True, kw_only=True):
    rate: Rate = 22050
    gain: Positive = 1.0
    trim: bool = False
    trim_db: Positive = 60.0
    trim_reference: Positive | None = None
    trim_frame: SampleCount = 2048
    trim_hop: Step = 512
    trim_pad_mode: Literal["reflect", "zeros"] = "zeros"
    loudness: Annotated[float, Meta(ge=-60, le=0)] | None = None
    pad_to_multiple: Step = 1

    def description(self) -> dict[str, Any]:
        """Return the settings that decide the samples."""
        unused = [] if self.trim else [key for key in self.non_defaults() if key.startswith("trim")]
        return {"rate": self.rate} | self.non_defaults(ignoring=unused)


def condition(samples: Array, rate: float, audio: AudioSettings) -> Waveform:
    """Resample, amplify, trim, level and pad a clip, in that order."""
    samples = resample(samples, rate, audio.rate)
    start, untrimmed_length = 0, len(samples)
    if audio.gain != 1:
        samples = samples * np.float32(audio.gain)
    if audio.trim:
        start, end = loud_span(
            samples,
            db=audio.trim_db,
            frame=audio.trim_frame,
            hop=audio.trim_hop,
            reflect=audio.trim_pad_mode == "reflect",
            reference=audio.trim_reference,
        )
        if start == end:
            raise DataError("all of the audio is trimmed as silence. Lower audio.trim_reference")
        samples = samples[start:end]
    if audio.loudness is not None:
        samples = set_loudness(samples, audio.rate, audio.loudness)
    if missing := -len(samples) % audio.pad_to_multiple:
        samples = np.pad(samples, (0, missing))
    return Waveform(samples, start, untrimmed_length)
