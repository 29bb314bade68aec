"""FastSpeech 2's tracks: pitch by the WORLD vocoder, and filling gaps and replacing outliers."""

import importlib.machinery
import importlib.util
import sys
import threading
from functools import cache
from typing import Any, Literal

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import missing_extra

_IMPORTING = threading.Lock()

OutlierRule = Literal["keep", "clip", "to_largest"]


def world_pitch(samples: Array, *, rate: int, hop: int, fmin: float, fmax: float) -> Array:
    """Run DIO and StoneMask: float64 Hz, or 0 if unvoiced. Frame t is centred on `t * hop`."""
    world = load_world()
    signal = np.array(samples, np.float64)
    rough, times = world.dio(signal, rate, fmin, fmax, frame_period=1000 * hop / rate)
    refined: Array = world.stonemask(signal, rough, times, rate)
    return refined


@cache
def load_world() -> Any:
    """Import pyworld's compiled module alone: its package needs a setuptools older than 81."""
    name = "pyworld.pyworld"
    with _IMPORTING:
        if name not in sys.modules:
            package = importlib.util.find_spec("pyworld")
            folders = list(package.submodule_search_locations or []) if package else []
            spec = importlib.machinery.PathFinder.find_spec(name, folders)
            if spec is None or spec.loader is None:
                raise missing_extra("pyworld", "pyworld")
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules[name] = module
        return sys.modules[name]


def interpolate_unvoiced(hertz: Array) -> Array:
    """Join the voiced frames by straight lines, and hold the first and the last out to the ends."""
    voiced = np.flatnonzero(hertz > 0)
    if not len(voiced):
        return hertz
    return np.asarray(np.interp(np.arange(len(hertz)), voiced, hertz[voiced]), hertz.dtype)


def replace_outliers(values: Array, rule: OutlierRule) -> Array:
    """Replace the values outside Tukey's fences, 1.5 interquartile ranges beyond a quartile.

    "clip" moves each to the nearer fence, and leaves zeros out of it. "to_largest" is
    TensorFlowTTS's rule: zeros count, and every outlier becomes the largest value that is not one.
    """
    counted = values[values != 0] if rule == "clip" else values
    if rule == "keep" or not len(counted):
        return values
    first, third = np.percentile(counted.astype(np.float64), [25, 75])
    low, high = first - 1.5 * (third - first), third + 1.5 * (third - first)
    if rule == "clip":
        return np.where(values != 0, np.clip(values, low, high), 0).astype(values.dtype)
    exact = values.astype(np.float64)
    inside = (exact > low) & (exact < high)
    return np.where(inside, values, values[inside].max(initial=0))
