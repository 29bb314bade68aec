"""FastPitch's dataset and collate function, with PyTorch's types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxmill._io.extras import require
from voxmill.compat.fastpitch._items import Item, Items, collate

torch = require("torch", "torch")
_Dataset: Any = torch.utils.data.Dataset


class TTSDataset(Items, _Dataset):  # type: ignore[misc]
    __doc__ = Items.__doc__

    def __getitem__(self, index: int) -> Item:
        return _tensors(super().__getitem__(index))


class TTSCollate:
    """Pads a list of items into FastPitch's batch, with the longest text first.

    The batch is: text_padded, input_lengths, mel_padded, output_lengths, len_x, pitch_padded,
    energy_padded, speaker, attn_prior_padded, audiopaths. As in FastPitch, `len_x` is not sorted.
    """

    def __call__(self, batch: Sequence[Item]) -> Item:
        arrays = [tuple(v.numpy() if torch.is_tensor(v) else v for v in item) for item in batch]
        return _tensors(collate(arrays))


def _tensors(values: Item) -> Item:
    return tuple(torch.from_numpy(v) if isinstance(v, np.ndarray) else v for v in values)
