"""Writing a store of sentences, from blocks of numbered words."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.hashing import digest, digest_file, fingerprint
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import run_in_order
from voxmill._corpus.columns import split_of
from voxmill._corpus.corpus import UNNAMED_SPEAKER
from voxmill._preparation.commit import commit_tables, small_tables
from voxmill._preparation.report import Report
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill._storage.paths import AnyPath, as_path
from voxmill._storage.writing import sync
from voxmill._store.arrow_files import is_intact, write_table
from voxmill._store.manifest import FEATURES, LEXICON, TABLES, DamagedError, FeatureEntry, Manifest
from voxmill._store.plain_text import SPLITS, WORDS, to_arrow
from voxmill._store.snapshot import Snapshot
from voxmill._store.store import Store, open_store, view_of
from voxmill._store.view import View
from voxmill._store.writer import StoreWriter
from voxmill.dsp._ragged import Ragged

_SHELF = fingerprint(WORDS)

_log = logging.getLogger("voxmill")


class Block(NamedTuple):
    """Some sentences, and the words that first appear in them."""

    sentences: Ragged
    tokens: Ragged  # of each new word
    spellings: pa.Array
    split: str | None = None


def split_of_file(path: AnyPath) -> str | None:
    """Read a split from a name such as "wiki.test.raw" or "dev/text"."""
    return split_of(path, path.parent)


def tokens_name(recipe: Recipe) -> str:
    """Return the name of a store of plain text's one feature, if the recipe suits such a store."""
    features = evaluator_of(recipe).features
    if (
        len(features) > 1
        or recipe["text.front_end"] != "sentencepiece"
        or recipe["text.normaliser"]
    ):
        raise UsageError(
            f"The recipe {recipe.name} cannot be used on plain text, which takes only the tokens "
            "of a SentencePiece model. Use the recipe lm."
        )
    ((name, feature),), settings = features.items(), settings_of(recipe)
    idle = [f"corpus.{key}" for key in settings.corpus.non_defaults(ignoring=["statistics"])]
    idle += [f"audio.{key}" for key in settings.audio.non_defaults()]
    idle += [f"features.{name}.from_column"] * bool(feature.from_column)
    if idle:
        hint = " To hold sentences out, use store.split(valid=...)." * (
            "corpus.valid_share" in idle
        )
        raise UsageError(
            f"{idle[0]} has no effect on plain text. Leave it at its default, or use the recipe lm."
            f"{hint}"
        )
    return name


def update_sentences(
    blocks: Iterable[Block],
    paths: list[AnyPath],
    writer: StoreWriter,
    recipe: Recipe,
    layout: str,
    progress: bool,
) -> tuple[Store, Report]:
    """Bring a claimed store up to date. If the files are as they were, no block is read."""
    name = tokens_name(recipe)
    splits = list(map(split_of_file, paths))
    files = [*map(digest_file, paths), *splits * any(splits)]
    source = fingerprint([evaluator_of(recipe).fingerprint(name), *files])
    manifest, computed = None, 0
    with suppress(DataError):
        snapshot = view_of(open_store(writer.folder)).snapshot
        current = snapshot.manifest.source == source and name in snapshot.manifest.features
        if current and not writer.hash_cache.doubted:
            manifest = _with_recipe(writer, snapshot, recipe)
    if manifest is None:
        with show_progress("Preparing", None, enabled=progress) as counter:
            facts = {"source": source, "layout": layout, "corpus_root": paths[0]}
            manifest = _write(blocks, writer, recipe, counter, **facts)
        computed = manifest.utterances
    writer.hash_cache.fold([])
    report = Report(manifest.utterances, [], 0, {name: computed})
    return Store(View(Snapshot(writer.folder, manifest))), report


def _with_recipe(writer: StoreWriter, snapshot: Snapshot, recipe: Recipe) -> Manifest:
    """Commit the same rows again, since settings for batches may have changed."""
    facts = msgspec.structs.asdict(snapshot.manifest)
    for key in ("written_by", "recipe", "files", "tables"):
        del facts[key]
    facts["corpus_root"] = as_path(facts["corpus_root"])
    for path in (writer.folder / TABLES / file.name for file in snapshot.manifest.tables.values()):
        if not is_intact(path):  # or it would be written again, under a sound checksum
            raise DamagedError(path, "it does not match its checksum")
    tables = {name: snapshot.table(name) for name in snapshot.manifest.tables}
    return commit_tables(writer, settings_of(recipe), tables, [], **facts)


def _write(
    blocks: Iterable[Block], writer: StoreWriter, recipe: Recipe, progress: Progress, **facts: Any
) -> Manifest:
    """Write a segment for each block while the next is read, and commit them all."""
    name, directory = tokens_name(recipe), writer.folder / FEATURES / _SHELF
    lexicon: list[tuple[Ragged, pa.Array]] = []
    lengths: list[Array] = []
    splits: list[str | None] = []
    word_lengths, hashes = np.empty(0, np.int32), (xxhash.xxh3_128(), xxhash.xxh3_128())

    def write(block: Block) -> dict[str, Any]:
        nonlocal word_lengths
        sentences = block.sentences
        lexicon.append((block.tokens, block.spellings))
        word_lengths = np.concatenate([word_lengths, block.tokens.lengths], dtype=np.int32)
        lengths.append(sentences.sums(word_lengths).astype(np.int32))
        splits.append(block.split)
        for running, array in zip(hashes, (sentences.lengths, sentences.values), strict=True):
            running.update(array.data)
        file = write_table(directory, pa.table({WORDS: to_arrow(sentences)}))
        progress.advance(count=sentences.rows)
        return {"fingerprint": _SHELF, "name": file.name, "size": file.size}

    def synced(shard: dict[str, Any]) -> dict[str, Any]:
        sync(directory / shard["name"])
        return shard

    written = run_in_order(write, (b for b in blocks if b.sentences.rows), threads=1, ahead=2)
    with closing(written):
        shards = list(run_in_order(synced, written, threads=1, ahead=16))
    if not any(each.any() for each in lengths):
        raise DataError(
            f"{facts['corpus_root']} has no words that give tokens. Is it the right file?"
        )
    tokens, index = (
        Ragged.join([each for each, _ in lexicon]),
        np.concatenate(lengths, dtype=np.int64),
    )
    if blank := len(index) - np.count_nonzero(index):
        _log.warning(
            f"{blank:,} of {plural(len(index), 'line')} gave no token, such as line "
            f"{index.argmin() + 1:,}. They are kept, as in icefall; to leave them out, use "
            f"store.filter(min_{name}_length=1)."
        )
    spellings = pa.concat_arrays([each for _, each in lexicon])
    tables = small_tables(shards, {UNNAMED_SPEAKER: 0}, [], []) | {
        "index": pa.table({f"{name}_length": index}),
        LEXICON: pa.table({"word": spellings, "tokens": to_arrow(tokens)}),
    }
    if any(splits):
        ends = np.cumsum([len(each) for each in lengths], dtype=np.int64)
        tables[SPLITS] = pa.table({"split": pa.array(splits, pa.large_string()), "end": ends})
    entry = FeatureEntry(evaluator_of(recipe).fingerprint(name), "int32", (), None)
    contents = [*(running.hexdigest() for running in hashes), *map(digest, tokens)]
    facts |= {"identity": fingerprint([entry.fingerprint, contents]), "features": {name: entry}}
    facts |= {"utterances": len(index), "samples": 0, "named_speakers": False}
    return commit_tables(writer, settings_of(recipe), tables, [directory], **facts)
