"""SentencePiece models."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from voxmill._base.errors import DataError, UsageError
from voxmill._base.extras import require
from voxmill._storage.hub import PIECE_FILES, read_file_or_model
from voxmill._text.front_end import FrontEnd
from voxmill._text.notices import Notice

WORD_START = "▁"
_REMEMBERED_WORDS = 2**18
_MOST_TRAINED_ON = 1_000_000  # sentences; more are sampled
_LONGEST_TRAINED_ON = 4192  # bytes; the trainer skips a longer sentence
_MOST_CHARACTERS = _LONGEST_TRAINED_ON // 4
_PART = re.compile(rf"(?s)\S.{{0,{_MOST_CHARACTERS - 1}}}(?!\S)|\S{{{_MOST_CHARACTERS}}}")
_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")  # the pieces of a character that has none of its own


def load_model(source: str) -> Any:
    """Load a model from a file, a model's folder or a name on the Hugging Face hub."""
    model = require("sentencepiece", "sentencepiece").SentencePieceProcessor()
    data = read_file_or_model(source, PIECE_FILES)
    try:
        if data:
            model.load_from_serialized_proto(data)
            return model
    except (RuntimeError, OSError, ValueError):
        pass
    raise DataError(f"{source} is not a SentencePiece model, or is cut short. Name a .model file.")


class PieceFrontEnd(FrontEnd):
    """Encodes each word on its own, as icefall does. Words are parted by any whitespace."""

    marks = ("<blk>", "<blank>", "<pad>")
    advice = "Add words that the model knows"

    def __init__(self, source: str, rewrite: Callable[[str], str] | None = None) -> None:
        self._rewrite = rewrite
        self._model = model = load_model(source)
        super().__init__(model.id_to_piece(list(range(model.get_piece_size()))))
        self.unknown_id: int = model.unk_id()
        self._encode_known_word = lru_cache(_REMEMBERED_WORDS)(model.encode)

    def encode(self, text: str, notices: list[Notice]) -> list[int]:
        ids = []
        for word in (self._rewrite(text) if self._rewrite else text).split():
            own = self._encode_known_word(word)
            if not own or self.unknown_id in own:
                notices += self._losses(word)
            ids += own
        return ids

    def encode_words(self, words: list[str]) -> list[list[int]]:
        if self._rewrite:
            raise UsageError(
                "Plain text is encoded as it is written. Leave out text.spell_out and "
                "text.lower_case."
            )
        return list(self._model.encode(words, num_threads=1))

    def decode(self, ids: Iterable[int]) -> str:
        text = _BYTES.sub(_from_bytes, "".join(self._symbols_of(ids)))
        return text.replace(WORD_START, " ").strip(" ")

    def _losses(self, word: str) -> list[Notice]:
        alone = map(self._encode_known_word, word)
        pairs = zip(word, alone, strict=True)
        return [Notice("unknown", c) for c, ids in pairs if not ids or self.unknown_id in ids]


def _from_bytes(pieces: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", pieces[0])).decode(errors="replace")


def train_model(sentences: Iterator[str], size: int) -> bytes:
    """Train a unigram model with icefall's settings: <blk> is 0, <sos/eos> 1 and <unk> 2."""
    package, model = require("sentencepiece", "sentencepiece"), io.BytesIO()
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
        reason = (
            str(error).rpartition("] ")[2].partition(" Increase")[0].strip(" .")
            or "it has no words"
        )
        raise DataError(
            f"No SentencePiece model of {size} pieces can be trained on this text ({reason}). "
            "Raise text.vocabulary_size, or name a model in text.model."
        ) from None
    finally:
        if faults:
            raise faults[0]
    return model.getvalue()
