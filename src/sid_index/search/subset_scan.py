"""Search among given rows: rank them by the walk's codes, and score the first few exactly.

Scoring goes on while rows lie within the codes' error of the k-th, and until the latest stretch of
the ranking has brought nothing. The error is measured for each query. The second rule assumes
nothing about it: where codes cannot tell rows apart, good ones keep turning up, so all are scored.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import exact_cost
from sid_index.kernels.memory import (
    FLOAT,
    INT,
    Pointer,
    address_of,
    ahead,
    keep_until_here,
    prefetch_bytes,
    recast,
    start_of,
)
from sid_index.kernels.simd import at_most, load, lowest_bit, smaller, store
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.search.codes import coder_at
from sid_index.search.estimates import (
    EUCLIDEAN,
    MOST,
    PROBE,
    as_estimate,
    estimate,
    prepare_probe,
    probe_at,
    scratch_floats,
)
from sid_index.search.graph import graph_at
from sid_index.search.heaps import heapify, replace_worst, unpack
from sid_index.search.keys import NO_KEY, key_cost, key_row, make_key
from sid_index.search.panels import peak_of
from sid_index.search.row_tests import (
    Program,
    RowList,
    lock_if_needed,
    passes,
    sampled_row,
    unlock,
)
from sid_index.search.vectors import (
    Floats,
    decoded,
    prefetch_vector,
    store_at,
)

_LEAST_WATCHED = 10  # with fewer best rows to watch, a stretch could bring none by luck
_LUCK = 1 / 50  # the chance of that, as a share of the misses that the recall allows
_BLOCK = 16  # estimates that are handled together
_BYTES_AHEAD = 4096  # of codes or vectors, on their way from memory
_NEVER = np.float32(np.inf)

_RULE = StructType(
    "ScanRule",
    k=INT,
    by_product=INT,
    watched=INT,  # the best rows among which a newcomer counts as a find
    patience=FLOAT,  # score this many times as many rows as it took to make the last find
    deviations=FLOAT,  # the margin past the k-th estimate, in standard errors
)
_rule_at = _RULE.view

# The rows not yet ranked wait in `estimates`, or else in `pool`, a heap of inverted keys.
_RANKING = StructType("Ranking", pooled=INT, ranked=INT, left=INT, groups=INT)
_ranking_at = _RANKING.view
_RANKING_SIZE = _RANKING.size
_RECORD_WORDS = (_RANKING.size + PROBE.size) // 8


@lru_cache(maxsize=256)
def scan_rule(k: int, by_product: bool, recall: float) -> Struct:
    if recall >= 1:
        return _RULE(k=k, by_product=by_product, watched=k)
    watched = max(k, _LEAST_WATCHED)
    return _RULE(
        k=k,
        by_product=by_product,
        watched=watched,
        patience=(_LUCK * (1 - recall)) ** (-1 / watched),
        # Two estimates err, and the size of their error is itself estimated from few rows.
        deviations=math.sqrt(2) * (max(NormalDist().inv_cdf(recall), 0) + 0.5),
    )


@kernel
def scan_rows(
    rule_address: int,
    vectors_address: int,
    graph_address: int,
    live: NDArray[np.bool_],
    most_scored: int,
    rows: RowList,
    condition: Program,
    queries: Floats,
    best: NDArray[np.int64],
    costs: Floats,
) -> bool:
    """Fill best and costs (m, k) from the live `rows` that pass. False if a query is not finite.

    `live` is empty if all are. Without a graph, or up to `most_scored` rows, all are scored. Of
    more, only the nearest are tested by the condition.
    """
    if not peak_of(start_of(queries), queries.size) <= MAX_VALUE:
        return False
    rule, vectors, graph = (
        _rule_at(rule_address),
        store_at(vectors_address),
        graph_at(graph_address),
    )
    width = coder_at(graph.coder).width if graph_address else 0
    scratch = scratch_floats(coder_at(graph.coder)) if graph_address else vectors.dim
    padded = -(-len(rows) // _BLOCK) * _BLOCK
    floats = np.empty(3 * padded + rule.watched + scratch + 2 * _BLOCK, np.float32)
    keys = np.empty(2 * padded + rule.watched + _RECORD_WORDS + width, np.int64)
    estimates, minima, spare = _split(ahead(start_of(floats), padded), padded)
    pool, order, heap = _split(start_of(keys), padded)
    ranking, probe = _open_records(ahead(heap, rule.watched))
    coded = recast(start_of(floats), np.int32)
    total = _copy_live(rows, live, coded)
    count = _put_loose_last(graph, coded, total) if graph_address and total > most_scored else 0
    held, uncoded = lock_if_needed(start_of(condition)), ahead(coded, count)
    others = _keep_passing(start_of(condition), uncoded, total - count)
    padded = -(-count // _BLOCK) * _BLOCK
    source = ranking, estimates, minima, padded, coded, pool, order, start_of(condition)
    for query in range(len(queries)):
        point = ahead(start_of(queries), query * vectors.dim)
        scoring = vectors, rule.by_product != 0, point, spare, heap, rule.watched
        _score_all(scoring, uncoded, others)
        if count:
            prepare_probe(probe, coder_at(graph.coder), point, graph.form, graph.radius, spare)
            _estimate_all(probe, graph, coded, count, estimates, spare)
            ranking.pooled, ranking.ranked, ranking.left = 0, 0, count
            ranking.groups = -(-2 * rule.watched // (3 * _BLOCK)) * _BLOCK
            error = _typical_error(graph, live, probe, scoring)
            _rerank(rule, graph, source, scoring, error)
        unpack(heap, rule.watched, spare)
        for at in range(rule.k):
            best[query, at], costs[query, at] = heap[at], spare[at]
    unlock(held)
    keep_until_here((floats, keys))
    return True


@inline
def _open_records(memory: Pointer) -> tuple[Record, Record]:
    probe = probe_at(address_of(memory) + _RANKING_SIZE)
    probe.weights = recast(ahead(memory, _RECORD_WORDS), np.int8)
    return _ranking_at(address_of(memory)), probe


@inline
def _copy_live(rows: RowList, live: NDArray[np.bool_], out: Pointer) -> int:
    given, flags, count = start_of(rows), recast(start_of(live), np.uint8), 0
    for at in range(len(rows)):
        out[count] = given[at]
        count += len(live) == 0 or flags[given[at]] != 0
    return count


@inline
def _put_loose_last(graph: Record, rows: Pointer, count: int) -> int:
    """The norms of loose rows are not those that the codes assume. Returns how many are not."""
    hints = 0
    for at in range(graph.loose_count):
        hints |= 1 << (graph.loose[at] & 63)
    for at in range(count - 1 if hints else -1, -1, -1):
        if hints >> (rows[at] & 63) & 1 and _is_loose(graph, np.int64(rows[at])):
            count -= 1
            rows[at], rows[count] = rows[count], rows[at]
    return count


@inline
def _is_loose(graph: Record, row: int) -> bool:
    loose, found = graph.loose, False
    for at in range(graph.loose_count):
        found |= loose[at] == np.int32(row)
    return found


@inline
def _keep_passing(condition: Pointer, rows: Pointer, count: int) -> int:
    kept = 0
    for at in range(count):
        rows[kept] = rows[at]
        kept += passes(condition, rows[at])
    return kept


@inline
def _score_all(scoring: Any, rows: Pointer, count: int) -> None:
    vectors, _, _, _, heap, size = scoring
    for at in range(size):
        heap[at] = NO_KEY
    lookahead = _lookahead(vectors.row_bytes)
    for at in range(-lookahead, count):
        if at + lookahead < count:
            prefetch_vector(vectors, np.int64(rows[at + lookahead]))
        if at >= 0:
            _score(scoring, np.int64(rows[at]))


@inline
def _score(scoring: Any, row: int) -> tuple[float, bool]:
    """The row's exact cost, and whether it is among the best so far."""
    vectors, by_product, point, buffer, heap, size = scoring
    cost = exact_cost(point, decoded(vectors, row, buffer), vectors.dim, by_product)
    is_good = make_key(cost, row) < heap[0]
    if is_good:
        replace_worst(heap, size, make_key(cost, row))
    return cost, is_good


