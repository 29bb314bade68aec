"""Fitting a recipe's text front end: its language, its vocabulary or its model.

What a store has ever had is kept, and a vocabulary at most grows, so that a trained model's ids
hold. Each front end decides what it learns. This module gives it the store's history and the
corpus's texts, and puts the result into the recipe's settings.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, product, repeat
from pathlib import Path
from threading import Event
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError
from voxmill._base.hashing import digest, fingerprint, hash64
from voxmill._base.split_names import are_training
from voxmill._features.base import TEXT
from voxmill._features.derived import shifted_of
from voxmill._features.tokens import READING, Reading, padded_by_name, readers_of_text, tokens_of
from voxmill._formats.textgrid import read_tier
from voxmill._recipes.schema import Settings, prefixed_errors, split_text_table
from voxmill._recipes.tree import read_table
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import read_named
from voxmill._storage.writing import write_atomically
from voxmill._store.arrow_files import intact_copy, on_this_machine
from voxmill._store.fitted import fitted_in
from voxmill._store.manifest import FILES, MANIFEST, StoredFile, is_store, last_manifest
from voxmill._text.base import History, TextSettings
from voxmill._text.detection import spread
from voxmill._text.textgrid import TEXTGRID_COLUMN

_Spellings = dict[int, str | None]  # by the hash of their text; None stands for the text itself

_AT_ONCE = 2**14  # texts
_CACHE = "spellings.cache"
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class FittedText:
    """A recipe's settings, with all filled in that its text front end leaves to a corpus."""

    settings: Settings
    _spellings: Mapping[int, str | None] = field(default_factory=dict, repr=False)
    _reading_column: str | None = None

    def spelled(self, cells: Mapping[str, Any]) -> str | None:
        """Return the characters that are a row's tokens, if fitting has worked them out.

        Learning a vocabulary spells every text, which with eSpeak is most of the work of the
        tokens. Only time depends on this: the settings alone decide a spelling.
        """
        if not self._spellings or not self._reading_column or not (text := cells.get(TEXT)):
            return None
        if (key := _spelling_key(text, cells.get(self._reading_column))) not in self._spellings:
            return None
        spelling = self._spellings[key]
        return str(text) if spelling is None else spelling


@dataclass(frozen=True)
class Transcripts:
    """The texts of some tables of utterances, which have their splits and any TextGrids' names."""

    tables: Sequence[pa.Table]


def _spelling_key(text: str, reading: str | None) -> int:
    return hash64(f"{reading}\0{text}" if reading else text)


def history_of(store: AnyPath) -> History:
    return _History(store)


def fit_from_store(settings: Settings, store: AnyPath) -> FittedText | None:
    """Return the fit if the recipe and the store's previous versions settle it, or else None."""
    return _fit(settings, store, None)


def fit_to_corpus(
    settings: Settings, transcripts: Transcripts | Iterable[str], store: AnyPath
) -> FittedText:
    """Fit to `Transcripts`, or to lines of plain text that can be iterated over more than once."""
    fitted = _fit(settings, store, _CorpusText(transcripts, store, settings))
    assert fitted is not None
    return fitted


@contextmanager
def spelling_ahead(settings: Settings, transcripts: Transcripts, store: AnyPath) -> Iterator[None]:
    """While the block computes the audio's features, fill a new store's cache of spellings.

    eSpeak reads one text at a time, so the fit that follows would otherwise leave the other cores
    idle. That fit still decides everything, and reports any error.
    """
    text = settings.text
    if not text.spells_natively or not tokens_of(settings) or (store / _CACHE).exists():
        yield
        return
    rehearsal = _Rehearsal(transcripts, store, settings)
    with ThreadPoolExecutor(1, thread_name_prefix="voxmill") as pool:
        try:
            spelling = pool.submit(text.fit, _History(store), rehearsal)
            yield
            spelling.exception()  # which waits for it
        finally:
            rehearsal.stop.set()


def _fit(settings: Settings, store: AnyPath, corpus: "_CorpusText | None") -> FittedText | None:
    if not tokens_of(settings) and not settings.text.model_source:
        return FittedText(settings)
    history = _History(store)
    text = settings.text.fit(history, corpus)
    if text is None:
        return None
    if history.is_lost:
        logging.getLogger("voxmill").warning(
            f"{store / MANIFEST} is damaged and has no intact copy, so tokens are numbered afresh. "
            "To keep a model's ids, prepare with the recipe that was saved beside it."
        )
    check_marks(settings)
    if text != settings.text:
        settings = settings.with_text(text)
        with prefixed_errors(f"In the recipe {settings.name}, ", UsageError):
            settings.check_files()
    changes: dict[str, dict[str, Any]] = {}
    if text.reads_textgrids:  # until now the tokens counted as text, and waited to be fitted
        changes = {name: {"from_column": TEXTGRID_COLUMN} for name in tokens_of(settings)}
    elif (pad_id := text.fitted_pad_id()) is not None:
        changes = {name: {"pad_value": pad_id} for name in padded_by_name(settings.written)}
    # The spellings are those of the texts as they are written, which a normaliser would change.
    spellings = corpus.spellings if corpus and not text.normaliser else {}
    column = next((READING + name for name in readers_of_text(settings)), None)
    return FittedText(settings.with_features(changes), spellings, column)


