"""Preparing plain text, which has a line for each row and no audio.

Such a store holds each line as the numbers of its words, and a lexicon with each word's tokens. So
the text is read a block at a time, and each distinct word is encoded once. Parts may
have numbered some blocks already: see `text_parts`.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from voxmill._base import split_names
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import run_in_order
from voxmill._corpus import plain_text
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._corpus.plain_text import PlainText
from voxmill._preparation.commit import commit_tables, small_tables
from voxmill._preparation.report import Report
from voxmill._preparation.text_parts import KeptBlocks, NumberedBlock, blocks_of_part, rewrites
from voxmill._preparation.vocabulary import fit_from_store, fit_to_corpus
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of, with_settings
from voxmill._storage.paths import AnyPath, as_path
from voxmill._storage.reading import digest_file
from voxmill._storage.text_files import read_blocks
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import write_table
from voxmill._store.manifest import FEATURES, LEXICON, FeatureEntry, Manifest
from voxmill._store.plain_text import SPLITS, WORDS, to_arrow
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store, open_store, view_of
from voxmill._store.table_writer import SHARDS_SCHEMA
from voxmill._store.view import View
from voxmill._store.writer import StoreWriter, open_writer
from voxmill._text.encoder import Encoder
from voxmill.dsp._ragged import Ragged, RaggedChain, WordNumberer

_WORDS_AT_ONCE = _LINES_AT_ONCE = 2**16
_DIRECTORY = fingerprint(WORDS)  # of the shards of words, which no setting changes

_log = logging.getLogger("voxmill")


class Block(NamedTuple):
    """Some sentences, and the words that first appear in them."""

    sentences: Ragged  # the numbers of each one's words
    tokens: Ragged  # of each new word
    spellings: pa.Array  # of each new word
    split: str | None = None


def update_from_text(
    text: PlainText, folder: AnyPath, recipe: Recipe, strict: bool, progress: bool
) -> tuple[Store, Report]:
    """Fit a model to files of text, and bring their store up to date."""
    paths = text.paths
    _check(text, recipe)
    for path in paths:
        if not any(block.strip() for block in read_blocks(path, text.encoding)):
            raise DataError(f"{path} is empty: it has no words. Is it the right file?")
    with open_writer(folder) as writer:
        settings = settings_of(recipe)
        fitted = fit_from_store(settings, folder) or fit_to_corpus(
            settings, _for_training(text), folder
        )
        recipe, encoder = with_settings(recipe, fitted.settings), fitted.settings.text.encoder()
        kept = KeptBlocks(folder, fitted.settings.text, encoder)
        blocks = _read_files(text, encoder, strict, kept)
        store, report = update_sentences(
            blocks, paths, writer, recipe, plain_text.NAME, progress, text.encoding
        )
        if not writer.others:  # which may be parts that are still at work
            kept.remove()
    stored = view_of(store).snapshot.plain_text
    if strict and stored and encoder.unknown_id in stored.lexicon.values:
        deque(blocks, 0)  # the store was up to date, so the text is read only now, for the error
    return store, report


def text_part(
    text: PlainText,
    folder: AnyPath,
    recipe: Recipe,
    part: tuple[int, int],
    strict: bool,
    progress: bool,
) -> Report:
    """Number the words of one part of the text, and encode them if the model is known."""
    name, settings = _check(text, recipe), settings_of(recipe)
    lines = computed = 0
    with (
        open_writer(folder, shared=True),
        show_progress("Preparing", None, enabled=progress) as counter,
    ):
        fitted = fit_from_store(settings, folder)
        if fitted is None and settings.text.model_source:  # only its language is to be guessed
            fitted = fit_to_corpus(settings, _for_training(text), folder)
        if fitted is None and rewrites(settings.text):
            _log.warning(
                "The text is rewritten, and its model is still to be learnt, so all the work is "
                "left to the join. For parts to do it, name a model in text.model."
            )
            return Report(0, [], 0, {name: 0})
        encoder = fitted.settings.text.encoder() if fitted else None
        kept = KeptBlocks(folder, (fitted.settings if fitted else settings).text, encoder)
        numberer = _PartNumberer(encoder)
        try:
            for path, data in blocks_of_part(text, part):
                block = kept.read(key := kept.key(data))
                if block is None or (encoder and block.tokens is None):
                    kept.write(key, block := numberer.number(data))
                    computed += block.sentences.rows
                if strict and encoder and block.tokens:
                    _refuse_unknown(block.words, _rows_with(block.tokens, encoder.unknown_id), path)
                lines += block.sentences.rows
                counter.advance(count=block.sentences.rows)
        except UnicodeError:
            text.refuse()
            raise
    return Report(lines, [], 0, {name: computed})


class _PartNumberer:
    """Gives each of a part's blocks its own numbers, but encodes each distinct word only once."""

    def __init__(self, encoder: Encoder | None) -> None:
        self._encoder, self._numberer = encoder, WordNumberer()
        self._tokens: list[Ragged] = []  # of each block's new words

    def number(self, data: bytes) -> NumberedBlock:
        """Raises UnicodeError on bad text."""
        own = WordNumberer()
        sentences = own.number(self._encoder.clean_lines(data) if self._encoder else data)
        bounds, letters = own.spellings()
        words = np.insert(letters, bounds[1:], ord("\n")).tobytes()
        if self._encoder is None:
            words.decode()
            return NumberedBlock(sentences, words, None)
        known = self._numberer.count
        numbers = self._numberer.number(words).values
        self._tokens.append(_encode(_spellings(self._numberer, known), self._encoder))
        return NumberedBlock(sentences, words, RaggedChain(self._tokens).take(numbers))


