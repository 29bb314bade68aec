"""What is made of an utterance: its labels, by the one shared map, and its spectrogram.

The example's metric imports its own `LabelUtil`, and its main program may import either. So a map
that is loaded into one of the two shared objects serves both.
"""

import io
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._exchange.deepspeech import BI_GRAPHEME_MAP, text_bytes
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import look_up
from voxmill._storage.text_files import read_text
from voxmill._storage.writing import Output, write_atomically
from voxmill._text import deepspeech
from voxmill._text.deepspeech import GRAPHEMES, LabelEncoder, cut_into_pairs
from voxmill.compat._core import AUDIO, Pipeline, decode_file

_FEATURE = "spectrogram"
_log = logging.getLogger("voxmill")


class LabelUtil:
    """A map between symbols and ids. It is English until another is loaded."""

    def __init__(self) -> None:
        self._use(GRAPHEMES)

    @staticmethod
    @cache
    def getInstance() -> "LabelUtil":
        """Return the map that the generator and the iterators use."""
        return LabelUtil()

    def load_unicode_set(self, path: PathLike, *, unknown_pairs_as_letters: bool = False) -> None:
        self._use(deepspeech.read_label_map(path), unknown_pairs_as_letters)
        if self is LabelUtil.getInstance() and (theirs := _examples_own()) is not None:
            theirs.byIndex, theirs.byChar = self.byIndex, self.byChar
            theirs.count, theirs.unicodeFilePath = self.get_count(), path

    def _use(self, symbols: Sequence[str], as_letters: bool = False) -> None:
        self._encoder = LabelEncoder(symbols, unknown="letters" if as_letters else "reject")
        self.byIndex = {n: s for n, s in enumerate(symbols) if s not in self._encoder.marks}
        self.byChar = {symbol: number for number, symbol in self.byIndex.items()}

    def get_count(self) -> int:
        """Count the labels. A network has one more output, for the blank."""
        return len(self.byIndex)

    def get_blank_index(self) -> int:
        return 0

    def get_space_index(self) -> int:
        return self.convert_word_to_num(" ")[0]

    def convert_word_to_num(self, word: str) -> tuple[int, ...]:
        return self.convert_bi_graphemes_to_num(word)

    def convert_bi_graphemes_to_num(self, word: Sequence[str]) -> tuple[int, ...]:
        try:
            return tuple(self._encoder.ids_of([piece for piece in word if piece]))
        except deepspeech.UnknownLabelError as error:
            fix = ", or load it with unknown_pairs_as_letters=True" if error.is_pair else ""
            raise DataError(
                f"In the text {''.join(word)[:60]!r}, {error.args[0]} has no label. Fix the text, "
                f"or load a map that has it{fix}."
            ) from None

    def convert_num_to_word(self, num_list: Iterable[float]) -> str:
        """Return the text that ids spell. Blanks and padding give nothing."""
        return self._encoder.decode(int(number) for number in num_list)


def generate_bi_graphemes_label(label: str) -> list[str]:
    """Cut each word from the left into pieces of two characters. Each space is a piece."""
    return cut_into_pairs(label)


def generate_bi_graphemes_dictionary(label_list: Iterable[str]) -> None:
    """Write the map of these texts' pairs to resources/unicodemap_en_baidu_bi_graphemes.csv."""
    path = Path("resources", BI_GRAPHEME_MAP)
    Output("map of labels").write(
        path, deepspeech.label_map_bytes(deepspeech.with_pairs(GRAPHEMES, label_list))
    )


def labels_of(text: str, is_bi_graphemes: bool) -> tuple[int, ...]:
    """Return a text's ids, by whichever of the two shared maps was loaded last."""
    ours, theirs = LabelUtil.getInstance(), _examples_own()
    if getattr(theirs, "byIndex", ours.byIndex) is not ours.byIndex:
        ours.load_unicode_set(theirs.unicodeFilePath)
    return ours.convert_bi_graphemes_to_num(cut_into_pairs(text) if is_bi_graphemes else text)


def _examples_own() -> Any:
    """Return the example's shared object if the program has imported it, and otherwise None."""
    theirs = getattr(sys.modules.get("label_util"), "LabelUtil", LabelUtil)
    return None if theirs is LabelUtil else theirs.getInstance()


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
            _log.warning(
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
        _log.warning(f"{file} is not a saved feature, and is left as it is.")
    elif before != data:
        write_atomically(file, data)


@contextmanager
def _naming_in_errors(path: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{error}." if path in str(error) else f"{path}: {error}.") from None
