"""Pitch by the WORLD vocoder's DIO and StoneMask, through pyworld."""

import importlib.machinery
import importlib.util
import sys
import threading
from functools import cache
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import missing_extra

_IMPORTING = threading.Lock()


def world_pitch(samples: Array, *, rate: int, hop: int, fmin: float, fmax: float) -> Array:
    """Return Hz in float64, and 0 where unvoiced. Frame t is centred on sample `t * hop`."""
    world, signal = load_world(), np.array(samples, np.float64)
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
