"""Fitting a vocabulary to a corpus. One that a store has ever had is kept, and at most grows."""

import logging
import re
from collections.abc import Callable, Iterator
from operator import attrgetter

import pyarrow as pa

from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest
from voxmill._features.front_ends import build_front_end, symbols_of
from voxmill._features.shifted import ShiftedFeature
from voxmill._features.text_settings import TextSettings
from voxmill._features.tokens import TokensFeature, model_files, tokens_of
from voxmill._features.wording import rewriter
from voxmill._preparation.aligned import tokens_from_textgrids
from voxmill._preparation.learning import Transcripts, fit_language, learn_symbols
from voxmill._preparation.precedents import Precedent, fullest, precedents_in
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._storage.files import write_atomically
from voxmill._storage.hub import model_file
from voxmill._storage.paths import AnyPath
from voxmill._store.arrow_files import intact_copy, on_this_machine
from voxmill._store.manifest import FILES, StoredFile
from voxmill._text.labels import LabelFrontEnd, read_label_map, with_pairs
from voxmill._text.pieces import PieceFrontEnd, train_model

_Texts = Callable[[], Iterator[str]]

# What models call their padding, and the marks at a sentence's start and end.
_NAMES = {
    "pad_value": ("<blk>", "<blank>", "<pad>"),
    "start": ("<sos/eos>", "<sos>", "<s>"),
    "end": ("<sos/eos>", "<eos>", "</s>"),
}
# A model with no token for padding is padded with its mark of the end.
_PADDING = (*_NAMES["pad_value"], "[PAD]", "<|pad|>", "<|endoftext|>", "<|end_of_text|>", "</s>")

_log = logging.getLogger("voxmill")


def fit_vocabulary(given: Recipe, texts: _Texts, store: AnyPath) -> Recipe:
    """Return the recipe with the language, symbols or model that it leaves to the corpus."""
    if not tokens_of(settings_of(given)) and not settings_of(given).text.model:
        return given
    before, texts = precedents_in(store), _once(texts)
    given = fit_language(given, texts, before)
    text = settings_of(given).text
    if text.learns:
        given = tokens_from_textgrids(given)
        return given if text.vocabulary else learn_symbols(given, texts(), store, before)
    if text.takes_model:
        return _with_padding(_with_model(given, texts, store, before))
    if text.symbols == "bi_graphemes" and not text.vocabulary and not text.label_map:
        front_end = build_front_end(text)
        assert isinstance(front_end, LabelFrontEnd)
        known = fullest(_bi_graphemes(store, before)) or symbols_of(text)
        cleaned = (front_end.clean(each, []) for each in texts())
        usable = filter(front_end.can_spell, cleaned)
        return recipe(given, {"text.vocabulary": with_pairs(known, usable)})
    return given


def _bi_graphemes(store: AnyPath, before: list[Precedent]) -> Iterator[tuple[str, ...]]:
    for text, file in (each for each in before if each.text.symbols == "bi_graphemes"):
        if file is None:
            yield symbols_of(text)
        elif label_map := intact_copy(store / FILES, file):
            yield read_label_map(str(label_map))
        else:
            raise DataError(
                f"{store / FILES / file.name}, the store's label map, is missing or damaged. Name "
                "a copy of it in text.label_map, or for other ids prepare a new store."
            )


def _once(texts: _Texts) -> _Texts:
    """Return what gives the texts any number of times, and finds a table's good rows only once."""
    tables: list[pa.Table] = []

    def again() -> Iterator[str]:
        found = Transcripts(tables[0]) if tables else texts()
        if isinstance(found, Transcripts):
            tables[:] = [found.table]
        return found

    return again


