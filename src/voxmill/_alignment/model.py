"""The aligner's model, and its file.

A sound has three states, and a gap one. A state's *values* are its mean frame, the probability that
it is visited and its mean stay. They are those of the plain sound, plus a *term* for each thing in
its context, such as its stress or the class of its left neighbour. A context that was seldom seen
adds little, and one never seen nothing, so one model serves ten seconds of speech or an hour.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from voxmill._alignment.cepstra import DIMENSIONS
from voxmill._alignment.sounds import Kind, Script
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill.dsp._hmm import Gaussians, sum_of_terms

VERSION = 1  # raised whenever a model comes to give other alignments
STATES = 3
VISITS, STAYS = DIMENSIONS, DIMENSIONS + 1  # the last two of a state's values
VALUES = DIMENSIONS + 2

_MAGIC = b"voxmill aligner\n"
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Provenance(msgspec.Struct, frozen=True):
    """What a model was learnt with. A store keeps its model while none of this changes."""

    spelled_with: str
    language: str | None
    highest_frequency: int
    seed: int
    sample_seconds: float


@dataclass(frozen=True)
class Layout:
    """Where a script's states are: each one's unit, and its place among that unit's states."""

    units: Array
    places: Array
    is_pause: Array

    @classmethod
    def of(cls, script: Script) -> "Layout":
        counts = np.where(script.is_gap, 1, STATES)
        units = np.arange(len(counts)).repeat(counts)
        places = np.arange(len(units)) - (counts.cumsum() - counts)[units]
        return cls(units, places, script.is_gap[units])

    def rows(self, of_units: Array) -> Array:
        """Turn units' entries in a table into their states' rows. Those below 0 stay so."""
        places = self.places if of_units.ndim == 1 else self.places[:, None]
        return np.asarray(of_units[self.units] * STATES + places)

    @cached_property
    def lasts(self) -> Array:
        """The last state of each unit."""
        return np.asarray(np.bincount(self.units).cumsum() - 1)


def contexts(script: Script, paused: Array) -> Array:
    """Return the keys of each unit's terms, from the commonest to the rarest. A gap's are 0.

    Across a gap that is not `paused`, a sound's neighbour is the next word's sound.
    """
    is_gap, at = script.is_gap, np.arange(len(script.kinds))
    kinds = np.where(is_gap, Kind.EDGE, script.kinds).astype(np.uint64)
    names = np.where(is_gap, np.uint64(1), script.names)
    is_passed = is_gap & ~paused
    is_passed[0] = is_passed[-1] = False
    before, after = np.maximum(at - 1, 0), np.minimum(at + 1, at[-1])
    left, right = before - is_passed[before], after + is_passed[after]
    in_word = (2 * is_gap[before] + is_gap[after]).astype(np.uint64)
    none = np.zeros_like(names)
    own = np.stack([names, kinds, kinds, names, names, none, none, names], axis=1)
    others = [script.variants, kinds[left], kinds[right], names[left], names[right]]
    others += [names[left], names[right], in_word]
    keys = (own * _MIX + np.stack(others, axis=1)) * _MIX + np.arange(len(others), dtype=np.uint64)
    keys |= np.uint64(1 << 63)
    keys[is_gap] = 0
    return np.asarray(keys)


def find(ordered: Array, keys: Array) -> Array:
    """Return where each key is among some that are in order, or -1."""
    if not len(ordered):
        return np.full(keys.shape, -1)
    places = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return np.where(ordered[places] == keys, places, -1)


