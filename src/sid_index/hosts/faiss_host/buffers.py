"""FAISS's memory as NumPy arrays. A view is valid only until its index changes or is freed."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import DTypeLike, NDArray

from sid_index.hosts.adapter import require


def at_pointer(pointer: Any, count: int, dtype: DTypeLike) -> NDArray[Any]:
    return faiss.rev_swig_ptr(pointer, count).view(dtype) if count else np.empty(0, dtype)


def view(vector: Any, count: int, dtype: DTypeLike, name: str) -> NDArray[Any]:
    """A C++ vector, which must have `count` elements."""
    require(vector.size() == count, f"it has {vector.size():,} {name} where {count:,} belong")
    return at_pointer(vector.data(), count, dtype)


def resized(vector: Any, count: int, dtype: DTypeLike) -> NDArray[Any]:
    vector.resize(count)
    return at_pointer(vector.data(), count, dtype)
