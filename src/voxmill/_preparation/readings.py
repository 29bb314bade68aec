"""How each row's text is read, where that departs from the recipe's own text settings.

Each tokens feature has a column for it, which is part of a row's key, and is not kept in the index.
"""

import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, listed
from voxmill._base.hashing import fingerprint, hash64
from voxmill._corpus.corpus import Corpus, conformed
from voxmill._features.base import TEXT
from voxmill._features.tokens import READING, Reading, TokensFeature, tokens_of
from voxmill._preparation.languages import languages_of_columns, settle_languages
from voxmill._preparation.text_rows import Cells, TextRows, grouped
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._text.base import TextSettings
from voxmill._text.characters import SpelledSettings
from voxmill._text.language import LanguageSettings
from voxmill._text.language_codes import UNDETERMINED, filled, is_among, language_cells
from voxmill._text.notices import Notice


class WholeText(NamedTuple):
    """What a section of a large corpus is told, so that it is read as the whole would be."""

    settings: TextSettings  # with the languages and tasks of all the sections
    witnesses: pa.Table  # a row in each of those


def with_readings(
    corpus: Corpus,
    settings: Settings,
    store: AnyPath | None,
    left_out: Collection[int] = (),
    whole: WholeText | None = None,
) -> tuple[Corpus, Settings]:
    """Return the corpus with its rows' readings and problems, and the recipe with its languages.

    Raises if the recipe would misread the corpus. The rows that are `left_out` decide nothing.
    """
    tokens = {name: each for name, each in tokens_of(settings).items() if not each.from_column}
    if not tokens or settings.text.reads_textgrids:
        return corpus, settings
    count = len(corpus.table)
    if whole:
        others = conformed(whole.witnesses, corpus.table.schema)
        corpus = replace(corpus, table=pa.concat_tables([corpus.table, others]).combine_chunks())
    rows = TextRows(corpus, settings.text, left_out)
    for name, feature in tokens.items():
        if feature.column != TEXT:
            _check_column(rows, settings.text, f"features.{name}", feature)
    if settings.text.marks_task or any(each.column == TEXT for each in tokens.values()):
        text = settle_languages(rows, settings, store)
    else:
        text = languages_of_columns(rows, settings.text, tokens.values())
    table, text = corpus.table, whole.settings if whole else text
    for name, feature in tokens.items():
        cells = _readings(rows, settings, text, feature)
        if cells.null_count < len(cells):
            table = table.append_column(READING + name, cells)
    corpus = replace(corpus, table=table).with_problems(rows.problems)
    corpus = replace(corpus, table=corpus.table.slice(0, count))
    return corpus, settings if text == settings.text else settings.with_text(text)


def _check_column(rows: TextRows, text: TextSettings, key: str, feature: TokensFeature) -> None:
    """Check that another column than the text can be read, and reject its empty cells."""
    column = feature.column
    rows.require(f"{key}.column", column)
    rows.require(f"{key}.language_column", feature.language_column)
    if pa.types.is_nested(kind := rows.table[column].type) or "binary" in str(kind):
        raise UsageError(f"{key}.column is {column!r}, which holds {kind}. Name a column of text.")
    if feature.language and (lack := text.lack_of(feature.language)):
        raise UsageError(f"{key}.language is {feature.language!r}, {lack}")
    if not feature.language and not feature.language_column:
        try:
            text.for_column(None)
        except DataError as error:
            raise UsageError(
                f"{key} reads the column {column}, and {error}. Set {key}.language, or "
                f"{key}.language_column if that differs between rows."
            ) from None
    good = rows.good()
    is_empty = np.array(filled(rows.table[column]).is_null())
    problem = f"its {column} is empty, and {key} reads it. Fill it in, or exclude the row"
    rows.reject(good[is_empty[good]], problem)


