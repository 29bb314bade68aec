"""Learning a corpus's language, and its characters, phonemes or labels."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.rows import is_training
from voxmill._features.text_settings import TEXTGRID_COLUMN, TextSettings
from voxmill._features.wording import hand_over, rule_versions, speller
from voxmill._io.errors import DataError, UsageError
from voxmill._io.files import write_atomically
from voxmill._io.hashing import digest, fingerprint, hash64
from voxmill._io.named_files import File, read_named
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._text import espeak
from voxmill._text.language import UNDETERMINED, looks_english
from voxmill._text.learnt import RESERVED, extended
from voxmill._text.textgrid import read_tier

_Source = TypeVar("_Source")
_Spelled = dict[int, str | None]

_CACHE = "spellings.cache"
_SAMPLED = 500  # texts that decide the language
_AT_ONCE = 2**14

_log = logging.getLogger("voxmill")


class Transcripts(Iterator[str]):
    """The texts of a table's rows, the training split's first."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._texts = self._read()

    def __next__(self) -> str:
        return next(self._texts)

    def _read(self) -> Iterator[str]:
        trains = is_training(self.table["split"])
        for part in (trains, pc.invert(trains)):
            yield from _cells(self.table.select(["text"]).filter(part), "text")


def fit_language(given: Recipe, texts: Callable[[], Iterator[str]], before: TextSettings) -> Recipe:
    """Return the recipe with a language, if it needs one: the store's, or else the corpus's."""
    text = settings_of(given).text
    language = text.language
    if language is None and (text.spells_out or text.front_end == "espeak"):
        language = before.language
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


def _sample(texts: Iterator[str]) -> list[str]:
    if not isinstance(texts, Transcripts):
        return list(islice(texts, _SAMPLED))
    ordered = texts.table["text"].sort()  # so that the order of the rows decides nothing
    rows = np.linspace(0, len(ordered) - 1, min(_SAMPLED, len(ordered))).astype(np.int64)
    return list(ordered.take(rows).to_pylist())


def learn_symbols(given: Recipe, texts: Iterator[str], store: Path, before: TextSettings) -> Recipe:
    """Return the recipe with the store's vocabulary, followed by whatever is new in the corpus."""
    if not isinstance(texts, Transcripts):
        raise UsageError("Plain text needs a SentencePiece model. Use the recipe lm.")
    text, symbols = settings_of(given).text, set[str]()
    memory = _Memory(store / _CACHE, text)
    if text.front_end == "textgrid":
        for labels in _labels(_cells(texts.table, TEXTGRID_COLUMN), text.tier, memory):
            symbols.update(labels)
    else:
        spell = speller(text)
        while block := list(islice(texts, _AT_ONCE)):
            symbols.update(_characters(memory.recall(block, map(hash64, block), spell)))
    memory.save()
    known = before.vocabulary if before.vocabulary and _same_tokens(text, before) else RESERVED
    vocabulary = extended(known, symbols)
    if added := len(vocabulary) - len(known):
        _log.info(
            f"The vocabulary has {len(vocabulary):,} symbols"
            + (f", of which the last {added:,} are new." if known != RESERVED else ".")
        )
    fitted = recipe(given, {"text.vocabulary": vocabulary})
    hand_over(settings_of(fitted).text, memory.used)
    return fitted


def _same_tokens(text: TextSettings, before: TextSettings) -> bool:
    keys = ("front_end", "lower_case", "tier", *["language"] * (text.front_end == "espeak"))
    return all(getattr(text, key) == getattr(before, key) for key in keys)


def _characters(texts: Sequence[str]) -> Iterable[str]:
    points = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    return map(chr, np.flatnonzero(np.bincount(points)).tolist())


def _labels(paths: Iterable[str], tier: str, memory: "_Memory") -> Iterator[list[str]]:
    """Yield each TextGrid's labels. One that is unsound is rejected when its row is computed."""
    for path in paths:
        with suppress(DataError):
            file = read_named(Path(), TEXTGRID_COLUMN, path)
            [labels] = memory.recall([file], [hash64(file.data)], partial(_label_lines, tier))
            yield labels.split("\n")


def _label_lines(tier: str, file: File) -> str:
    return "\n".join(read_tier(file, tier).labels)


def _cells(table: pa.Table, column: str) -> Iterator[str]:
    for batch in table.select([column]).to_batches(_AT_ONCE):
        yield from batch[0].to_pylist()


class _Memory:
    """How the last run spelled each text. The store's contents do not depend on this file."""

    def __init__(self, path: Path, text: TextSettings) -> None:
        settings = text.departures(ignoring=["alignments"])
        self._path, self._rules = path, fingerprint([settings, rule_versions(text)]).encode()
        self._known: _Spelled = {}
        self.used: _Spelled = {}
        with suppress(OSError, msgspec.DecodeError):
            data = path.read_bytes()
            if self._seal(data[32:]) == data[:32]:
                self._known = msgspec.msgpack.decode(data[32:], type=_Spelled)

    def recall(
        self, sources: Sequence[_Source], keys: Iterable[int], spell: Callable[[_Source], str]
    ) -> list[str]:
        known, used, spellings = self._known, self.used, []
        for source, key in zip(sources, keys, strict=True):
            if key in known:
                used[key] = known[key]
            elif key not in used:
                spelled = spell(source)
                used[key] = None if spelled == source else spelled
            spellings.append(str(source) if used[key] is None else str(used[key]))
        return spellings

    def save(self) -> None:
        if self.used != self._known:
            data = msgspec.msgpack.encode(dict(sorted(self.used.items())))
            write_atomically(self._path, self._seal(data) + data)

    def _seal(self, data: bytes) -> bytes:
        return digest(self._rules + data).encode()
