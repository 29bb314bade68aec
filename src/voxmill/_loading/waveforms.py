"""Augmenting waveforms: speed, reverberation, noise and gain, in that order."""

from collections.abc import Iterator, Sequence

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError
from voxmill._features.audio import AudioFeature
from voxmill._features.batching import RowRandom
from voxmill._loading.mix import dataset_of
from voxmill._loading.speeds import Speeds
from voxmill._recipes.augment import AugmentSettings, Range
from voxmill._recipes.recipe import settings_of
from voxmill._store.store import Store, open_store
from voxmill.dsp._effects import add_noise, reverberate, room_response, stretch_of
from voxmill.dsp._resample import resample, resampled_length


class Sounds:
    """The noises or impulse responses of another store, which the setting `key` names."""

    def __init__(self, key: str, source: str | Store) -> None:
        try:
            store = source if isinstance(source, Store) else open_store(source)
        except VoxmillError as error:
            raise (DataError if isinstance(error, DataError) else UsageError)(
                f"augment.{key} is {source!r}, which cannot be opened. {error} If it has moved, "
                f"use Loader(augment={{{key!r}: path}})."
            ) from None
        self._dataset, settings = dataset_of(store), settings_of(store.recipe)
        names = [name for name, each in settings.features.items() if isinstance(each, AudioFeature)]
        if not names or not len(store):
            raise UsageError(
                f"augment.{key} is {source!r}, which holds no audio. Prepare it with "
                "--recipe audio --set features.tokens=none."
            )
        self._name, self.rate, self.identity = names[0], settings.audio.rate, self._dataset.identity

    def pick(self, draws: Array) -> list[Array]:
        """Return one sound for each number from 0 to 1."""
        positions = (draws * len(self._dataset)).astype(np.int64)
        return self._dataset.read(self._name, positions) if len(positions) else []


class Effects:
    """What `augment` does to waveforms. `sounds` has the stores that it names, by their keys."""

    def __init__(
        self, augment: AugmentSettings, rate: int, speeds: Speeds | None, sounds: dict[str, Sounds]
    ) -> None:
        self._augment, self._rate, self._speeds, self._sounds = augment, rate, speeds, sounds

    def __call__(self, clips: Sequence[Array], row_random: RowRandom) -> Iterator[Array]:
        """Yield each clip, augmented. One is used up before the next is made, while in cache."""
        augment, rate = self._augment, self._rate
        sources = np.full(len(clips), rate)
        if self._speeds:
            sources = self._speeds.draw(np.array([len(clip) for clip in clips]), row_random)[0]
        responses, noises = self._responses(row_random), self._noises(row_random)
        gains = 10 ** (_within(augment.gain_db or 0, row_random.uniform("gain", 1)[0]) / 20)
        for at, clip in enumerate(clips):
            samples = resample(clip, int(sources[at]), rate)
            if at in responses:
                samples = reverberate(samples, responses[at])
            if at in noises:
                sound, place, snr_db = noises[at]
                samples = add_noise(samples, self._stretch(sound, len(samples), place), snr_db)
            yield samples * np.float32(gains[at]) if augment.gain_db else samples

    def _responses(self, row_random: RowRandom) -> dict[int, Array]:
        """Return the impulse responses, for the rows that get one."""
        augment, sounds = self._augment, self._sounds.get("reverb")
        chance, choice, seed = row_random.uniform("reverb", 3)
        rows = np.flatnonzero(chance < augment.reverb_probability)
        if sounds:
            responses = [resample(r, sounds.rate, self._rate) for r in sounds.pick(choice[rows])]
        elif augment.rt60:
            times = _within(augment.rt60, choice)
            responses = [room_response(times[r], self._rate, int(seed[r] * 2**53)) for r in rows]
        else:
            return {}
        return dict(zip(rows.tolist(), responses, strict=True))

    def _noises(self, row_random: RowRandom) -> dict[int, tuple[Array, float, float]]:
        """Return a noise, a place in it and a ratio, for the rows that get one."""
        if "noise" not in self._sounds:
            return {}
        chance, choice, place, level = row_random.uniform("noise", 4)
        rows = np.flatnonzero(chance < self._augment.noise_probability)
        ratios = _within(self._augment.snr_db, level[rows])
        noises = zip(self._sounds["noise"].pick(choice[rows]), place[rows], ratios, strict=True)
        return dict(zip(rows.tolist(), noises, strict=True))

    def _stretch(self, sound: Array, length: int, place: float) -> Array:
        """Take so many samples of a noise, resampling no more of it than that needs."""
        rate = self._sounds["noise"].rate
        stretch = stretch_of(sound, resampled_length(length, self._rate, rate), place)
        return resample(stretch, rate, self._rate)[:length]


def _within(ends: Range, draws: Array) -> Array:
    low, high = ends if isinstance(ends, tuple) else (ends, ends)
    return low + (high - low) * draws
