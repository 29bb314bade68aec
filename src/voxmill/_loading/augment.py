"""Augmentation: speed, reverberation, noise and gain, in that order, and then SpecAugment."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, VoxmillError
from voxmill._features.base import RowRandom
from voxmill._features.spectrogram import spectrograms_of
from voxmill._loading.dataset import Dataset
from voxmill._loading.options import Batch, BatchOption
from voxmill._recipes.augment import AugmentSettings, Range
from voxmill._recipes.schema import Settings, changed_augment
from voxmill._store.store import Store, open_store, view_of
from voxmill.dsp._effects import add_noise, reverberate, room_response, take_excerpt
from voxmill.dsp._resample import resample, resampled_length


class Augmentation(BatchOption):
    """A recipe's `augment` table, as the Loader's argument changes it, for the `used` features."""

    def __init__(self, settings: Settings, used: Collection[str], given: Any) -> None:
        self.table = AugmentSettings()
        self._sounds: dict[str, Sounds] = {}
        if given is True or isinstance(given, Mapping):
            items = () if given is True else given.items()
            changes = {str(key).removeprefix("augment."): value for key, value in items}
            stores = {key: value for key, value in changes.items() if isinstance(value, Store)}
            named = {key: repr(stores[key]) for key in self.table.folders if key in stores}
            self.table = changed_augment(settings, changes | named, used)
            for key in self.table.folders:
                if (source := stores.get(key, getattr(self.table, key))) is not None:
                    self._sounds[key] = Sounds(key, source)
        elif given is not False and given is not None:
            raise UsageError(
                f"augment is {given!r}, but must be True, False or settings such as "
                "{'speed': [0.9, 1.0, 1.1]}."
            )
        self.is_on = bool(self.table.effects or self.table.spec_augment)
        self._rate = settings.audio.rate
        self._spectrograms = set(spectrograms_of(settings))

    def state(self) -> dict[str, Any]:
        if not self.is_on:
            return {"augment": None}
        # A store of noises counts by its contents, wherever it is.
        stores = {key: sounds.identity for key, sounds in self._sounds.items()}
        return {"augment": self.table.non_defaults() | stores}

    def finish(self, batch: Batch, row_random: RowRandom) -> None:
        """Apply SpecAugment (Park et al., 2019) to each spectrogram: a time warp, then masks."""
        for name in self._spectrograms.intersection(batch):
            values, lengths = batch[name], batch[f"{name}_lengths"]
            if self.table.time_warp_frames:
                _warp(values, lengths, self.table.time_warp_frames, row_random)
            if self.table.frequency_masks or self.table.time_masks:
                _mask(values, lengths, self.table, row_random)

    def waveforms(
        self, clips: Sequence[Array], speeds: "Speeds | None", row_random: RowRandom
    ) -> Iterator[Array]:
        """Yield each clip, augmented. One is used up before the next is made, while in cache."""
        augment, rate = self.table, self._rate
        sources = np.full(len(clips), rate)
        if speeds:
            sources = speeds.draw(np.array([len(clip) for clip in clips]), row_random)[0]
        responses, noises = self._responses(row_random), self._noises(row_random)
        gains = 10 ** (_within(augment.gain_db or 0, row_random.uniform("gain", 1)[0]) / 20)
        for at, clip in enumerate(clips):
            samples = resample(clip, int(sources[at]), rate)
            if at in responses:
                samples = reverberate(samples, responses[at])
            if at in noises:
                sound, place, snr_db = noises[at]
                own_rate, length = self._sounds["noise"].rate, len(samples)
                # Only as much of a noise is resampled as the clip needs.
                noise = take_excerpt(sound, resampled_length(length, rate, own_rate), place)
                samples = add_noise(samples, resample(noise, own_rate, rate)[:length], snr_db)
            yield samples * np.float32(gains[at]) if augment.gain_db else samples

    def _responses(self, row_random: RowRandom) -> dict[int, Array]:
        """Return the impulse responses, for the rows that get one."""
        augment, sounds = self.table, self._sounds.get("reverb")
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
        rows = np.flatnonzero(chance < self.table.noise_probability)
        ratios = _within(self.table.snr_db, level[rows])
        noises = zip(self._sounds["noise"].pick(choice[rows]), place[rows], ratios, strict=True)
        return dict(zip(rows.tolist(), noises, strict=True))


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
        self._dataset = Dataset([view_of(store)])
        names = self._dataset.settings.counting("samples")
        if not names or not len(store):
            raise UsageError(
                f"augment.{key} is {source!r}, which holds no audio. Prepare it with "
                "--recipe audio --set features.tokens=none."
            )
        self._name, self.rate = names[0], self._dataset.settings.audio.rate
        self.identity = self._dataset.identity

    def pick(self, draws: Array) -> list[Array]:
        """Return one sound for each number from 0 to 1."""
        positions = (draws * len(self._dataset)).astype(np.int64)
        return self._dataset.read(self._name, positions) if len(positions) else []


@dataclass(frozen=True)
class Speeds:
    """Speed perturbation: audio is resampled to `rate` as if it were at one of `sources`.

    A clip keeps its own speed if the one drawn would take it outside `least` to `most` samples.
    """

    rate: int
    sources: tuple[int, ...]
    least: int
    most: int

    def draw(self, samples: Array, row_random: RowRandom) -> tuple[Array, Array]:
        """Return the source rate and the new length of clips that have so many samples."""
        choices = (row_random.uniform("speed", 1)[0] * len(self.sources)).astype(np.int64)
        sources = np.array(self.sources, np.int64)[choices]
        lengths = resampled_length(samples.astype(np.int64), sources, self.rate)
        fits = (self.least <= lengths) & (lengths <= self.most)
        return np.where(fits, sources, self.rate), np.where(fits, lengths, samples)

    def longest(self, samples: Array) -> Array:
        """Return lengths that no draw exceeds."""
        slowest = min(self.rate, *self.sources)
        lengths = resampled_length(samples.astype(np.int64), slowest, self.rate)
        return np.asarray(np.minimum(lengths, self.most))


def _within(ends: Range, draws: Array) -> Array:
    """Spread numbers from 0 to 1 over a range."""
    low, high = ends if isinstance(ends, tuple) else (ends, ends)
    return low + (high - low) * draws


def _mask(batch: Array, lengths: Array, augment: AugmentSettings, row_random: RowRandom) -> None:
    """Fill bands and stretches of a batch of (rows, frames, bins), within each row's length."""
    bins = np.full(len(batch), batch.shape[2])
    widest = np.minimum(augment.frequency_mask_bins, bins)
    bands = _intervals(row_random, "frequency masks", augment.frequency_masks, widest, bins)
    longest = np.minimum(augment.time_mask_frames, np.floor(augment.time_mask_share * lengths))
    stretches = _intervals(row_random, "time masks", augment.time_masks, longest, lengths)
    for at, length in enumerate(lengths.tolist()):
        values = batch[at, :length]
        fill = values.mean() if augment.mask_value is None else augment.mask_value
        for low, high in bands[at]:
            values[:, low:high] = fill
        for start, end in stretches[at]:
            values[start:end] = fill


def _warp(batch: Array, lengths: Array, most: int, row_random: RowRandom) -> None:
    """Move one frame of each row by up to `most`, and stretch both sides of it to fit."""
    draws = zip(batch, lengths.tolist(), *row_random.uniform("time warp", 2), strict=True)
    for padded, length, place, push in draws:
        if (room := length - 2 * most - 2) < 1:
            continue
        frame = most + 1 + int(place * room)
        moved = frame - most + int(push * (2 * most + 1))
        last = length - 1
        sources = np.interp(np.arange(length), [0, moved, last], [0, frame, last])
        before = sources.astype(np.int64)
        low, high = padded[before], padded[np.minimum(before + 1, last)]
        padded[:length] = low + (high - low) * (sources - before).astype(batch.dtype)[:, None]


def _intervals(
    row_random: RowRandom, purpose: str, count: int, widest: Array, room: Array
) -> list[list[list[int]]]:
    """Draw for each row `count` intervals within its room, of any width from 0 to its widest."""
    draws = row_random.uniform(purpose, 2 * count)
    widths = (draws[0::2] * (widest + 1)).astype(np.int64)
    starts = (draws[1::2] * (room - widths + 1)).astype(np.int64)
    return list(np.stack([starts, starts + widths]).T.tolist())
