"""icefall's language-model loader, with its batches and order. It needs PyTorch, and not k2."""

from voxmill.compat.icefall._dataset import (
    LmDataset,
    LmDatasetCollate,
    RaggedTensor,
    get_dataloader,
    load_archive,
)

__all__ = ["LmDataset", "LmDatasetCollate", "RaggedTensor", "get_dataloader", "load_archive"]
