"""Making an audio feature's samples again at each read, from its clips' files."""

import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from voxmill._audio.containers import read_plain_wav
from voxmill._audio.decoding import AudioSettings
from voxmill._audio.lossless import samples_in
from voxmill._base.arrays import Array, Bytes, Spans, spans_of
from voxmill._base.errors import DataError
from voxmill._features.audio import AudioFeature
from voxmill._features.encodings import FULL_SCALE
from voxmill._recipes.recipe import settings_of
from voxmill._store.later_releases import remaker_of
from voxmill.dsp._padding import Recycler

if TYPE_CHECKING:
    from voxmill._store.snapshot import Snapshot

_STEP = np.float32(1 / FULL_SCALE)


class ClipDecoder:
    """What does to a feature's clips all that `prepare` did. Threads may share it.

    A stored row is a clip's file, or plain samples if it has just their size.
    """

    def __init__(self, snapshot: "Snapshot", name: str) -> None:
        self._snapshot: Snapshot = weakref.proxy(snapshot)  # whose pin must end with its last use
        self._tables, self._name = snapshot.tables, name
        self._memory = Recycler()

    def lengths(self, rows: Array) -> list[int]:
        return list(self._tables.numbers(f"{self._name}_length", rows).tolist())

    def decode(self, rows: Array, stored: Sequence[Array]) -> list[Array]:
        """Return the values of stored rows, read-only."""
        return self._as_floats(self._samples(rows, stored))

    def spans(self, rows: Array, stored: Sequence[Array], needed: Array) -> Spans:
        """Return spans of which only the `needed` steps may be read, and so are converted."""
        whole = zip(self._samples(rows, stored), needed.tolist(), strict=True)
        parts = spans_of(self._as_floats([samples[first:end] for samples, (first, end) in whole]))
        skipped = 4 * needed[:, 0]
        return Spans(parts.addresses - skipped, parts.sizes + skipped, parts.owner)

    def remade(self, audio: tuple[Array, int], length: int) -> Array:
        """Return the feature's values, given a clip's samples and rate."""
        values = self._remake(*audio)
        if len(values) != length:
            raise DataError(
                f"it now gives {len(values):,} samples, where prepare counted {length:,}, so a "
                "decoder or the resampler here differs from the one there. Install the same "
                "soundfile, av and soxr in both places, or prepare the store with "
                f"features.{self._name}.stored_as=plain"
            )
        values.flags.writeable = False
        return values

    def failure(self, row: int, reason: object) -> DataError:
        (utterance,) = self._tables.ids(np.array([row]))
        return DataError(
            f"Cannot read the {self._name} of {utterance!r} in {self._tables.folder}: {reason}."
        )

    def _samples(self, rows: Array, stored: Sequence[Array]) -> list[Array]:
        """Return each row's floats, or its 16-bit samples in place if they need only scaling."""
        found = []
        for row, data, length in zip(rows.tolist(), stored, self.lengths(rows), strict=True):
            if len(data) == 4 * length:
                found.append(data.view(np.float32))
                continue
            try:
                found.append(self._from_file(data.data, length))
            except DataError as error:
                raise self.failure(row, error) from None
        return found

    def _from_file(self, data: Bytes, length: int) -> Array:
        wav = read_plain_wav(data) if self._unchanged_rate else None
        if wav and (len(wav[0]), wav[1]) == (length, self._unchanged_rate):
            return wav[0]
        return self.remade(samples_in(data, "its file", self._audio.channel), length)

    def _as_floats(self, rows: list[Array]) -> list[Array]:
        """Scale 16-bit rows into memory that is used again, and align floats that follow a file."""
        copied = [each.itemsize == 2 or not each.flags.aligned for each in rows]
        total = sum(len(each) for each, is_copied in zip(rows, copied, strict=True) if is_copied)
        free, values = self._memory.empty((total,), np.float32), []
        for samples, is_copied in zip(rows, copied, strict=True):
            own = samples
            if is_copied:
                own, free = free[: len(samples)], free[len(samples) :]
                own[:] = samples
                if samples.itemsize == 2:
                    own *= _STEP
            own.flags.writeable = False
            values.append(own)
        return values

    @cached_property
    def _remake(self) -> Callable[[Array, int], Array]:
        entry = self._tables.manifest.features[self._name]
        return remaker_of(settings_of(self._snapshot.recipe), self._name, entry)

    @cached_property
    def _audio(self) -> AudioSettings:
        return settings_of(self._snapshot.recipe).audio

    @cached_property
    def _unchanged_rate(self) -> int | None:
        """The rate at which a clip's samples are the feature's as they are, if there is one."""
        _ = self._remake  # which refuses if a later release's setting may have changed them
        feature = settings_of(self._snapshot.recipe).known[self._name]
        assert isinstance(feature, AudioFeature)
        is_unchanged = self._audio.description().keys() <= {"rate", "channel"}
        return self._audio.rate if is_unchanged and feature.is_unchanged else None
