"""From a file, or a stretch of one, to one channel of samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from voxmill._audio.channels import Mixer
from voxmill._audio.streams import MOST_CHANNELS, Stream, open_stream
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError
from voxmill._base.settings import RATES
from voxmill.dsp._resample import MOST_SAMPLES

# A few kilobytes can hold days of silence. So an utterance that is longer than any file may give
# needs bytes in proportion. Values are the samples of all channels.
_ANY_FILES_SECONDS, _ANY_FILES_VALUES = 600, 600 * 48_000
_BYTES_A_SECOND, _VALUES_A_BYTE = 500, 48
_LOUDEST = 100  # float files may pass full scale, but not by 40 dB
_OVERSHOOT = 0.5  # seconds by which a segment may pass its recording's end, as in Kaldi
_SAME = 0.011  # seconds by which lengths differ, if times are rounded to hundredths


def decode(
    data: Bytes, name: str, channel: int | None = None, *, trusted: bool = False
) -> tuple[Array, int]:
    """Return a file's samples and rate, from one channel or their mean. Errors call it `name`.

    Channels that cancel give the loudest of them. A `trusted` file may expand to any degree.
    """
    with _naming(name):
        stream = open_stream(data)
    most = MOST_SAMPLES if trusted else _most_samples(stream, data)
    if (stream.stated or 0) > most:
        reason = _too_long(stream.stated or 0, stream, data)
        raise DataError(f"{name} cannot be used: by its header, {reason}")
    mixer, samples, count = Mixer(), _Growing(), 0
    with _naming(name):
        for block in stream.blocks:
            if (count := count + len(block)) > most:
                raise DataError(_too_long(count, stream, data))
            own = _channel_of(block, channel)
            own = own if stream.in_range else _as_floats(own)
            samples.append(own if own.ndim == 1 else mixer.mean(own))
        if not count:
            raise DataError("there are no samples")
    if (survivor := mixer.survivor()) is not None:
        del samples
        return decode(data, name, survivor, trusted=trusted)
    return samples.whole(), stream.rate


class _Growing:
    """Blocks of float32 made one array, without holding them all twice. One block is not copied."""

    def __init__(self) -> None:
        self._earlier, self._latest = bytearray(), np.empty(0, np.float32)

    def append(self, block: Array) -> None:
        self._earlier += self._latest.data
        self._latest = np.ascontiguousarray(block)

    def whole(self) -> Array:
        if not self._earlier:
            return self._latest
        self.append(self._latest[:0])
        return np.frombuffer(self._earlier, np.float32)


def _most_samples(stream: Stream, data: Bytes) -> int:
    """Return the length of the longest utterance that this file may give."""
    seconds = max(_ANY_FILES_SECONDS, len(data) // _BYTES_A_SECOND)
    values = max(_ANY_FILES_VALUES, len(data) * _VALUES_A_BYTE)
    return min(MOST_SAMPLES, seconds * stream.rate, values // stream.channels)


def _too_long(samples: int, stream: Stream, data: Bytes) -> str:
    limit = f"it has over {MOST_SAMPLES:,} samples, the limit of one utterance"
    if samples <= MOST_SAMPLES:
        limit = (
            f"it lasts over {_most_samples(stream, data) / stream.rate:,.0f} s, the limit of one "
            f"utterance from a file of only {len(data):,} bytes"
        )
    return f"{limit}. Cut it into segments"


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
        rate, most = self._stream.rate, _most_samples(self._stream, self._data)
        first = round(start * rate)
        last = first + most + 1 if end is None else round(end * rate)
        length = last - first
        if length <= MOST_SAMPLES or end is None:
            with _naming(self._name):
                self._advance(self._stream, first, min(last, first + most + 1))
            length = min(last, self._last) - first
        if length > most:
            reason = _too_long(length, self._stream, self._data)
            raise DataError(f"{self._name} cannot be used from {start:g} s: {reason}")
        is_all = end is not None and abs(last - first - self._last) < _SAME * rate
        if is_all and last > self._last + _SAME * rate:  # the times are those in its source
            return self.cut(0, None, channel)
        if first >= self._last or (end is not None and last > self._last + _OVERSHOOT * rate):
            until = "" if end is None else f" to {end:g} s"
            raise DataError(
                f"its segment from {start:g} s{until} is past "
                f"the end of {self._name}, which lasts {self._last / rate:g} s. Check the times"
            )
        parts, at = [], self._first
        for block in self._kept:
            parts.append(block[max(0, first - at) : max(0, last - at)])
            at += len(block)
        with _naming(self._name):
            return to_mono_float(_channel_of(np.concatenate(parts), channel)), rate

    @property
    def channels(self) -> int:
        """These are known once a segment has been cut."""
        return self._stream.channels if self._stream else 0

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
    """Return the mean of the channels of shape (n, channels), or the loudest if they cancel."""
    audio, mixer = _as_floats(np.asarray(samples)), Mixer()
    if audio.ndim == 1:
        return audio
    mean = mixer.mean(audio)
    return mean if (survivor := mixer.survivor()) is None else _channel_of(audio, survivor)


def _as_floats(audio: Array) -> Array:
    """Scale integers by their type's range."""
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
    return audio


def _channel_of(block: Array, channel: int | None) -> Array:
    channels = 1 if block.ndim == 1 else block.shape[1]
    if channel is not None and channel >= channels:
        raise DataError(f"channel {channel + 1} is wanted, and it has {channels}")
    return block if channel is None or block.ndim == 1 else np.ascontiguousarray(block[:, channel])


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        advice = "" if "voxmill[av]" in str(error) or ". " in str(error) else ". Replace the file"
        raise DataError(f"{name} cannot be decoded: {error}{advice}") from None
