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
from sid_index.kernels.cpu import LINE
from sid_index.kernels.distances import exact_cost
from sid_index.kernels.memory import (
    FLOAT,
    INT,
    Pointer,
    address_of,
    ahead,
    keep_until_here,
    line_start,
    recast,
    start_of,
)
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.search.bulk_estimates import TILE, copy_to_panels, estimate_all, estimate_tile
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
from sid_index.search.heaps import replace_worst, unpack
from sid_index.search.keys import NO_KEY, key_cost, key_row, make_key
from sid_index.search.panels import peak_of
from sid_index.search.ranking import BLOCK, RANKING, in_blocks, rank_next, ranking_at, start_ranking
from sid_index.search.row_tests import Program, RowList, lock_if_needed, passes, sampled_row, unlock
from sid_index.search.vectors import BUFFER_SLACK, Floats, decoded, prefetch_vector, store_at

_LEAST_WATCHED = 10  # with fewer best rows to watch, a stretch could bring none by luck
_LUCK = 1 / 50  # the chance of that, as a share of the misses that the recall allows
_ERROR_SAMPLES = 16
_WORTH_PANELS = 8  # queries
_BYTES_AHEAD = 4096  # of vectors, on their way from memory
_RANKING_BYTES, _PROBE_BYTES = (-(-each.size // LINE) * LINE for each in (RANKING, PROBE))

_RULE = StructType(
    "ScanRule",
    k=INT,
    by_product=INT,
    watched=INT,  # the best rows among which a newcomer counts as a find
    patience=FLOAT,  # score this many times as many rows as it took to make the last find
    deviations=FLOAT,  # the margin past the k-th estimate, in standard errors
)
_rule_at = _RULE.view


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
    rule, vectors = _rule_at(rule_address), store_at(vectors_address)
    graph, listed = graph_at(graph_address), np.empty(len(rows) + BLOCK, np.int32)
    count = loose = _copy_live(rows, live, start_of(listed))
    if graph_address and count > most_scored:
        loose = _put_loose_first(graph, start_of(listed), count)
    heap = np.empty(rule.watched, np.int64)
    buffer = np.empty(vectors.dim + BUFFER_SLACK + rule.watched, np.float32)
    held = lock_if_needed(start_of(condition))
    unranked = start_of(listed), _keep_passing(start_of(condition), start_of(listed), loose)
    batch = vectors, queries, best, costs, start_of(heap), start_of(buffer), unranked
    if loose == count:
        for query in range(len(queries)):
            _begin(rule, batch, query)
            _answer(rule, batch, query)
    else:
        tile = TILE if len(queries) >= _WORTH_PANELS else 1
        memory = np.empty(_memory_needed(graph, in_blocks(count - loose), tile), np.uint8)
        ranked = ahead(start_of(listed), loose), count - loose, start_of(condition), live
        _rank_all(rule, graph, batch, ranked, tile, line_start(start_of(memory)))
        keep_until_here(memory)
    unlock(held)
    keep_until_here((listed, heap, buffer))
    return True


@inline
def _begin(rule: Record, batch: Any, query: int) -> Any:
    """Score the rows that are not ranked. Returns what `_score` needs for more."""
    vectors, queries, _, _, heap, buffer, (rows, count) = batch
    point = ahead(start_of(queries), query * vectors.dim)
    scoring = vectors, rule.by_product != 0, point, buffer, heap, rule.watched
    for at in range(rule.watched):
        heap[at] = NO_KEY
    lookahead = _lookahead(vectors)
    for at in range(-lookahead, count):
        if at + lookahead < count:
            prefetch_vector(vectors, np.int64(rows[at + lookahead]))
        if at >= 0:
            _score(scoring, np.int64(rows[at]))
    return scoring


@inline
def _answer(rule: Record, batch: Any, query: int) -> None:
    _, _, best, costs, heap, buffer, _ = batch
    unpack(heap, rule.watched, buffer)
    for at in range(rule.k):
        best[query, at], costs[query, at] = heap[at], buffer[at]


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
def _lookahead(vectors: Record) -> int:
    return 2 + _BYTES_AHEAD // vectors.row_bytes


@inline
def _memory_needed(graph: Record, size: int, tile: int) -> int:
    """For `_rank_all`, with `size` rows in whole blocks."""
    coder = coder_at(graph.coder)
    per_row = 20 + 4 * tile + (coder.width if tile > 1 else 0)
    probes = TILE * (_PROBE_BYTES + 4 * coder.width)
    return LINE + _RANKING_BYTES + probes + size * per_row + 4 * scratch_floats(coder)


@inline
def _rank_all(
    rule: Record, graph: Record, batch: Any, ranked: Any, tile: int, memory: Pointer
) -> None:
    (rows, count, condition, live), coder = ranked, coder_at(graph.coder)
    vectors, queries, size = batch[0], batch[1], in_blocks(count)
    for at in range(count, size):
        rows[at] = rows[0]
    probes, memory = _open_probes(memory, coder)
    ranking, memory = _open_ranking(memory, size)
    ranking.rows, ranking.count, ranking.condition = rows, count, condition
    estimates, panels = recast(memory, np.float32), recast(ahead(memory, 4 * tile * size), np.int32)
    scratch = recast(ahead(panels, size * coder.width // 4 if tile > 1 else 0), np.float32)
    if tile > 1:
        copy_to_panels(graph, rows, size, panels)
    for first in range(0, len(queries), tile):
        for member in range(tile):
            point = ahead(start_of(queries), min(first + member, len(queries) - 1) * vectors.dim)
            prepare_probe(probes[member], coder, point, graph.form, graph.radius, scratch)
        if tile > 1:
            estimate_tile(probes, graph, panels, size, estimates)
        else:
            estimate_all(probes[0], graph, rows, size, estimates)
        for member in range(min(tile, len(queries) - first)):
            scoring = _begin(rule, batch, first + member)
            error = _typical_error(graph, live, probes[member], scoring, scratch)
            start_ranking(ranking, ahead(estimates, member * size), 2 * rule.watched)
            _rerank(rule, graph, ranking, scoring, error)
            _answer(rule, batch, first + member)


@inline
def _open_probes(memory: Pointer, coder: Record) -> tuple[Any, Pointer]:
    """A tile's probes, and the memory after them."""
    size = _PROBE_BYTES + 4 * coder.width
    for member in range(TILE):
        weights = recast(ahead(memory, member * size + _PROBE_BYTES), np.int8)
        probe_at(address_of(memory) + member * size).weights = weights
    at = address_of(memory)
    probes = probe_at(at), probe_at(at + size), probe_at(at + 2 * size), probe_at(at + 3 * size)
    return probes, ahead(memory, TILE * size)


@inline
def _open_ranking(memory: Pointer, size: int) -> tuple[Record, Pointer]:
    ranking, keys = ranking_at(address_of(memory)), recast(ahead(memory, _RANKING_BYTES), np.int64)
    ranking.pool, ranking.order = keys, ahead(keys, size)
    ranking.minima = recast(ahead(keys, 2 * size), np.float32)
    return ranking, recast(ahead(ranking.minima, size), np.uint8)


@inline
def _typical_error(
    graph: Record, live: NDArray[np.bool_], probe: Record, scoring: Any, scratch: Pointer
) -> float:
    """The spread of estimates' errors over their roots, on rows from all over the index.

    The first rows of a ranking can hide it: near copies, or a tight cluster, all err alike.
    """
    vectors, _, point, buffer, _, _ = scoring
    rows = recast(scratch, np.int32)
    coder, estimates = coder_at(graph.coder), ahead(scratch, _ERROR_SAMPLES)
    count = step = 0
    while count < _ERROR_SAMPLES and step < _ERROR_SAMPLES**2:
        step += 1
        rows[count] = sampled_row(step, graph.count)
        count += len(live) == 0 or live[rows[count]]
    if count < _ERROR_SAMPLES:
        return float(MOST)
    estimate(probe, coder, graph.codes, rows, _ERROR_SAMPLES, estimates)
    summed = squares = 0.0
    for at in range(_ERROR_SAMPLES):
        vector = decoded(vectors, np.int64(rows[at]), buffer)
        cost = exact_cost(point, vector, vectors.dim, graph.form != EUCLIDEAN)
        exact = as_estimate(cost, coder, point, graph.form, graph.radius)
        error = (estimates[at] - exact) / np.sqrt(max(exact, estimates[at]))
        summed, squares = summed + error, squares + error * error
    return np.sqrt(max(squares - summed * summed / _ERROR_SAMPLES, 0) / (_ERROR_SAMPLES - 1))


@inline
def _rerank(
    rule: Record, graph: Record, ranking: Record, scoring: Any, typical_error: float
) -> None:
    """Score rows by rising estimate until both rules allow a stop."""
    vectors, _, point, _, _, _ = scoring
    coder, lookahead, order = coder_at(graph.coder), _lookahead(vectors), ranking.order
    scored, last_good = 0, rule.watched
    mean = squares = 0.0  # of the estimates' errors, by Welford's method
    while True:
        while ranking.ranked < scored + lookahead and rank_next(ranking):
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
def _copy_live(rows: RowList, live: NDArray[np.bool_], out: Pointer) -> int:
    given, flags, count = start_of(rows), recast(start_of(live), np.uint8), 0
    for at in range(len(rows)):
        out[count] = given[at]
        count += len(live) == 0 or flags[given[at]] != 0
    return count


@inline
def _put_loose_first(graph: Record, rows: Pointer, count: int) -> int:
    """The norms of loose rows are not those that the codes assume. Returns their number."""
    hints = found = 0
    for at in range(graph.loose_count):
        hints |= 1 << (graph.loose[at] & 63)
    for at in range(count if hints else 0):
        if hints >> (rows[at] & 63) & 1 and _is_loose(graph, np.int64(rows[at])):
            rows[at], rows[found] = rows[found], rows[at]
            found += 1
    return found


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
