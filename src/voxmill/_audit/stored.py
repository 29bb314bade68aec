"""What a store's own spectrogram and pitch show, for when there is no audio."""

import numpy as np

from voxmill._audit import signal
from voxmill._audit.numbers import decibels
from voxmill._audit.sources import Source
from voxmill._base.arrays import Array
from voxmill._base.hashing import hash64, random_bits
from voxmill._features.pitch import PitchFeature
from voxmill._features.spectrogram import SpectrogramFeature
from voxmill._features.world import WorldFeature
from voxmill._recipes.recipe import settings_of

_DECIBELS = {"ln": 20 / np.log(10), "log10": 20.0}  # in one unit of the log of an amplitude


def stored_levels(source: Source, row: int) -> tuple[Array, SpectrogramFeature] | None:
    """Return a row's spectrogram in dB, on a scale of its own, with its settings."""
    found = source.feature(SpectrogramFeature)
    if source.store is None or found is None:
        return None
    name, feature = found
    values = source.store[row][name].astype(np.float64) / feature.factor - feature.shift
    if feature.log == "none":
        return decibels(values ** (2 / feature.power)), feature
    return values * (_DECIBELS[feature.log] / feature.power), feature


def stored_pitch(source: Source, row: int) -> Array | None:
    by_pyin, by_world = source.feature(PitchFeature), source.feature(WorldFeature)
    found = by_pyin or by_world
    return None if source.store is None or found is None else source.store[row][found[0]]


def stored_median_pitch(source: Source, row: int) -> float:
    pitch, seconds = stored_pitch(source, row), source.table["seconds"][row].as_py()
    return np.nan if pitch is None else signal.median_pitch(pitch, seconds / len(pitch))


def measure_stored(source: Source, row: int) -> tuple[dict[str, float], Array]:
    """Measure as `signal.measure` does. The sketch is a hash, so only exact copies match."""
    assert source.store is not None
    figures, sketch = dict[str, float](), np.zeros(signal.SKETCH)
    if found := stored_levels(source, row):
        levels, feature = found
        step = feature.hop / settings_of(source.store.recipe).audio.rate
        power = (10 ** (np.minimum(levels, 300) / 10)).mean(axis=1)
        figures, _ = signal.envelope_figures(power, step)
        bits = random_bits(np.arange(signal.SKETCH), hash64(levels)) & np.uint64(1)
        sketch = np.where(bits, 1, -1) / np.sqrt(signal.SKETCH)
    return figures | {"pitch": stored_median_pitch(source, row)}, sketch
