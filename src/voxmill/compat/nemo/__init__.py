"""NeMo's TTS dataset, and as `python -m voxmill.compat.nemo` its script `extract_sup_data.py`.

The script needs no PyTorch. The datasets import it when they are used.
"""

from typing import TYPE_CHECKING

__all__ = ["MixerTTSXDataset", "TTSDataset", "replace_datasets"]

if TYPE_CHECKING:
    from voxmill.compat.nemo._dataset import MixerTTSXDataset, TTSDataset, replace_datasets
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from voxmill.compat.nemo import _dataset

        return getattr(_dataset, name)
