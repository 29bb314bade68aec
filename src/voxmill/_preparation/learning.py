"""Learning a corpus's language, and its characters, phonemes or labels."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import is_training
from voxmill._features.text_settings import TEXTGRID_COLUMN, TextSettings
from voxmill._features.wording import lend_spellings, speller
from voxmill._formats.textgrid import read_tier
from voxmill._preparation.precedents import Precedent, fullest
from voxmill._preparation.spelling_cache import SpellingCache
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._storage.named_files import read_named
from voxmill._storage.paths import AnyPath
from voxmill._text import espeak
from voxmill._text.language import UNDETERMINED, looks_english
from voxmill._text.learnt import RESERVED, extended

_SAMPLED = 500  # texts that decide the language
_AT_ONCE = 2**14

_log = logging.getLogger("voxmill")


class Transcripts(Iterator[str]):
    """The texts of a table's rows, the training split's first.

    Plain text is only ever a stream. A corpus of clips also has its `table`, with TextGrids' names.
    """

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._texts = self._read()

    def __next__(self) -> str:
        return next(self._texts)

    def for_training(self) -> Iterator[str]:
        """Return the texts of the training split, or all if there is none."""
        rows = self.table.select(["text"]).filter(is_training(self.table["split"]))
        return _cells(rows if len(rows) else self.table, "text")

    def _read(self) -> Iterator[str]:
        trains = is_training(self.table["split"])
        for part in (trains, pc.invert(trains)):
            yield from _cells(self.table.select(["text"]).filter(part), "text")


def fit_language(
    given: Recipe, texts: Callable[[], Iterator[str]], before: list[Precedent]
) -> Recipe:
    """Return the recipe with a language, if it needs one: the store's, or else the corpus's."""
    text = settings_of(given).text
    language = text.language
    if language is None and (text.spells_out or text.front_end == "espeak"):
        language = _earlier_language(text, before)
        if language is None:
            language = "en" if looks_english(_sample(texts())) else UNDETERMINED
            _log.info(
                "The corpus looks English, so numbers and abbreviations are read as English. If it "
                "is not, set text.language."
                if language == "en"
                else "The corpus does not look English, so numbers stay as they are written. If it "
                "is, set text.language=en."
            )
    if text.front_end == "espeak":
        espeak.voice_for(None if language == UNDETERMINED else language)
    return given if language == text.language else recipe(given, {"text.language": language})


def _earlier_language(text: TextSettings, before: list[Precedent]) -> str | None:
    """Return the first language that the store had with this front end, or else its latest."""
    known = [each.text for each in before if each.text.language]
    own = (each for each in known if each.front_end == text.front_end)
    return next(own, known[-1]).language if known else None


def _sample(texts: Iterator[str]) -> list[str]:
    if not isinstance(texts, Transcripts):
        return list(islice(texts, _SAMPLED))
    ordered = texts.table["text"].sort()  # so that the order of the rows decides nothing
    rows = np.linspace(0, len(ordered) - 1, min(_SAMPLED, len(ordered))).astype(np.int64)
    return list(ordered.take(rows).to_pylist())


def learn_symbols(
    given: Recipe, texts: Iterator[str], store: AnyPath, before: list[Precedent]
) -> Recipe:
    """Return the recipe with the store's vocabulary, followed by whatever is new in the corpus."""
    if not isinstance(texts, Transcripts):
        raise UsageError("Plain text needs a SentencePiece model. Use the recipe lm.")
    text = settings_of(given).text
    cache = SpellingCache(store, text)
    if text.front_end == "textgrid":
        symbols = _labels(_cells(texts.table, TEXTGRID_COLUMN), text.tier, cache)
    else:
        symbols = _characters(texts, speller(text), cache)
    cache.save()
    alike = (each.text for each in before if _same_tokens(text, each.text))
    known = fullest(each.vocabulary or () for each in alike) or RESERVED
    vocabulary = extended(known, symbols)
    if added := len(vocabulary) - len(known):
        _log.info(
            f"The vocabulary has {len(vocabulary):,} symbols"
            + (f", of which the last {added:,} are new." if known != RESERVED else ".")
        )
    kept_with_it = {"text.mend_ipa": text.mends_ipa} if text.front_end == "espeak" else {}
    fitted = recipe(given, {"text.vocabulary": vocabulary, **kept_with_it})
    lend_spellings(settings_of(fitted).text, cache.used)
    return fitted


def _same_tokens(text: TextSettings, before: TextSettings) -> bool:
    keys = ("front_end", "lower_case", "tier", *["language"] * (text.front_end == "espeak"))
    return all(getattr(text, key) == getattr(before, key) for key in keys)


def _characters(
    texts: Iterator[str], spell: Callable[[str], str], cache: SpellingCache
) -> set[str]:
    found: set[int] = set()
    while block := [cache.spelling(each, spell) for each in islice(texts, _AT_ONCE)]:
        points = np.frombuffer("".join(block).encode("utf-32-le"), "<u4")
        found.update(np.flatnonzero(np.bincount(points)).tolist())
    return set(map(chr, found))


def _labels(paths: Iterable[str], tier: str, cache: SpellingCache) -> set[str]:
    """Pass over a TextGrid that is unsound. It is rejected when its row is computed."""
    found: set[str] = set()
    for path in paths:
        with suppress(DataError):
            file = read_named(Path(), TEXTGRID_COLUMN, path)
            found.update(cache.labels(file, lambda file: read_tier(file, tier).labels))
    return found


def _cells(table: pa.Table, column: str) -> Iterator[str]:
    for batch in table.select([column]).to_batches(_AT_ONCE):
        yield from batch[0].to_pylist()
