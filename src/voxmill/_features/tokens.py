"""Token ids: the front end's, and a language model's.

A word may be spelled with phones or with letters by a draw in each epoch. Then both spellings are
stored side by side, in as many *slots* as the longer one needs, so that a row's stored length is
its longest possible. A slot is four numbers: the id of a phone and of a letter, each plus 1 and
with 0 for none, and the numbers of its word and of its part of that word.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import zip_longest
from typing import Any, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np

from voxmill._audio.decoding import AudioSettings
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, SettingError
from voxmill._base.hashing import digest, random_bits
from voxmill._features.base import (
    TEXT,
    Axis,
    Compute,
    Context,
    Feature,
    Inputs,
    RowRandom,
    StoredFeature,
    row_by_row,
)
from voxmill._features.supplied import read_counts
from voxmill._formats.textgrid import Tier, read_tier
from voxmill._storage.downloads import PIECE_FILES, read_file_or_model
from voxmill._storage.reading import File
from voxmill._text.base import TextSettings
from voxmill._text.encoder import Encoder, Spelling
from voxmill._text.nemo import AlbertTokeniser
from voxmill._text.normaliser import normalise
from voxmill._text.notices import Notice
from voxmill._text.textgrid import TEXTGRID_COLUMN

_SLOT = (4,)

READING = "reading of "  # followed by a feature's name, a column that only `prepare` has


class Reading(NamedTuple):
    """How a row's tokens depart from the recipe's text settings. It is part of the row's key."""

    language: str = ""
    task: str = ""
    column_language: str = ""  # of another column than the text
    rules: str = ""  # a hash of the versions of these languages' rules

    @classmethod
    def of(cls, cell: str | None) -> "Reading":
        """Read a cell, which may go on with "#" and a hash of what a user's function gives."""
        return cls(*(cell or "").partition("#")[0].split("|"))

    def cell(self) -> str:
        return "|".join(self)


class TokensFeature(StoredFeature, frozen=True, kw_only=True):
    """The text, or another `column`, through the front end of the recipe's `text` table.

    Another column has a `language` of its own, or one for each row in `language_column`.
    """

    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    needs_fit: ClassVar[bool] = True

    column: str = TEXT
    language: str | None = None
    language_column: str | None = None
    pad_value: int | Literal["<pad>"] = 0  # type: ignore[assignment]  # a number once resolved

    def resolved(self, audio: AudioSettings, text: TextSettings) -> Self:
        if self.pad_value != "<pad>":
            return self
        return msgspec.structs.replace(self, pad_value=text.pad_id())

    def check(self, context: Context) -> None:
        if self.column != TEXT and (self.from_column or context.text.reads_textgrids):
            raise SettingError("column", "must be text, since these tokens come from files.")
        for key in ("language", "language_column"):
            if self.column == TEXT and getattr(self, key):
                raise SettingError(key, f"is for another column than the text. Set text.{key}.")

    def columns(self) -> set[str]:
        return {self.column}

    def optional_columns(self, context: Context) -> set[str]:
        return {READING + context.name_of(self)}

    def reader(self, text: TextSettings, reading: Reading) -> TextSettings:
        """Return the settings that read a row, or raise DataError."""
        text = text.for_row(reading.language or None, reading.task or None)
        if self.column == TEXT:
            return text
        return text.for_column(reading.column_language or self.language)

    def notes(self, context: Context) -> list[str]:
        return context.text.notes()

    def axis(self, context: Context) -> Axis:
        return Axis("tokens", context.name_of(self))

    def shape(self, context: Context) -> tuple[int, ...]:
        return _SLOT if self.varies(context) else ()

    def depends_on(self, context: Context) -> dict[str, Any]:
        return context.text.description() | ({"slots": True} if self.varies(context) else {})

    def row_reader(self, context: Context) -> Callable[[Inputs], tuple[str, TextSettings, Encoder]]:
        """Return what gives a row's text, with the settings and the encoder that read it."""
        name, settings = context.name_of(self), context.text
        encoder_for = cache(lambda text: text.encoder())
        encoder_for(settings.for_decoding())  # so that a bad file fails the run, and not each row

        @cache
        def reader_for(reading: Reading) -> tuple[TextSettings, Encoder]:
            text = self.reader(settings, reading)
            return text, encoder_for(text)

        def read(inputs: Inputs) -> tuple[str, TextSettings, Encoder]:
            return self._text_of(inputs, settings), *reader_for(
                Reading.of(inputs.cell(READING + name))
            )

        return read

    def build(self, context: Context) -> Compute:
        name, read = context.name_of(self), self.row_reader(context)
        is_first = name == next(iter(readers_of_text(context)), None)

        def one_spelling(inputs: Inputs) -> Array:
            written, text, encoder = read(inputs)
            inputs.notices[name] += text.wording_notices(written)
            spelled = inputs.spelled if is_first else None
            return tokenise(encoder, written, inputs.notices[name], spelled)

        def both_spellings(inputs: Inputs) -> Array:
            written, _, encoder = read(inputs)
            slots = to_slots(encoder.spellings(written, inputs.notices[name]))
            _require_speech(encoder, written, (slots[:, 1] - 1).tolist())
            return slots

        return row_by_row(both_spellings if self.varies(context) else one_spelling)

    def _text_of(self, inputs: Inputs, text: TextSettings) -> str:
        if self.column == TEXT:
            return inputs.text
        if (cell := inputs.cell(self.column)) is None:
            raise DataError(f"its {self.column} is empty. Fill it in, or exclude the row")
        return normalise(str(cell)) if text.normaliser else str(cell)

    def read(self, context: Context, file: File, inputs: Inputs) -> Array:
        if self.from_column == TEXTGRID_COLUMN:
            labels = tier_of(context, file, inputs).labels
            notices = inputs.notices[context.name_of(self)]
            return np.array(_shared_encoder(context.text).look_up(labels, notices), self.dtype)
        ids = read_counts(*file)
        count = len(context.text.listed_symbols())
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
        return draw_spellings(stored, context.text.phone_probability, row_random)


