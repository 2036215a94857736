"""Raw memory for kernels: aligned arrays, and pointers, which never test an index's sign."""

import ctypes
import math
import sys
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from sid_index.kernels.compiler import inline
from sid_index.kernels.cpu import LINE

Pointer = Any  # in a kernel: a typed address, indexed like a flat array

INT, FLOAT = types.int64, types.float32
BYTES, INT8S, INT16S = map(types.CPointer, (types.uint8, types.int8, types.int16))
UINT16S, INT32S, INT64S = map(types.CPointer, (types.uint16, types.int32, types.int64))
UINT32S, FLOATS = map(types.CPointer, (types.uint32, types.float32))


class _Block(np.ndarray):
    """The allocation behind an aligned array, which `extended` may fill further."""

    # The results of `extended` that are still in use, directly or through a view.
    extensions: WeakValueDictionary[int, NDArray[Any]]


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike, spare_rows: int = 0) -> NDArray[Any]:
    """An unfilled array that starts on a cache line. NumPy asks for huge pages for large ones."""
    rows, *rest = (shape,) if isinstance(shape, int) else shape
    size = (rows + spare_rows) * math.prod(rest) * np.dtype(dtype).itemsize
    block = _Block(size + LINE, np.uint8)
    block.extensions = WeakValueDictionary()
    return np.ndarray((rows, *rest), dtype, block, -block.ctypes.data % LINE)


def aligned_copy(array: NDArray[Any], spare_rows: int = 0) -> NDArray[Any]:
    copy = aligned(array.shape, array.dtype, spare_rows)
    copy[:] = array
    return copy


def extended(array: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """`array` followed by `rows`, at amortised cost.

    The result may share its first rows with `array`. It never overwrites an array that is in use.
    """
    longer = _claim_spare_rows(array, len(rows))
    if longer is None:
        return extended(aligned_copy(array, len(rows) + len(array) // 4), rows)
    longer[len(array) :] = rows
    return longer


def _claim_spare_rows(array: NDArray[Any], count: int) -> NDArray[Any] | None:
    """`array` and the next `count` rows of its block, unless they are lacking or taken."""
    block, shape = array.base, (len(array) + count, *array.shape[1:])
    if not isinstance(block, _Block) or math.prod(shape) * array.itemsize + LINE > block.nbytes:
        return None
    longer: NDArray[Any] = np.ndarray(shape, array.dtype, block, -block.ctypes.data % LINE)
    # Claim first and look second: of two threads that race, at least one sees the other.
    block.extensions[id(longer)] = longer
    for reference in block.extensions.valuerefs():
        other = reference()
        if other is not None and other is not longer and other.nbytes > array.nbytes:
            return None
    return longer


def release_freed_memory() -> None:
    """glibc keeps the pages of freed temporaries, which can be a fifth of an index's size."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@intrinsic
def start_of(_: Any, array: Any) -> Any:
    """A pointer to the first element of a contiguous array. See `keep_until_here`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def ahead(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""
    return pointer(pointer, INT), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def recast(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same address, as a pointer to another type."""
    result = types.CPointer(dtype.instance_type)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(pointer, dtype), emit


@intrinsic
def is_set(_: Any, pointer: Any) -> Any:
    """Whether a struct's optional pointer was given."""
    return types.boolean(pointer), lambda _, builder, __, a: cgutils.is_not_null(builder, a[0])


def call_llvm(builder: Any, name: str, result: Any, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to fetch the cache line at `pointer`. A bad address is harmless."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        read, keep_close, data = map(cgutils.int32_t, (0, 3, 1))
        address = builder.bitcast(args[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep_close, data])
        return context.get_dummy_value()

    return types.void(pointer), emit


@inline
def prefetch_bytes(pointer: Pointer, size: int) -> None:
    first = recast(pointer, np.uint8)
    offset = 0
    while offset < size:
        prefetch(ahead(first, offset))
        offset += LINE


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return INT(pointer), lambda _, builder, __, args: builder.ptrtoint(args[0], cgutils.intp_t)


@inline
def line_start(pointer: Pointer) -> Pointer:
    """The first cache line that starts at or after a pointer to bytes."""
    return ahead(pointer, -address_of(pointer) & (LINE - 1))


@intrinsic
def keep_until_here(_: Any, array: Any) -> Any:
    """Numba frees an array after its last mention, even while a pointer into it is in use."""
    return types.void(array), lambda context, *_: context.get_dummy_value()
