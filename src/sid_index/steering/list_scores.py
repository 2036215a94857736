"""Kernels that score every inverted list for a query, and pick those that are worth a scan.

A list's score is the log of the share of the query's neighbours that it is expected to hold, up to
a constant. Its *need* is the log of its scan time over that share. A search at some effort scans
the lists whose need is no higher, so each query gets the lists that yield most for their time.
"""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import dot
from sid_index.kernels.memory import FLOAT, FLOATS, INT, Pointer, ahead, keep_until_here, start_of
from sid_index.kernels.simd import (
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

Ints = NDArray[np.int64]

LANES = 16  # the arrays of lists are padded to a multiple of this
QUERY_FEATURES = 5
_TILE = 8  # queries that share each load of the centroids
_TIERS = (1.0, 2.5, np.inf)  # above the least need; the best lists go first, to spare the heap
# At 1, lists go purely by yield. That is best for the mean, but starves the queries whose neighbours
# are spread over many lists.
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
def _four_products(query: Pointer, rows: tuple[Pointer, ...], dim: int, out: Pointer) -> None:
    a = b = c = d = splat(np.float32(0), LANES)
    whole = dim & -LANES
    for at in range(0, whole, LANES):
        x = load(query, at, LANES)
        a, b = a - x * load(rows[0], at, LANES), b - x * load(rows[1], at, LANES)
        c, d = c - x * load(rows[2], at, LANES), d - x * load(rows[3], at, LANES)
    if whole < dim:
        x = load_before(query, whole, LANES, dim)
        a = a - x * load_before(rows[0], whole, LANES, dim)
        b = b - x * load_before(rows[1], whole, LANES, dim)
        c = c - x * load_before(rows[2], whole, LANES, dim)
        d = d - x * load_before(rows[3], whole, LANES, dim)
    store(out, 0, four_totals(a, b, c, d))


@inline
def _four_distances(query: Pointer, rows: tuple[Pointer, ...], dim: int, out: Pointer) -> None:
    a = b = c = d = splat(np.float32(0), LANES)
    whole = dim & -LANES
    for at in range(0, whole, LANES):
        x = load(query, at, LANES)
        e, f = x - load(rows[0], at, LANES), x - load(rows[1], at, LANES)
        g, h = x - load(rows[2], at, LANES), x - load(rows[3], at, LANES)
        a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
    if whole < dim:
        x = load_before(query, whole, LANES, dim)
        e = x - load_before(rows[0], whole, LANES, dim)
        f = x - load_before(rows[1], whole, LANES, dim)
        g = x - load_before(rows[2], whole, LANES, dim)
        h = x - load_before(rows[3], whole, LANES, dim)
        a, b, c, d = a + e * e, b + f * f, c + g * g, d + h * h
    store(out, 0, four_totals(a, b, c, d))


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
        for at in range(count):
            query, costs = ahead(queries, at * dim), ahead(out, at * s.padded + cell)
            if s.by_product:
                _four_products(query, rows, dim, costs)
            else:
                _four_distances(query, rows, dim, costs)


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

    `notes` starts with the count of each query's lists and the log spread of its nearest. Returns
    the count of all, or -1 if a query's costs are not finite.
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
        notes[at, 0], notes[at, 1] = count, s.log_spreads[nearest]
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
