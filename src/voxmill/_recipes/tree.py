"""A recipe as a tree of dictionaries: its dotted keys, and reading its values into typed tables.

A value may be a string from a command line, whatever the setting's type.
"""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import inspect

from voxmill._base.errors import UsageError
from voxmill._base.settings import Table, fields_of

Tree = dict[str, Any]

_Table = TypeVar("_Table", bound=Table)

# What other libraries call our settings.
_SYNONYMS = {
    "rate": ("sr", "sample_rate", "sampling_rate"),
    "fft": ("n_fft", "fft_size", "filter_length"),
    "hop": ("hop_length", "hop_size"),
    "window_length": ("win_length",),
    "bins": ("n_mels", "num_mels", "n_mel_channels"),
    "phoneme_probability": ("p_arpabet",),
    "dictionary": ("cmudict", "cmudict_path", "phoneme_dict", "phoneme_dict_path"),
    "trim_db": ("top_db", "trim_top_db", "trim_threshold_in_db"),
    "min_seconds": ("min_duration",),
    "max_seconds": ("max_duration",),
    "valid_share": ("test_size",),
    "width": ("g",),
    "crop_frames": ("segment_size", "num_samples"),
    "standardise": ("do_normalize",),
    "snr_db": ("snr",),
}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested tables under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" != "speakers":
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def set_key(tree: Tree, key: str, value: Any) -> None:
    """Set the value under a dotted key, and make any tables that are missing on the way."""
    table, name = table_holding(tree, key)
    table[name] = value


def table_holding(tree: Tree, key: str) -> tuple[Tree, str]:
    """Return the table that a dotted key belongs in, and the key's name in that table."""
    # A speaker's name may have dots of its own.
    *path, name = key.split(".", 1 if key.startswith("speakers.") else -1)
    table = tree
    for depth, step in enumerate(path, 1):
        table = table.setdefault(step, {})
        if not isinstance(table, dict):
            parent = ".".join(path[:depth])
            raise UsageError(f"There is no setting {key!r}. Did you mean {parent!r}?")
    return table, name


def nearest_key(key: str, known: list[str]) -> str:
    """Return a sentence that offers the setting most likely meant."""
    table, _, leaf = key.lower().replace("-", "_").rpartition(".")
    leaf = next((ours for ours, theirs in _SYNONYMS.items() if leaf in theirs), leaf)
    neighbours = [k.rpartition(".")[2] for k in known if k.rpartition(".")[0] == table]
    namesakes = [k for k in known if k.rpartition(".")[2] == leaf]
    found = (
        difflib.get_close_matches(f"{table}.{leaf}", namesakes, n=1, cutoff=0)
        or [f"{table}.{k}".lstrip(".") for k in difflib.get_close_matches(leaf, neighbours, n=1)]
        or difflib.get_close_matches(f"{table}.{leaf}", known, n=1, cutoff=0.8)
    )
    if found:
        return f"Did you mean {found[0]!r}?"
    if table and neighbours:
        return f"The settings of {table} are: {', '.join(neighbours)}."
    return "`voxmill recipes NAME` prints every setting."


def means_none(value: Any) -> bool:
    """Say whether a value is None, or a word for it, as TOML and command lines need."""
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", ""))


def read_table(key: str, values: Mapping[str, Any], kind: type[_Table]) -> _Table:
    """Build a table from those of `values` that are its settings. `key` names it in errors."""
    fields = (field for field in fields_of(kind).values() if field.name in values)
    return kind(**{f.name: convert(f"{key}.{f.name}", values[f.name], f.type) for f in fields})


def convert(key: str, value: Any, annotation: Any) -> Any:
    """Return a value in a setting's type, or raise UsageError that says what it must be."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    candidates: list[Any] = [None] if means_none(value) else []  # the likeliest first
    if isinstance(value, str) and value.startswith("["):
        with suppress(tomllib.TOMLDecodeError):
            candidates.append(tomllib.loads(f"value = {value}")["value"])
    candidates.append(value)
    if type(value) in (int, float):
        candidates.append(str(value))  # as in variant = 0.9
    if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
        candidates.append(int(value))  # last, so that digits stay a string where one would do
    for candidate in candidates:
        with suppress(msgspec.ValidationError):
            result = msgspec.convert(candidate, annotation, strict=False)
            parts = result if isinstance(result, tuple) else [result]
            if all(math.isfinite(part) for part in parts if isinstance(part, float)):
                return result
    if isinstance(value, list | tuple) and len(value) > 8:
        for at, each in enumerate(value):  # to name the one at fault
            convert(f"{key}[{at}]", [each], annotation)
    wanted = _describe(inspect.type_info(annotation), value)
    raise UsageError(f"{key} is {value!r:.200}, but must be {wanted}")


def _describe(kind: inspect.Type, value: Any) -> str:
    """Return the words that follow "must be"."""
    match kind:
        case inspect.UnionType(types=(first, *others)):
            wanted = _describe(first, value)
            if any(isinstance(other, inspect.StrType) for other in others):
                wanted += ' It may also be a time, such as "10ms".'
            for other in others:
                if isinstance(first, inspect.BoolType) and isinstance(other, inspect.LiteralType):
                    wanted = f"true, false or {_describe(other, value)}"
            optional = any(isinstance(other, inspect.NoneType) for other in others)
            return f"none or {wanted}" if optional else wanted
        case inspect.LiteralType(values=values):
            choices = [str(choice) for choice in values]
            close = difflib.get_close_matches(str(value), choices, n=1, cutoff=0.8)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            return f"one of: {', '.join(choices)}.{guess}"
        case inspect.IntType() | inspect.FloatType():
            bounds = {"above": kind.gt, "at least": kind.ge, "at most": kind.le}
            limits = " and ".join(f"{words} {n:g}" for words, n in bounds.items() if n is not None)
            noun = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return f"{noun}, {limits}." if limits else f"{noun}."
        case inspect.TupleType(item_types=items):
            return f"a list of {len(items)}, each {_describe(items[0], value)}"
        case inspect.VarTupleType(item_type=inspect.FloatType() as item):
            return f"a list in square brackets, each {_describe(item, value)}"
        case inspect.VarTupleType():
            return "a list of strings."
        case inspect.DictType():
            return "a table from names to whole numbers."
        case inspect.BoolType():
            return "true or false."
    return "a string."