class LmTokensFeature(StoredFeature, frozen=True, kw_only=True):
    """ALBERT's ids for the text, which Mixer-TTS-X takes beside its own tokens."""

    source: ClassVar[str] = TEXT
    dtype: ClassVar[str] = "int32"
    files: ClassVar[tuple[str, ...]] = ("model",)

    model: str = "albert/albert-base-v2"
    pad_value: int = 0

    def axis(self, context: Context) -> Axis:
        return Axis("free", context.name_of(self))

    def depends_on(self, context: Context) -> dict[str, Any]:
        model = digest(read_file_or_model(self.model, PIECE_FILES))
        spaces = context.text.lm_token_spaces()
        unspaced = {key: False for key, spaced in spaces.items() if not spaced}
        return {"model": model, **context.text.normalisation(), **unspaced}

    def build(self, context: Context) -> Compute:
        tokeniser = AlbertTokeniser(self.model)
        spaces = context.text.lm_token_spaces()
        return row_by_row(
            lambda inputs: np.array(tokeniser.encode(inputs.text, **spaces), self.dtype)
        )


def tokens_of(context: Context) -> dict[str, TokensFeature]:
    """Return the features that are enabled and hold the front end's ids."""
    return {n: each for n, each in context.features.items() if isinstance(each, TokensFeature)}


def readers_of_text(context: Context) -> list[str]:
    """Name the tokens that are made from the column `text`."""
    own = tokens_of(context).items()
    return [name for name, each in own if each.column == TEXT and not each.from_column]


def padded_by_name(features: Mapping[str, Feature]) -> list[str]:
    """Name the tokens whose `pad_value` is written as "<pad>", whether or not they are enabled."""
    tokens = {n: each for n, each in features.items() if isinstance(each, TokensFeature)}
    return [name for name, each in tokens.items() if each.pad_value == "<pad>"]


def tier_of(context: Context, file: File, inputs: Inputs) -> Tier:
    """Return the intervals of an utterance's TextGrid, which is read once."""
    return inputs.once(TEXTGRID_COLUMN, lambda: read_tier(file, context.text.textgrid_tier))


@lru_cache(1)
def _shared_encoder(text: TextSettings) -> Encoder:
    return text.encoder()


def tokenise(
    encoder: Encoder, text: str, notices: list[Notice], spelled: str | None = None
) -> Array:
    """Return the ids of a transcript, or of the characters that it is known to be `spelled` as."""
    ids = encoder.encode(text, notices) if spelled is None else encoder.look_up(spelled, notices)
    _require_speech(encoder, text, ids)
    return np.array(ids, TokensFeature.dtype)


def _require_speech(encoder: Encoder, text: str, ids: list[int]) -> None:
    if encoder.says_nothing(ids):
        raise DataError(f"nothing in the text {text[:40]!r} is in the symbol set. {encoder.advice}")


def to_slots(spellings: Sequence[Spelling]) -> Array:
    """Return a text's two spellings as they are stored, with the shape (slots, 4)."""
    slots = [
        (phone + 1, letter + 1, each.word, each.part)
        for each in spellings
        for phone, letter in zip_longest(each.phones, each.letters, fillvalue=-1)
    ]
    return np.array(slots, np.int32).reshape(-1, *_SLOT)


def draw_spellings(
    stored: Sequence[Array], probability: float, row_random: RowRandom | None
) -> list[Array]:
    """Return each row's ids. Without `row_random`, every word has its phones."""
    lengths = [len(slots) for slots in stored]
    ids, letters, words, parts = np.concatenate(stored).T
    if row_random is not None:
        word = np.repeat(row_random.rows, lengths) + (words.astype(np.uint64) << np.uint64(32))
        bits = random_bits(
            np.stack([word, word + parts.astype(np.uint64)]),
            "phonemes",
            row_random.seed,
            row_random.epoch,
        )
        ids = np.where(((bits >> np.uint64(11)) < probability * 2**53).all(axis=0), ids, letters)
    ends = np.concatenate([[0], np.cumsum(ids > 0)])[np.cumsum(lengths)]
    return np.split(ids[ids > 0] - 1, ends[:-1])
