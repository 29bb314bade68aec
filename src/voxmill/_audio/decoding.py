"""From a file, or a segment of one, to the one channel of floats that features are made from."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from voxmill._audio.streams import MOST_CHANNELS, Stream, open_stream
from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError, UsageError
from voxmill._base.settings import RATES, Positive, Rate, SampleCount, Step, Table
from voxmill._storage.reading import release_pages
from voxmill.dsp._effects import loud_span, set_loudness
from voxmill.dsp._resample import MOST_SAMPLES, resample

# A few kilobytes can hold days of silence. So any file may give ten minutes, and a longer utterance
# needs a file in proportion. Values are the samples of all channels.
_ANY_FILES_SECONDS = 600
_ANY_FILES_VALUES = 600 * 48_000
_BYTES_A_SECOND = 500
_VALUES_A_BYTE = 48
_LOUDEST = 100  # float files may pass full scale, but not by 40 dB
OVERSHOOT = 0.5  # seconds by which a segment may pass its recording's end, as in Kaldi
_ROUNDING = 0.011  # seconds by which lengths differ, if times are rounded to hundredths
# Unrelated channels have a sum that is louder than any of them. One with under this share of the
# loudest's power comes of opposite phase: for two of one level, a correlation below -0.875.
_CANCELLED = 0.25
_LEAST_BLOCK = 2**18  # samples, which show whether channels cancel


def decode(
    data: Bytes, name: str, channel: int | None = None, *, trusted: bool = False
) -> tuple[Array, int]:
    """Return a file's samples and rate, from one channel or their mean. Errors call it `name`.

    Channels that cancel give the loudest of them. A `trusted` file may expand to any degree.
    """
    with _naming(name):
        stream = open_stream(data)
    most = MOST_SAMPLES if trusted else _most_samples(stream, data)
    if stream.stated_length and stream.stated_length > most:
        reason = _too_long(stream.stated_length, stream, data)
        raise DataError(f"{name} cannot be used: by its header, {reason}")
    downmix = _Downmix()
    previous = bytearray()  # grows in place, so that the samples are never held twice
    latest = np.empty(0, np.float32)  # and a file's only block is not copied
    count = 0
    with _naming(name):
        for block in stream.blocks:
            count += len(block)
            if count > most:
                raise DataError(_too_long(count, stream, data))
            own = _channel_of(block, channel)
            own = own if stream.is_scaled else _as_floats(own)
            previous += latest.data
            latest = np.ascontiguousarray(own if own.ndim == 1 else downmix.mean(own))
        if not count:
            raise DataError("there are no samples")
    if (loudest := downmix.loudest_if_cancelled()) is not None:
        del previous, latest
        return decode(data, name, loudest, trusted=trusted)
    if previous:
        previous += latest.data
        return np.frombuffer(previous, np.float32), stream.rate
    return latest, stream.rate


def decode_in_blocks(data: Bytes, name: str, channel: int | None) -> tuple[Iterator[Array], int]:
    """Return a file of any length as blocks of one channel or their mean, and its rate."""
    with _naming(name):
        stream = open_stream(data)

    def blocks() -> Iterator[Array]:
        waiting: list[Array] = []
        count = 0
        with _naming(name):
            for block in stream.blocks:
                waiting.append(_channel_of(block, channel))
                if (count := count + len(block)) >= _LEAST_BLOCK:
                    yield _to_mono(np.concatenate(waiting))
                    waiting, count = [], 0
                    release_pages(data)
            if count:
                yield _to_mono(np.concatenate(waiting))

    return blocks(), stream.rate


class Recording:
    """A long file from which segments are cut.

    If they come in order of their starts it is decoded once, keeping nothing before the latest.
    """

    def __init__(self, data: Bytes, name: str) -> None:
        self._data, self._name = data, name
        self._stream: Stream | None = None
        self.channels = 0  # until a segment has been cut
        self._fault: DataError | None = None
        self._kept: list[Array] = []
        self._first = self._last = 0  # the range of samples in `_kept`

    def cut(self, start: float, end: float | None, channel: int | None) -> tuple[Array, int]:
        """Return the samples between two times, or from one to the end, and their rate."""
        with _naming(self._name):
            if self._stream is None or round(start * self._stream.rate) < self._first:
                self._stream = self._guarded(open_stream, self._data)
                self._kept = []
                self._first = self._last = 0
        rate, self.channels = self._stream.rate, self._stream.channels
        most = _most_samples(self._stream, self._data)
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
        # A file that is already the segment may still be listed with the times in its source.
        is_whole = end is not None and abs(last - first - self._last) < _ROUNDING * rate
        if is_whole and last > self._last + _ROUNDING * rate:
            return self.cut(0, None, channel)
        if first >= self._last or (end is not None and last > self._last + OVERSHOOT * rate):
            until = "" if end is None else f" to {end:g} s"
            raise DataError(
                f"its segment from {start:g} s{until} is past "
                f"the end of {self._name}, which lasts {self._last / rate:g} s. Check the times"
            )
        parts = []
        at = self._first
        for block in self._kept:
            parts.append(block[max(0, first - at) : max(0, last - at)])
            at += len(block)
        with _naming(self._name):
            return _to_mono(_channel_of(np.concatenate(parts), channel)), rate

    def _advance(self, stream: Stream, first: int, last: int) -> None:
        """Decode as far as sample `last`, and drop the blocks before `first`."""
        while True:
            while self._kept and self._first + len(self._kept[0]) <= first:
                self._first += len(self._kept.pop(0))
            if self._last >= last or (block := self._guarded(next, stream.blocks, None)) is None:
                return
            self._kept.append(block)
            self._last += len(block)

    def _guarded(self, work: Any, *arguments: Any) -> Any:
        """Call the decoder. Once it has failed, every later call fails in the same way."""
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
    return _to_mono(audio)


def channels_cancel(stream: Stream, samples: int) -> bool:
    """Say whether the channels of a stream cancel, in about so many of its first samples."""
    downmix = _Downmix()
    for block in stream.blocks:
        downmix.mean(_as_floats(block[:samples]))
        if (samples := samples - len(block)) <= 0:
            break
    return downmix.loudest_if_cancelled() is not None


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


def _to_mono(samples: Array) -> Array:
    """Return the mean of the channels of shape (n, channels), or the loudest if they cancel."""
    audio = _as_floats(samples)
    if audio.ndim == 1:
        return audio
    downmix = _Downmix()
    mean = downmix.mean(audio)
    loudest = downmix.loudest_if_cancelled()
    return mean if loudest is None else _channel_of(audio, loudest)


class _Downmix:
    """The mean of an utterance's channels, made a block at a time, which notices if they cancel."""

    def __init__(self) -> None:
        self._count = 0
        self._moments: Array = np.zeros(1)  # (sum, sum of squares) of each channel and the mean

    def mean(self, block: Array) -> Array:
        """Average the next block, of shape (n, channels)."""
        if block.shape[1] == 1:
            return block[:, 0]
        # For stereo this is `block.mean(axis=1)` to the bit, and far faster.
        mean: Array = (0 + block[:, 0] + block[:, 1]) / 2 if block.shape[1] == 2 else block.mean(1)
        self._count += len(block)
        self._moments = self._moments + [
            (each.sum(dtype=np.float64), np.einsum("i,i", each, each, dtype=np.float64))
            for each in (*block.T, mean)
        ]
        return mean

    def loudest_if_cancelled(self) -> int | None:
        """Return the loudest channel, if the mean so far is much quieter than it."""
        if not self._count:
            return None
        sums, squares = self._moments.T
        *powers, mixed = np.maximum(squares - sums**2 / self._count, 0)  # without any DC offset
        cancels = mixed * len(powers) ** 2 < _CANCELLED * max(powers)
        return int(np.argmax(powers)) if cancels else None