def check_marks(settings: Settings) -> None:
    """Have the front end check the padding and marks of a language model's inputs and targets."""
    marks = []
    for name, feature in shifted_of(settings).items():
        marks.append((f"features.{name}.pad_value", "padding", feature.pad_value))
        marks.append((f"features.{name}.mark", feature.at, feature.mark))
    settings.text.check_marks(marks)


class _History:
    """The `History` of a store's folder, which need not exist yet."""

    def __init__(self, store: AnyPath) -> None:
        fits = fitted_in(store) if is_store(store) else None
        self.is_lost = fits is None and (store / MANIFEST).exists()
        self.previous: list[tuple[TextSettings, AnyPath | None]] = []
        latest = last_manifest(store) if fits else None
        self.language: str | None = latest.recipe["text"].get("language") if latest else None
        self._folder = store / FILES
        self._files: dict[AnyPath, StoredFile] = {}
        for fit in fits or ():
            kind, values, unsuited = split_text_table(fit.text)
            if "front_end" in unsuited:  # a later release's, whose ids no front end here can keep
                continue
            files = {self._folder / file.name: file for file in fit.files.values()}
            self._files |= files
            self.previous.append((read_table("text", values, kind), next(iter(files), None)))

    def intact_copy(self, file: AnyPath) -> Path | None:
        return intact_copy(self._folder, self._files[file])

    def keep(self, data: bytes) -> Path:
        file = StoredFile(digest(data), len(data))
        write_atomically(self._folder / file.name, data, durable=True)
        return on_this_machine(self._folder, file)


class _CorpusText:
    """The `CorpusText` of transcripts or plain text. `spellings` has what `characters` found."""

    def __init__(
        self, texts: Transcripts | Iterable[str], store: AnyPath, settings: Settings
    ) -> None:
        self.spellings: _Spellings = {}
        self._lines = () if isinstance(texts, Transcripts) else texts
        self._tables = texts.tables if isinstance(texts, Transcripts) else None
        self._store, self._tokens = store, tokens_of(settings)

    def __iter__(self) -> Iterator[str]:
        if self._tables is None:
            yield from self._lines
            return
        for wanted, column, (table, trains) in product(
            (True, False), self._columns(), self._masked()
        ):
            is_wanted = pc.equal(trains, wanted)
            yield from _cells(_strings(table, column).filter(is_wanted).drop_null())

    def for_training(self, text: TextSettings) -> Iterator[str]:
        groups: Iterable[tuple[TextSettings, Iterable[tuple[str, str | None]]]]
        if self._tables is None:
            groups = [(text, zip(self._lines, repeat(None)))]
        else:
            has_some = any(pc.any(trains).as_py() for _, trains in self._masked())
            groups = self._by_reader(text, only_training=has_some)
        for reader, rows in groups:
            for written, _ in rows:
                with suppress(DataError):  # its row is rejected when it is computed
                    yield reader.rewrite(written)

    def sample(self, count: int) -> list[str]:
        if self._tables is None:
            return list(islice(self._lines, count))

        def some_of(texts: pa.Array) -> pa.Array:
            ordered = texts.drop_null().sort()  # so that the order of the rows decides nothing
            return ordered.take(spread(len(ordered), count))

        has_text = any(each[TEXT].null_count < len(each) for each in self._tables)
        column = TEXT if has_text else self._columns()[0]
        samples = [some_of(_strings(each, column).combine_chunks()) for each in self._tables]
        return list(some_of(pa.concat_arrays(samples)).to_pylist())

    def characters(self, text: TextSettings, spell: Callable[[Any, str], str]) -> set[str]:
        cache = _SpellingCache(self._store, text)
        is_kept = len(self._utterances()) == 1  # or the cache would grow with the corpus

        def spellings() -> Iterator[str]:
            for reader, rows in self._by_reader(text):
                own = partial(spell, reader)
                for written, reading in rows:
                    with suppress(DataError):  # its row is rejected when it is computed
                        if is_kept:
                            yield cache.spelling(written, _spelling_key(written, reading), own)
                        else:
                            yield own(written)

        found: set[int] = set()
        spelled = spellings()
        while block := list(islice(spelled, _AT_ONCE)):
            points = np.frombuffer("".join(block).encode("utf-32-le"), "<u4")
            found.update(np.flatnonzero(np.bincount(points)).tolist())
        cache.save()
        self.spellings = cache.used
        return set(map(chr, found))

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(each.column for each in self._tokens.values())) or [TEXT]

    def _by_reader(
        self, text: TextSettings, *, only_training: bool = False
    ) -> Iterator[tuple[TextSettings, Iterator[tuple[str, str | None]]]]:
        """Yield each row's text and reading, with the settings that read it.

        The rows of one language come together, since eSpeak is slow to change its voice.
        """
        distinct: dict[tuple[str | None, ...], str] = {}
        for name, feature in self._tokens.items():
            distinct.setdefault((feature.column, feature.language, feature.language_column), name)
        for name, (table, trains) in product(distinct.values(), self._masked()):
            feature = self._tokens[name]
            texts, has_readings = (
                _strings(table, feature.column),
                READING + name in table.column_names,
            )
            cells = (
                _strings(table, READING + name) if has_readings else pa.nulls(len(texts), "string")
            )
            rows = pa.table({"text": texts, "cell": cells})
            rows = rows.filter(trains) if only_training else rows
            rows = rows.filter(pc.field("text") != "")
            kinds = pc.replace_substring_regex(rows["cell"].fill_null(""), "#.*", "")
            for kind in sorted(pc.unique(kinds).to_pylist()):
                own = rows.filter(pc.equal(kinds, kind))
                with suppress(DataError):
                    reader = feature.reader(text, Reading.of(kind))
                    yield reader, zip(_cells(own["text"]), _cells(own["cell"]), strict=True)

    def labels(self, text: TextSettings) -> set[str]:
        cache = _SpellingCache(self._store, text)
        found: set[str] = set()
        for path in chain(*(_cells(_strings(t, TEXTGRID_COLUMN)) for t in self._utterances())):
            with suppress(DataError):  # a bad TextGrid is rejected when its row is computed
                file = read_named(Path(), TEXTGRID_COLUMN, path)
                key = hash64(file.data)
                # No label has a line end.
                lines = cache.saved.get(key) or "\n".join(
                    read_tier(file, text.textgrid_tier).labels
                )
                cache.used[key] = lines
                found.update(lines.split("\n"))
        cache.save()
        return found

    def _masked(self) -> list[tuple[pa.Table, pa.ChunkedArray]]:
        """Return each table, with which of its rows are for training."""
        tables = self._utterances()
        return list(zip(tables, are_training([each["split"] for each in tables]), strict=True))

    def _utterances(self) -> Sequence[pa.Table]:
        if self._tables is None:
            raise UsageError("Plain text needs a SentencePiece model. Use the recipe lm.")
        return self._tables


