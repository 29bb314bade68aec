"""FastPitch's dataset and the making of its batches, with PyTorch's types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from voxmill._base.errors import require
from voxmill.compat.fastpitch._items import Item, Items, collate

torch = require("torch", "torch")
_Dataset: Any = torch.utils.data.Dataset


class TTSDataset(Items, _Dataset):  # type: ignore[misc]
    __doc__ = Items.__doc__

    def __getitem__(self, index: int) -> Item:
        return _tensors(super().__getitem__(index))


class TTSCollate:
    """The collate function: it pads items into FastPitch's batch, with the longest text first.

    The batch is: text_padded, input_lengths, mel_padded, output_lengths, len_x, pitch_padded,
    energy_padded, speaker, attn_prior_padded, audiopaths. As in FastPitch, `len_x` is not sorted.
    """

    def __call__(self, batch: Sequence[Item]) -> Item:
        arrays = [tuple(v.numpy() if torch.is_tensor(v) else v for v in item) for item in batch]
        return _tensors(collate(arrays))


def batch_to_gpu(batch: Item) -> tuple[list[Any], list[Any], Any]:
    """Return the model's inputs, the loss's targets and the count of frames, on any GPU."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    text, text_lengths, mel, frames, _, pitch, energy, speaker, prior, paths = batch

    def move(tensor: Any, dtype: Any) -> Any:
        return None if tensor is None else tensor.to(device, dtype, non_blocking=True).contiguous()

    text, text_lengths, frames, speaker = (
        move(each, torch.int64) for each in (text, text_lengths, frames, speaker)
    )
    mel, pitch, energy, prior = (move(each, torch.float32) for each in (mel, pitch, energy, prior))
    inputs = [text, text_lengths, mel, frames, pitch, energy, speaker, prior, paths]
    return inputs, [mel, text_lengths, frames], frames.sum()


def _tensors(values: Item) -> Item:
    return tuple(torch.from_numpy(v) if isinstance(v, np.ndarray) else v for v in values)
