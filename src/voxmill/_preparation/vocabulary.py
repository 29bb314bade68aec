"""Fitting a vocabulary to a corpus. One that a store has already is kept, and at most grows."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.rows import is_training
from voxmill._features.front_ends import build_front_end, symbols_of
from voxmill._features.shifted import ShiftedFeature
from voxmill._features.text_settings import TextSettings
from voxmill._io.errors import UsageError
from voxmill._io.files import write_atomically
from voxmill._io.hashing import digest
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._store.manifest import FILES
from voxmill._text.labels import LabelFrontEnd, with_pairs
from voxmill._text.pieces import train_model

# What models call their padding, and the marks at a sentence's start and end.
_NAMES = {
    "pad_value": ("<blk>", "<blank>", "<pad>"),
    "start": ("<sos/eos>", "<sos>", "<s>"),
    "end": ("<sos/eos>", "<eos>", "</s>"),
}

_log = logging.getLogger("voxmill")


def fit_vocabulary(
    given: Recipe, texts: Callable[[], Iterator[str]], store: Path, earlier: Recipe | None
) -> Recipe:
    """Return the recipe with the pairs of letters or the model that it leaves to the corpus."""
    text = settings_of(given).text
    before = settings_of(earlier).text if earlier else TextSettings()
    if text.symbols == "bi_graphemes" and not text.vocabulary and not text.label_map:
        front_end = build_front_end(text)
        assert isinstance(front_end, LabelFrontEnd)
        known = symbols_of(before if before.symbols == text.symbols else text)
        cleaned = (front_end.clean(each, []) for each in texts())
        usable = filter(front_end.can_spell, cleaned)
        return recipe(given, {"text.vocabulary": with_pairs(known, usable)})
    if text.front_end != "sentencepiece":
        return given
    if text.model:
        check_marks(given)
        return recipe(given, {"text.symbols": "pieces"})
    if text.symbols == "imported":
        raise UsageError(
            "The recipe is that of an archive which was imported without its SentencePiece model, "
            "and a new model would give other ids. Set text.model to the archive's own."
        )
    if before.model and before.vocabulary_size == text.vocabulary_size:
        _log.info("The store's SentencePiece model is kept. For a new one, prepare a new store.")
        return recipe(given, {"text.model": before.model})
    _log.info(f"Training a SentencePiece model of {text.vocabulary_size} pieces.")
    model = train_model(texts(), text.vocabulary_size)
    path = store / FILES / digest(model)
    write_atomically(path, model, durable=True)
    return recipe(given, {"text.model": path})


def check_marks(given: Recipe) -> None:
    """Warn if padding and marks have icefall's ids, 0 and 1, and the model has others there."""
    found = []
    for name, feature in settings_of(given).features.items():
        if isinstance(feature, ShiftedFeature):
            for key, number, role in (("pad_value", 0, "pad_value"), ("mark", 1, feature.at)):
                if getattr(feature, key) == number and given.symbols[number] not in _NAMES[role]:
                    piece = given.symbols[number]
                    found.append(f"features.{name}.{key} is {number}, which is {piece!r}")
    if found:
        _log.warning(
            f"{given['text.model']} does not start with <blk> and <sos/eos>, as icefall's models "
            f"do: {'; '.join(found)}. Set these to the model's own ids for padding and marks."
        )


def transcripts(table: pa.Table) -> Iterator[str]:
    """Yield the rows' texts, the training split's first."""
    trains = is_training(table["split"])
    for part in (trains, pc.invert(trains)):
        for batch in table.select(["text"]).filter(part).to_batches(2**14):
            yield from batch[0].to_pylist()
