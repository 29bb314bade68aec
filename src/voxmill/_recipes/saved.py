"""A recipe as one file: its TOML, with the files that it names and its store's statistics."""

import base64
import io
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._recipes.schema import Settings
from voxmill._recipes.tree import Tree, table_holding
from voxmill._storage.downloads import local_copy, read_file_or_model
from voxmill._storage.paths import AnyPath

PACKED, STATISTICS = "packed", "statistics"
_LARGEST = 2**30  # bytes, unpacked


@dataclass(frozen=True)
class Statistics:
    """A feature's raw values over a whole store, or one of its speakers, in float64.

    Each figure is a float, or for a spectrogram an array with one value for each bin. `count` is
    the number of frames. Pitch counts voiced frames only; with none, the figures are NaN.
    """

    count: int
    mean: Any
    std: Any
    min: Any
    max: Any


def read_files(settings: Settings) -> dict[str, bytes]:
    """Return the contents of the files that a recipe names, by their settings' keys."""
    contents = {}
    for key, file in settings.files().items():
        if key.startswith("text."):
            contents[key] = read_file_or_model(file, settings.text.model_files)
        else:
            contents[key] = read_file_or_model(file)
    return contents


def as_local_file(data: bytes) -> Path:
    """Return a file with these contents, which is named by their checksum as a store's is."""
    try:
        copy = local_copy(digest(data), partial(io.BytesIO, data))
    except DataError:  # as in a container whose home is read-only
        copy = None
    if copy is None:
        copy = Path(tempfile.mkdtemp(prefix="voxmill-"), digest(data))
        copy.write_bytes(data)
    return copy


def pack(settings: Settings, statistics: Mapping[str, Statistics]) -> Tree:
    """Return a tree that needs nothing outside it."""
    tree = settings.tree()
    packed = {}
    for key, data in read_files(settings).items():
        table, setting = table_holding(tree, key)
        del table[setting]
        packed[key] = base64.b64encode(zlib.compress(data, 9)).decode()
    figures = {
        name: {key: np.asarray(value).tolist() for key, value in vars(found).items()}
        for name, found in statistics.items()
        if found.count
    }
    return tree | {STATISTICS: figures, PACKED: packed}


def unpack_files(packed: Any, path: AnyPath) -> dict[str, str]:
    """Return the settings that name a saved recipe's files."""
    files = {}
    try:
        for key, text in packed.items():
            stream = zlib.decompressobj()
            data = stream.decompress(base64.b64decode(text), _LARGEST)
            if not stream.eof:
                raise ValueError("it is cut short")
            files[key] = str(as_local_file(data))
    except (AttributeError, TypeError, ValueError, zlib.error) as error:
        raise UsageError(f"[{PACKED}] in {path} is damaged ({error}). Save it again.") from None
    return files


def unpack_statistics(tables: Any) -> dict[str, Statistics]:
    """Read a saved recipe's statistics, by their features' names."""

    def figure(value: Any) -> Any:
        return np.array(value, np.float64) if isinstance(value, list) else value + 0

    try:
        return {
            name: Statistics(**{key: figure(value) for key, value in table.items()})
            for name, table in tables.items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"[{STATISTICS}] is damaged ({error}). Save it again.") from None
