"""A hash of the code that a function runs. What it misses, `prepare` finds from the results."""

import ast
import dis
import inspect
import io
import linecache
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from voxmill._base.hashing import digest, fingerprint

_PLAIN = (str, bytes, int, float, bool, PurePath, np.generic, type(None))
_DEEPEST = 6  # since a list may hold itself


def text_of(function: Callable[..., Any]) -> str:
    """Return what its file holds just now, or nothing if it has none."""
    call = inspect.unwrap(function)
    linecache.checkcache(call.__code__.co_filename)
    return "".join(linecache.getlines(call.__code__.co_filename, call.__globals__))


def code_hash(function: Callable[..., Any], text: str, *extras: str) -> str:
    """Hash its code, with its module's functions and constants that it uses.

    `text` is its file as it was when it was declared.
    """
    parts = list(extras)
    for name, value in _reached(inspect.unwrap(function), set()):
        if isinstance(value, FunctionType):
            parts.append(_source(value, text))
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
    """Return what it reaches that no hash sees whole, such as models and others' functions."""
    call = inspect.unwrap(function)
    reached = [value for _, value in _reached(call, set()) if isinstance(value, FunctionType)]
    found: list[Any] = [function]
    for each in reached:
        used = _used(each)
        cells = zip(each.__code__.co_freevars, each.__closure__ or (), strict=True)
        found += [value for _, value in used]
        found += [cell for name, cell in cells if name not in dict(used)]  # which it sets
    hashed = set(map(id, reached))  # but not wrappers, which may hold a decorator's arguments
    return [value for value in found if not isinstance(value, _PLAIN) and id(value) not in hashed]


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


def _source(function: FunctionType, text: str) -> str:
    """Return its code without comments, layout or decorators, which is the same in any Python.

    Only a text that compiles to the very code that runs will do. With none, its instructions do.
    """
    own = function.__code__
    if own in _compiled(text) or own in _compiled(text := text_of(function)):
        with suppress(SyntaxError):
            lines = inspect.getblock(io.StringIO(text).readlines()[own.co_firstlineno - 1 :])
            tree = ast.parse(textwrap.dedent("".join(lines))).body[0]
            if isinstance(tree, ast.FunctionDef) and tree.name == function.__name__:
                return ast.unparse(tree.args) + ast.unparse(ast.Module(tree.body, []))
    parts = []
    for code in _within(own):
        sets = (_contents(each) for each in code.co_consts if isinstance(each, frozenset))
        parts.append((code.co_code, code.co_names, *_constants(code.co_consts), *sets))
    return repr(parts)


@lru_cache(maxsize=16)
def _compiled(text: str) -> frozenset[CodeType]:
    with suppress(SyntaxError, ValueError):
        return frozenset(_within(compile(text, "<features>", "exec", dont_inherit=True)))
    return frozenset()


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _within(inner)