def _with_model(given: Recipe, texts: _Texts, store: AnyPath, before: list[Precedent]) -> Recipe:
    """Return the recipe with the very file that the store is to copy."""
    text = settings_of(given).text
    same_kind = {"text.front_end": text.front_end, "text.symbols": "pieces"}

    def with_file(path: AnyPath | str) -> Recipe:
        return recipe(given, same_kind | {"text.model": str(path)})

    if text.model:
        check_marks(given)
        return with_file(model_file(text.model, model_files(text)))
    if text.front_end == "tokenizer":
        return given
    if text.symbols == "imported":
        raise UsageError(
            "The recipe is that of an archive which was imported without its SentencePiece model, "
            "and a new model would give other ids. Set text.model to the archive's own."
        )
    return with_file(_own_model(text, texts, store, before))


def _own_model(
    text: TextSettings, texts: _Texts, store: AnyPath, before: list[Precedent]
) -> AnyPath:
    """Return the model that the store has for these settings, or else train one."""
    same, lost = attrgetter("front_end", "vocabulary_size", "lower_case", "spells_out"), None
    for file in (each.file for each in before if each.file and same(each.text) == same(text)):
        if (kept := intact_copy(store / FILES, file)) is None:
            lost = file
            break
        if _is_as_trained(kept, text.vocabulary_size):
            _log.info(
                "The store's SentencePiece model is kept. For a new one, prepare a new store."
            )
            return kept
    _log.info(f"Training a SentencePiece model of {text.vocabulary_size} pieces.")
    found = texts()
    sentences = found.for_training() if isinstance(found, Transcripts) else found
    model = train_model(map(rewriter(text), sentences), text.vocabulary_size)
    file = StoredFile(digest(model), len(model))
    if lost and file != lost:
        raise DataError(
            f"{store / FILES / lost.name}, the store's SentencePiece model, is missing or damaged, "
            "and training again gives other ids. Prepare once with a recipe that was saved from "
            "the store, or with a copy in text.model. For new ids, prepare a new store."
        )
    write_atomically(store / FILES / file.name, model, durable=True)
    return on_this_machine(store / FILES, file)


def _is_as_trained(model: AnyPath, size: int) -> bool:
    """Say whether a model might have been trained here. Another was only ever named."""
    pieces = PieceFrontEnd(str(model.absolute())).symbols
    return len(pieces) <= size and pieces[:3] == ("<blk>", "<sos/eos>", "<unk>")


def _with_padding(given: Recipe) -> Recipe:
    """Look the model's own padding up, for the tokens whose pad_value is "<pad>"."""
    written, symbols = settings_of(given).written, given.symbols
    names = [
        n for n, f in written.items() if isinstance(f, TokensFeature) and f.pad_value == "<pad>"
    ]
    number = next((symbols.index(name) for name in _PADDING if name in symbols), 0)
    return recipe(given, {f"features.{name}.pad_value": number for name in names})


def check_marks(given: Recipe) -> None:
    """Warn if padding and marks have icefall's ids, 0 and 1, and the model has others there.

    A mark that is a piece of ordinary text could not be told from that text, and is refused.
    """
    found = []
    for name, feature in settings_of(given).features.items():
        if isinstance(feature, ShiftedFeature):
            for key, number, role in (("pad_value", 0, "pad_value"), ("mark", 1, feature.at)):
                if getattr(feature, key) == number and given.symbols[number] not in _NAMES[role]:
                    piece = given.symbols[number]
                    if key == "mark" and not re.fullmatch(r"<.+>|\[.+\]", piece):
                        raise UsageError(
                            f"features.{name}.mark is 1, which in {given['text.model']} is the "
                            f"ordinary piece {piece!r}. Set each mark to the id of a piece that no "
                            f"text has, or to {len(given.symbols)}, which is after the last."
                        )
                    found.append(f"features.{name}.{key} is {number}, which is {piece!r}")
    if found:
        _log.warning(
            f"{given['text.model']} does not start with <blk> and <sos/eos>, as icefall's models "
            f"do: {'; '.join(found)}. Set these to the model's own ids for padding and marks."
        )
