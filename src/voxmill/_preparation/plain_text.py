"""Preparing plain text, a block at a time. Each distinct word is encoded once."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._corpus import plain_text
from voxmill._corpus.plain_text import PlainText
from voxmill._features.front_ends import build_front_end
from voxmill._preparation.options import Options
from voxmill._preparation.report import Report
from voxmill._preparation.sentences import Block, split_of_file, tokens_name, update_sentences
from voxmill._preparation.vocabulary import fit_vocabulary
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_blocks
from voxmill._store.sentences import Sentences
from voxmill._store.store import Store, view_of
from voxmill._store.writer import open_writer
from voxmill._text.pieces import PieceFrontEnd
from voxmill.dsp._ragged import Ragged, WordNumberer

_WORDS_AT_ONCE = 2**16

_log = logging.getLogger("voxmill")


def update_from_text(
    paths: list[AnyPath], folder: AnyPath, recipe: Recipe, options: Options
) -> tuple[Store, Report]:
    text, strict, progress = PlainText(paths), options.strict, options.progress
    if idle := [name for name in ("part", "ray", "exclude") if getattr(options, name)]:
        raise UsageError(
            f"--{idle[0]} has no use with plain text, which is prepared whole. Leave it out."
        )
    tokens_name(recipe)
    for path in paths:
        if not path.is_file():
            raise UsageError(f"{path} is not a file of text. Check the path.")
        if not any(block.strip() for block in read_blocks(path)):
            raise DataError(f"{path} is empty: it has no words. Is it the right file?")
    with open_writer(folder) as writer:
        recipe = fit_vocabulary(recipe, _training_text(paths).lines, folder)
        front_end = _front_end(recipe)
        blocks = _blocks(text, front_end, strict)
        store, report = update_sentences(blocks, paths, writer, recipe, plain_text.NAME, progress)
    snapshot = view_of(store).snapshot
    assert isinstance(snapshot, Sentences)
    if strict and front_end.unknown_id in snapshot.lexicon.values:
        deque(blocks, 0)  # the store was up to date, so the text is read only now, for the error
    return store, report


def _training_text(paths: list[AnyPath]) -> PlainText:
    """Leave out the files that are named as held out, unless all are."""
    return PlainText([path for path in paths if split_of_file(path) in (None, "train")] or paths)


def read_sentences(blocks: Iterable[bytes], recipe: Recipe) -> Iterator[Block]:
    """Number the words of whole lines, and encode the new ones."""
    front_end, numberer = _front_end(recipe), WordNumberer()
    return (_read(block, numberer, front_end) for block in blocks)


def _front_end(recipe: Recipe) -> PieceFrontEnd:
    front_end = build_front_end(settings_of(recipe).text)
    assert isinstance(front_end, PieceFrontEnd)
    return front_end


def _read(data: bytes, numberer: WordNumberer, front_end: PieceFrontEnd) -> Block:
    """Raises UnicodeError on bad text."""
    known = numberer.count
    sentences = numberer.number(data)
    bounds, letters = numberer.spellings(known)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(letters.copy())]
    spellings = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
    parts = [
        Ragged.of(front_end.encode_words(spellings.slice(first, _WORDS_AT_ONCE).to_pylist()))
        for first in range(0, len(spellings), _WORDS_AT_ONCE)
    ]
    return Block(sentences, Ragged.join(parts), spellings)


def _blocks(text: PlainText, front_end: PieceFrontEnd, strict: bool) -> Iterator[Block]:
    """Read the files, and then report the words that have characters which the model lacks."""
    numberer, unknown, place = WordNumberer(), [], ""
    for path in text.paths:
        lines = 0
        for data in read_blocks(path):
            known = numberer.count
            try:
                block = _read(data, numberer, front_end)
            except UnicodeError:
                text.refuse()
                raise
            words = _rows_with(block.tokens, front_end.unknown_id)
            if len(words) and not place:
                place = (
                    f"{path}, line {lines + _rows_with(block.sentences, known + words[0])[0] + 1:,}"
                )
            unknown.append(block.spellings.take(words))
            lines += block.sentences.rows
            yield block._replace(split=split_of_file(path))
    if place:
        found = pa.concat_arrays(unknown)
        some = ", ".join(repr(printable(word[:30])) for word in found[:5].to_pylist())
        message = (
            "Characters that the model lacks became <unk> in "
            f"{plural(len(found), 'distinct word')}, such as {some}. The first is in {place}."
        )
        if strict:
            raise DataError(
                f"{message} A strict run allows none. Mend the text, or name another model."
            )
        _log.warning(message)


def _rows_with(rows: Ragged, value: int) -> Array:
    return np.unique(rows.bounds.searchsorted(np.flatnonzero(rows.values == value), "right") - 1)