def _readings(
    rows: TextRows, given: Settings, text: TextSettings, feature: TokensFeature
) -> pa.Array:
    """Return a feature's cell for each row, which is null where `text` holds as it is."""
    own = Cells(language_cells(rows.table, feature.language_column))
    cells: list[str | None] = [None]
    numbers = np.zeros(len(rows.table), np.int64)
    results = np.zeros(len(rows.table), np.uint64)
    for group in grouped(rows.good(), rows.languages, rows.tasks, own):
        language, task = rows.languages.of(group), rows.tasks.of(group)
        try:
            reading = _reading(text, feature, language, task, own.of(group) or feature.language)
            reader = feature.reader(text, reading)
        except DataError as error:
            rows.reject(group, str(error))
            continue
        if any(reading) or feature.column != TEXT:
            numbers[group] = len(cells)
            cells.append(reading._replace(rules=fingerprint(reader.rule_versions())).cell())
        if feature.column == TEXT and (language := language or reader.text_language):
            _require_letters(rows, given, reader, group, language)
        if text.function:  # whose results no hash of its code can foresee
            for row, written in rows.texts(group, feature.column):
                try:
                    results[row] = hash64(reader.through_function(written))
                except DataError as error:
                    rows.reject(np.array([row]), str(error))
    found = pa.array(cells, pa.large_string()).take(numbers)
    if not text.function:
        return found
    parts = found.fill_null(""), pa.array(results).cast(found.type)
    return pc.binary_join_element_wise(*parts, pa.scalar("#", found.type))


def _reading(
    text: TextSettings,
    feature: TokensFeature,
    language: str | None,
    task: str | None,
    column_language: str | None,
) -> Reading:
    """Return those of a row's cells that make a difference to a feature, or raise DataError."""
    reading = Reading()
    if feature.column == TEXT or text.marks_task:
        if language and text.for_row(language) is not text:
            reading = reading._replace(language=text.variety_of(language))
        if task and text.for_row(task=task) is not text:
            reading = reading._replace(task=task.lower())
    if feature.column == TEXT:
        return reading
    source = feature.language_column
    if column_language is None:
        if source and text.language_matters:
            raise DataError(f"its {source} is empty. Fill it in, or set the feature's language")
        return reading
    if lack := text.lack_of(code := text.variety_of(column_language)):
        raise DataError(f"its {source} is {column_language!r}, {lack.removesuffix('.')}")
    return reading._replace(column_language=code) if text.language_matters else reading


def _require_letters(
    rows: TextRows, given: Settings, reader: TextSettings, group: Array, language: str
) -> None:
    """Refuse rows in a new language if the symbols, which are fixed, cannot spell them."""
    text = LanguageSettings.of(given.text)
    fitted = text.fitted_languages if text and text.has_fixed_ids else ()
    if not fitted or is_among(language, fitted):
        return
    encoder = reader.encoder()
    symbols = {symbol.lower() for symbol in encoder.symbols}

    def is_foreign(item: str) -> bool:
        if UNDETERMINED in fitted and (item.isascii() or item.lower() in symbols):
            return False  # the language may be the same, which nobody had named
        return any(unicodedata.category(character)[0] in "LMN" for character in item)

    for row, written in rows.texts(group):
        notices: list[Notice] = []
        with suppress(DataError):  # then the row is rejected when it is computed
            encoder.encode(written, notices)
        if letter := next((notice.item for notice in notices if is_foreign(notice.item)), None):
            remedy = "Set text.model to one that has its letters."
            if (spelled := SpelledSettings.of(given.text)) and not spelled.has_unknown:
                remedy = "Set text.missing to add."
            elif given.text.learns:
                remedy = (
                    "Set text.vocabulary to none. To keep the old ids too, then mix the two "
                    "stores, the old one first."
                )
            raise DataError(
                f"{rows.place(row)} is in {language}, and needs {letter!r}, which the recipe "
                f"{given.name} lacks: it was fitted on {listed(list(fitted))}. {remedy}"
            )
