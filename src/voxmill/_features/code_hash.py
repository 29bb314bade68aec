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

from voxmill._io.hashing import fingerprint

_PLAIN = (str, bytes, int, float, bool, PurePath, type(None))


def code_hash(function: Callable[..., Any], version: str) -> str:
    """Hash its source, with that of its module's functions and constants that it uses."""
    return fingerprint([version, *_described(inspect.unwrap(function), set())])


def _described(function: FunctionType, seen: set[FunctionType]) -> Iterator[str]:
    seen.add(function)
    yield _source(function)
    steps = [step for code in _within(function.__code__) for step in dis.get_instructions(code)]
    assigned = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    names = {s.argval for s in steps if s.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    used: dict[str, Any] = {name: function.__globals__[name] for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            used[name] = cell.cell_contents
    defaults: dict[str, Any] = {
        "": (function.__defaults__, *(function.__kwdefaults__ or {}).values())
    }
    for name, value in sorted((used | defaults).items()):
        is_wrapper = callable(value) and "__wrapped__" in getattr(value, "__dict__", ())
        inner = inspect.unwrap(value) if is_wrapper else value
        if isinstance(inner, FunctionType):
            if inner.__globals__ is function.__globals__ and inner not in seen:
                yield from _described(inner, seen)
        elif name not in assigned:
            yield from (f"{name} = {constant!r}" for constant in _constants(value))


def _constants(value: Any) -> Iterator[Any]:
    """Yield what cannot change while a program runs. Lists and models can, so they are left out."""
    if isinstance(value, tuple):
        yield from (constant for each in value for constant in _constants(each))
    elif isinstance(value, _PLAIN):
        yield str(value) if isinstance(value, PurePath) else value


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
