"""A cost and a row in one integer that sorts by cost, and then by row."""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.simd import reinterpret

NO_KEY = 0x7F800000_FFFFFFFF  # an infinite cost, and row -1


@inline
def make_key(cost: float, row: int) -> int:
    return _flip_negative(reinterpret(np.float32(cost), np.int32)) << 32 | row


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