def _refuse_unknown(words: bytes, unknown: Array, path: AnyPath) -> None:
    if len(unknown):
        word = printable(words.split(b"\n")[unknown[0]].decode()[:30])
        raise DataError(
            f"{path} has characters that the model lacks, as in {word!r}. A strict run allows "
            "none. Fix the text, or name another model."
        )


def _check(text: PlainText, recipe: Recipe) -> str:
    """Refuse a wrong call before a store is made, and return the name of the tokens."""
    name = tokens_name(recipe)
    for path in text.paths:
        if not path.is_file():
            raise UsageError(f"{path} is not a file of text. Check the path.")
    return name


def _for_training(text: PlainText) -> PlainText:
    paths = [path for path in text.paths if _split_of(path) in (None, "train")]
    return replace(text, paths=paths or text.paths)


def tokens_name(recipe: Recipe) -> str:
    """Return the name of a store of plain text's one feature, if the recipe suits such a store."""
    settings, features = settings_of(recipe), evaluator_of(recipe).features
    if len(features) > 1 or not settings.text.takes_plain_text:
        raise UsageError(
            f"The recipe {recipe.name} cannot be used on plain text, which takes only the tokens "
            "of a SentencePiece model. Use the recipe lm."
        )
    (name,) = features
    unused = [f"corpus.{key}" for key in settings.corpus.non_defaults(ignoring=["statistics"])]
    unused += [f"audio.{key}" for key in settings.audio.non_defaults()]
    if features[name].from_column:
        unused.append(f"features.{name}.from_column")
    if unused:
        advice = "Leave it at its default, or use the recipe lm."
        if "corpus.valid_share" in unused:
            advice += " To hold sentences out, use store.split(valid=...)."
        raise UsageError(f"{unused[0]} has no effect on plain text. {advice}")
    return name


def read_sentences(blocks: Iterable[bytes], recipe: Recipe) -> Iterator[Block]:
    """Number the words of whole lines, and encode the new ones."""
    encoder, numberer = settings_of(recipe).text.encoder(), WordNumberer()
    return (_read_block(block, numberer, encoder) for block in blocks)


def _read_block(data: bytes, numberer: WordNumberer, encoder: Encoder) -> Block:
    """Number and encode one block. Raises UnicodeError on bad text."""
    known = numberer.count
    sentences = numberer.number(encoder.clean_lines(data))
    spellings = _spellings(numberer, known)
    return Block(sentences, _encode(spellings, encoder), spellings)


def _join_block(block: NumberedBlock, numberer: WordNumberer, encoder: Encoder) -> Block:
    """Give a part's block the store's numbers, which are those that `_read_block` would give."""
    known = numberer.count
    numbers = numberer.number(block.words).values
    sentences = Ragged(block.sentences.bounds, numbers.take(block.sentences.values))
    spellings = _spellings(numberer, known)
    if block.tokens is None:
        return Block(sentences, _encode(spellings, encoder), spellings)
    return Block(
        sentences, RaggedChain([block.tokens]).take(np.flatnonzero(numbers >= known)), spellings
    )


