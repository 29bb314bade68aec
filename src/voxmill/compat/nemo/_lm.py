"""The language model's tokeniser, as Mixer-TTS-X finds it on its dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._storage.downloads import is_hub_name
from voxmill._text.albert import AlbertTokeniser

# The name by which NeMo's model loads ALBERT, so that one cached copy or folder serves both.
_ALBERT = "albert-base-v2"


class LmTokenizer:
    """ALBERT's tokeniser, with the methods of Transformers' `AlbertTokenizer` that NeMo calls."""

    def __init__(self, lm_model: str) -> None:
        model = _ALBERT if lm_model == "albert" else lm_model
        source = model if is_hub_name(model, Path()) else str(Path(model).absolute())
        self._albert = AlbertTokeniser(source)

    def _convert_token_to_id(self, token: str) -> int:
        return self._albert.id_of(token)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        ids = self._albert.encode(text, prepend_space=False, append_space=False)
        if add_special_tokens:
            return [self._albert.id_of("[CLS]"), *ids, self._albert.id_of("[SEP]")]
        return ids

    def encode_transcripts(
        self, texts: Sequence[str], text_tokenizer: Any, *, pad_with_space: bool
    ) -> list[Array]:
        """Return each text's ids, after whatever NeMo's own tokeniser first does to a text."""
        preprocess = getattr(text_tokenizer, "text_preprocessing_func", str)
        spaces = {"prepend_space": pad_with_space, "append_space": pad_with_space}
        return [np.array(self._albert.encode(preprocess(t), **spaces), np.int64) for t in texts]
