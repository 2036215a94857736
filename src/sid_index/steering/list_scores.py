"""Kernels that score every inverted list for a query, and pick those that are worth a scan.

A list's score is the log of the share of the query's neighbours that it is expected to hold, up to
a constant. Its *need* is about the log of its scan time over that share. A search at some effort
scans the lists whose need is no higher: those that yield most for their time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import dot
from sid_index.kernels.memory import FLOAT, FLOATS, INT, Pointer, ahead, keep_until_here, start_of
from sid_index.kernels.products import REGISTER
from sid_index.kernels.simd import (
    Lanes,
    at_most,
    four_totals,
    larger,
    least,
    load,
    load_before,
    lowest_bit,
    reinterpret,
    smaller,
    splat,
    store,
)
from sid_index.kernels.structs import Record, StructType
from sid_index.search.vectors import Floats
from sid_index.steering.notes import CONTRAST, RADIUS_RATIO, WORK

Ints = NDArray[np.int64]
Four = tuple[Any, Any, Any, Any]

LANES = 16  # the arrays of lists are padded to a multiple of this
QUERY_FEATURES = 5
_WIDTH = REGISTER // 4  # floats
_TILE = 8  # queries that share each load of the centroids
_TIERS = (1.0, 2.5, np.inf)  # above the least need; the best lists go first, to spare the heap
# At 1, lists go purely by yield. That is best for the mean, but starves the queries whose
# neighbours are spread over many lists.
_THRIFT = np.float32(0.5)

SCORER = StructType(
    "ListScorer",
    lists=INT,
    padded=INT,
    dim=INT,
    by_product=INT,
    longest=FLOAT,  # centroid
    centroids=FLOATS,
    absent=FLOATS,  # per list: infinite if it is empty, or else 0
    log_spreads=FLOATS,
    dimensions=FLOATS,
    log_times=FLOATS,
    slopes=FLOATS,  # per list: its part of the weight of the root of its gap
    offsets=FLOATS,
    floor=FLOAT,  # under that root
    weights=FLOATS,  # (4, QUERY_FEATURES): for the gap, for its root, and each feature's range
)
_scorer_at = SCORER.view


@inline
def _plus_costs(sums: Four, query: Lanes, rows: Four, by_product: bool) -> Four:
    a, b, c, d = rows
    if by_product:
        return sums[0] - query * a, sums[1] - query * b, sums[2] - query * c, sums[3] - query * d
    a, b, c, d = query - a, query - b, query - c, query - d
    return sums[0] + a * a, sums[1] + b * b, sums[2] + c * c, sums[3] + d * d


@inline
def _two_by_four(queries: Any, rows: Four, dim: int, by_product: bool) -> tuple[Lanes, Lanes]:
    """The costs of four centroids for each of two queries."""
    zero, whole = splat(np.float32(0), _WIDTH), dim & -_WIDTH
    first = second = (zero, zero, zero, zero)
    a, b, c, d = rows
    for at in range(0, whole, _WIDTH):
        parts = load(a, at, _WIDTH), load(b, at, _WIDTH), load(c, at, _WIDTH), load(d, at, _WIDTH)
        first = _plus_costs(first, load(queries[0], at, _WIDTH), parts, by_product)
        second = _plus_costs(second, load(queries[1], at, _WIDTH), parts, by_product)
    if whole < dim:
        parts = _tail(a, dim), _tail(b, dim), _tail(c, dim), _tail(d, dim)
        first = _plus_costs(first, _tail(queries[0], dim), parts, by_product)
        second = _plus_costs(second, _tail(queries[1], dim), parts, by_product)
    return _totals(first), _totals(second)


@inline
def _tail(row: Pointer, dim: int) -> Lanes:
    return load_before(row, dim & -_WIDTH, _WIDTH, dim)


@inline
def _totals(sums: Four) -> Lanes:
    return four_totals(sums[0], sums[1], sums[2], sums[3])


@inline
def _coarse_costs(s: Record, queries: Pointer, count: int, out: Pointer) -> None:
    """Fill out (count, padded). Unlike BLAS, this rounds alike for a query alone and in a batch."""
    dim, last = s.dim, s.lists - 1
    for cell in range(0, s.padded, 4):
        rows = (
            ahead(s.centroids, min(cell, last) * dim),
            ahead(s.centroids, min(cell + 1, last) * dim),
            ahead(s.centroids, min(cell + 2, last) * dim),
            ahead(s.centroids, min(cell + 3, last) * dim),
        )
        for at in range(0, count, 2):
            other = min(at + 1, count - 1)
            pair = ahead(queries, at * dim), ahead(queries, other * dim)
            if s.by_product:  # a constant in each call, so that neither loop tests it
                first, second = _two_by_four(pair, rows, dim, True)
            else:
                first, second = _two_by_four(pair, rows, dim, False)
            store(out, at * s.padded + cell, first)
            store(out, other * s.padded + cell, second)


@inline
def _nearest_list(s: Record, costs: Pointer) -> int:
    lowest = splat(np.float32(np.inf), LANES)
    for at in range(0, s.padded, LANES):
        lowest = smaller(load(costs, at, LANES) + load(s.absent, at, LANES), lowest)
    cost = least(lowest)
    for at in range(0, s.padded, LANES):
        found = at_most(load(costs, at, LANES) + load(s.absent, at, LANES), cost)
        if found:
            return min(at + lowest_bit(found), s.lists - 1)
    return 0


@inline
def _describe(s: Record, query: Pointer, costs: Pointer, gaps: Pointer, features: Pointer) -> int:
    """Fill the features of a query and the gaps to its nearest list, which is returned.

    Gaps are in standard deviations of the costs. -1 is returned if those are not finite.
    """
    nearest = _nearest_list(s, costs)
    cost, mean, square = costs[nearest], np.float32(0), np.float32(0)
    for cell in range(s.lists):
        mean += costs[cell] - cost
    if not mean < np.inf:
        return -1
    mean = max(abs(mean) / np.float32(s.lists), np.float32(1e-30))
    unit = np.float32(1) / mean  # keeps the squares within range
    for cell in range(s.lists):
        off = (costs[cell] - cost) * unit - np.float32(1)
        square += off * off
    deviation = mean * np.sqrt(square / np.float32(s.lists) + np.float32(1e-6))
    unit = np.float32(1) / deviation
    for cell in range(s.padded):
        gap = (costs[cell] - cost) * unit
        gaps[cell] = gap if gap > 0 else np.float32(0)
    if s.by_product:
        reach = np.sqrt(dot(query, query, s.dim)) * s.longest + np.float32(1e-30)
        distance, deviation = np.float32(1.001) + cost / reach, deviation / reach
    else:
        distance = cost + np.float32(0.01) * np.exp(s.log_spreads[nearest])
    features[0], features[1], features[2] = 1, np.log(distance), np.log(deviation / distance)
    features[3], features[4] = s.dimensions[nearest], s.log_spreads[nearest]
    return nearest


@inline
def _rough_exp(value: float) -> float:
    """Within 4%, by writing the exponent's bits (Schraudolph, 1999). Loops of it vectorise."""
    bounded = value if value > np.float32(-60) else np.float32(-60)
    bits = np.int32(bounded * np.float32(12102203) + np.float32(1064866805))
    return reinterpret(bits, np.float32)