def _spellings(numberer: WordNumberer, first: int) -> pa.Array:
    bounds, letters = numberer.spellings(first)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(letters.copy())]
    return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)


def _encode(spellings: pa.Array, encoder: Encoder) -> Ragged:
    parts = [
        Ragged.of(encoder.encode_words(spellings.slice(first, _WORDS_AT_ONCE).to_pylist()))
        for first in range(0, len(spellings), _WORDS_AT_ONCE)
    ]
    return Ragged.join(parts)


def _read_files(
    text: PlainText, encoder: Encoder, strict: bool, kept: KeptBlocks
) -> Iterator[Block]:
    """Read the files, and then report the words that have characters which the model lacks."""
    numberer = WordNumberer()
    unknown, first_place = [], ""
    for path in text.paths:
        lines = 0
        for data in read_blocks(path, text.encoding):
            known = numberer.count
            try:
                if kept.keys and (numbered := kept.read(kept.key(data))):
                    block = _join_block(numbered, numberer, encoder)
                else:
                    block = _read_block(data, numberer, encoder)
            except UnicodeError:
                text.refuse()
                raise
            words = _rows_with(block.tokens, encoder.unknown_id)
            if len(words) and not first_place:
                line = lines + _rows_with(block.sentences, known + words[0])[0] + 1
                first_place = f"{path}, line {line:,}"
            unknown.append(block.spellings.take(words))
            lines += block.sentences.rows
            yield block._replace(split=_split_of(path))
    if first_place:
        found = pa.concat_arrays(unknown)
        some = ", ".join(repr(printable(word[:30])) for word in found[:5].to_pylist())
        message = (
            "Characters that the model lacks became <unk> in "
            f"{plural(len(found), 'distinct word')}, such as {some}. The first is in {first_place}."
        )
        if strict:
            raise DataError(
                f"{message} A strict run allows none. Fix the text, or name another model."
            )
        _log.warning(message)


def update_sentences(
    blocks: Iterable[Block],
    paths: list[AnyPath],
    writer: StoreWriter,
    recipe: Recipe,
    layout: str,
    progress: bool,
    encoding: str = "utf-8",
) -> tuple[Store, Report]:
    """Write the blocks of these files to a store. If the files are as they were, none is read."""
    name = tokens_name(recipe)
    parts: list[str | None] = [evaluator_of(recipe).fingerprint(name), *map(digest_file, paths)]
    if any(map(_split_of, paths)):
        parts += map(_split_of, paths)
    if encoding != "utf-8":
        parts.append(encoding)
    source = fingerprint(parts)
    manifest, computed = None, 0
    with suppress(DataError):
        snapshot = view_of(open_store(writer.folder)).snapshot
        snapshot.check_files()
        is_current = snapshot.manifest.source == source and name in snapshot.manifest.features
        is_current &= not settings_of(recipe).text.function  # no hash sees all that it depends on
        if is_current and not writer.hash_cache.damaged:
            manifest = _commit_again(writer, snapshot, recipe)
    if manifest is None:
        beside = writer.folder if isinstance(writer.folder, Path) else None
        with (
            show_progress("Preparing", None, enabled=progress) as counter,
            tempfile.TemporaryFile(dir=beside) as lengths,
        ):
            facts = {"source": source, "layout": layout, "corpus_root": paths[0]}
            manifest = _write(blocks, writer, recipe, counter, lengths, **facts)
        computed = manifest.utterances
    writer.hash_cache.finish([])
    report = Report(manifest.utterances, [], 0, {name: computed})
    return Store(View(Snapshot(writer.folder, manifest))), report


def _commit_again(writer: StoreWriter, snapshot: Snapshot, recipe: Recipe) -> Manifest:
    """Commit the same rows again, since settings for batches may have changed."""
    facts = msgspec.structs.asdict(snapshot.manifest)
    for key in ("written_by", "recipe", "files", "tables"):
        del facts[key]
    facts["corpus_root"] = as_path(facts["corpus_root"])
    tables = {name: snapshot.table(name) for name in snapshot.manifest.tables}
    return commit_tables(writer, settings_of(recipe), tables, [], **facts)


