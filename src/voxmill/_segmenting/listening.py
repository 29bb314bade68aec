"""One pass over a recording of any length, which keeps only what cutting it needs.

Times are in *frames*, of which there are 100 in a second.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from voxmill._alignment.cepstra import FRAMES_A_SECOND, analyser_for, highest_frequency
from voxmill._audio.decoding import decode_in_blocks
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError
from voxmill._segmenting.silero import Silero
from voxmill.dsp._framing import Framing
from voxmill.dsp._spectrogram import Spectrogram, window_weights

RATE = 16_000
MOST_HOURS = 100
BLOCK = 32 * FRAMES_A_SECOND  # frames that are analysed at once

_HOP = RATE // FRAMES_A_SECOND
_FLOOR = 1e-12
_HISS = 1e-5  # of a clip's power, which is added, since a noise gate's silence is like no pause
# Partials are seen in long windows.
_WINDOW, _STEP, _LAG = 1024, 4, 4  # samples; frames between windows; windows between two compared
_BINS = np.arange(5, 197)  # from 80 to 3,100 Hz
_REACH = 4  # bins on either side, over which a partial is to stand out
_PITCHES, _HIGHEST_HARMONIC = np.geomspace(65, 500, 128), 1100  # Hz


@dataclass(frozen=True)
class Sound:
    """What was heard in one channel of a recording."""

    highest_frequency: int
    blocks: list[Array]  # the log power in each mel band, as float16 of shape (BLOCK, bands)
    voicing: Array  # for each frame, how like a voice's harmonics its partials are, up to 1
    steadiness: Array  # and how like those of 160 ms before. A note holds still; a voice does not
    speech: Array | None = None  # for each frame, its probability by a neural detector

    def __len__(self) -> int:
        return len(self.steadiness)

    def levels(self, start: int, end: int) -> Array:
        """Return the log power of some frames."""
        firsts = range(start - start % BLOCK, min(end, len(self)), BLOCK)
        parts = [self.blocks[at // BLOCK][max(0, start - at) : end - at] for at in firsts]
        return np.concatenate(parts, dtype=np.float32)

    def cepstra(self, start: int, end: int) -> Array:
        """Return some frames as the aligner hears them, if they are a clip of their own."""
        power = np.exp(self.levels(start, end))
        power += _HISS * power.mean()
        return analyser_for(RATE, self.highest_frequency).of_power(power)


def listen(
    data: Bytes,
    name: str,
    channel: int | None,
    detector: Silero | None,
    reached: Callable[[float], None],
) -> Sound:
    """Analyse a file, and tell `reached` of the seconds that are done. Raises DataError."""
    decoded, rate = decode_in_blocks(data, name, channel)
    highest = highest_frequency(min(rate, RATE))
    analyser, detect = analyser_for(RATE, highest), detector.start() if detector else None
    blocks, measures = list[Array](), []
    for samples in _resampled(decoded, rate):
        if len(blocks) * BLOCK >= MOST_HOURS * 3600 * FRAMES_A_SECOND:
            raise DataError(f"it lasts over {MOST_HOURS} hours, the limit. Divide it into files")
        count, samples = len(samples) // _HOP, np.pad(samples, (0, max(0, RATE - len(samples))))
        blocks.append(np.log(analyser.power(samples)[:count] + _FLOOR).astype(np.float16))
        own = [*_partials(samples), *([detect(samples, _HOP)] if detect else [])]
        measures.append(np.array([np.resize(each, count) for each in own], np.float16))
        reached(len(blocks) * BLOCK / FRAMES_A_SECOND)
    if not blocks:
        raise DataError("it has no sound. Replace the file")
    return Sound(highest, blocks, *np.concatenate(measures, axis=1))


def _resampled(decoded: Iterable[Array], rate: int) -> Iterator[Array]:
    """Yield blocks of `BLOCK` frames at our rate, and then the rest."""
    import soxr

    stream, size = soxr.ResampleStream(rate, RATE, 1, quality="MQ"), BLOCK * _HOP
    waiting = nothing = np.zeros(0, np.float32)
    for block in decoded:
        waiting = np.append(waiting, block if rate == RATE else stream.resample_chunk(block))
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    waiting = np.append(waiting, stream.resample_chunk(nothing, last=True))
    yield from (waiting[at : at + size] for at in range(0, len(waiting) - _HOP + 1, size))


@cache
def _long_windows() -> Spectrogram:
    framing = Framing(_WINDOW, _STEP * _HOP, _WINDOW // 2)
    bins = np.eye(_WINDOW // 2 + 1)[_BINS[0] - _REACH : _BINS[-1] + _REACH + 1]
    return Spectrogram(framing, window_weights("hann", _WINDOW), bins, reflect=False)


@cache
def _combs() -> Array:
    """Return the fine structure of a voice's low harmonics at each pitch, as unit vectors."""
    hertz = _BINS * RATE / _WINDOW
    combs = np.cos(2 * np.pi * hertz / _PITCHES[:, None]) * (hertz < _HIGHEST_HARMONIC)
    return np.asarray(combs / np.linalg.norm(combs, axis=1, keepdims=True), np.float32)


def _partials(samples: Array) -> tuple[Array, Array]:
    """Return each frame's `voicing` and `steadiness`, from the fine structure of its spectrum."""
    roots = np.sqrt(_long_windows()(samples))
    around = sum(roots[:, at : at + len(_BINS)] for at in range(2 * _REACH + 1))
    fine = roots[:, _REACH:-_REACH] - around / (2 * _REACH + 1)
    fine /= np.sqrt(np.einsum("ij,ij->i", fine, fine) + _FLOOR)[:, None]
    voicing = np.einsum("ij,kj->ik", fine, _combs()).max(axis=1)
    steadiness = np.pad(np.einsum("ij,ij->i", fine[_LAG:], fine[:-_LAG]), _LAG // 2, "edge")
    return voicing.repeat(_STEP)[_STEP // 2 :], steadiness.repeat(_STEP)[_STEP // 2 :]
