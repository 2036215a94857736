"""Calls from a kernel to a user's Python function."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sid_index.kernels.memory import INT, call_llvm


@intrinsic
def acquire_gil(_: Any) -> Any:
    """Returns what `release_gil` takes, which is never negative."""

    def emit(_: Any, builder: Any, __: Any, ___: Any) -> Any:
        state = call_llvm(builder, "PyGILState_Ensure", cgutils.int32_t, [])
        return builder.zext(state, ir.IntType(64))

    return INT(), emit


@intrinsic
def release_gil(_: Any, state: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        narrow = builder.trunc(args[0], cgutils.int32_t)
        call_llvm(builder, "PyGILState_Release", ir.VoidType(), [narrow])
        return args[0]

    return INT(INT), emit


@intrinsic
def truth_of_call(_: Any, function: Any, number: Any, unsigned: Any, failures: Any) -> Any:
    """`bool(function(number))` as 0 or 1; or -1, once its exception is in the list `failures`.

    Both objects are given by their `id`. The GIL must be held.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        function, failures = (builder.inttoptr(args[at], python.pyobj) for at in (0, 3))
        argument = cgutils.alloca_once(builder, python.pyobj)
        with builder.if_else(cgutils.is_true(builder, args[2])) as (if_unsigned, if_signed):
            with if_unsigned:
                builder.store(python.long_from_ulonglong(args[1]), argument)
            with if_signed:
                builder.store(python.long_from_longlong(args[1]), argument)
        answer = python.call_function_objargs(function, [builder.load(argument)])
        truth = cgutils.alloca_once_value(builder, cgutils.int32_t(-1))
        with builder.if_then(cgutils.is_not_null(builder, answer)):
            builder.store(python.object_istrue(answer), truth)
        with builder.if_then(builder.icmp_signed("<", builder.load(truth), cgutils.int32_t(0))):
            _move_exception(python, builder, failures)
        python.decref(answer)
        python.decref(builder.load(argument))
        return builder.sext(builder.load(truth), ir.IntType(64))

    return INT(INT, INT, INT, INT), emit


def _move_exception(python: Any, builder: Any, failures: Any) -> None:
    """IR that clears the pending exception, and appends it to a list."""
    parts = [cgutils.alloca_once(builder, python.pyobj) for _ in range(3)]
    python.err_fetch(*parts)
    call_llvm(builder, "PyErr_NormalizeException", ir.VoidType(), parts)
    kind, error, traceback = map(builder.load, parts)
    with builder.if_then(cgutils.is_not_null(builder, traceback)):
        call_llvm(builder, "PyException_SetTraceback", cgutils.int32_t, [error, traceback])
    python.list_append(failures, error)
    for each in (kind, error, traceback):
        python.decref(each)
