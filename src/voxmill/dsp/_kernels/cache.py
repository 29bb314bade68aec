"""Where compiled kernels are kept.

Numba keeps one index for each function, of files that it numbers. Two processes that compile at
once, for other types or processors, can take one number, and later runs then load the wrong code.
Nor does it notice a change to a helper in another file. Here a file's name says all that it was
compiled from and for, so whoever writes it writes the same thing.
"""

import logging
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from voxmill._base.hashing import fingerprint

_HERE = Path(__file__).parent
_FILES = [*_HERE.glob("[a-z]*.py"), _HERE.parent / "_pyin_model.py"]  # kernels inline its constants
_SOURCES = fingerprint([path.read_bytes() for path in sorted(_FILES) if path.is_file()])


def keep_by_name(dispatcher: Any) -> None:
    """Give a dispatcher these files for Numba's own, unless Numba keeps its cache another way."""
    with suppress(AttributeError, TypeError):
        name = f"{dispatcher.__module__.rpartition('.')[2]}.{dispatcher.__name__}"
        files = _NamedFiles(Path(dispatcher.stats.cache_path), name)
        if type(dispatcher._cache._cache_file) is type(files._entry(None)):
            dispatcher._cache._cache_file = files


@cache
def explain_pause() -> None:
    """Say, once, that a kernel is not in the cache."""
    logging.getLogger("voxmill").info(
        "Compiling kernels for this processor. This takes some seconds, the first time."
    )


class _NamedFiles:
    """One kernel's compiled files, which take the place of Numba's index."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged file can raise anything, and is then made again
            if (compiled := self._entry(key).load(key)) is not None:
                return compiled
        explain_pause()
        return None

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # the kernel runs all the same
            self.flush(keep=f"{self._name}-{_SOURCES}-")
            entry = self._entry(key)
            entry.flush()  # or a damaged index would be read
            entry.save(key, data)

    def flush(self, keep: str | tuple[()] = ()) -> None:
        for path in self._folder.glob(f"{self._name}-*.nb[ic]"):
            if not path.name.startswith(keep):
                with suppress(OSError):
                    path.unlink()

    def _entry(self, key: Any) -> Any:
        target = fingerprint([repr(key), numba.__version__, sys.implementation.cache_tag])
        return caching.IndexDataCacheFile(
            str(self._folder), f"{self._name}-{_SOURCES}-{target}", _SOURCES
        )
