"""After a walk: exact distances to the rows that the codes' error could put among the best k."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import dot
from sid_index.kernels.memory import Pointer, ahead, is_set, keep_until_here, start_of
from sid_index.kernels.structs import Record
from sid_index.search.estimates import EUCLIDEAN, MOST
from sid_index.search.graph import Graph, graph_at
from sid_index.search.keys import key_cost, make_key
from sid_index.search.pool import ELIGIBLE, estimate_of, row_of
from sid_index.search.scope import is_allowed, next_duplicate
from sid_index.search.steps import cost_of, ranked
from sid_index.search.vectors import BUFFER_SLACK, Floats, prefetch_vector, store_at


@inline
def shortlist(lane: Record, scope: Record, k: int) -> None:
    """Replace the pool by the rows to score, and start to fetch their vectors."""
    pool, kth, count = lane.pool, min(ranked(lane, k), lane.ceiling), 0
    limit, at = min(kth + lane.margin * np.sqrt(kth), MOST), 0
    while estimate_of(pool[at]) <= limit:
        key = pool[at]
        pool[count] = row_of(key)
        count, at = count + (key & ELIGIBLE) // ELIGIBLE, at + 1
    vectors = store_at(scope.vectors)
    for at in range(min(count, _lookahead(vectors))):
        prefetch_vector(vectors, pool[at])
    lane.size = count


@inline
def _lookahead(vectors: Record) -> int:
    return 2 + 3072 // vectors.row_bytes


@inline
def rerank(lane: Record, scope: Record, best: Pointer, k: int) -> int:
    """Put the best keys of the shortlist and of all unlinked rows in `best`, and count them."""
    graph, vectors, listed = graph_at(scope.graph), store_at(scope.vectors), lane.size
    found, lookahead, loose = 0, _lookahead(vectors), graph.loose_count
    for at in range(listed + loose + vectors.count - graph.count):
        if at + lookahead < listed:
            prefetch_vector(vectors, lane.pool[at + lookahead])
        if at < listed:
            row = lane.pool[at]
        elif at < listed + loose:
            row = np.int64(graph.loose[at - listed])
        else:
            row = graph.count + at - listed - loose
        found = _offer_group(lane, scope, best, k, found, row, at < listed)
    return found


@inline
def _offer_group(
    lane: Record, scope: Record, best: Pointer, k: int, found: int, node: int, eligible: bool
) -> int:
    """Offer a node and its duplicates. Equal ones share its cost; near ones have their own."""
    graph, vectors = graph_at(scope.graph), store_at(scope.vectors)
    spread = graph.spreads[node] if is_set(graph.spreads) and node < graph.count else np.float32(0)
    row, cost, least = node, np.float32(0), np.float32(0)
    while row >= 0:
        following = next_duplicate(graph, row)
        if spread > 0 and following >= 0:
            prefetch_vector(vectors, following)
        if row == node or spread > 0:
            cost = cost_of(graph, vectors, lane.point, row, lane.scratch)
        if row == node:
            least = _least_cost(graph, lane.point, vectors.dim, cost, spread) if spread else cost
        if found == k and (
            make_key(least, row) >= best[k - 1] if spread == 0 else _beats(best, k, least)
        ):
            break
        alone = eligible and row == node and following < 0  # the walk has tested it
        if row != lane.banned and (alone or is_allowed(scope, lane.condition, row)):
            found = _insert(best, k, found, make_key(cost, row))
        row = following
    return found


@inline
def _beats(best: Pointer, k: int, cost: float) -> bool:
    return key_cost(best[k - 1]) < cost


@inline
def _least_cost(graph: Record, query: Pointer, dim: int, cost: float, spread: float) -> Any:
    """Of any row within `spread` of one at this cost, by the triangle inequality."""
    if graph.form == EUCLIDEAN:
        least = np.float32(max(np.sqrt(cost) - spread, np.float32(0)) ** 2)
    else:
        least = np.float32(cost - spread * np.sqrt(dot(query, query, dim)))
    return least - np.float32(1e-5) * abs(cost)


@inline
def _insert(best: Pointer, k: int, found: int, key: int) -> int:
    """Into sorted keys, unless it is there: a stale link can lead a walk to an unlinked row."""
    place = found
    while place > 0 and best[place - 1] > key:
        place -= 1
    if place == k or (place > 0 and best[place - 1] == key):
        return found
    at = min(found, k - 1)
    while at > place:
        best[at], at = best[at - 1], at - 1
    best[place] = key
    return min(found + 1, k)


def group_costs(graph: Graph, queries: Floats, nodes: NDArray[np.int64]) -> Floats:
    """For each query's nodes (m, any), the least cost among the node and its near copies."""
    costs = np.empty(nodes.shape, np.float32)
    _group_costs(graph.struct.address, queries.copy(), np.ascontiguousarray(nodes), costs)
    return costs


@kernel
def _group_costs(address: int, queries: Floats, nodes: NDArray[np.int64], out: Floats) -> None:
    graph = graph_at(address)
    vectors = store_at(graph.vectors)
    buffer = np.empty(vectors.dim + BUFFER_SLACK, np.float32)
    for query in range(len(queries)):
        point = ahead(start_of(queries), query * vectors.dim)
        for at in range(nodes.shape[1]):
            row, least = nodes[query, at], np.float32(np.inf)
            while row >= 0:
                least = min(least, cost_of(graph, vectors, point, row, start_of(buffer)))
                row = next_duplicate(graph, row) if graph.spreads[nodes[query, at]] > 0 else -1
            out[query, at] = least
    keep_until_here(buffer)