@inline
def _lookahead(row_bytes: int) -> int:
    return 2 + _BYTES_AHEAD // row_bytes


@inline
def _split(memory: Pointer, size: int) -> tuple[Pointer, Pointer, Pointer]:
    return memory, ahead(memory, size), ahead(memory, 2 * size)


@inline
def _estimate_all(
    probe: Record, graph: Record, rows: Pointer, count: int, out: Pointer, spare: Pointer
) -> None:
    """Estimates up to a whole number of blocks; those past `count` are infinite."""
    coder, whole = coder_at(graph.coder), count & -_BLOCK
    lookahead, fetched = _BLOCK + _lookahead(coder.width), 0
    for start in range(0, whole, _BLOCK):
        while fetched < min(start + lookahead, count):
            prefetch_bytes(ahead(graph.codes, rows[fetched] * coder.width), coder.width)
            fetched += 1
        estimate(probe, coder, graph.codes, ahead(rows, start), _BLOCK, ahead(out, start))
    if whole < count:
        last = recast(spare, np.int32)
        for at in range(_BLOCK):
            last[at] = rows[min(whole + at, count - 1)]
        estimate(probe, coder, graph.codes, last, _BLOCK, ahead(out, whole))
        for at in range(count, whole + _BLOCK):
            out[at] = _NEVER


