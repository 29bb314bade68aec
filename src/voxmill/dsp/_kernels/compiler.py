"""Numba's compiler, less the work whose result no kernel uses.

Numba optimises each function and makes machine code of it, and then does both again for every
caller that it is linked into. A helper is only ever run as part of a kernel, so here it stays as
LLVM's instructions until then. That saves about a sixth of the first run's wait.
"""

from typing import Any

from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code of one kernel, which is optimised once it has been linked with its helpers."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """The code of one helper, as kernels link it in."""

    def _optimize_final_module(self) -> None:
        self._for_kernels = self._final_module.clone()
        _link_as("linkonce_odr", self._for_kernels)
        _link_as("available_externally", self._final_module)  # for which no machine code is made

    def _get_module_for_linking(self) -> Any:
        self._ensure_finalized()
        return self._for_kernels


def _link_as(linkage: str, module: Any) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage.name != "internal":
            function.linkage = linkage


# These methods are private. A release of Numba that lacks one compiles in its own, slower way.
_REPLACED = ("_optimize_functions", "_optimize_final_module", "_get_module_for_linking")
_CAN_REPLACE = all(hasattr(codegen.JITCodeLibrary, name) for name in _REPLACED)


class Compiler(compiler.Compiler):  # type: ignore[misc]
    """Compiles a kernel or a helper into a library of its kind."""

    def define_pipelines(self) -> Any:
        state = self.state
        if _CAN_REPLACE:
            kind = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
            state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
            state.library.enable_object_caching()
        return super().define_pipelines()
