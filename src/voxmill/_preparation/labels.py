"""Learning the classes of a recipe's labels, and finding the rows that have none of them.

A store keeps a table of classes for each column, which only grows. New classes are added in sorted
order, so that neither the order of the rows nor the way they are shared out decides an id.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, listed
from voxmill._base.split_names import are_training
from voxmill._corpus.corpus import Corpus, prefixed, with_column
from voxmill._features.base import AUDIO
from voxmill._features.labels import LabelFeature, class_name, labels_of
from voxmill._formats.numbers import numbers_in
from voxmill._recipes.schema import Settings

FOLDER = "folder"  # the column that any corpus has for a label: the name of each clip's folder
_NAMED = 8  # classes that a message lists

_log = logging.getLogger("voxmill")


def with_class_names(corpus: Corpus, settings: Settings) -> Corpus:
    """Name the classes that labels read from a ClassLabel's numbers, or from the clips' folders."""
    table, read = corpus.table, {each.column for each in labels_of(settings).values()}
    if FOLDER in read and FOLDER not in table.column_names:
        paths = prefixed(corpus.root.resolve().name, table[AUDIO])
        if "audio_member" in table.column_names:
            paths = pc.coalesce(table["audio_member"], paths)
        folders = pc.extract_regex(paths, "(?P<name>[^/]+)/(?:\\./)*[^/]*$")
        table = with_column(table, FOLDER, pc.struct_field(folders, "name"))
    for column in read & corpus.classes.keys():
        names, cells = corpus.classes[column], _encoded(table[column])
        by_number = {"-1": None} | {str(number): name for number, name in enumerate(names)}
        if not pa.types.is_integer(table[column].type):  # a joined table has given some names
            by_number |= {name: name for name in names}
        named = [by_number.get(class_name(cell), cell) for cell in cells.dictionary.to_pylist()]
        strings = pa.array([None if n is None else str(n) for n in named], pa.large_string())
        table = with_column(table, column, strings.take(cells.indices))
    return replace(corpus, table=table)


def unlearnt(settings: Settings) -> list[str]:
    """Name the labels whose classes a recipe leaves to the corpus."""
    return [name for name, label in labels_of(settings).items() if label.classes is None]


def fit_labels(
    settings: Settings,
    corpus: Corpus,
    rows: Sequence[pa.Table],
    previous: Mapping[str, Sequence[str]],
) -> Settings:
    """Fill in the classes that a recipe leaves to these rows, and to a store's `previous` ones."""
    changes = {}
    for name in unlearnt(settings) if any(map(len, rows)) else ():
        label = labels_of(settings)[name]
        classes = list(previous.get(label.column, ()))
        declared = map(class_name, corpus.classes.get(label.column, ()))
        classes += [each for each in dict.fromkeys(declared) if each and each not in classes]
        masks = zip(rows, are_training([each["split"] for each in rows]), strict=True)
        training = _counted(each[label.column].filter(trains) for each, trains in masks)
        classes += _new_classes(name, label, classes, training)
        if label.learn_from == "all" or not training:
            everywhere = _counted(each[label.column] for each in rows)
            classes += _new_classes(name, label, classes, everywhere)
        if len(classes) == 1:
            _log.warning(
                f"features.{name} has only one class, {classes[0]!r:.60}. Is {label.column!r} the "
                "right column?"
            )
        changes[name] = {"classes": classes}
    return settings.with_features(changes)


def _counted(columns: Iterable[pa.ChunkedArray]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for cells in columns:
        for each in pc.value_counts(cells).to_pylist():
            counts[class_name(each["values"])] += each["counts"]
    return counts


def _new_classes(
    name: str, label: LabelFeature, known: list[str], counts: Counter[str]
) -> list[str]:
    """Return the classes that these cells add, each in its commonest spelling."""
    ids = {each: number for number, each in enumerate(known)}
    alike: dict[str, list[str]] = defaultdict(list)  # known classes, and then the commonest first
    for written in [*known, *sorted(counts.keys() - {"", *ids}, key=lambda n: (-counts[n], n))]:
        alike[label.folded(written)].append(written)
    merged = [spellings for spellings in alike.values() if spellings[-1] not in ids]
    new = [spellings[0] for spellings in merged if spellings[0] not in ids]
    for first, *others in sorted(spellings for spellings in merged if len(spellings) > 1):
        spelled = listed([f"{each!r:.60}" for each in (first, *others)])
        if label.case_is_in_doubt(first):
            raise DataError(
                f"The column {label.column!r} has {spelled}, which may be one class or not. Set "
                f"features.{name}.match_case to true to keep them apart, or false to join them."
            )
        _log.info(f"{spelled} are one class, unless features.{name}.match_case is true.")
    return sorted(new, key=_in_order)


def _in_order(name: str) -> tuple[float, str]:
    """Numbers come first, by their values."""
    with suppress(ValueError):
        if math.isfinite(number := float(name)):
            return number, name
    return math.inf, name


def unlabelled(
    corpus: Corpus, settings: Settings, *, learnt: Container[str] = (), waiting: Container[str] = ()
) -> dict[int, str]:
    """Return the problem of each row with an empty label, or one that known classes lack.

    `learnt` names the labels whose classes the recipe left open. `waiting` columns are passed over.
    """
    table, problems = corpus.table, dict[int, str]()
    for name, label in labels_of(settings).items():
        if label.column in waiting:
            continue
        encoded, find = _encoded(table[label.column]), label.finder()
        cells, of_rows = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        is_gap = np.array([not class_name(cell) for cell in cells])[of_rows]
        if numbers := numbers_in(label.column, table[label.column]):  # among which NA is no class
            is_gap = np.array(numbers.values.is_null())
            is_gap[numbers.strays] = False
        is_unknown = np.array([find(cell) is None for cell in cells])[of_rows]
        empty = f"its {label.column} is empty. Give it a class, or list the row in --exclude"
        problems = dict.fromkeys(np.flatnonzero(is_gap & is_unknown).tolist(), empty) | problems
        if label.classes is None:
            continue
        why = _why_unknown(name, list(label.ids), is_fixed=name not in learnt)
        for row in np.flatnonzero(is_unknown).tolist():
            problems.setdefault(row, f"its {label.column} is {cells[of_rows[row]]!r:.60}, {why}")
    return problems


def _why_unknown(name: str, classes: list[str], *, is_fixed: bool) -> str:
    if not is_fixed:
        return (
            "a class that no training row has. Correct it, move a row of that class to the "
            f"training split, or set features.{name}.learn_from=all"
        )
    some = ", ".join(f"{each!r:.30}" for each in classes[:_NAMED])
    some += f" and {len(classes) - _NAMED:,} more" if len(classes) > _NAMED else ""
    return (
        f"which is not among the recipe's classes ({some}). Correct it, or add it at the end of "
        f"features.{name}.classes"
    )


def _encoded(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    return cells.combine_chunks().dictionary_encode(null_encoding="encode")