@inline
def _typical_error(graph: Record, live: NDArray[np.bool_], probe: Record, scoring: Any) -> float:
    """The spread of estimates' errors over their roots, on rows from all over the index.

    The first rows of a ranking can hide it: near copies, or a tight cluster, all err alike.
    """
    vectors, _, point, spare, _, _ = scoring
    rows = recast(spare, np.int32)
    coder, estimates, buffer = coder_at(graph.coder), ahead(spare, _BLOCK), ahead(spare, 2 * _BLOCK)
    count = step = 0
    while count < _BLOCK and step < _BLOCK * _BLOCK:
        step += 1
        rows[count] = sampled_row(step, graph.count)
        count += len(live) == 0 or live[rows[count]]
    if count < _BLOCK:
        return MOST
    estimate(probe, coder, graph.codes, rows, _BLOCK, estimates)
    summed = squares = 0.0
    for at in range(_BLOCK):
        vector = decoded(vectors, np.int64(rows[at]), buffer)
        cost = exact_cost(point, vector, vectors.dim, graph.form != EUCLIDEAN)
        exact = as_estimate(cost, coder, point, graph.form, graph.radius)
        error = (estimates[at] - exact) / np.sqrt(max(exact, estimates[at]))
        summed, squares = summed + error, squares + error * error
    return np.sqrt(max(squares - summed * summed / _BLOCK, 0) / (_BLOCK - 1))


@inline
def _rerank(rule: Record, graph: Record, source: Any, scoring: Any, typical_error: float) -> None:
    """Score rows by rising estimate until both rules allow a stop."""
    ranking, _, _, _, _, _, order, _ = source
    vectors, _, point, _, _, _ = scoring
    coder, lookahead = coder_at(graph.coder), _lookahead(vectors.row_bytes)
    scored, last_good = 0, rule.watched
    mean = squares = 0.0  # of the estimates' errors, by Welford's method
    while True:
        while ranking.ranked < scored + lookahead and _rank_next(source):
            prefetch_vector(vectors, key_row(order[ranking.ranked - 1]))
        if scored == ranking.ranked:
            return
        estimated = key_cost(order[scored])
        if scored >= rule.patience * last_good:
            kth = key_cost(order[rule.k - 1])
            error = max(np.sqrt(squares / scored), typical_error * np.sqrt(kth), coder.floor)
            if estimated > kth + rule.deviations * error:
                return
        cost, is_good = _score(scoring, key_row(order[scored]))
        scored += 1
        if is_good:
            last_good = max(scored, last_good)
        gap = estimated - as_estimate(cost, coder, point, graph.form, graph.radius) - mean
        mean += gap / scored
        squares += gap * gap * (scored - 1) / scored


@inline
def _rank_next(source: Any) -> bool:
    """Append to the ranking the next row that passes. False if there is none."""
    ranking, estimates, minima, padded, rows, pool, order, condition = source
    while ranking.left:
        if ranking.pooled == 0:
            limit = _likely_limit(estimates, padded, min(ranking.groups, padded), minima)
            ranking.pooled = _fill_pool(estimates, padded, limit, rows, pool)
            ranking.groups *= 4
        key = ~pool[0]
        ranking.pooled, ranking.left = ranking.pooled - 1, ranking.left - 1
        replace_worst(pool, ranking.pooled, pool[ranking.pooled])
        if passes(condition, key_row(key)):
            order[ranking.ranked] = key
            ranking.ranked += 1
            return True
    return False


@inline
def _likely_limit(estimates: Pointer, padded: int, groups: int, minima: Pointer) -> float:
    """The greatest minimum of interleaved groups: a few times as many estimates lie under it."""
    for at in range(groups):
        minima[at] = MOST
    for start in range(0, padded, groups):
        for at in range(0, min(groups, padded - start), _BLOCK):
            least = smaller(load(estimates, start + at, _BLOCK), load(minima, at, _BLOCK))
            store(minima, at, least)
    return peak_of(minima, groups)


@inline
def _fill_pool(estimates: Pointer, padded: int, limit: float, rows: Pointer, pool: Pointer) -> int:
    """Move the estimates up to the limit into the empty pool, and count them."""
    count = 0
    for start in range(0, padded, _BLOCK):
        bits = at_most(load(estimates, start, _BLOCK), limit)
        while bits:
            at = start + lowest_bit(bits)
            pool[count] = ~make_key(estimates[at], np.int64(rows[at]))
            estimates[at], count, bits = _NEVER, count + 1, bits & (bits - 1)
    heapify(pool, count)
    return count
