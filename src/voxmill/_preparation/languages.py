"""Settling a corpus's languages before anything is computed, and refusing to misread it.

A row that names its language is read in that. The others take `text.language`, which is a user's,
or a fitted recipe's, or that of all the rows that name one. With none of these, fitting guesses it.
"""

import logging
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, listed
from voxmill._features.tokens import TokensFeature
from voxmill._preparation.text_rows import Cells, TextRows
from voxmill._preparation.vocabulary import history_of
from voxmill._recipes.schema import Settings
from voxmill._storage.paths import AnyPath
from voxmill._text.base import TextSettings
from voxmill._text.characters import SpelledSettings
from voxmill._text.detection import (
    foreign_text,
    lacks_evidence,
    looks_english,
    misleads,
    spread,
    stray_texts,
)
from voxmill._text.language import LanguageSettings, is_english
from voxmill._text.language_codes import (
    UNDETERMINED,
    base_language,
    is_among,
    is_language,
    language_cells,
    language_code,
)

_NAME_IT = "Give it one, or set text.language for the rows that have none"
_MOST_LISTS = 16  # that a corpus may be joined from, for each one's words to be looked at alone
_FEWEST_ROWS = 3  # in such a list
_STRAYS = 0.01  # a share of rows in other languages that quotations can explain

_log = logging.getLogger("voxmill")


def settle_languages(rows: TextRows, settings: Settings, store: AnyPath | None) -> TextSettings:
    """Return the text settings with the rows' languages and tasks, and reject unreadable rows."""
    given, text = settings.text, LanguageSettings.of(settings.text)
    if text:
        text.check_own_language()
    groups = rows.languages.groups(rows.good())
    unmarked = groups.pop(None, np.empty(0, np.int64))
    marked = {
        given.variety_of(cell): own
        for cell, own in groups.items()
        if cell and _can_read(rows, given, cell, own)
    }
    if text is None:
        _warn_unless_english(rows, given, unmarked)
        return given
    codes = [code for code in marked if is_language(code) or text.own_name(code)]
    fitted = text.fitted_languages
    if text.language and not is_among(text.language, [*fitted, UNDETERMINED]):
        fitted = ()  # a user has since named another
    previous, is_named = None, bool(text.language and not fitted)
    if text.language_matters and not text.language and not fitted:
        previous = text.previous_language(history_of(store)) if store else None
        text = replace(text, language=_only_language(rows, text, previous, codes, unmarked))
    if text.language_matters and len(unmarked):
        language = text.language or (previous.language if previous else None)
        checks = text.check_language and (not previous or previous.check_language)
        if fitted:
            _require_fitted(rows, text, fitted, unmarked, settings.name)
        elif codes and not text.language:
            others = f"it has no language, and others have {listed(codes)}"
            rows.reject(unmarked, f"{others}. {_NAME_IT}")
        elif previous and checks and not codes and language and language != UNDETERMINED:
            _require_words(rows, text, unmarked, [language], "the store is for")
        if not (is_named or (fitted and text.translates)):
            _reject_translations(rows, text, unmarked, language)
        if checks:
            _warn_of_doubt(rows, text, unmarked, language, is_named=is_named)

    # A user's function is called before fitting, which would otherwise guess.
    if text.function_inputs and not (text.language or fitted or codes):
        text = text.guessed(previous, list(_sample(rows, text, unmarked).values()))
        text.check_own_language()

    known = {*fitted, *codes}
    if text.language and (len(unmarked) or not is_among(text.language, [*known, UNDETERMINED])):
        known.add(language_code(text.language))
    text = replace(text, languages=tuple(sorted(known)) or None)
    if text.language_matters and text.check_language:
        named = [(code, marked[code]) for code in codes if code not in fitted]
        named += [(text.language, unmarked)] if text.language and not fitted else []
        misleading = [code for code, own in named if _words_mislead(rows, text, code, own)]
        text = replace(text, check_language=not is_among(text.language or "", misleading))
    readers = []
    for task in rows.tasks.groups(rows.good()):
        with suppress(DataError):  # its rows are rejected with their readings
            readers.append(text.for_row(task=task))
    return text.with_tasks(readers)