def _as_floats(audio: Array) -> Array:
    """Return float32 samples. Floats are checked, and integers scaled by their type's range."""
    if audio.size == 0:
        raise DataError("there are no samples")
    if audio.dtype.kind == "f":
        peak = max(audio.max(), -audio.min())
        if not np.isfinite(peak):
            raise DataError("some samples are NaN or infinite")
        if peak > _LOUDEST:
            raise DataError(f"samples reach {peak:g}, where full scale is 1")
        return audio.astype(np.float32, copy=False)
    full_scale = 2.0 ** (8 * audio.itemsize - 1)
    scaled: Array = np.multiply(audio, np.float32(1 / full_scale), dtype=np.float32)
    return scaled - 1 if audio.dtype.kind == "u" else scaled


def _channel_of(block: Array, channel: int | None) -> Array:
    channels = 1 if block.ndim == 1 else block.shape[1]
    if channel is not None and channel >= channels:
        advice = "Check the row's channel, or audio.channel"
        raise DataError(f"channel {channel} (from 0) is wanted, and it has {channels}. {advice}")
    return block if channel is None or block.ndim == 1 else np.ascontiguousarray(block[:, channel])


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Put the file's name before a decoder's reason, and advice after it if it has none."""
    try:
        yield
    except DataError as error:
        advice = "" if ". " in str(error) else ". Replace the file"
        raise DataError(f"{name} cannot be decoded: {error}{advice}") from None


class Waveform(NamedTuple):
    """A clip's samples as features see them. Counts are of samples at the recipe's rate."""

    samples: Array
    trimmed_start: int  # how many were trimmed from the start, less any silence added there
    untrimmed_length: int  # how many there were before trimming and padding


class AudioSettings(Table, frozen=True, kw_only=True):
    """A recipe's `audio` table: what is done to a clip before any feature is made from it."""

    rate: Rate = 22050
    channel: Annotated[int, Meta(ge=0, lt=MOST_CHANNELS)] | None = None
    gain: Positive = 1.0
    trim: bool = False
    trim_db: Positive = 60.0
    trim_reference: Positive | None = None
    trim_frame: SampleCount = 2048
    trim_hop: Step = 512
    trim_pad_mode: Literal["reflect", "zeros"] = "zeros"
    loudness: Annotated[float, Meta(ge=-60, le=0)] | None = None
    pad_silence: Annotated[int, Meta(ge=0, le=2**20)] = 0  # samples at each end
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
    if audio.pad_silence:
        samples, start = np.pad(samples, audio.pad_silence), start - audio.pad_silence
    if missing := -len(samples) % audio.pad_to_multiple:
        samples = np.pad(samples, (0, missing))
    return Waveform(samples, start, untrimmed_length)
