"""NVIDIA FastPitch 1.1's data classes, with their own arguments, shapes and order.

`get_dataloader_fn` needs no PyTorch. The names that do need it import it when they are used.
"""

from typing import TYPE_CHECKING

from voxmill.compat.fastpitch._items import cmudict, ensure_disjoint, get_dataloader_fn

__all__ = ["cmudict", "ensure_disjoint", "get_dataloader_fn"]
__all__ += ["TTSCollate", "TTSDataset", "batch_to_gpu"]  # these need PyTorch

if TYPE_CHECKING:
    from voxmill.compat.fastpitch._torch import TTSCollate, TTSDataset, batch_to_gpu
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from voxmill.compat.fastpitch import _torch

        return getattr(_torch, name)