class _Rehearsal(_CorpusText):
    """A corpus that ends a fit as soon as its texts are spelled, or when it is told to `stop`."""

    def __init__(self, texts: Transcripts, store: AnyPath, settings: Settings) -> None:
        super().__init__(texts, store, settings)
        self.stop = Event()

    def sample(self, count: int) -> list[str]:
        raise CancelledError  # a guess at the language is for the good rows alone

    def characters(self, text: TextSettings, spell: Callable[[Any, str], str]) -> set[str]:
        def unless_stopped(reader: Any, written: str) -> str:
            if self.stop.is_set():
                raise CancelledError
            return spell(reader, written)

        super().characters(text, unless_stopped)
        raise CancelledError


def _strings(table: pa.Table, name: str) -> pa.ChunkedArray:
    return table[name].cast(pa.large_string())


def _cells(column: pa.ChunkedArray) -> Iterator[str]:
    for start in range(0, len(column), _AT_ONCE):
        yield from column.slice(start, _AT_ONCE).to_pylist()


class _SpellingCache:
    """The file in which a store remembers how each text was spelled. No content depends on it.

    It starts with a checksum of the rules and of the rest, so one that is damaged or is for other
    rules counts as empty. `saved` is what the last run left, and `used` what this one will.
    """

    def __init__(self, store: AnyPath, text: TextSettings) -> None:
        self._path = store / _CACHE
        rules = [text.non_defaults(ignoring=text.folders + text.records), text.rule_versions()]
        self._rules = fingerprint(rules).encode()
        self.saved: _Spellings = {}
        self.used: _Spellings = {}
        with suppress(OSError, msgspec.DecodeError):
            data = self._path.read_bytes()
            checksum, rest = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum == self._checksum(rest):
                self.saved = msgspec.msgpack.decode(rest, type=_Spellings)

    def spelling(self, written: str, key: int, spell: Callable[[str], str]) -> str:
        if key in self.saved:
            self.used[key] = self.saved[key]
        elif key not in self.used:
            spelled = spell(written)
            self.used[key] = None if spelled == written else spelled
        return written if (known := self.used[key]) is None else known

    def save(self) -> None:
        if self.used != self.saved:
            data = msgspec.msgpack.encode(dict(sorted(self.used.items())))
            write_atomically(self._path, self._checksum(data) + data)

    def _checksum(self, data: bytes) -> bytes:
        return digest(self._rules + data).encode()
