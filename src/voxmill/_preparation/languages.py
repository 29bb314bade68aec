"""Settling which language and task each row is read in, before anything is computed.

Where a row departs from the recipe's own text settings, a column for each tokens feature says how.
That column is part of the row's key, and is not kept in the index.
"""

import logging
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, listed, suggest
from voxmill._base.hashing import fingerprint, hash64
from voxmill._corpus.corpus import RESERVED_COLUMNS, Corpus
from voxmill._features.base import TEXT
from voxmill._features.tokens import READING, Reading, TokensFeature, tokens_of
from voxmill._preparation.vocabulary import history_of
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._text.base import LANGUAGE, Notice, TextSettings
from voxmill._text.detection import foreign_text, misleads, spread
from voxmill._text.language import LanguageSettings
from voxmill._text.language_codes import (
    UNDETERMINED,
    base_language,
    filled,
    is_language,
    language_cells,
    language_code,
)

_AT_ONCE = 2**14  # texts

_log = logging.getLogger("voxmill")


def with_languages(
    corpus: Corpus, settings: Settings, store: AnyPath | None, left_out: Collection[int] = ()
) -> tuple[Corpus, Settings]:
    """Return the corpus with its rows' readings and problems, and the recipe with its languages.

    Raises if the recipe would misread the corpus. The rows that are `left_out` decide nothing.
    """
    tokens = {name: each for name, each in tokens_of(settings).items() if not each.from_column}
    if not tokens or settings.text.reads_textgrids:
        return corpus, settings
    rows = _Rows(corpus, settings, store, left_out)
    if rows.text.marks_task or any(each.column == TEXT for each in tokens.values()):
        rows.settle()
    else:
        rows.take_languages_of(list(tokens.values()))
    table = corpus.table
    for name, feature in tokens.items():
        if (cells := rows.readings(name, feature)).null_count < len(cells):
            table = table.append_column(READING + name, cells)
    if rows.text != settings.text:
        settings = settings.with_text(rows.text)
    return replace(corpus, table=table).with_problems(rows.problems), settings


