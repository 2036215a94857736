"""New versions of an array, at the cost of the rows that change. Old versions stay as they were.

A version is written into the memory of an earlier one that nothing refers to any more, after the
rows that changed since. Only if readers still hold every earlier one is the whole array copied.
"""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SPARES = 3
_MOST_MISSED = 4096  # changes after which catching up would cost more than a copy


class _Buffer(np.ndarray):
    user: "weakref.ref[NDArray[Any]]"  # the version that lies in it; views of that keep it alive
    spares: "list[tuple[_Buffer, list[Any]]]"  # of the latest only: buffers, and the rows they miss


def rewritten(
    array: NDArray[Any], rows: Any, values: Any, length: int | None = None
) -> NDArray[Any]:
    """As if `array` were copied, lengthened to `length`, and given `values` at `rows`.

    Rows that it gains must be among `rows`. Neither `rows` nor any version may be changed later.
    """
    length = len(array) if length is None else length
    current = array.base if type(array.base) is _Buffer else None
    spares = None if current is None else vars(current).pop("spares", None)
    buffer, version = _recycled(array, spares or [], length) or _copied(array, length)
    version[rows] = values
    if spares is None or current is None:
        spares = []
    else:
        spares = [each for each in spares if each[0] is not buffer and len(each[1]) < _MOST_MISSED]
        spares.append((current, []))
    for _, missed in spares:
        missed.append(rows)
    buffer.user, buffer.spares = weakref.ref(version), spares[-_MOST_SPARES:]
    return version


def _recycled(
    array: NDArray[Any], spares: list[tuple[_Buffer, list[Any]]], length: int
) -> tuple[_Buffer, NDArray[Any]] | None:
    for buffer, missed in reversed(spares):
        if buffer.user() is None and len(buffer) >= length:
            version = _start_of(buffer, length)
            rows = missed[0] if len(missed) == 1 else np.hstack(missed)
            version[rows] = array[rows]
            return buffer, version
    return None


def _copied(array: NDArray[Any], length: int) -> tuple[_Buffer, NDArray[Any]]:
    buffer = _Buffer((2 * length, *array.shape[1:]), array.dtype)  # untouched pages take no memory
    version = _start_of(buffer, length)
    version[: len(array)] = array
    return buffer, version


def _start_of(buffer: _Buffer, length: int) -> NDArray[Any]:
    return np.ndarray((length, *buffer.shape[1:]), buffer.dtype, buffer)
