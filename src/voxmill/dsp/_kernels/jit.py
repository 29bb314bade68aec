"""How kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

from voxmill.dsp._kernels.cache import explain_pause, keep_by_name
from voxmill.dsp._kernels.compiler import Compiler

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: sums keep their order, so a result does not depend on the machine's vector width.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Compiler,
}


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls."""
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        explain_pause()
        return cast(_Function, numba.njit(**_OPTIONS)(function))
    keep_by_name(dispatcher)
    return cast(_Function, dispatcher)


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call. It is cached as part of them.

    It borrows its arrays, and so counts no references, which would cost more than a small helper's
    own work. One that makes or returns an array, or calls one that does, is an `allocator`.
    """
    if "ndarray" in str(function.__annotations__.get("return")).lower():
        raise TypeError(f"{function.__name__} returns an array, so it must be an allocator.")
    return cast(_Function, numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function))


def allocator(function: _Function) -> _Function:
    """Compile a function that only kernels call, and that makes or returns arrays."""
    return cast(_Function, numba.njit(no_cpython_wrapper=True, _nrt=True, **_OPTIONS)(function))


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function for kernels by its types and the LLVM instructions that it emits."""
    return cast(Callable[..., Any], intrinsic(definition))