@inline
def _into_needs(s: Record, features: Pointer, nearest: int, values: Pointer) -> float:
    """Turn gaps into needs, in place. Returns the least, apart from that of the nearest list."""
    linear = root = np.float32(0)
    for at in range(QUERY_FEATURES):
        # The model is not trusted beyond the queries that it was fitted on.
        feature = max(features[at], s.weights[2 * QUERY_FEATURES + at])
        feature = min(feature, s.weights[3 * QUERY_FEATURES + at])
        linear += s.weights[at] * feature
        root += s.weights[QUERY_FEATURES + at] * feature
    slopes, offsets, floor, log_times = s.slopes, s.offsets, s.floor, s.log_times
    for cell in range(s.padded):
        gap = values[cell]
        values[cell] = linear * gap + (root + slopes[cell]) * np.sqrt(gap + floor) + offsets[cell]
    highest = splat(np.float32(-np.inf), LANES)
    for at in range(0, s.padded, LANES):
        highest = larger(load(values, at, LANES), highest)
    best, mass = -least(highest * np.float32(-1)), np.float32(0)
    for cell in range(s.padded):
        mass += _rough_exp(values[cell] - best)
    level, lowest = splat(best + _THRIFT * np.log(mass), LANES), splat(np.float32(np.inf), LANES)
    for at in range(0, s.padded, LANES):
        needs = level + load(log_times, at, LANES) - load(values, at, LANES)
        store(values, at, needs)
        lowest = smaller(needs, lowest)
    values[nearest] = -np.inf
    return least(lowest)


