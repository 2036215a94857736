"""A walk's candidates: keys in rising order, moved a block at a time by vector instructions.

A key holds an estimate, a row and two flags. Keys are positive, so they sort alike as integers
and as doubles, for which every CPU has a vector minimum. One block of zeros comes before the
pool, and END fills the rest of its last block.
"""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import Pointer, recast
from sid_index.kernels.simd import (
    at_most,
    count_bits,
    larger,
    load,
    lowest_bit,
    odd_lanes,
    reinterpret,
    shifted_in,
    smaller,
    splat,
    store,
)

BLOCK = 8
MARGIN = 3 * BLOCK  # what a pool needs beyond its capacity
WAITING, ELIGIBLE = 1, 2  # not yet expanded; may be returned
END = 0x7F7FFFFF_FFFFFFFF  # the largest float, with both flags

_SHORT = 8 * BLOCK


@inline
def pool_key(estimate: float, row: int, eligible: int) -> np.int64:
    return np.int64(reinterpret(estimate, np.int32)) << 32 | row << 2 | eligible << 1 | WAITING


@inline
def estimate_of(key: int) -> float:
    return reinterpret(np.int32(key >> 32), np.float32)


@inline
def row_of(key: int) -> int:
    return (key & 0xFFFFFFFF) >> 2


@inline
def clear(pool: Pointer) -> None:
    store(pool, -BLOCK, splat(0, BLOCK))
    store(pool, 0, splat(END, BLOCK))


@inline
def insert(pool: Pointer, size: int, key: int) -> int:
    """Insert a key, and return its place; or -1, if it was there already."""
    last = size & -BLOCK
    store(pool, last + BLOCK, splat(END, BLOCK))
    at = _insert_blindly(pool, last, key) if size < _SHORT else _insert_from_end(pool, last, key)
    if pool[at - 1] | WAITING != key:
        return at
    for later in range(at, size + 1):  # rare: the table of visits forgot this row
        pool[later] = pool[later + 1]
    return -1


@inline
def _insert_blindly(pool: Pointer, at: int, key: int) -> int:
    """Rewrite every block from `at` down: in a short pool, that is quicker than a missed branch."""
    doubles, double, place = recast(pool, np.float64), reinterpret(key, np.float64), 0
    block = load(doubles, at, BLOCK)
    while at >= 0:
        before = load(doubles, at - BLOCK, BLOCK)
        store(doubles, at, smaller(block, larger(shifted_in(before, block), double)))
        place += count_bits(at_most(block, double))
        block, at = before, at - BLOCK
    return place


@inline
def _insert_from_end(pool: Pointer, at: int, key: int) -> int:
    doubles, double = recast(pool, np.float64), reinterpret(key, np.float64)
    block = load(doubles, at, BLOCK)
    while pool[at - 1] > key:
        before = load(doubles, at - BLOCK, BLOCK)
        store(doubles, at, shifted_in(before, block))
        block, at = before, at - BLOCK
    store(doubles, at, smaller(block, larger(shifted_in(splat(0.0, BLOCK), block), double)))
    return at + count_bits(at_most(block, double))


@inline
def trim(pool: Pointer, size: int, reach: float) -> int:
    """Drop whole blocks that lie beyond `reach`, and return the new size."""
    last = size & -BLOCK
    while estimate_of(pool[last - BLOCK]) > reach:
        size = last = last - BLOCK
        store(pool, last, splat(END, BLOCK))
    return size


@inline
def first_waiting(pool: Pointer, start: int) -> int:
    """The place of the first waiting key, given that none comes before `start`."""
    at = start & -BLOCK
    while not odd_lanes(load(pool, at, BLOCK)):
        at += BLOCK
    return at + lowest_bit(odd_lanes(load(pool, at, BLOCK)))


@inline
def eligible_place(pool: Pointer, size: int, rank: int) -> int:
    """The place of the eligible key of this rank, counted from 1; `size` if there is none."""
    for at in range(0, size, BLOCK):
        eligible = odd_lanes(load(pool, at, BLOCK) >> 1)
        if count_bits(eligible) >= rank:
            for _ in range(rank - 1):
                eligible &= eligible - 1
            return min(at + lowest_bit(eligible), size)
        rank -= count_bits(eligible)
    return size


@inline
def eligible_before(pool: Pointer, place: int) -> int:
    count = 0
    for at in range(0, place, BLOCK):
        count += count_bits(
            odd_lanes(load(pool, at, BLOCK) >> 1) & (1 << min(place - at, BLOCK)) - 1
        )
    return count