def _write(
    blocks: Iterable[Block],
    writer: StoreWriter,
    recipe: Recipe,
    progress: Progress,
    lengths: IO[bytes],
    **facts: Any,
) -> Manifest:
    """Write a shard for each block while the next is read, and commit them all.

    Sentences' `lengths`, in tokens, wait in a file, so that only the lexicon grows in memory.
    """
    name, directory = tokens_name(recipe), writer.folder / FEATURES / _DIRECTORY
    lexicon: list[tuple[Ragged, pa.Array]] = []  # each block's new words: tokens and spellings
    counts: list[int] = []  # of each block's sentences
    splits: list[str | None] = []  # of each block
    word_lengths = np.empty(0, np.int32)
    hashes = xxhash.xxh3_128(), xxhash.xxh3_128()  # of all sentences' lengths, and of their words

    def write(block: Block) -> dict[str, Any]:
        nonlocal word_lengths
        sentences = block.sentences
        lexicon.append((block.tokens, block.spellings))
        word_lengths = np.concatenate([word_lengths, block.tokens.lengths], dtype=np.int32)
        lengths.write(sentences.sums(word_lengths).data)
        counts.append(sentences.rows)
        splits.append(block.split)
        for running, array in zip(hashes, (sentences.lengths, sentences.values), strict=True):
            running.update(array.data)
        file = write_table(directory, pa.table({WORDS: to_arrow(sentences)}))
        progress.advance(count=sentences.rows)
        return {"fingerprint": _DIRECTORY, "name": file.name, "size": file.size}

    def synced(shard: dict[str, Any]) -> dict[str, Any]:
        sync(directory / shard["name"])
        return shard

    written = run_in_order(write, (b for b in blocks if b.sentences.rows), threads=1, ahead=2)
    with closing(written):
        shards = list(run_in_order(synced, written, threads=1, ahead=16))
    lengths.flush()
    index = np.asarray(np.memmap(lengths, np.int64, "r")) if counts else np.empty(0, np.int64)
    if not index.any():
        raise DataError(
            f"{facts['corpus_root']} has no words that give tokens. Is it the right file?"
        )
    _warn_of_blank_lines(index, name)
    tokens = Ragged.join([each for each, _ in lexicon])
    spellings = pa.concat_arrays([each for _, each in lexicon])
    tables = small_tables(
        pa.Table.from_pylist(shards, SHARDS_SCHEMA), {UNNAMED_SPEAKER: 0}, [], []
    ) | {
        "index": pa.table({f"{name}_length": index}),
        LEXICON: pa.table({"word": spellings, "tokens": to_arrow(tokens)}),
    }
    if any(splits):
        ends = np.cumsum(counts, dtype=np.int64)
        tables[SPLITS] = pa.table({"split": pa.array(splits, pa.large_string()), "end": ends})
    entry = FeatureEntry(evaluator_of(recipe).fingerprint(name), "int32", (), None)
    contents = [*(running.hexdigest() for running in hashes), *map(digest, tokens)]
    facts |= {"identity": fingerprint([entry.fingerprint, contents]), "features": {name: entry}}
    facts |= {"utterances": len(index), "samples": 0, "named_speakers": False}
    return commit_tables(writer, settings_of(recipe), tables, [directory], **facts)


def _warn_of_blank_lines(lengths: Array, name: str) -> None:
    """Blank lines stay rows, as icefall keeps them, so that a row's number is its line's."""
    if blank := len(lengths) - np.count_nonzero(lengths):
        # A piece at a time, since argmin copies a read-only array.
        pieces = (
            (at, lengths[at : at + _LINES_AT_ONCE]) for at in range(0, len(lengths), _LINES_AT_ONCE)
        )
        first = next(at + piece.argmin() for at, piece in pieces if not piece.all())
        _log.warning(
            f"{blank:,} of {plural(len(lengths), 'line')} gave no token, such as line "
            f"{first + 1:,}. They are kept, as in icefall; to leave them out, use "
            f"store.filter(min_{name}_length=1)."
        )


def _split_of(path: AnyPath) -> str | None:
    """Read a split from a name such as "wiki.test.raw" or "dev/text"."""
    return split_names.split_named(path.name) or split_names.SPLITS.get(path.parent.name.lower())


def _rows_with(rows: Ragged, value: int) -> Array:
    return np.unique(rows.bounds.searchsorted(np.flatnonzero(rows.values == value), "right") - 1)
