"""From a file, or a stretch of one, to one channel of samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from voxmill._audio.streams import MOST_CHANNELS, RATES, Stream, open_stream
from voxmill._io.arrays import Array, Bytes
from voxmill._io.errors import DataError, UsageError

MOST_SAMPLES = 2**28  # of one utterance: over four hours at 16 kHz, and a gigabyte in memory
_LOUDEST = 100  # float files may pass full scale, but not by 40 dB
_OVERSHOOT = 0.5  # seconds by which a segment may pass its recording's end, as in Kaldi
_SAME = 0.011  # seconds by which lengths differ, if times are rounded to hundredths
_TOO_LONG = (
    f"it has over {MOST_SAMPLES:,} samples, the limit of one utterance. Cut it into segments"
)


def decode(data: Bytes, name: str, channel: int | None = None) -> tuple[Array, int]:
    """Return a file's samples and rate, from one channel or their mean. Errors call it `name`."""
    with _naming(name):
        stream = open_stream(data)
    if (stream.stated or 0) > MOST_SAMPLES:
        raise DataError(f"{name} cannot be used: by its header, {_TOO_LONG}")
    blocks, count = [], 0
    with _naming(name):
        for block in stream.blocks:
            own = _channel_of(block, channel)
            blocks.append(own if stream.in_range and own.ndim == 1 else to_mono_float(own))
            if (count := count + len(block)) > MOST_SAMPLES:
                raise DataError(_TOO_LONG)
        if not count:
            raise DataError("there are no samples")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks), stream.rate


class Recording:
    """Cuts segments out of a long file. If they come in order of their starts it is decoded once,
    and only what is from the latest start on is kept.
    """

    def __init__(self, data: Bytes, name: str) -> None:
        self._data, self._name = data, name
        self._stream: Stream | None = None
        self._fault: DataError | None = None
        self._kept: list[Array] = []
        self._first = self._last = 0  # the samples that are kept

    def cut(self, start: float, end: float | None, channel: int | None) -> tuple[Array, int]:
        """Return the samples between two times, or from one to the end, and their rate."""
        with _naming(self._name):
            if self._stream is None or round(start * self._stream.rate) < self._first:
                self._stream = self._guarded(open_stream, self._data)
                self._kept, self._first, self._last = [], 0, 0
        rate = self._stream.rate
        first = round(start * rate)
        last = first + MOST_SAMPLES + 1 if end is None else round(end * rate)
        if last - first <= MOST_SAMPLES or end is None:
            with _naming(self._name):
                self._advance(self._stream, first, last)
            is_all = end is not None and abs(last - first - self._last) < _SAME * rate
            if is_all and last > self._last + _SAME * rate:  # the times are those in its source
                return self.cut(0, None, channel)
            if first >= self._last or (end is not None and last > self._last + _OVERSHOOT * rate):
                until = "" if end is None else f" to {end:g} s"
                raise DataError(
                    f"its segment from {start:g} s{until} is past "
                    f"the end of {self._name}, which lasts {self._last / rate:g} s. Check the times"
                )
            last = min(last, self._last)
        if last - first > MOST_SAMPLES:
            raise DataError(_TOO_LONG)
        parts, at = [], self._first
        for block in self._kept:
            parts.append(block[max(0, first - at) : max(0, last - at)])
            at += len(block)
        with _naming(self._name):
            return to_mono_float(_channel_of(np.concatenate(parts), channel)), rate

    @property
    def channels(self) -> int:
        """These are known once a segment has been cut."""
        return _channels_in(self._kept[0])

    def _advance(self, stream: Stream, first: int, last: int) -> None:
        while True:
            while self._kept and self._first + len(self._kept[0]) <= first:
                self._first += len(self._kept.pop(0))
            if self._last >= last or (block := self._guarded(next, stream.blocks, None)) is None:
                return
            self._kept.append(block)
            self._last += len(block)

    def _guarded(self, work: Any, *arguments: Any) -> Any:
        """A fault in the file is that of every segment that needs more of it."""
        if self._fault is None:
            try:
                return work(*arguments)
            except DataError as error:
                self._fault = error
        raise DataError(str(self._fault))


def checked_mono(samples: Any, rate: Any) -> Array:
    """Return a caller's samples, of shape (n,) or (n, channels), as one channel of floats."""
    audio = np.asarray(samples)
    if audio.dtype.kind not in "fiu" or audio.ndim not in (1, 2):
        raise UsageError(f"samples is {audio.dtype} of shape {audio.shape}, not (n,) numbers.")
    if audio.dtype.kind != "f" and audio.itemsize > 4:
        raise UsageError("samples is 64-bit integers, whose scale is unknown. Make it int16.")
    if audio.ndim == 2 and audio.shape[1] > MOST_CHANNELS:
        raise UsageError(f"samples has the shape {audio.shape}. Transpose it to (n, channels).")
    if not isinstance(rate, Real) or not RATES[0] <= float(rate) <= RATES[-1]:
        raise UsageError(f"rate is {rate!r}, but must be from {RATES[0]} to {RATES[-1]} Hz.")
    return to_mono_float(audio)


def to_mono_float(samples: Any) -> Array:
    """Scale integers by their type's range, and average the channels of shape (n, channels)."""
    audio = np.asarray(samples)
    if audio.size == 0:
        raise DataError("there are no samples")
    if audio.dtype.kind == "f":
        peak = max(audio.max(), -audio.min())
        if not np.isfinite(peak):
            raise DataError("some samples are NaN or infinite")
        if peak > _LOUDEST:
            raise DataError(f"samples reach {peak:g}, where full scale is 1")
        audio = audio.astype(np.float32, copy=False)
    else:
        full_scale = 2.0 ** (8 * audio.itemsize - 1)
        unsigned = audio.dtype.kind == "u"
        audio = np.multiply(audio, np.float32(1 / full_scale), dtype=np.float32)
        if unsigned:
            audio -= 1
    return audio if audio.ndim == 1 else audio.mean(axis=1)


def _channels_in(block: Array) -> int:
    return 1 if block.ndim == 1 else int(block.shape[1])


def _channel_of(block: Array, channel: int | None) -> Array:
    channels = _channels_in(block)
    if channel is not None and channel >= channels:
        raise DataError(f"channel {channel + 1} is wanted, and it has {channels}")
    return block if channel is None or block.ndim == 1 else np.ascontiguousarray(block[:, channel])


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        advice = "" if "voxmill[av]" in str(error) else ". Replace the file"
        raise DataError(f"{name} cannot be decoded: {error}{advice}") from None
