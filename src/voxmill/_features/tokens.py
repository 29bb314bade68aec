"""Token ids."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from voxmill._features.base import TEXT, Context, Inputs, StoredFeature
from voxmill._features.settings import TextSettings
from voxmill._io.arrays import Array
from voxmill._io.errors import DataError
from voxmill._io.hashing import digest
from voxmill._io.text import read_bytes
from voxmill._text.dictionary import Dictionary, read_heteronyms
from voxmill._text.front_end import FrontEnd
from voxmill._text.notices import Notice
from voxmill._text.symbols import symbol_set
from voxmill._text.transliteration import read_table


class TokensFeature(StoredFeature, frozen=True, kw_only=True):
    """The text, through the front end that the recipe's `text` table describes."""

    version: ClassVar[int] = 1
    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    batch_dtype: ClassVar[str] = "int64"

    pad_value: int = 0

    def notes(self, context: Context) -> list[str]:
        text = context.text
        if not text.uses_dictionary:
            hint = "" if text.dictionary else " For phones, set text.dictionary to a CMUdict file."
            return [f"Text is spelled with letters.{hint}"]
        hint = "" if text.heteronyms else " FastPitch also uses a list in text.heteronyms."
        return [f"Text is spelled with phones wherever the dictionary has them.{hint}"]

    def depends_on(self, context: Context) -> dict[str, Any]:
        text = context.text
        unused = () if text.uses_dictionary else ("dictionary", "heteronyms", "phoneme_probability")
        return {
            key: digest(read_bytes(value)) if key in text.files else value
            for key, value in text.departures(ignoring=unused).items()
        }

    def build(self, context: Context) -> Callable[[Inputs], Array]:
        front_end = build_front_end(context.text)
        return lambda inputs: tokenise(front_end, inputs.text, inputs.notices)


def tokenise(front_end: FrontEnd, text: str, notices: list[Notice]) -> Array:
    """Return the ids of a transcript, which must give more than spaces."""
    ids = front_end.encode(text, notices)
    if ids.count(front_end.symbols.index(" ")) == len(ids):
        raise DataError(
            f"nothing in the text {text[:40]!r} is in the symbol set. Spell it out, "
            "or set text.transliteration to a table for its script"
        )
    return np.array(ids, TokensFeature.dtype)


def build_front_end(text: TextSettings, dictionary: Dictionary | None = None) -> FrontEnd:
    """Read the files that the settings name. A `dictionary` is for settings that name none."""
    if text.dictionary is not None and text.uses_dictionary:
        heteronyms = read_heteronyms(text.heteronyms) if text.heteronyms else ()
        dictionary = Dictionary(text.dictionary, heteronyms)
    return FrontEnd(
        symbol_set(text.symbols),
        (text.cleaner,) if isinstance(text.cleaner, str) else text.cleaner,
        dictionary=dictionary,
        table=read_table(text.transliteration) if text.transliteration else None,
        prepend_space=text.prepend_space,
        append_space=text.append_space,
    )
