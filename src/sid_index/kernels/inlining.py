"""Helpers that cost no compile time of their own.

Numba optimises every function and emits machine code for it, callees included, so a kernel made of
small nested functions is compiled many times over. A helper here is only translated to LLVM IR;
the kernel that it ends up in is optimised once. This rests on Numba's compiler classes, which is
why the project pins Numba's minor version.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import codegen, compiler, registry
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unoptimised(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_helper(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call `function`, with positional arguments."""
    target = registry.cpu_target

    @cache
    def translated(arguments: tuple[Any, ...]) -> Any:
        flags = target.options.parse_as_flags(compiler.Flags(), {"nopython": True, **options})
        flags.no_compile = True
        library = _Unoptimised(target.target_context.codegen(), function.__qualname__)
        contexts = target.typing_context, target.target_context
        return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)

    class Call(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return translated(tuple(map(types.unliteral, arguments))).signature

    infer_global(function, types.Function(Call))

    @lower_builtin(function, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        helper = translated(signature.args)
        context.add_linking_libs([helper.library])
        return context.call_internal(builder, helper.fndesc, signature, arguments)