def languages_of_columns(
    rows: TextRows, given: TextSettings, features: Iterable[TokensFeature]
) -> TextSettings:
    """With no tokens of the text itself, record the languages of the columns that have some."""
    text = LanguageSettings.of(given)
    if text is None or text.language or text.languages:
        return given
    codes = set()
    for feature in features:
        cells = Cells(language_cells(rows.table, feature.language_column)).groups(rows.good())
        codes |= {language_code(cell or feature.language or UNDETERMINED) for cell in cells}
    readable = (code for code in codes if is_language(code) and not text.lack_of(code))
    return replace(text, languages=tuple(sorted(readable)) or None)


def _can_read(rows: TextRows, text: TextSettings, language: str, own: Array) -> bool:
    """Reject the rows of an unknown language. A front end that is only for English refuses any."""
    try:
        text.for_row(language)
    except DataError as error:
        if not is_language(language_code(language)):
            other = "If the column means something else, set text.language_column to none"
            rows.reject(own, f"{error}{'' if str(error).endswith('?') else '.'} {other}")
            return False
        if text.only_languages:
            raise DataError(
                f"{rows.place(own[0])}: {error}. To read every row as English all the same, set "
                "text.language_column to none."
            ) from None
        other = ". To read every row as text.language, set text.language_column to none"
        rows.reject(own, f"{error}{'' if text.marks_task else other}")
        return False
    return True


def _only_language(
    rows: TextRows,
    text: LanguageSettings,
    previous: LanguageSettings | None,
    codes: Collection[str],
    unmarked: Array,
) -> str | None:
    """Return a language that is surely that of the rows which name none, where others do.

    It reads all those others too, unless it is the one that the store has had.
    """
    if not codes:
        return None
    choices = [previous.language] if previous else []  # with which the store's tokens stay current
    if not (previous and len(unmarked)):
        is_one = len({base_language(code) for code in codes}) == 1
        choices.append(min(codes, key=lambda code: (len(code), code)) if is_one else UNDETERMINED)
    for language in filter(None, choices):
        if text.reads_alike([language, *codes]):
            return None if _foreign_row(rows, text, unmarked, [language]) else language
    if previous and previous.language and len(unmarked):
        texts = list(_sample(rows, text, unmarked).values())
        if is_english(previous.language) and looks_english(texts):
            return previous.language
    return None


def _require_fitted(
    rows: TextRows, text: LanguageSettings, fitted: tuple[str, ...], unmarked: Array, name: str
) -> None:
    """See that a fitted recipe knows how to read the rows that name no language."""
    source = f"the recipe {name} was fitted on"
    if text.language or text.reads_alike([*fitted, UNDETERMINED]):
        is_named = text.language and text.language != UNDETERMINED
        _require_words(rows, text, unmarked, [str(text.language)] if is_named else fitted, source)
        return
    problem = f"has no language, and {source} {listed(list(fitted))}. {_NAME_IT}"
    if len(unmarked) == len(rows.good()):
        raise DataError(f"{rows.place(unmarked[0])} {problem}.")
    rows.reject(unmarked, f"it {problem}")


def _require_words(
    rows: TextRows, text: LanguageSettings, own: Array, languages: Collection[str], source: str
) -> None:
    """Refuse rows whose words are clearly in none of the languages that `source` names."""
    if not text.check_language or not (found := _foreign_row(rows, text, own, languages)):
        return
    names = " or ".join(
        "a language other than English" if code == UNDETERMINED else code for code in languages
    )
    spelled = SpelledSettings.of(text)
    is_learnt = spelled and spelled.vocabulary and spelled.has_unknown  # and not a checkpoint's
    vocabulary = " and text.vocabulary to none" if is_learnt else ""
    raise DataError(
        f"{found} is one of many rows that do not look like {names}, which {source}. Set "
        f"text.language to their language{vocabulary}. If the corpus has several, name each row's "
        f"in a column language. If they are {names} after all, set text.check_language=false."
    )


