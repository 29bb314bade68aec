"""Tacotron 2's batches: made in NumPy, and handed to `tf.data`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from voxmill._features.batch_time import Scaling
from voxmill._io.arrays import Array
from voxmill._io.extras import require
from voxmill._loading.padding import Recycler, pad, pad_matrices
from voxmill.dsp._attention import guided_attention

_PADDED = ("input_ids", "mel_gts", "g_attentions")


class Item(NamedTuple):
    name: str
    tokens: Array
    speaker: int
    mel: Array
    mask: Array | None  # (tokens, decoder steps)


@dataclass(frozen=True)
class Batcher:
    bins: int
    reduction_factor: int
    width: float
    scaling: Scaling | None  # of mels
    pad_values: tuple[int, float, float]  # of ids, mels and attention
    fixed: tuple[int, int] | None  # the tokens and frames of every batch
    memory: Recycler = field(default_factory=Recycler)

    def fields(self) -> dict[str, tuple[str, tuple[int | None, ...]]]:
        """Return each field's type, and its shape for one item."""
        tokens, frames = self.fixed or (None, None)
        return {
            "utt_ids": ("string", ()),
            "input_ids": ("int32", (tokens,)),
            "input_lengths": ("int32", ()),
            "speaker_ids": ("int32", ()),
            "mel_gts": ("float32", (frames, self.bins)),
            "mel_lengths": ("int32", ()),
            "real_mel_lengths": ("int32", ()),
            "g_attentions": ("float32", (tokens, frames and frames // self.reduction_factor)),
        }

    def __call__(self, items: Sequence[Item]) -> list[Array]:
        names, tokens, speakers, mels, masks = zip(*items, strict=True)
        token_pad, mel_pad, mask_pad = self.pad_values
        lengths, frames = (np.array([*map(len, each)], np.int32) for each in (tokens, mels))
        steps = -(-frames // np.int32(self.reduction_factor))
        whole = steps * np.int32(self.reduction_factor)
        most_tokens, most_frames = self.fixed or (int(lengths.max()), int(whole.max()))
        shape = (most_tokens, most_frames // self.reduction_factor)
        if masks[0] is None:
            attention = self.memory.empty((len(items), *shape), np.float32)
            guided_attention(lengths, steps, attention, width=self.width, pad=mask_pad)
        else:
            widest = (most_tokens, max(mask.shape[1] for mask in masks))
            attention = pad_matrices(masks, shape if self.fixed else widest, mask_pad)
        return [
            np.array([name.encode() for name in names], object),
            pad(tokens, np.int32, most_tokens, token_pad),
            lengths,
            np.array(speakers, np.int32),
            pad(mels, np.float32, most_frames, mel_pad, self.scaling, self.memory),
            whole,
            frames,
            attention,
        ]


def make_dataset(
    order: Any,
    load: Callable[[int], Item],
    batcher: Batcher,
    batch_size: int,
    map_fn: Callable[[dict[str, Any]], dict[str, Any]] | None,
    drop_remainder: bool,
) -> Any:
    """Batch the items at the positions that the dataset `order` gives."""
    tf = require("tensorflow", "tensorflow")

    def batches(size: int, batcher: Batcher, drop: bool) -> Any:
        fields = batcher.fields()

        def make(positions: Any) -> dict[str, Any]:
            values = tf.numpy_function(
                lambda chosen: batcher([load(position) for position in chosen.tolist()]),
                [positions],
                [tf.as_dtype(dtype) for dtype, _ in fields.values()],
            )
            for value, (_, shape) in zip(values, fields.values(), strict=True):
                value.set_shape((size if drop else None, *shape))
            return dict(zip(fields, values, strict=True))

        return order.batch(size, drop_remainder=drop).map(make, num_parallel_calls=2)

    if map_fn is None:
        return batches(batch_size, batcher, drop_remainder).prefetch(2)
    # A user's function must see items without padding, so TensorFlow pads what it returns.
    singles = batches(1, replace(batcher, fixed=None), True)
    items = singles.map(lambda batch: map_fn({key: value[0] for key, value in batch.items()}))
    shapes = tf.nest.map_structure(lambda spec: spec.shape, items.element_spec)
    pads = tf.nest.map_structure(lambda spec: tf.zeros((), spec.dtype), items.element_spec)
    for key, value in zip(_PADDED, batcher.pad_values, strict=True):
        if isinstance(pads, dict) and key in pads:
            pads[key] = tf.cast(value, pads[key].dtype)
            fixed = batcher.fields()[key][1]
            if shapes[key].rank == len(fixed):
                shapes[key] = [own or size for own, size in zip(shapes[key], fixed, strict=True)]
    return items.padded_batch(batch_size, shapes, pads, drop_remainder).prefetch(2)
