"""icefall's archives of language-model data, which hold k2's ragged tensors."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._exchange.writing import Export
from voxmill._formats.torch_files import Instance, read_saved, write_saved
from voxmill._loading.icefall import icefall_batch_size
from voxmill._preparation.plain_text import Block, read_sentences
from voxmill._storage.reading import read_bytes
from voxmill._store.store import Store, view_of
from voxmill._text.sentencepiece import SentencePieceSettings
from voxmill.dsp._ragged import Ragged, RaggedChain, icefall_order, words_to_tokens

_RAGGED = "_k2.ragged.RaggedTensor"
_KEYS = ("words", "sentences", "sentence_lengths")
_ROWS_AT_ONCE = 2**18


class Archive(NamedTuple):
    """The contents of `lm_data.pt`: sentences of words, and words of tokens."""

    words: Ragged  # each word's tokens
    sentences: Ragged  # each sentence's words
    lengths: Array  # in tokens

    def check(self) -> "Archive":
        self.words.check("words")
        self.sentences.check("sentences")
        if not self.sentences.rows:
            raise DataError("there are no sentences")
        if self.words.values.min(initial=0) < 0:
            raise DataError("a token's id is negative")
        if not np.array_equal(self.sentences.sums(self.words.lengths), self.lengths):
            raise DataError("sentence_lengths does not count the tokens of the sentences")
        return self

    def tokens(self, first: int, last: int) -> Ragged:
        """Return the tokens of the sentences from `first` up to `last`."""
        return words_to_tokens(self.sentences.between(first, last), self.words)

    def blocks(self) -> Iterator[Block]:
        words = self.words  # all come with the first block, and none has a spelling
        for first in range(0, self.sentences.rows, _ROWS_AT_ONCE):
            sentences = self.sentences.between(first, first + _ROWS_AT_ONCE)
            yield Block(sentences, words, pa.nulls(words.rows, pa.large_string()))
            words = Ragged.of([])


def read_archive(path: Path) -> Archive:
    """Read and check an archive, with no k2 or PyTorch, and running none of its pickled code."""
    advice = "Make the archive again"
    try:
        with path.open("rb") as file:
            saved = read_saved(
                file, str(path), instances=(_RAGGED,), what="an archive", advice=advice
            )
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except DataError as error:
        raise DataError(f"{error}.") from None
    try:
        if not isinstance(saved, dict) or not all(key in saved for key in _KEYS):
            raise DataError(f"it is not a dictionary of {', '.join(_KEYS)}")
        words, sentences = (_ragged(saved[key], key) for key in _KEYS[:2])
        return Archive(words, sentences, integers(saved[_KEYS[2]], _KEYS[2])).check()
    except DataError as error:
        raise DataError(f"{path} is not valid data for icefall's LM: {error}. {advice}.") from None


def _ragged(value: Any, name: str) -> Ragged:
    state = value.state if isinstance(value, Instance) else None
    if not isinstance(state, tuple) or len(state) != 3:
        raise DataError(f"{name} is not a ragged tensor with two axes")
    return Ragged(integers(state[0], name).astype(np.int64), integers(state[2], name))


def integers(value: Any, name: str) -> Array:
    """Return a vector of whole numbers as int32."""
    is_vector = isinstance(value, np.ndarray) and value.ndim == 1
    if not is_vector or (len(value) and value.dtype.kind not in "iu"):
        raise DataError(f"{name} is not made of vectors of integers")
    may_overflow = len(value) and value.dtype != np.int32
    if may_overflow and not -(2**31) <= value.min() <= value.max() < 2**31:
        raise DataError(f"{name} has numbers that do not fit 32 bits")
    return np.ascontiguousarray(value, np.int32)


def batch_bounds(lengths: Array, max_sent_len: int, batch_size: int) -> Array:
    """Return where icefall starts each batch of a sorted archive, and where the last one ends."""
    bounds = [0]
    while bounds[-1] < len(lengths):
        size = int(icefall_batch_size(int(lengths[bounds[-1]]), batch_size, max_sent_len))
        bounds.append(min(len(lengths), bounds[-1] + size))
    return np.array(bounds)


def write(export: Export) -> str:
    """Write the archive in the store's order and sorted, its statistics, and any model."""
    store, folder = export.store, export.folder
    if SentencePieceSettings.of(export.settings.text) is None:
        raise UsageError(
            f"icefall needs SentencePiece tokens. Prepare {store.path} with the recipe lm."
        )
    words, sentences = _words_and_sentences(store)
    if max(len(sentences.values), len(words.values)) >= 2**31:
        raise UsageError("k2 counts in 32 bits, and the store has more words. Export it in parts.")
    lengths = sentences.sums(words.lengths).astype(np.int32)
    _write_archive(folder / "lm_data.pt", Archive(words, sentences, lengths))
    order = icefall_order(lengths)
    sentences = RaggedChain([sentences]).take(order)
    _write_archive(folder / "sorted_lm_data.pt", Archive(words, sentences, lengths[order]))
    (folder / "statistics.txt").write_bytes(_statistics(lengths, len(sentences.values)).encode())
    if model := store.recipe["text.model"]:
        (folder / "bpe.model").write_bytes(read_bytes(model))
        lines = (f"{piece} {number}\n" for number, piece in enumerate(store.recipe.symbols))
        (folder / "tokens.txt").write_bytes("".join(lines).encode())
    export.progress.advance(count=len(store))
    note = ""
    if blank := len(lengths) - np.count_nonzero(lengths):
        note = f"As in icefall, the histogram leaves out the {blank:,} with no token.\n"
    flags = ["--lm-data", export.final_path("sorted_lm_data.pt")]
    if model:
        flags += ["--vocab-size", str(len(store.recipe.symbols))]
    return (
        f"{note}For --lm-data-valid, export the validation text's store in the same way.\n"
        f"Give icefall's trainer: {shlex.join(flags)}"
    )


def _words_and_sentences(store: Store) -> tuple[Ragged, Ragged]:
    view = view_of(store)
    if text := view.snapshot.plain_text:
        return text.lexicon, text.words(view.rows(np.arange(len(view))))
    texts = (batch[0].to_pylist() for batch in view.columns(["text"]).to_batches(_ROWS_AT_ONCE))
    lines = ("".join(" ".join(text.split()) + "\n" for text in some).encode() for some in texts)
    blocks = list(read_sentences(lines, store.recipe))
    return Ragged.join([b.tokens for b in blocks]), Ragged.join([b.sentences for b in blocks])


def _write_archive(path: Path, archive: Archive) -> None:
    ragged = [
        Instance(_RAGGED, (rows.bounds.astype(np.int32), "row_ids1", rows.values))
        for rows in (archive.words, archive.sentences)
    ]
    with path.open("wb") as file:
        write_saved(file, dict(zip(_KEYS, [*ragged, archive.lengths], strict=True)))


def _statistics(lengths: Array, words: int) -> str:
    figures = {
        "num_sentences": len(lengths),
        "num_words": words,
        "num_tokens": lengths.sum(dtype=np.int64),
        "max_sentence_length": lengths.max(),
        "min_sentence_length": lengths.min(),
    }
    lines = [f"{name}: {value}" for name, value in figures.items()]
    lines += ["histogram:", "  bin  count  percent"]
    edges = np.arange(1, int(lengths.max()) + 10, 10)
    if len(edges) > 1:
        for edge, count in zip(edges, np.histogram(lengths, edges)[0], strict=False):
            lines.append(f"{edge:>5} {count:>5}   {count / len(lengths) * 100:.3f}%")
    return "\n".join(lines) + "\n"
