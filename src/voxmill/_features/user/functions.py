"""Users' functions: declaring one, naming its code by a hash, and finding it again.

A recipe holds only a function's name and hash. Code is imported only when a caller's own setting
asks for that, and never for a store or a file.
"""

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._base.hashing import fingerprint
from voxmill._features.user.code_hash import code_hash, contents_hashes, others_used, text_of
from voxmill._features.user.neighbours import beside, claim_neighbours
from voxmill._tasks.sending import Lasting
from voxmill._text.wording import FUNCTIONS

GIVEN = ("samples", "rate", "text")  # the parameters that are given even if they have a default
SECONDS = "seconds"  # the column that is counted from the samples

_declared: dict[str, "Function"] = {}  # the latest of each name
_in_recipes: dict[str, "Function"] = FUNCTIONS  # by their hashes


@dataclass
class Function(Lasting):
    """A user's function, with the arguments that `feature` was given. Calling this calls it."""

    call: Callable[..., Any]
    shape: tuple[int | str | None, ...]
    dtype: str
    rate: int | None
    batch_size: int | None
    max_seconds: float | None
    version: str
    address: str | None = None  # by which another process can load it
    gpus: float = 0

    def __post_init__(self) -> None:
        self.__wrapped__ = self.call
        self._text, self._contents = text_of(self.call), contents_hashes(self.call)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        with beside(self.address):
            return self.call(*arguments, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.address:
            return _load_same, (self.address, self._text, self.code())
        return Function, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def name(self) -> str:
        return str(self.call.__name__)

    def code(self) -> str:
        return code_hash(self.call, self._text, self.version, *self._contents)

    def is_mistaken_for(self, other: "Function") -> bool:
        """Say whether the two have one hash, though they were made around different objects."""
        own = [id(each) for each in others_used(self.call)]
        others = [id(each) for each in others_used(other.call)]
        return own != others and self.code() == other.code()

    def table(self, spectrograms: Container[str], features: Container[str]) -> dict[str, Any]:
        """Return its settings in a recipe that has these spectrograms, and these other features."""
        parameters = inspect.signature(self.call).parameters
        inputs = [
            name
            for name, each in parameters.items()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            and (each.default is each.empty or name in GIVEN)
        ]
        others = (name for name in inputs if name not in (*GIVEN, SECONDS))
        cells = [name for name in others if name.removesuffix("_length") not in features]
        first, *step = self.shape or (1,)
        own: dict[str, Any] = {
            "function": self.name,
            "code": remember(self.code(), self),
            "inputs": inputs,
            "cells": cells,
            "strings": [name for name in cells if _is_text(parameters[name].annotation)],
            "step": step,
            "rate": self.rate,
            "batch_size": self.batch_size,
            "max_seconds": self.max_seconds,
            "gpus": self.gpus,
        }
        if first in spectrograms and self.dtype == "float32":
            return {"kind": "python_frames", "spectrogram": first, **own}
        length, follows = (None, first) if isinstance(first, str) else (first, None)
        own |= {"length": length, "follows": follows, "integers": self.dtype == "int32"}
        return {"kind": "python", "scalar": not self.shape, **own}


def _is_text(annotation: Any) -> bool:
    """Say whether it is `str`, perhaps in a list or beside None, even if it is not evaluated."""
    words = set(re.findall(r"\w+", str(annotation)))
    return "str" in words and words.isdisjoint(["int", "float"])


def feature(
    *,
    shape: Sequence[int | str | None],
    dtype: str = "float32",
    rate: int | None = None,
    batch_size: int | None = None,
    max_seconds: float | None = None,
    gpus: float = 0,
    version: int | str = 1,
) -> Callable[[Callable[..., Any]], Function]:
    """Declare a function as a feature, for `voxmill.recipe(..., {"features.NAME": function})`.

    The names of the function's parameters say what it receives: `samples`, `rate`, `text`, an
    earlier feature, or any column of the index. An empty cell is passed as None.

    Args:
        shape: The shape of one utterance's result, or () for a single number. The first axis may be
            None, for any length. It may also be the name of an earlier feature, for one step to
            each of that feature's frames, tokens or samples.
        dtype: The result's type, "float32" or "int32".
        rate: Resample `samples` to this rate before the call.
        batch_size: Call the function with lists of up to this many utterances of similar length,
            one call at a time. It must return a list of results. Without `batch_size`, several
            threads call the function at once, each with one utterance.
        max_seconds: The most audio in such a list, once padded to its longest clip. By default it
            is 20 s times `batch_size`.
        gpus: The GPUs that each of the function's workers reserves on Ray: a whole number, or a
            fraction of one.
        version: Change this to compute every row again, as after an edit that affects few rows.

    Returns:
        A decorator.

    Examples:
        >>> @voxmill.feature(shape=())
        ... def peak(samples):
        ...     return abs(samples).max()
        >>> recipe = voxmill.recipe("asr", {"features.peak": peak})
    """
    axes = tuple(shape) if isinstance(shape, tuple | list) else ()
    sizes = axes[1:] if axes and isinstance(axes[0], str | None) else axes
    if not isinstance(shape, tuple | list) or not all(isinstance(n, int) and n > 0 for n in sizes):
        raise UsageError(
            f'shape is {shape!r}, but must be like (192,), (None, 8) or ("mel",). For one number '
            "it is ()."
        )
    if dtype not in ("float32", "int32"):
        raise UsageError(f'dtype is {dtype!r}, but must be "float32" or "int32".')
    if max_seconds is not None and batch_size is None:
        raise UsageError("max_seconds limits a batch of clips. Give batch_size too.")

    def declare(call: Callable[..., Any]) -> Function:
        if not isinstance(inspect.unwrap(call), FunctionType):
            raise UsageError(f"{call!r} is not a function. Write one that calls it.")
        function = Function(
            call, axes, dtype, rate, batch_size, max_seconds, str(version), gpus=gpus
        )
        _declared[function.name] = function
        return function

    return declare


def load(address: str) -> Function:
    """Import a feature's function."""
    found, whole_address = imported(address)
    if not isinstance(found, Function):
        raise UsageError(f"{address} is not declared as a feature. Put @voxmill.feature over it.")
    found.address = whole_address
    return found


def imported(address: str) -> tuple[Any, str]:
    """Import "file.py:name" or "package.module:name". Also return its absolute address."""
    place, _, name = address.rpartition(":")
    try:
        is_file = place.endswith(".py")
        place = str(Path(place).expanduser().absolute()) if is_file else place
        found = getattr(_run_file(place) if is_file else importlib.import_module(place), name)
    except UsageError as error:
        raise UsageError(f"Cannot load the function {address!r}: {error}") from error
    except Exception as error:  # whatever the user's module raises
        raise UsageError(
            f"Cannot load the function {address!r} ({type(error).__name__}: {error}). Write it as "
            "file.py:name or package.module:name."
        ) from error
    return found, f"{place}:{name}"


def _load_same(address: str, text: str, code: str) -> Function:
    return require_same(load(address), text, code)


def require_same(found: Function, text: str, code: str) -> Function:
    """Check a function that a worker has loaded, whose file may not be what the caller ran."""
    if found._text != text and found.code() != code:
        raise UsageError(
            f"A worker has another {found.address} than the one that the recipe was made with. If "
            "it has been edited, start the program again; on Ray, give every node the same file."
        )
    return found


def remember(code: str, function: Function) -> str:
    """Let `find` give this function for its hash, and return the hash."""
    _in_recipes[code] = function
    return code


def bind(own: Mapping[str, Function]) -> None:
    """Of functions with one hash, use a recipe's `own`, or else the latest that was declared."""
    latest_code = functools.cache(lambda name: _declared[name].code())  # which parses its source
    for code, known in list(_in_recipes.items()):
        latest = _declared.get(known.name, known)
        if code not in own and latest is not known and latest_code(known.name) == code:
            remember(code, latest)
    _in_recipes.update(own)


def find(name: str, code: str) -> Function | None:
    """Return the function that a recipe names, if this program has defined it."""
    if code not in _in_recipes and name in _declared and _declared[name].code() == code:
        remember(code, _declared[name])
    return _in_recipes.get(code)


def _run_file(path: str) -> Any:
    return _module_of(path, Path(path).read_bytes())


@functools.cache
def _module_of(path: str, source: bytes) -> Any:
    claim_neighbours(Path(path))
    name = f"voxmill_features_{fingerprint(path)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    with beside(f"{path}:"):
        exec(compile(source, path, "exec"), vars(module))
    return module