class _Cells:
    """A column's distinct `values`, of which the first is None, and each row's number there."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        distinct = pc.unique(cells).drop_null()
        self.values: list[str | None] = [None, *distinct.to_pylist()]
        self.numbers: Array = pc.index_in(cells, distinct).fill_null(-1).to_numpy() + 1

    def groups(self, rows: Array) -> dict[str | None, Array]:
        """Divide rows by their values."""
        return {self.values[self.numbers[own[0]]]: own for own in _grouped(rows, self.numbers)}


def _grouped(rows: Array, keys: Array) -> list[Array]:
    ordered = rows[np.argsort(keys[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1) if len(rows) else []


class _Rows:
    """The rows' languages and tasks. `text` and `problems` are brought up to date with them."""

    def __init__(
        self, corpus: Corpus, settings: Settings, store: AnyPath | None, left_out: Collection[int]
    ) -> None:
        self.text, self.problems = settings.text, dict[int, str]()
        self._corpus, self._table, self._store = corpus, corpus.table, store
        self._given, self._name = settings.text, settings.name
        self._is_good = np.array(corpus.table["problem"].is_null())
        self._is_good[list(left_out)] = False
        self._languages = self._cells("text.language_column", self.text.language_column, LANGUAGE)
        tasks = self.text.tasks_from
        self._require("text.task_column", tasks, "task")
        has_tasks = tasks in self._table.column_names
        self._tasks = _Cells(filled(self._table[tasks])) if has_tasks else self._cells("", None)

    def settle(self) -> None:
        """Check the rows' languages, choose one for the rows that name none, and record all."""
        groups = self._languages.groups(self._good())
        unmarked = groups.pop(None, self._good()[:0])
        marked = {cell: rows for cell, rows in groups.items() if cell and self._reads(cell, rows)}
        if (text := LanguageSettings.of(self.text)) is None:
            self._warn_of_foreign_words(unmarked)
            return
        if text.language:
            text.check_own_language()
        codes = {text.variety_of(cell): rows for cell, rows in marked.items()}
        codes = {c: rows for c, rows in codes.items() if is_language(c) or text.own_name(c)}
        if groups and not marked and not len(unmarked):
            return  # every row is rejected
        fitted = text.fitted_languages
        if text.language and not _among(text.language, [*fitted, UNDETERMINED]):
            fitted = ()  # a user has since named another
        language = text.language
        if language is None and not fitted and codes:
            language = self._only_language(text, codes, unmarked)
        if len(unmarked) and text.language_matters:
            self._check_unmarked(text, language, fitted, codes, unmarked)
        known = {*fitted, *codes}
        if language and (len(unmarked) or not known or language != UNDETERMINED):
            known |= (
                set()
                if _among(language, known) and not len(unmarked)
                else {language_code(language)}
            )
        languages = tuple(sorted(known)) or None
        self.text = text = msgspec.structs.replace(text, language=language, languages=languages)
        for code, rows in codes.items():
            if text.language_matters and code not in fitted:
                self._note_doubt(code, rows, f"are marked {code}")
        if language and not fitted and text.language_matters:
            self._note_doubt(language, unmarked, f"are read as {language}")
        self._record_tasks()

    def take_languages_of(self, features: list[TokensFeature]) -> None:
        """With no tokens of the text itself, record the languages of the columns that have some."""
        if (text := LanguageSettings.of(self.text)) is None or text.language or text.languages:
            return
        codes = set()
        for feature in features:
            cells = self._cells("", feature.language_column).groups(self._good())
            codes |= {language_code(cell or feature.language or UNDETERMINED) for cell in cells}
        readable = sorted(code for code in codes if not text.lack_of(code))
        self.text = msgspec.structs.replace(text, languages=tuple(readable) or None)

    def readings(self, name: str, feature: TokensFeature) -> pa.Array:
        """Return a feature's cell for each row, which is null where the recipe's settings hold."""
        key = f"features.{name}"
        own = self._cells(f"{key}.language_column", feature.language_column)
        if feature.column != TEXT:
            self._check_column(key, feature)
        keys = own.numbers.astype(np.int64)
        if feature.column == TEXT or self.text.marks_task:
            for cells in (self._languages, self._tasks):
                keys = keys * len(cells.values) + cells.numbers
        found: list[str | None] = [None]
        numbers = np.zeros(len(self._table), np.int64)
        readers = []
        for rows in _grouped(self._good(), keys):
            try:
                reading, reader = self._reading(feature, int(rows[0]), own)
            except DataError as error:
                self._reject(rows, str(error))
                continue
            self._require_letters(reader, feature.column, rows)
            readers.append((reader, rows))
            if any(reading):
                numbers[rows] = len(found)
                found.append(reading.cell())
        cells = pa.array(found, pa.large_string()).take(numbers)
        return self._with_results(cells, feature.column, readers) if self.text.function else cells

    def _reading(
        self, feature: TokensFeature, row: int, own: _Cells
    ) -> tuple[Reading, TextSettings]:
        text, language, task = self.text, "", ""
        if feature.column == TEXT or text.marks_task:
            if text.for_row(cell := self._value(self._languages, row)) is not text:
                language = self._code(cell)
            if text.for_row(task=(cell := self._value(self._tasks, row))) is not text:
                task = str(cell).lower()
        column_language = ""
        if feature.column != TEXT:
            cell = self._value(own, row) or feature.language
            if cell is None and feature.language_column and text.language_matters:
                raise DataError(f"its {feature.language_column} is empty. Fill it in")
            if cell and (lack := text.lack_of(self._code(cell))):
                raise DataError(f"its {feature.language_column} is {cell!r}, {lack[:-1]}")
            column_language = self._code(cell) if cell and text.language_matters else ""
        reading = Reading(language, task, column_language)
        reader = feature.reader(text, reading)
        if any(reading) or feature.column != TEXT:
            reading = reading._replace(rules=fingerprint(reader.rule_versions()))
        return reading, reader

    def _reads(self, language: str, rows: Array) -> bool:
        """Reject rows whose language is unknown. A front end that is only for others refuses."""
        try:
            self.text.for_row(language)
        except DataError as error:
            if self.text.only_languages and is_language(language_code(language)):
                raise DataError(
                    f"{self._place(rows[0])}: {error}. To read every row as English all the same, "
                    "set text.language_column to none."
                ) from None
            self._reject(rows, str(error))
            return False
        return True

    def _only_language(
        self, text: LanguageSettings, codes: Collection[str], unmarked: Array
    ) -> str | None:
        """Return the language of every row that names one, unless the others may be in another."""
        if not text.language_matters:
            return None
        previous = self._previous(text)
        if previous and previous.language and text.reads_alike([previous.language, *codes]):
            language = previous.language  # so that the store's tokens stay current
        elif len({*map(base_language, codes)}) == 1 and not (previous and len(unmarked)):
            language = min(codes, key=lambda code: (len(code), code))
        elif text.reads_alike([*codes, UNDETERMINED]) and not (previous and len(unmarked)):
            language = UNDETERMINED
        else:
            return None
        if not text.reads_alike([language, *codes]):
            return None
        return language if self._foreign_row(unmarked, [language]) is None else None

    def _check_unmarked(
        self,
        text: LanguageSettings,
        language: str | None,
        fitted: tuple[str, ...],
        codes: Collection[str],
        rows: Array,
    ) -> None:
        """Refuse to read rows that name no language in one that they may well not be in."""
        known = sorted({*fitted, *codes})
        if language is None and known and not (fitted and text.reads_alike([*known, UNDETERMINED])):
            self._refuse_unsure(rows, known, others_have_one=bool(codes))
            return
        source = f"the recipe {self._name} was fitted on"
        expected = ([language] if language else list(fitted)) if fitted else []
        if language is None and not fitted and (previous := self._previous(text)):
            text, expected, source = previous, [str(previous.language)], "the store was made for"
        if not (expected and text.check_language and self.text.check_language):
            return
        if (row := self._foreign_row(rows, expected)) is None:
            return
        learnt = fitted and text.learns
        vocabulary = ", and text.vocabulary to none for a vocabulary of its own" if learnt else ""
        raise DataError(
            f"{self._place(row)}: {self._table[TEXT][row].as_py()[:60]!r} does not look like "
            f"{_named(expected)}, which {source}, and nor do many other rows. Set text.language to "
            f"their language{vocabulary}, or give the rows a column language. If they are "
            f"{_named(expected)} after all, set text.check_language=false."
        )

    def _refuse_unsure(self, rows: Array, known: list[str], *, others_have_one: bool) -> None:
        remedy = "Give it one, or set text.language for the rows that have none"
        if others_have_one:
            self._reject(rows, f"it has no language, and others have {listed(known)}. {remedy}")
            return
        raise DataError(
            f"{self._place(rows[0])} has no language, and the recipe {self._name} was fitted on "
            f"{listed(known)}. {remedy}."
        )

    def _note_doubt(self, language: str, rows: Array, are: str) -> None:
        """Warn if a user's language is not what the words suggest, and do not go by them later."""
        texts = self._sample(rows)[1]
        written_in = self.text.for_row(language).text_language or language
        if not self.text.check_language or not misleads(texts, [written_in]):
            return
        self.text = msgspec.structs.replace(self.text, check_language=False)
        if (row := self._foreign_row(rows, [written_in])) is not None:
            _log.warning(
                f"Rows that {are} do not look like it, such as {self._place(row)}. If that is "
                "wrong, correct text.language or the rows' own language."
            )

    def _warn_of_foreign_words(self, rows: Array) -> None:
        text = self.text
        if not text.only_languages or not text.check_language:
            return
        if (row := self._foreign_row(rows, text.only_languages)) is not None:
            _log.warning(
                f"The front end {text.front_end} is for English, and many rows do not look "
                f"English, such as {self._place(row)}. For other languages, set text.front_end to "
                "characters or espeak."
            )

    def _record_tasks(self) -> None:
        readers = []
        for task in self._tasks.groups(self._good()):
            with suppress(DataError):  # its rows are rejected with their readings
                readers.append(self.text.for_row(task=task))
        self.text = self.text.with_tasks(readers)

    def _check_column(self, key: str, feature: TokensFeature) -> None:
        """Check that another column's language is one that can be read, and reject empty cells."""
        text, column = self.text, feature.column
        if feature.language and (lack := text.lack_of(feature.language)):
            raise UsageError(f"{key}.language is {feature.language!r}, {lack}")
        if not feature.language and not feature.language_column:
            try:
                text.for_column(None)
            except DataError as error:
                raise UsageError(
                    f"{key} reads the column {column}, and {error}. Set {key}.language, or "
                    f"{key}.language_column if it differs between rows."
                ) from None
        is_empty = np.array(filled(self._table[column]).is_null())
        problem = f"its {column} is empty, and {key} reads it. Fill it in, or exclude the row"
        self._reject(np.flatnonzero(is_empty & self._is_good), problem)

    def _require_letters(self, reader: TextSettings, column: str, rows: Array) -> None:
        """Refuse rows in a new language if the symbols, which are fixed, cannot spell them."""
        given = LanguageSettings.of(self._given)
        if given is None or not given.has_fixed_ids or not (fitted := given.fitted_languages):
            return
        cell = self._value(self._languages, int(rows[0])) if column == TEXT else None
        if column != TEXT or _among(language := cell or reader.text_language or fitted[0], fitted):
            return
        encoder = reader.encoder()
        for row, written in self._texts(column, rows):
            notices: list[Notice] = []
            with suppress(DataError):
                encoder.encode(written, notices)
            if letters := [each.item for each in notices if _has_letter(each.item)]:
                remedy = "Set text.model to one that has its letters."
                if given.learns:
                    remedy = (
                        "Set text.vocabulary to none. To keep the old ids as well, then mix the "
                        "two stores, the old one first."
                    )
                raise DataError(
                    f"{self._place(row)} is in {language}, and needs {letters[0]!r}, which the "
                    f"recipe {self._name} lacks: it was fitted on {listed(list(fitted))}. {remedy}"
                )

    def _with_results(
        self, cells: pa.Array, column: str, readers: list[tuple[TextSettings, Array]]
    ) -> pa.Array:
        """Add a hash of what the user's function gives, which no hash of its code can foresee."""
        hashes = np.zeros(len(cells), np.uint64)
        for reader, rows in readers:
            for row, written in self._texts(column, rows):
                try:
                    hashes[row] = hash64(reader.through_function(written))
                except DataError as error:
                    self._reject(np.array([row]), str(error))
        parts = cells.fill_null(""), pa.array(hashes).cast(cells.type), pa.scalar("#", cells.type)
        return pc.binary_join_element_wise(*parts)

    def _foreign_row(self, rows: Array, languages: Collection[str]) -> int | None:
        """Return a row whose words are clearly in none of these languages, if there are many."""
        written_in = [self.text.for_row(each).text_language or each for each in languages]
        chosen, texts = self._sample(rows)
        at = foreign_text(texts, [language_code(each) for each in {*written_in}])
        return None if at is None else int(chosen[at])

    def _sample(self, rows: Array) -> tuple[list[int], list[str]]:
        """Return some rows and their texts, of those whose task is the recipe's own."""
        is_usual = np.zeros(len(self._tasks.values), bool)
        for at, task in enumerate(self._tasks.values):
            with suppress(DataError):
                is_usual[at] = self.text.for_row(task=task) is self.text
        rows = rows[is_usual[self._tasks.numbers[rows]]]
        pairs = [pair for pair in self._texts(TEXT, rows[spread(len(rows))]) if pair[1].strip()]
        return [row for row, _ in pairs], [text for _, text in pairs]

    def _texts(self, column: str, rows: Array) -> Iterator[tuple[int, str]]:
        for start in range(0, len(rows), _AT_ONCE):
            own = rows[start : start + _AT_ONCE]
            texts = self._table[column].take(own).to_pylist()
            yield from (
                (r, str(t)) for r, t in zip(own.tolist(), texts, strict=True) if t is not None
            )

    def _previous(self, text: LanguageSettings) -> LanguageSettings | None:
        return text.previous_language(history_of(self._store)) if self._store else None

    def _cells(self, key: str, column: str | None, optional: str | None = None) -> _Cells:
        if key:
            self._require(key, column, optional)
        return _Cells(language_cells(self._table, column))

    def _require(self, key: str, column: str | None, optional: str | None = None) -> None:
        if column and column != optional and column not in self._table.column_names:
            own = [n for n in self._table.column_names if n == TEXT or n not in RESERVED_COLUMNS]
            raise UsageError(f"{key} is {column!r}, which the corpus lacks. {suggest(column, own)}")

    def _code(self, language: str | None) -> str:
        text = LanguageSettings.of(self.text)
        return text.variety_of(str(language)) if text else language_code(str(language))

    def _value(self, cells: _Cells, row: int) -> str | None:
        return cells.values[int(cells.numbers[row])]

    def _good(self) -> Array:
        return np.flatnonzero(self._is_good)

    def _reject(self, rows: Array, problem: str) -> None:
        self._is_good[rows] = False
        self.problems |= dict.fromkeys(rows.tolist(), problem)

    def _place(self, row: int) -> str:
        return f"{self._corpus.place(int(row))} ({self._table['id'][int(row)].as_py()})"


def _among(language: str, codes: Collection[str]) -> bool:
    return base_language(language) in map(base_language, codes)


def _named(languages: list[str]) -> str:
    if languages == [UNDETERMINED]:
        return "a language other than English"
    return " or ".join(languages)


@cache
def _has_letter(item: str) -> bool:
    return any(unicodedata.category(character)[0] in "LM" for character in item)
