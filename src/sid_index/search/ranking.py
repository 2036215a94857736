"""Rows in the order of their estimates, sorted only as far as they are asked for."""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import FLOATS, INT, INT32S, INT64S, Pointer
from sid_index.kernels.simd import at_most, load, lowest_bit, smaller, store
from sid_index.kernels.structs import Record, StructType
from sid_index.search.estimates import MOST
from sid_index.search.heaps import heapify, replace_worst
from sid_index.search.keys import key_row, make_key
from sid_index.search.panels import peak_of
from sid_index.search.row_tests import passes

BLOCK = 32  # estimates that are handled together; every array holds whole blocks

_LANES = 16
_TAKEN = np.float32(np.inf)

# A row waits in `estimates`, then in `pool`, and if it passes the condition it ends in `order`.
RANKING = StructType(
    "Ranking",
    rows=INT32S,
    count=INT,
    condition=INT64S,
    estimates=FLOATS,
    minima=FLOATS,
    groups=INT,
    pool=INT64S,  # a heap of inverted keys
    pooled=INT,
    left=INT,
    order=INT64S,
    ranked=INT,
)
ranking_at = RANKING.view


@inline
def in_blocks(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


@inline
def start_ranking(ranking: Record, estimates: Pointer, expected: int) -> None:
    """It overwrites the estimates. About `expected` rows will be asked for."""
    for at in range(ranking.count, in_blocks(ranking.count)):
        estimates[at] = _TAKEN
    ranking.estimates, ranking.groups = estimates, -(-expected // (3 * _LANES)) * _LANES
    ranking.pooled, ranking.ranked, ranking.left = 0, 0, ranking.count


@inline
def rank_next(ranking: Record) -> bool:
    """Append to `order` the next row that passes. False if there is none."""
    pool = ranking.pool
    while ranking.left:
        if ranking.pooled == 0:
            _fill_pool(ranking, _likely_limit(ranking))
            ranking.groups = min(4 * ranking.groups, in_blocks(ranking.count))
        key = ~pool[0]
        ranking.pooled, ranking.left = ranking.pooled - 1, ranking.left - 1
        replace_worst(pool, ranking.pooled, pool[ranking.pooled])
        if passes(ranking.condition, key_row(key)):
            ranking.order[ranking.ranked] = key
            ranking.ranked += 1
            return True
    return False


@inline
def _likely_limit(ranking: Record) -> float:
    """The greatest minimum of interleaved groups: a few times as many estimates lie under it."""
    estimates, minima, count = ranking.estimates, ranking.minima, in_blocks(ranking.count)
    groups = min(ranking.groups, count)
    for first in range(0, groups, _LANES):
        least, at = smaller(load(estimates, first, _LANES), MOST), first + groups
        while at < count:
            least, at = smaller(load(estimates, at, _LANES), least), at + groups
        store(minima, first, least)
    return peak_of(minima, groups)


@inline
def _fill_pool(ranking: Record, limit: float) -> None:
    """Move the rows up to the limit into the empty pool."""
    estimates, rows, pool, pooled = ranking.estimates, ranking.rows, ranking.pool, 0
    for start in range(0, ranking.count, BLOCK):
        bits = at_most(load(estimates, start, BLOCK), limit)
        while bits:
            at = start + lowest_bit(bits)
            pool[pooled] = ~make_key(estimates[at], np.int64(rows[at]))
            estimates[at], pooled, bits = _TAKEN, pooled + 1, bits & (bits - 1)
    heapify(pool, pooled)
    ranking.pooled = pooled
