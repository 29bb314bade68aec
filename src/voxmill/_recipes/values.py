"""Reading a setting's value, which may be a command line's string, or saying what it must be."""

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
from voxmill._base.settings import Table

_Table = TypeVar("_Table", bound=Table)


def means_none(value: Any) -> bool:
    """TOML and command lines have no None, so they write it as a word."""
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", ""))


def read_table(key: str, values: Mapping[str, Any], kind: type[_Table] | None) -> _Table:
    assert kind is not None  # refused with the unknown keys
    given = [field for field in msgspec.structs.fields(kind) if field.name in values]
    return kind(**{f.name: convert(f"{key}.{f.name}", values[f.name], f.type) for f in given})


def convert(key: str, value: Any, annotation: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    readings: list[Any] = [None] if means_none(value) else []
    if isinstance(value, str) and value.startswith("["):
        with suppress(tomllib.TOMLDecodeError):
            readings.append(tomllib.loads(f"value = {value}")["value"])
    readings.append(value)
    if type(value) in (int, float):
        readings.append(str(value))  # variant = 0.9
    if isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
        readings.append(int(value))  # where a string would do too, none is taken as a number
    for reading in readings:
        with suppress(msgspec.ValidationError):
            result = msgspec.convert(reading, annotation, strict=False)
            parts = result if isinstance(result, tuple) else [result]
            if all(math.isfinite(part) for part in parts if isinstance(part, float)):
                return result
    wanted = _describe(inspect.type_info(annotation), value)
    if isinstance(value, list | tuple) and len(value) > 8:
        for at, each in enumerate(value):  # to name the one at fault
            convert(f"{key}[{at}]", [each], annotation)
    raise UsageError(f"{key} is {value!r:.200}, but must be {wanted}")


def _describe(kind: inspect.Type, value: Any) -> str:
    match kind:
        case inspect.UnionType(types=(first, *others)):
            optional = any(isinstance(other, inspect.NoneType) for other in others)
            timed = any(isinstance(other, inspect.StrType) for other in others)
            wanted = _describe(first, value) + timed * ' It may also be a time, such as "10ms".'
            return ("none or " if optional else "") + wanted
        case inspect.LiteralType(values=values):
            choices = [str(choice) for choice in values]
            close = difflib.get_close_matches(str(value), choices, n=1, cutoff=0.8)
            return f"one of: {', '.join(choices)}." + (
                f" Did you mean {close[0]!r}?" if close else ""
            )
        case inspect.IntType() | inspect.FloatType():
            bounds = {"above": kind.gt, "at least": kind.ge, "at most": kind.le}
            limits = " and ".join(
                f"{w} {bound:g}" for w, bound in bounds.items() if bound is not None
            )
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