@inline
def _pick(s: Record, needs: Pointer, lowest: float, effort: float, cells: Pointer) -> int:
    count, done = 0, np.float32(np.nan)
    for tier in _TIERS:
        limit = np.float32(min(lowest + tier, effort))
        for at in range(0, s.padded, LANES):
            some = load(needs, at, LANES)
            picked = at_most(some, limit) & ~at_most(some, done)
            while picked:
                cells[count] = at + lowest_bit(picked)
                count, picked = count + 1, picked & (picked - 1)
        done = limit
    return count


@kernel
def choose_lists(
    address: int, queries: Floats, effort: float, cells: Ints, coarse: Floats, notes: Floats
) -> int:
    """Fill `cells` and `coarse`, as the host takes them, with one query's lists after another's.

    The log spread of a query's nearest list goes in its note of the radius ratio. Returns the count
    of all lists, or -1 if a query's costs are not finite.
    """
    s, used = _scorer_at(address), 0
    scratch = np.empty((min(len(queries), _TILE) + 1) * s.padded + QUERY_FEATURES, np.float32)
    features, needs = start_of(scratch), ahead(start_of(scratch), QUERY_FEATURES)
    for at in range(len(queries)):
        query = ahead(start_of(queries), at * s.dim)
        if at % _TILE == 0:
            _coarse_costs(s, query, min(_TILE, len(queries) - at), ahead(needs, s.padded))
        costs = ahead(needs, (1 + at % _TILE) * s.padded)
        nearest = _describe(s, query, costs, needs, features)
        if nearest < 0:
            return -1
        lowest = _into_needs(s, features, nearest, needs)
        count = _pick(s, needs, lowest, effort, ahead(start_of(cells), used))
        for place in range(used, used + count):
            coarse[place] = -costs[cells[place]] if s.by_product else costs[cells[place]]
        notes[at, WORK], notes[at, RADIUS_RATIO] = count, s.log_spreads[nearest]
        notes[at, CONTRAST] = features[2]
        used += count
    keep_until_here(scratch)
    return used


@kernel
def score_lists(
    address: int, queries: Floats, costs: Floats, gaps: Floats, needs: Floats, features: Floats
) -> None:
    """Fill three arrays (m, padded), and the queries' features, for calibration and for scans."""
    s = _scorer_at(address)
    for at in range(len(queries)):
        query, row = ahead(start_of(queries), at * s.dim), at * s.padded
        own_costs, own_features = ahead(start_of(costs), row), start_of(features[at])
        if at % _TILE == 0:
            _coarse_costs(s, query, min(_TILE, len(queries) - at), own_costs)
        nearest = _describe(s, query, own_costs, ahead(start_of(gaps), row), own_features)
        for cell in range(s.padded):
            needs[at, cell] = gaps[at, cell]
        _into_needs(s, own_features, max(nearest, 0), ahead(start_of(needs), row))


@kernel
def pad_lists(
    cells: Ints, coarse: Floats, starts: Ints, counts: Ints, wide_cells: Ints, wide_coarse: Floats
) -> None:
    """Copy the lists of some queries into rows of one width, filled up with the list -1."""
    for at in range(len(starts)):
        for place in range(counts[at]):
            wide_cells[at, place] = cells[starts[at] + place]
            wide_coarse[at, place] = coarse[starts[at] + place]
        for place in range(counts[at], wide_cells.shape[1]):
            wide_cells[at, place], wide_coarse[at, place] = -1, coarse[starts[at]]