@dataclass(frozen=True, eq=False)
class Model:
    """A learnt aligner. Its frames are the cepstra times `transform`, which whitens them.

    The plain sounds are one for each `Kind`, for a sound that was never heard, and then one for
    each of `names`. Pauses have a mixture of Gaussians, from the quietest to the loudest.
    """

    provenance: Provenance
    seconds: float  # of the speech that it was learnt from
    transform: Array
    names: Array
    values: Array  # (plain sounds * STATES, VALUES)
    variances: Array
    keys: Array
    terms: Array  # (keys * STATES, VALUES)
    pause_means: Array
    pause_variances: Array
    pause_weights: Array
    overall: Array  # the mean and the variance of all frames
    heard: Array  # the keys of the clips that it was learnt from, in order
    rows: Array  # hashes of those clips' ids and texts, if they are from a corpus
    misfits: Array  # the usual one: of those clips, of new ones, and of new ones with wrong texts

    def plain_rows(self, script: Script, layout: Layout) -> Array:
        """Return each state's row among the plain sounds'."""
        known = find(self.names, script.names)
        return layout.rows(np.where(known < 0, script.kinds, len(Kind) + known))

    def in_context(self, script: Script, layout: Layout, plain: Array, paused: Array) -> Array:
        """Return each state's values."""
        terms = layout.rows(find(self.keys, contexts(script, paused)))
        return sum_of_terms(self.terms, terms, self.values[plain])

    @cached_property
    def plain_gaussians(self) -> Gaussians:
        return Gaussians.of(self.values[:, :DIMENSIONS], self.variances)

    def to_bytes(self) -> bytes:
        """Return the file: a line that names it, and then MessagePack."""
        arrays = {name: getattr(self, name).astype(_dtype(name)).tobytes() for name in _SHAPES}
        file = _File(VERSION, self.provenance, self.seconds, arrays)
        return _MAGIC + msgspec.msgpack.encode(file)


class _File(msgspec.Struct):
    version: int
    provenance: Provenance
    seconds: float
    arrays: dict[str, bytes]


_SHAPES = {
    "transform": (DIMENSIONS, DIMENSIONS),
    "names": (-1,),
    "values": (-1, VALUES),
    "variances": (-1, DIMENSIONS),
    "keys": (-1,),
    "terms": (-1, VALUES),
    "pause_means": (-1, DIMENSIONS),
    "pause_variances": (-1, DIMENSIONS),
    "pause_weights": (-1,),
    "overall": (2, DIMENSIONS),
    "heard": (-1,),
    "rows": (-1,),
    "misfits": (3,),
}


def _dtype(name: str) -> str:
    if name in ("names", "keys", "heard", "rows"):
        return "<u8"
    return "<f2" if name == "terms" else "<f4"


def read_model(data: bytes, name: str) -> Model:
    """Read a model's file, or raise DataError."""
    try:
        if not data.startswith(_MAGIC):
            raise ValueError("it does not start as one does")
        file = msgspec.msgpack.decode(data[len(_MAGIC) :], type=_File)
        if file.version > VERSION:
            raise DataError(f"The aligner {name} is from a later release. Upgrade voxmill.")
        arrays: dict[str, Any] = {}
        for key, shape in _SHAPES.items():
            values = np.frombuffer(file.arrays.get(key, b""), _dtype(key)).reshape(shape)
            arrays[key] = values.astype(np.uint64 if values.dtype.kind == "u" else np.float32)
        model = Model(file.provenance, file.seconds, **arrays)
        _check(model)
    except (msgspec.DecodeError, ValueError) as error:
        raise DataError(
            f"{name} is not an aligner's model, or is damaged ({error}). Use a store's recipe, or "
            "unset the aligner to learn another."
        ) from None
    return model


def _check(model: Model) -> None:
    plain = STATES * (len(Kind) + len(model.names))
    mixture = {len(model.pause_means), len(model.pause_variances), len(model.pause_weights)}
    lengths = len(model.values), len(model.variances), len(model.terms)
    if lengths != (plain, plain, STATES * len(model.keys)) or len(mixture) > 1 or 0 in mixture:
        raise ValueError("its tables do not fit each other")
    arrays = (getattr(model, field.name) for field in fields(model) if field.name in _SHAPES)
    positive = [model.variances, model.pause_variances, model.pause_weights, model.overall[1]]
    positive += [model.misfits + 1]
    if not all(np.isfinite(each).all() for each in arrays) or min(map(np.min, positive)) <= 0:
        raise ValueError("it has impossible numbers")
