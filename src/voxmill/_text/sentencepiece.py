"""The front end `sentencepiece`, whose models are trained and used as in icefall."""

import io
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from voxmill._base.errors import DataError, SettingError, UsageError, require
from voxmill._base.hashing import digest
from voxmill._storage.downloads import PIECE_FILES, model_file, read_file_or_model
from voxmill._text.base import CorpusText, History
from voxmill._text.encoder import SubwordEncoder
from voxmill._text.language import LanguageSettings
from voxmill._text.notices import Notice

# For padding and for the marks at a sentence's ends: icefall's id, and what models call them.
_ICEFALL_IDS = {"padding": 0, "start": 1, "end": 1}
_NAMES = {
    "padding": ("<blk>", "<blank>", "<pad>"),
    "start": ("<sos/eos>", "<sos>", "<s>"),
    "end": ("<sos/eos>", "<eos>", "</s>"),
}
# A model with no token for padding is padded with its mark of the end.
_PADDING = (*_NAMES["padding"], "[PAD]", "<|pad|>", "<|endoftext|>", "<|end_of_text|>", "</s>")
_FIRST_PIECES = "<blk>", "<sos/eos>", "<unk>"  # of a model that is trained here

WORD_START = "▁"
_REMEMBERED_WORDS = 2**18
_MOST_TRAINED_ON = 1_000_000  # sentences; more are sampled
_LONGEST_TRAINED_ON = 4192  # bytes; the trainer skips a longer sentence
_MOST_CHARACTERS = _LONGEST_TRAINED_ON // 4
_PART = re.compile(rf"(?s)\S.{{0,{_MOST_CHARACTERS - 1}}}(?!\S)|\S{{{_MOST_CHARACTERS}}}")
_CHECKSUM = re.compile("[0-9a-f]{32}")  # which names a store's copy of a model
_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")  # the pieces of a character that has none of its own

_log = logging.getLogger("voxmill")


class ModelSettings(LanguageSettings, frozen=True, kw_only=True):
    """A front end whose symbols are a model's. By default it takes text as it is written."""

    spelled_with = "pieces"
    takes_model = True
    files = ("model",)
    added_features = ({"kind": "tokens", "pad_value": "<pad>"},)
    _spells_out_by_default = False

    model: str | None = None

    @property
    def model_source(self) -> str | None:
        return self.model

    @property
    def tokeniser(self) -> str | None:
        return "a SentencePiece model" if self.model else None

    @property
    def has_fixed_ids(self) -> bool:
        return bool(self.model and _CHECKSUM.fullmatch(Path(self.model).name))

    def check(self) -> None:
        if self.vocabulary:
            raise SettingError("vocabulary", "cannot go with a model. Set it to none.")

    def pad_id(self) -> int:
        return 0  # no model is read to check a recipe, so fitting puts `fitted_pad_id` here

    def fitted_pad_id(self) -> int | None:
        symbols = self.for_decoding().encoder().symbols
        return next((symbols.index(name) for name in _PADDING if name in symbols), 0)

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        """Fill in the language, and name the very file that the store is to copy."""
        text = super().fit(history, corpus)
        if text is None or text.model is None:
            return text
        return replace(text, model=str(model_file(text.model, self.model_files)), symbols="pieces")

    def check_marks(self, marks: Iterable[tuple[str, str, int]]) -> None:
        """Warn if padding and marks have icefall's ids, 0 and 1, and the model has others there.

        A mark that is a piece of ordinary text could not be told from that text, and is refused.
        """
        marks = [(key, role, number) for key, role, number in marks if number == _ICEFALL_IDS[role]]
        if not marks or not self.model:
            return
        symbols = self.for_decoding().encoder().symbols
        found = []
        for key, role, number in marks:
            if (piece := symbols[number]) in _NAMES[role]:
                continue
            if role != "padding" and not re.fullmatch(r"<.+>|\[.+\]", piece):
                raise UsageError(
                    f"{key} is 1, which in {self.model} is the ordinary piece {piece!r}. Set each "
                    f"mark to the id of a piece that no text has, or to {len(symbols)}, which is "
                    "after the last."
                )
            found.append(f"{key} is {number}, which is {piece!r}")
        if found:
            _log.warning(
                f"{self.model} does not start with <blk> and <sos/eos>, as icefall's models do: "
                f"{'; '.join(found)}. Set these to the model's own ids for padding and marks."
            )