def _reject_translations(
    rows: TextRows, text: LanguageSettings, unmarked: Array, language: str | None
) -> None:
    """Reject translations whose speech would be taken for English, only because their text is."""
    if language and not is_english(language):
        return
    for task, own in rows.tasks.groups(rows.good(unmarked)).items():
        with suppress(DataError):  # its rows are rejected with their readings
            if text.for_row(task=task).translates:
                rows.reject(own, f"it is a translation, and names no spoken language. {_NAME_IT}")


def _warn_of_doubt(
    rows: TextRows,
    text: LanguageSettings,
    unmarked: Array,
    language: str | None,
    *,
    is_named: bool,
) -> None:
    """Tell of rows that may be misread, where the words are too few or too mixed to refuse them.

    The language `is_named` if a user has given it for this corpus.
    """
    sample = _sample(rows, text, rows.good(unmarked))
    places, texts = list(sample), list(sample.values())
    if language is None and not text.languages and looks_english(texts):
        language = "en"  # as fitting will guess
    if language is None or language == UNDETERMINED:
        return
    [written] = _written_in(text, [language])
    strays = stray_texts(texts, [written])
    if len(strays) > _STRAYS * len(texts) and foreign_text(texts, [written]) is None:
        _log.warning(
            f"{rows.place(places[strays[0]])}, {texts[strays[0]][:60]!r}, is read as {language}, "
            f"but looks like another language, as do {len(strays) / len(texts):.0%} of the rows "
            "that name none. Name theirs in a column language, or set text.check_language=false."
        )
    elif not is_named and lacks_evidence(texts, written):
        _log.warning(
            f"Rows that name no language are read as {language}, though their words do not show "
            f"it, as in {rows.place(places[0])}, {texts[0][:60]!r}. If that is wrong, set "
            "text.language. If it is right, text.check_language=false ends this warning."
        )


def _words_mislead(rows: TextRows, text: LanguageSettings, language: str, own: Array) -> bool:
    """Say whether rows in a language that a user has named look otherwise. If many do, warn."""
    texts = list(_sample(rows, text, own).values())
    if not misleads(texts, _written_in(text, [language])):
        return False
    if found := _foreign_row(rows, text, own, [language]):
        _log.warning(
            f"{found} is one of many rows that are read as {language}, but do not look like it. "
            "If that is wrong, correct text.language or the rows' own. If their column means "
            "something else, set text.language_column to none."
        )
    return True


def _warn_unless_english(rows: TextRows, text: TextSettings, own: Array) -> None:
    only = text.only_languages if text.check_language else ()
    if only and (found := _foreign_row(rows, text, own, only)):
        _log.warning(
            f"{found} is one of many rows that do not look English, which the front end "
            f"{text.front_end} is for. For other languages, set text.front_end to characters or "
            "espeak."
        )


def _foreign_row(
    rows: TextRows, text: TextSettings, own: Array, languages: Collection[str]
) -> str | None:
    """Name a row whose words are clearly in none of these languages, if there are many."""
    if not len(own) or not languages:
        return None
    starts = np.searchsorted(own, rows.list_starts)
    lists = np.split(own, starts) if 0 < len(starts) < _MOST_LISTS else []
    for part in (own, *(each for each in lists if len(each) >= _FEWEST_ROWS)):
        sample = _sample(rows, text, part)
        at = foreign_text(list(sample.values()), _written_in(text, languages))
        if at is not None:
            row, written = list(sample.items())[at]
            return f"{rows.place(row)}, {written[:60]!r},"
    return None


def _sample(rows: TextRows, text: TextSettings, own: Array) -> dict[int, str]:
    """Return the texts of some rows, of those whose task is the recipe's own."""
    is_usual = np.zeros(len(rows.tasks.values), bool)
    for at, task in enumerate(rows.tasks.values):
        with suppress(DataError):
            is_usual[at] = text.for_row(task=task) is text
    own = own[is_usual[rows.tasks.numbers[own]]]
    return dict(rows.texts(own[spread(len(own))]))


def _written_in(text: TextSettings, spoken: Iterable[str]) -> set[str]:
    """Return the languages of the texts, which are English if the task is to translate."""
    return {"en"} if text.translates else {language_code(each) for each in spoken}
