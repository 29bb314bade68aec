"""A language model's ids for the text, beside the synthesiser's own."""

from typing import Any, ClassVar

import numpy as np

from voxmill._base.hashing import digest
from voxmill._features.base import TEXT, Axis, Compute, Context, StoredFeature, row_by_row
from voxmill._storage.downloads import PIECE_FILES, read_file_or_model
from voxmill._text.albert import AlbertTokeniser


class LmTokensFeature(StoredFeature, frozen=True, kw_only=True):
    """ALBERT's ids, as Mixer-TTS-X takes them."""

    version: ClassVar[int] = 1
    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    batch_dtype: ClassVar[str] = "int64"
    files: ClassVar[tuple[str, ...]] = ("model",)

    model: str = "albert/albert-base-v2"
    pad_value: int = 0

    def axis(self, context: Context) -> Axis:
        return Axis("free", context.name_of(self))

    def depends_on(self, context: Context) -> dict[str, Any]:
        model = digest(read_file_or_model(self.model, PIECE_FILES))
        unspaced = {key: False for key, spaced in context.text.lm_spaces().items() if not spaced}
        return {"model": model, **context.text.normalisation(), **unspaced}

    def build(self, context: Context) -> Compute:
        tokeniser = AlbertTokeniser(self.model)
        spaces = context.text.lm_spaces()
        return row_by_row(
            lambda inputs: np.array(tokeniser.encode(inputs.text, **spaces), self.dtype)
        )