class SentencePieceSettings(ModelSettings, frozen=True, kw_only=True):
    """The pieces of a SentencePiece model, which is trained on the corpus if none is named.

    The symbols are "imported" if they are those of an archive that came without its model.
    """

    front_end = "sentencepiece"
    implied_by = "model"
    kept_files = (("pieces", "model"),)

    symbols: Literal["pieces", "imported"] = "pieces"
    vocabulary_size: Annotated[int, Meta(ge=4, le=2**20)] = 500

    @property
    def takes_plain_text(self) -> bool:
        return self.normaliser is None

    @property
    def symbols_are_unknown(self) -> bool:
        return self.symbols == "imported"

    def unhashed(self) -> tuple[str, ...]:
        return ("vocabulary_size",)

    def encoder(self) -> "PieceEncoder":
        if self.model is None:
            raise UsageError(
                "There is no SentencePiece model. Set text.model, or use the recipe of a store "
                "that was prepared from text, which has trained one."
            )
        rewrites = self.spells_out or any(self._wording())
        return PieceEncoder(self.model, self.rewrite if rewrites else None)

    def continues(self, previous: Self) -> bool:
        training = self.vocabulary_size, self.spells_out
        is_alike = training == (previous.vocabulary_size, previous.spells_out)
        return is_alike and super().continues(previous)

    def fit(self, history: History, corpus: CorpusText | None) -> Self | None:
        """Fill in the model that is named, or else the store's own, or else a new one."""
        text = super().fit(history, corpus)
        if text is None or text.model:
            return text
        if self.symbols_are_unknown:
            raise UsageError(
                "The recipe is that of an archive which was imported without its SentencePiece "
                "model, and a new model would give other ids. Set text.model to the archive's own."
            )
        model = text._own_model(history, corpus)
        return None if model is None else replace(text, model=str(model.absolute()))

    def _own_model(self, history: History, corpus: CorpusText | None) -> Path | None:
        """Return the model that the store has for these settings, or else train one."""
        lost = None
        for text, file in history.previous:
            if not file or not (own := self.of(text)) or not self.continues(own):
                continue
            if (kept := history.intact_copy(file)) is None:
                lost = file
                break
            pieces = PieceEncoder(str(kept.absolute())).symbols
            # Any other model was not trained here, but only ever named.
            if len(pieces) <= self.vocabulary_size and pieces[:3] == _FIRST_PIECES:
                advice = "For a new one, prepare a new store."
                _log.info(f"The store's SentencePiece model is kept. {advice}")
                return kept
        if corpus is None:
            return None
        _log.info(f"Training a SentencePiece model of {self.vocabulary_size} pieces.")
        model = train_model(corpus.for_training(self), self.vocabulary_size)
        if lost and digest(model) != lost.name:
            raise DataError(
                f"{lost}, the store's SentencePiece model, is missing or damaged, and training "
                "again gives other ids. Prepare once with a recipe that was saved from the store, "
                "or with a copy in text.model. For new ids, prepare a new store."
            )
        return history.keep(model)


def load_model(source: str) -> Any:
    """Load a model from a file, a model's folder or a name on the Hugging Face hub."""
    model = require("sentencepiece", "sentencepiece").SentencePieceProcessor()
    data = read_file_or_model(source, PIECE_FILES)
    if data:
        with suppress(RuntimeError, OSError, ValueError):
            model.load_from_serialized_proto(data)
            return model
    raise DataError(f"{source} is not a SentencePiece model, or is cut short. Name a .model file.")


class PieceEncoder(SubwordEncoder):
    """An encoder that takes each word on its own, as icefall does. Any whitespace parts words."""

    marks = _NAMES["padding"]
    advice = "Add words that the model knows"

    def __init__(self, source: str, rewrite: Callable[[str], str] | None = None) -> None:
        self._rewrite = rewrite
        self._model = model = load_model(source)
        super().__init__(model.id_to_piece(list(range(model.get_piece_size()))))
        self.unknown_id = model.unk_id()
        self._encode_known_word = lru_cache(_REMEMBERED_WORDS)(model.encode)

    def clean(self, text: str, notices: list[Notice]) -> str:
        return " ".join((self._rewrite(text) if self._rewrite else text).split())

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        ids = []
        for word in self.clean(text, notices).split():
            own = self._encode_known_word(word)
            if not own or self.unknown_id in own:
                notices += [Notice("unknown", c) for c in word if self._lacks(c)]
            ids += own
        return ids

    def clean_lines(self, data: bytes) -> bytes:
        if self._rewrite is None:
            return data
        *lines, rest = data.decode().split("\n")
        cleaned = [self._clean_line(line) for line in ([*lines, rest] if rest else lines)]
        return "".join(f"{line}\n" for line in cleaned).encode()

    def _clean_line(self, line: str) -> str:
        try:
            return self.clean(line, []) if line.strip() else ""
        except DataError as error:
            raise DataError(f"Cannot rewrite the line {line[:40]!r}: {error}.") from None

    def encode_words(self, words: list[str]) -> list[list[int]]:
        return list(self._model.encode(words, num_threads=1))

    def decode(self, ids: Iterable[int]) -> str:
        text = _BYTES.sub(_from_bytes, "".join(self._symbols_of(ids)))
        return text.replace(WORD_START, " ").strip(" ")

    def _lacks(self, character: str) -> bool:
        ids = self._encode_known_word(character)
        return not ids or self.unknown_id in ids


def _from_bytes(pieces: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", pieces[0])).decode(errors="replace")


def train_model(sentences: Iterator[str], size: int) -> bytes:
    """Train a unigram model with icefall's settings: <blk> is 0, <sos/eos> 1 and <unk> 2."""
    package = require("sentencepiece", "sentencepiece")
    model = io.BytesIO()
    package.set_random_generator_seed(0)
    faults: list[BaseException] = []

    def guarded() -> Iterator[str]:  # the trainer garbles whatever its iterator raises
        try:
            for sentence in sentences:
                if len(sentence.encode()) <= _LONGEST_TRAINED_ON:
                    yield sentence
                else:  # in parts, cut between words wherever there are any
                    yield from (part[0] for part in _PART.finditer(sentence))
        except (Exception, KeyboardInterrupt) as fault:
            faults.append(fault)

    try:
        package.SentencePieceTrainer.train(
            sentence_iterator=guarded(),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,  # a small corpus gets fewer pieces
            character_coverage=1.0,
            input_sentence_size=_MOST_TRAINED_ON,
            user_defined_symbols=["<blk>", "<sos/eos>"],
            unk_id=2,
            bos_id=-1,
            eos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        reason = str(error).rpartition("] ")[2].partition(" Increase")[0].strip(" .")
        raise DataError(
            f"No SentencePiece model of {size} pieces can be trained on this text "
            f"({reason or 'it has no words'}). Raise text.vocabulary_size, or name a model in "
            "text.model."
        ) from None
    finally:
        if faults:
            raise faults[0]
    return model.getvalue()
