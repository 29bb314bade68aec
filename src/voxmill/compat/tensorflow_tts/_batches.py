"""Tacotron 2's batches: made in NumPy, and handed to `tf.data`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import require
from voxmill.compat._core import Recycler, Scaling, guided_attention, pad, pad_matrices

MapFunction = Callable[[dict[str, Any]], dict[str, Any]]

_PADDED = ("input_ids", "mel_gts", "g_attentions")
# A call from tf.data into Python takes about as long as TensorFlow does to pad so many bytes.
_WORTH_A_CALL = 12 * 2**20


class Item(NamedTuple):
    """One utterance's arrays, before padding."""

    name: str
    tokens: Array
    speaker: int
    mel: Array
    mask: Array | None  # (tokens, decoder steps)


@dataclass(frozen=True)
class Collator:
    """The function that pads items into a batch, whose arrays are in the order of `fields`."""

    bins: int
    reduction_factor: int
    width: float
    scaling: Scaling | None  # of mels
    pad_values: tuple[int, float, float]  # of ids, mels and attention
    fixed: tuple[int, int] | None  # the tokens and frames of every batch
    # Apart, so that a mel never takes the larger block that the next attention needs.
    mel_memory: Recycler = field(default_factory=Recycler)
    attention_memory: Recycler = field(default_factory=Recycler)

    def fields(self) -> dict[str, tuple[str, tuple[int | None, ...]]]:
        """Return each field's type, and its shape for one item."""
        tokens, frames = self.fixed or (None, None)
        steps = None if frames is None else frames // self.reduction_factor
        return {
            "utt_ids": ("string", ()),
            "input_ids": ("int32", (tokens,)),
            "input_lengths": ("int32", ()),
            "speaker_ids": ("int32", ()),
            "mel_gts": ("float32", (frames, self.bins)),
            "mel_lengths": ("int32", ()),
            "real_mel_lengths": ("int32", ()),
            "g_attentions": ("float32", (tokens, steps)),
        }

    def __call__(self, items: Sequence[Item]) -> list[Array]:
        names, tokens, speakers, mels, masks = zip(*items, strict=True)
        token_pad, mel_pad, mask_pad = self.pad_values
        lengths, frames = (np.array([*map(len, each)], np.int32) for each in (tokens, mels))
        steps = -(-frames // np.int32(self.reduction_factor))
        padded_frames = steps * np.int32(self.reduction_factor)
        most_tokens, most_frames = self.fixed or (int(lengths.max()), int(padded_frames.max()))
        shape = (most_tokens, most_frames // self.reduction_factor)
        if masks[0] is None:
            attention = self.attention_memory.empty((len(items), *shape), np.float32)
            guided_attention(lengths, steps, attention, width=self.width, pad=mask_pad)
        else:
            widest = (most_tokens, max(mask.shape[1] for mask in masks))
            attention = pad_matrices(
                masks, shape if self.fixed else widest, mask_pad, self.attention_memory
            )
        return [
            np.array([name.encode() for name in names], object),
            pad(tokens, np.int32, most_tokens, token_pad),
            lengths,
            np.array(speakers, np.int32),
            pad(mels, np.float32, most_frames, mel_pad, self.scaling, self.mel_memory),
            padded_frames,
            frames,
            attention,
        ]


@dataclass(frozen=True)
class DatasetBuilder:
    """The items of a dataset, and the two ways in which they become a `tf.data.Dataset`."""

    count: int
    load: Callable[[int], Item]
    collator: Collator
    largest: tuple[int, int]  # the most tokens and frames of any item
    batch_size: int
    drop_remainder: bool
    allow_cache: bool
    is_shuffle: bool
    reshuffle_each_iteration: bool

    def dataset(self, map_fn: MapFunction | None) -> Any:
        """Pad whole batches in Python, unless tf.data would do it sooner or `map_fn` needs that.

        A user's function must see items without padding. Cached items stay in TensorFlow, so that
        later epochs never enter Python, unless batches are large enough to repay the call.
        """
        tf = require("tensorflow", "tensorflow")
        positions = tf.data.Dataset.range(self.count)
        if map_fn is None and not (self.allow_cache and self._batch_bytes() < _WORTH_A_CALL):
            load = cache(self.load) if self.allow_cache else self.load
            chosen = self._shuffled(positions).batch(self.batch_size, self.drop_remainder)
            batches = _made_in_python(
                chosen, lambda rows: self.collator([*map(load, rows.tolist())]), self.collator
            )
        else:
            batches = self._padded_by_tensorflow(self._items(positions), map_fn)
        options = tf.data.Options()
        options.autotune.enabled = False  # nothing is left to tune, and it times every step
        return batches.prefetch(2).with_options(options)

    def _batch_bytes(self) -> int:
        tokens, frames = self.largest
        values = frames * self.collator.bins + tokens * frames // self.collator.reduction_factor
        return 4 * self.batch_size * values

    def _shuffled(self, items: Any) -> Any:
        if not (self.is_shuffle and self.count):
            return items
        return items.shuffle(self.count, None, self.reshuffle_each_iteration)

    def _items(self, positions: Any) -> Any:
        """Return the items, unpadded. Only cached ones are shuffled after they are loaded."""
        order = positions if self.allow_cache else self._shuffled(positions)
        unpadded = replace(self.collator, fixed=None)

        def item(position: Array) -> list[Any]:
            return [values[0] for values in unpadded([self.load(int(position))])]

        items = _made_in_python(order, item, unpadded)
        return self._shuffled(items.cache()) if self.allow_cache else items

    def _padded_by_tensorflow(self, items: Any, map_fn: MapFunction | None) -> Any:
        tf = require("tensorflow", "tensorflow")
        items = items if map_fn is None else items.map(map_fn)
        shapes = tf.nest.map_structure(lambda spec: spec.shape, items.element_spec)
        pads = tf.nest.map_structure(lambda spec: tf.zeros((), spec.dtype), items.element_spec)
        for key, value in zip(_PADDED, self.collator.pad_values, strict=True):
            if isinstance(pads, dict) and key in pads:
                pads[key] = tf.cast(value, pads[key].dtype)
                fixed = self.collator.fields()[key][1]
                if shapes[key].rank == len(fixed):
                    pairs = zip(shapes[key], fixed, strict=True)
                    shapes[key] = [own or size for own, size in pairs]
        return items.padded_batch(self.batch_size, shapes, pads, self.drop_remainder)


def _made_in_python(positions: Any, make: Callable[[Array], list[Any]], collator: Collator) -> Any:
    """Map a dataset of positions to items, or one of lists of positions to batches."""
    tf = require("tensorflow", "tensorflow")
    fields = collator.fields()

    def call(chosen: Any) -> dict[str, Any]:
        values = tf.numpy_function(make, [chosen], [tf.as_dtype(t) for t, _ in fields.values()])
        for value, (_, shape) in zip(values, fields.values(), strict=True):
            value.set_shape((*chosen.shape, *shape))
        return dict(zip(fields, values, strict=True))

    return positions.map(call, num_parallel_calls=2)
