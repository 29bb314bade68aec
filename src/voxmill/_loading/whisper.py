"""Whisper's tokens, as the arguments of its decoder in Transformers."""

from functools import lru_cache

import numpy as np

from voxmill._base.arrays import Array
from voxmill._loading.options import Batch
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._text.base import TextSettings

_IGNORED = -100  # by Transformers' losses


def is_whisper(recipe: Recipe) -> bool:
    """Say whether a recipe's tokens are those of one of Whisper's tokenisers."""
    return _is_whisper(settings_of(recipe).text)


@lru_cache(8)
def _is_whisper(text: TextSettings) -> bool:
    return bool(text.model_source) and "<|startoftranscript|>" in text.encoder().symbols


def decoder_arguments(recipe: Recipe, batch: Batch, field: str) -> dict[str, Array]:
    """Return `labels`, and with a previous text `decoder_input_ids`, from a batch's tokens."""
    tokens, lengths = batch[field], batch[f"{field}_lengths"]
    is_token = np.arange(tokens.shape[1]) < lengths[:, None]
    return {"labels": np.where(is_token, tokens, _IGNORED)[:, 1:].copy()}
