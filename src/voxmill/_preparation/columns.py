"""Matching the columns that features read to those that a corpus has.

A user's function reads a copy of its column, in which numbers are numbers. The copy is in the
corpus's table under the name that `argument_column` gives, and is left out of the index.
"""

import difflib
import inspect
import logging
from dataclasses import replace

import pyarrow as pa

from voxmill._base.errors import UsageError, printable, suggest
from voxmill._corpus.corpus import COLUMNS, Corpus, with_column
from voxmill._corpus.roles import plain_name, role_of
from voxmill._features.base import AUDIO, RAW_TEXT
from voxmill._features.evaluator import Evaluator
from voxmill._features.labels import labels_of
from voxmill._features.user.calling import argument_column, functions_of, parameter_of
from voxmill._features.user.functions import GIVEN, SECONDS, find
from voxmill._formats.numbers import numbers_in
from voxmill._storage.reading import is_file_column

_IN_EVERY_INDEX = ("id", "text", "speaker", "speaker_id", "split", AUDIO)


def with_columns(corpus: Corpus, evaluator: Evaluator) -> Corpus:
    """Return the corpus with every column that the features read, or say which it lacks."""
    if RAW_TEXT in evaluator.columns.difference(corpus.table.column_names):
        nothing = pa.nulls(len(corpus.table), pa.large_string())
        corpus = replace(corpus, table=corpus.with_column(RAW_TEXT, nothing))
    own = _in_index(corpus)
    files = list(filter(is_file_column, own))
    for name, feature in evaluator.features.items():
        if (column := feature.from_column) and column not in files:
            others = [each for each in files if each != AUDIO]
            raise UsageError(
                f"features.{name}.from_column is {column!r}, but the corpus has no such column of "
                f"files. To compute it, set features.{name}.from_column=none."
                + (f" Or: {suggest(column, others)}" if others else "")
            )
        if not (column or feature.calls_function) and (lacking := feature.columns() - {*own}):
            advice = (
                f"{_advice(min(lacking), own)} To add one, give --join a table of ids and values."
            )
            if name in labels_of(evaluator.context):
                advice += (
                    f" If each class has a folder of clips, set features.{name}.column=folder."
                )
            raise UsageError(
                f"features.{name}.column is {min(lacking)!r}, but {corpus.place(0)} has no such "
                f"column, nor has any other row. {advice}"
            )
    _warn_of_defaults(evaluator, own)
    return with_arguments(corpus, evaluator)


def _warn_of_defaults(evaluator: Evaluator, own: list[str]) -> None:
    for name, settings in functions_of(evaluator.context).items():
        function = find(settings.function, settings.code)
        for parameter in inspect.signature(function.call).parameters if function else ():
            if parameter in own and parameter not in settings.inputs:
                logging.getLogger("voxmill").warning(
                    f"The function of features.{name} keeps its default for {parameter}, though "
                    "the corpus has that column. To give it each row's cell, remove the default."
                )


def _in_index(corpus: Corpus) -> list[str]:
    names = (name for name in corpus.table.column_names if not parameter_of(name))
    return [name for name in names if name in _IN_EVERY_INDEX or name not in COLUMNS.names]


def with_arguments(corpus: Corpus, evaluator: Evaluator) -> Corpus:
    """Copy each column that a function takes. A row with text among numbers gains a problem."""
    table, own, problems = corpus.table, _in_index(corpus), {}
    for name, function in functions_of(evaluator.context).items():
        for parameter in function.cells:
            column = _column_meant(parameter, own)
            if column is None:
                others = [*GIVEN, SECONDS, *function.earlier(evaluator.context)]
                raise UsageError(
                    f"features.{name} calls {function.function}({', '.join(function.inputs)}), but "
                    f"{corpus.place(0)} has no column {parameter!r}, nor has any other row. "
                    f"{_advice(parameter, own, others)} A parameter may also be one of: "
                    f"{', '.join(others)}. Rename it, give it a default, or add its column with "
                    "--join."
                )
            values = table[column]
            if column.startswith("audio_"):
                values = corpus.unless_spooled(values, table[AUDIO])
            as_text = parameter in function.strings
            if as_text:
                values = values.cast(pa.large_string())
            elif numbers := numbers_in(column, values):
                strays = zip(numbers.strays.tolist(), values.take(numbers.strays), strict=True)
                for row, cell in strays:
                    problems[row] = (
                        f"its {column} is {cell.as_py()!r:.60}, in a column of numbers. Write it "
                        f"as in 1200.5, or have {function.function} take text: `{parameter}: str`"
                    )
                values = numbers.values
            table = with_column(table, argument_column(parameter, as_text), values)
    return replace(corpus, table=table).with_problems(problems)


def speaker_columns(corpus: Corpus) -> set[str]:
    """Name the columns whose cells are known only once the speakers are named and numbered."""
    has_unnamed = corpus.table["unnamed_speaker"].null_count < len(corpus.table)
    late = ("speaker_id", "speaker") if has_unnamed else ("speaker_id",)
    return {name for name in corpus.table.column_names if (parameter_of(name) or name) in late}


def _column_meant(parameter: str, own: list[str]) -> str | None:
    """A column with a feature's name is `corpus_<name>`, and "Up votes" can only be `up_votes`."""
    for column in (parameter, parameter.removeprefix("corpus_")):
        if column in own:
            return column
    alike = [name for name in own if plain_name(name) == parameter and not is_file_column(name)]
    return alike[0] if len(alike) == 1 else None


def _advice(wanted: str, own: list[str], others: list[str] | None = None) -> str:
    """Offer the name that was most likely meant, and list the columns."""
    by_plain_name = {plain_name(name): name for name in [*own, *(others or ())]}
    close = difflib.get_close_matches(plain_name(wanted), by_plain_name, n=1)
    if role_of(wanted) in ("text", "speaker", "id"):  # such a column takes its role's name
        close = [str(role_of(wanted))]
    guess = f"Did you mean {by_plain_name[close[0]]!r}? " if close else ""
    return f"{guess}The columns are: {printable(', '.join(own))}."
