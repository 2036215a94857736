"""A cost and a row in one integer that sorts by cost, and then by row."""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.simd import reinterpret

NO_KEY = 0x7F800000_FFFFFFFF  # an infinite cost, and row -1


@inline
def make_key(cost: float, row: int) -> int:
    return _flip_negative(reinterpret(np.float32(cost), np.int32)) << 32 | row


@kernel
def keys_beyond(costs: NDArray[np.float32]) -> NDArray[np.int64]:
    """As NO_KEY, but at these costs: any row that costs as much or less sorts before its key."""
    keys = np.empty(len(costs), np.int64)
    for at in range(len(costs)):
        keys[at] = make_key(costs[at], NO_KEY & 0xFFFFFFFF)
    return keys


@inline
def key_cost(key: int) -> float:
    return reinterpret(np.int32(_flip_negative(key >> 32)), np.float32)


@inline
def key_row(key: int) -> np.int64:
    return np.int64(np.int32(key))


@inline
def _flip_negative(bits: int) -> int:
    """Negative floats sort backwards as integers. This mends that, and is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
