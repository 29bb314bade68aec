"""Clips' spectrograms, each at its own rate, and the CSV files that they are exchanged in."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._exchange.deepspeech import text_bytes
from voxmill._storage.reading import look_up
from voxmill._storage.text_files import read_text
from voxmill._storage.writing import write_atomically
from voxmill.compat._core import AUDIO, Pipeline, decode_file

_FEATURE = "spectrogram"


class Spectrograms:
    """The maker of clips' log spectrograms, for one step, window and max_freq.

    A CSV file is far slower to read than a spectrogram is to compute, and says nothing of what made
    it. So one is read only if its audio is gone.
    """

    def __init__(self, step: float, window: float, max_freq: float) -> None:
        if not 0 < step <= window:
            raise UsageError(f"step is {step}, but must be above 0 and at most window ({window}).")
        self.settings = step, window, max_freq
        self.width = int(0.001 * window * max_freq) + 1
        self._by_rate: dict[int, Pipeline] = {}
        self._warned = False
        self._saved: dict[str, tuple[int, int]] = {}  # each clip's mtime and size when it was saved

    def of(self, path: str, *, exact: bool = False, save: bool = False) -> Array:
        """Return the feature, in float32 unless it is to be `exact`."""
        with _naming_in_errors(path):
            if self._has_only_csv(path):
                return self._read_csv(csv_path(path))
            facts = look_up(Path(), AUDIO, path)[1]
            samples, rate = decode_file(path)
            stamp = facts.st_mtime_ns, facts.st_size
            if save and self._saved.get(path) == stamp and csv_path(path).exists():
                save = False
            values = self._at_rate(rate).spectrogram(_FEATURE, samples, in_float64=exact or save)
            if save:
                _save(csv_path(path), text_bytes(values))
                self._saved[path] = stamp
            return values

    def frames(self, path: str) -> int:
        """Count a clip's frames, which must be at least one."""
        with _naming_in_errors(path):
            if self._has_only_csv(path):
                return len(self._read_csv(csv_path(path)))
            samples, rate = decode_file(path)
            pipeline = self._at_rate(rate)
            (bins,) = pipeline.frame_shape(_FEATURE)
            if bins != self.width:
                raise DataError(f"at {rate:,} Hz it has {bins} bins, not {self.width}. Resample it")
            return pipeline.framing(_FEATURE).require(len(samples))

    def _has_only_csv(self, path: str) -> bool:
        return not Path(path).exists() and csv_path(path).is_file()

    def _read_csv(self, file: Path) -> Array:
        text = read_text(file)
        values = np.empty((0, 0))
        if any(line.partition("#")[0].strip() for line in text.splitlines()):  # or NumPy warns
            with suppress(ValueError):
                values = np.loadtxt(io.StringIO(text), ndmin=2)
        if values.shape[1] != self.width or not len(values) or not np.isfinite(values).all():
            raise DataError(
                f"the audio is missing, and {file} does not hold {self.width} numbers in each "
                "line. Restore the audio"
            )
        if not self._warned:
            self._warned = True
            logging.getLogger("voxmill").warning(
                f"Some audio is missing, so saved features such as {file} are used. Nothing shows "
                "whether they were made with this step and window."
            )
        return values

    def _at_rate(self, rate: int) -> Pipeline:
        if rate not in self._by_rate:
            step, window, max_freq = self.settings
            if max_freq > rate / 2:
                raise DataError(
                    f"max_freq is {max_freq}, above half of its rate of {rate} Hz. Lower it"
                )
            table = {"hop": f"{step}ms", "fft": f"{window}ms", "fmax": max_freq}
            changes = {"audio.rate": rate, f"features.{_FEATURE}": table}
            self._by_rate[rate] = Pipeline("deepspeech", changes)
        return self._by_rate[rate]


def csv_path(audio: str) -> Path:
    """Put `.csv` in place of `.wav`, or after any other ending."""
    return Path(f"{audio.removesuffix('.wav')}.csv")


def is_saved_array(data: bytes) -> bool:
    """Say whether a file is all numbers of 19 digits, as the example and voxmill save them."""
    return not re.sub(rb"-?[0-9]\.[0-9]{18}e[+-][0-9]+(?: |\r?\n)", b"", data)


def _save(file: Path, data: bytes) -> None:
    """Write a CSV file, unless a file that is not a saved feature has its name."""
    before = file.read_bytes() if file.exists() else b""
    if before != data and not is_saved_array(before):
        logging.getLogger("voxmill").warning(
            f"{file} is not a saved feature, and is left as it is."
        )
    elif before != data:
        write_atomically(file, data)


@contextmanager
def _naming_in_errors(path: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{error}." if path in str(error) else f"{path}: {error}.") from None
