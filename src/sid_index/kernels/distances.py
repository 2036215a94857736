"""Exact distances from a float vector to one of floats or of bytes."""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import Pointer
from sid_index.kernels.simd import load, load_before, splat, to_floats, total

_STEP = 32  # several registers, so that one addition need not wait for the last


@inline
def squared_l2(a: Pointer, b: Pointer, dim: int) -> float:
    sums, whole = splat(np.float32(0), _STEP), dim & -_STEP
    for at in range(0, whole, _STEP):
        gap = load(a, at, _STEP) - to_floats(load(b, at, _STEP))
        sums = sums + gap * gap
    if whole < dim:
        gap = load_before(a, whole, _STEP, dim) - to_floats(load_before(b, whole, _STEP, dim))
        sums = sums + gap * gap
    return total(sums)


@inline
def dot(a: Pointer, b: Pointer, dim: int) -> float:
    sums, whole = splat(np.float32(0), _STEP), dim & -_STEP
    for at in range(0, whole, _STEP):
        sums = sums + load(a, at, _STEP) * to_floats(load(b, at, _STEP))
    if whole < dim:
        sums = sums + load_before(a, whole, _STEP, dim) * to_floats(
            load_before(b, whole, _STEP, dim)
        )
    return total(sums)


@inline
def exact_cost(a: Pointer, b: Pointer, dim: int, by_product: bool) -> float:
    """What searches minimise: squared L2, or the negated inner product."""
    return -dot(a, b, dim) if by_product else squared_l2(a, b, dim)
