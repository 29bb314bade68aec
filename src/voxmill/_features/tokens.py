"""Token ids."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from voxmill._audio.conditioning import AudioSettings
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.hashing import digest
from voxmill._features.base import TEXT, Axis, Compute, Context, Inputs, StoredFeature, row_by_row
from voxmill._features.batching import RowRandom
from voxmill._features.front_ends import build_front_end, symbols_of
from voxmill._features.spellings import SLOT, draw_spellings, to_slots
from voxmill._features.supplied import read_counts
from voxmill._features.text_settings import TEXTGRID_COLUMN, TextSettings
from voxmill._features.wording import rule_versions, wording_notices
from voxmill._formats.textgrid import Tier, read_tier
from voxmill._storage.hub import PIECE_FILES, TOKENISER_FILES, read_file_or_model
from voxmill._storage.named_files import File
from voxmill._text.front_end import FrontEnd
from voxmill._text.learnt import IntervalFrontEnd
from voxmill._text.nemo import NemoFrontEnd
from voxmill._text.notices import Notice


class TokensFeature(StoredFeature, frozen=True, kw_only=True):
    """The text, through the front end that the recipe's `text` table describes."""

    version: ClassVar[int] = 1
    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    batch_dtype: ClassVar[str] = "int64"
    needs_fit: ClassVar[bool] = True

    pad_value: int | Literal["<pad>"] = 0  # type: ignore[assignment]  # a number once resolved

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        if self.pad_value != "<pad>":
            return self
        if text.learns or text.takes_model:  # `prepare` looks a model's own up
            return msgspec.structs.replace(self, pad_value=0)
        if "<pad>" not in (symbols := symbols_of(text)):
            raise SettingError("pad_value", "is <pad>, which is no symbol. Give an id.")
        return msgspec.structs.replace(self, pad_value=symbols.index("<pad>"))

    def notes(self, context: Context) -> list[str]:
        text = context.text
        if text.front_end == "espeak" and text.mend_ipa is None and text.vocabulary:
            return [
                "The given vocabulary is taken to be for eSpeak's IPA as it is, which loses some "
                "phonemes and tones. If it was learnt with text.mend_ipa=true, set that."
            ]
        if not text.takes_dictionary:
            return []
        if not text.uses_dictionary:
            hint = "" if text.dictionary else " For phones, set text.dictionary to a CMUdict file."
            return [f"Text is spelled with letters.{hint}"]
        hint = "" if text.heteronyms else " The original also uses a list in text.heteronyms."
        chance = f", with probability {text.phoneme_probability:g}" if text.draws_words else ""
        return [f"Text is spelled with phones wherever the dictionary has them{chance}.{hint}"]

    def axis(self, context: Context) -> Axis:
        return Axis("tokens", context.name_of(self))

    def shape(self, context: Context) -> tuple[int, ...]:
        return SLOT if self.varies(context) else ()

    def depends_on(self, context: Context) -> dict[str, Any]:
        text = context.text
        unused = ["phoneme_probability", "normaliser", "vocabulary_size", "alignments"]
        unused += [] if text.uses_dictionary else ["dictionary", "heteronyms"]
        settings = rule_versions(text) | {
            key: digest(read_file_or_model(value, model_files(text)))
            if key in text.files
            else value
            for key, value in text.non_defaults(ignoring=unused).items()
        }
        return settings | text.normalisation() | ({"slots": True} if self.varies(context) else {})

    def build(self, context: Context) -> Compute:
        front_end, name = build_front_end(context.text), context.name_of(self)

        def one_spelling(inputs: Inputs) -> Array:
            inputs.notices[name].extend(wording_notices(context.text, inputs.text))
            return tokenise(front_end, inputs.text, inputs.notices[name])

        def both_spellings(inputs: Inputs) -> Array:
            assert isinstance(front_end, NemoFrontEnd)
            slots = to_slots(front_end.spellings(inputs.text, inputs.notices[name]))
            _require_speech(front_end, inputs.text, (slots[:, 1] - 1).tolist())
            return slots

        return row_by_row(both_spellings if self.varies(context) else one_spelling)

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        if self.from_column == TEXTGRID_COLUMN:
            labels = tier_of(context, file, inputs).labels
            notices = inputs.notices[context.name_of(self)]
            return np.array(_intervals(context.text).ids_of(labels, notices), self.dtype)
        ids, count = read_counts(*file), len(symbols_of(context.text))
        if count and ids.max() >= count:
            raise DataError(
                f"{file.name} has the id {ids.max()}, but there are {count} symbols. Give their "
                "table in text.vocabulary"
            )
        return ids

    def varies(self, context: Context) -> bool:
        return context.text.draws_words and self.from_column is None

    def draw(
        self, context: Context, stored: Sequence[Array], row_random: RowRandom | None
    ) -> list[Array]:
        return draw_spellings(stored, context.text.phoneme_probability, row_random)


def tokens_of(context: Context) -> dict[str, TokensFeature]:
    """Return the features that are enabled and hold the front end's ids."""
    return {n: each for n, each in context.features.items() if isinstance(each, TokensFeature)}


def model_files(text: TextSettings) -> tuple[str, ...]:
    """Name the files that the front end can take from a model's folder."""
    return TOKENISER_FILES if text.front_end == "tokenizer" else PIECE_FILES


def tier_of(context: Context, file: File, inputs: Inputs) -> Tier:
    """Return the intervals of an utterance's TextGrid, which is read once."""
    return inputs.once(TEXTGRID_COLUMN, lambda: read_tier(file, context.text.tier))


@lru_cache(1)
def _intervals(text: TextSettings) -> IntervalFrontEnd:
    front_end = build_front_end(text)
    assert isinstance(front_end, IntervalFrontEnd)
    return front_end


def tokenise(front_end: FrontEnd, text: str, notices: list[Notice]) -> Array:
    """Return the ids of a transcript, which must give more than spaces."""
    ids = front_end.encode(text, notices)
    _require_speech(front_end, text, ids)
    return np.array(ids, TokensFeature.dtype)


def _require_speech(front_end: FrontEnd, text: str, ids: list[int]) -> None:
    if front_end.says_nothing(ids):
        raise DataError(
            f"nothing in the text {text[:40]!r} is in the symbol set. {front_end.advice}"
        )
