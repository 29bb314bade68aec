"""How kernels are compiled."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import intrinsic

from voxmill.dsp._kernels.cache import keep_by_name

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: sums keep their order, so a result does not depend on the machine's vector width.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls."""
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(_Function, numba.njit(**_OPTIONS)(function))
    keep_by_name(dispatcher)
    return cast(_Function, dispatcher)


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call. It is cached as part of them."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by its types and the LLVM instructions that it emits."""
    return cast(Callable[..., Any], intrinsic(definition))


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel is not in the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith(__package__):
            self.given = True
            logging.getLogger("voxmill").info(
                "Compiling kernels for this processor. This takes some seconds, the first time."
            )

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _CompilationNotice())
