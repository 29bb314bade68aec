"""A hash of a function's code, which changes when what the function computes may have."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from voxmill._io.hashing import digest, fingerprint

_PLAIN = (str, bytes, int, float, bool, PurePath, np.generic, type(None))
_DEEPEST = 6  # since a list may hold itself


def code_hash(function: Callable[..., Any], *extras: str) -> str:
    """Hash its source, with that of its module's functions and constants that it uses."""
    parts = list(extras)
    for name, value in _reached(inspect.unwrap(function), set()):
        if isinstance(value, FunctionType):
            parts.append(_source(value))
        else:
            parts += (f"{name} = {constant!r}" for constant in _constants(value))
    return fingerprint(parts)


def contents_hashes(function: Callable[..., Any]) -> list[str]:
    """Hash what the lists, dicts, sets and arrays that it uses hold just now.

    They may be caches that its calls will fill, so this is done once, as it is declared.
    """
    return [
        fingerprint([name, contents])
        for name, value in _reached(inspect.unwrap(function), set())
        if (contents := _contents(value)) and not isinstance(value, _PLAIN)
    ]


def others_used(function: Callable[..., Any]) -> list[Any]:
    """Return the objects, such as models, that it was given as it was made and no hash sees."""
    call = inspect.unwrap(function)
    given = (value for name, value in _used(call) if name in ("", *call.__code__.co_freevars))
    return [value for value in given if not isinstance(value, (*_PLAIN, FunctionType))]


def _reached(function: FunctionType, seen: set[FunctionType]) -> Iterator[tuple[str, Any]]:
    """Yield it and the values that it uses, and so on for its own module's functions."""
    seen.add(function)
    yield "", function
    for name, value in _used(function):
        is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
        inner = inspect.unwrap(value) if is_wrapper else value
        if not isinstance(inner, FunctionType):
            yield name, value
        elif inner.__globals__ is function.__globals__ and inner not in seen:
            yield from _reached(inner, seen)


def _used(function: FunctionType) -> list[tuple[str, Any]]:
    """Return its defaults, with no names, and the outer variables that it reads and never sets."""
    steps = [step for code in _within(function.__code__) for step in dis.get_instructions(code)]
    assigned = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    names = {s.argval for s in steps if s.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    used: dict[str, Any] = {name: function.__globals__[name] for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            used[name] = cell.cell_contents
    defaults = (*(function.__defaults__ or [None]), *(function.__kwdefaults__ or {}).values())
    return [("", value) for value in defaults] + [
        (name, used[name]) for name in sorted(used.keys() - assigned)
    ]


def _constants(value: Any) -> Iterator[Any]:
    """Yield what cannot change while a program runs. Lists and models can, so they are left out."""
    if isinstance(value, tuple):
        yield from (constant for each in value for constant in _constants(each))
    elif isinstance(value, _PLAIN):
        yield str(value) if isinstance(value, PurePath | np.generic) else value


def _contents(value: Any, depth: int = 0) -> list[Any]:
    """Describe the plain data in a value. An entry with anything else in it is left out."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.dtype.str, value.shape, digest(value.tobytes())]
    if depth == _DEEPEST:
        return []
    if isinstance(value, dict):
        pairs = ([_contents(part, depth + 1) for part in pair] for pair in value.items())
        return sorted(filter(all, pairs), key=repr)
    if isinstance(value, list | tuple | set | frozenset):
        items = list(filter(None, (_contents(each, depth + 1) for each in value)))
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    return list(map(repr, _constants(value)))


def _source(function: FunctionType) -> str:
    """Return its code without comments, layout or decorators; with no source, its instructions."""
    with suppress(OSError, SyntaxError):
        tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        if isinstance(tree, ast.FunctionDef) and tree.name == function.__name__:
            return ast.unparse(tree.args) + ast.unparse(ast.Module(tree.body, []))
    parts = (
        (code.co_code, code.co_names, *_constants(code.co_consts))
        for code in _within(function.__code__)
    )
    return repr(list(parts))


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _within(inner)
