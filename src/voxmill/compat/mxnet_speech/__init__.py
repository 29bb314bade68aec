"""The data classes of MXNet's speech recognition example, with their arguments, shapes and order.

Only the two iterators need MXNet, which is imported when they are used.
"""

from typing import TYPE_CHECKING

from voxmill.compat.mxnet_speech._generator import DataGenerator, SimpleBatch, initial_states
from voxmill.compat.mxnet_speech._inputs import (
    LabelUtil,
    generate_bi_graphemes_dictionary,
    generate_bi_graphemes_label,
)

__all__ = ["DataGenerator", "SimpleBatch", "initial_states"]
__all__ += ["LabelUtil", "generate_bi_graphemes_dictionary", "generate_bi_graphemes_label"]
__all__ += ["BucketSTTIter", "STTIter"]  # these need MXNet

if TYPE_CHECKING:
    from voxmill.compat.mxnet_speech._iterators import BucketSTTIter, STTIter
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from voxmill.compat.mxnet_speech import _iterators

        return getattr(_iterators, name)
