"""From a host's candidates to an answer: the rerank, and the radius by which a query is judged."""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import dot, exact_cost
from sid_index.kernels.memory import Pointer, ahead, keep_until_here, start_of
from sid_index.kernels.structs import Record
from sid_index.search.keys import NO_KEY, key_cost, key_row, make_key
from sid_index.search.vectors import BUFFER_SLACK, Floats, decoded, prefetch_vector, store_at
from sid_index.steering.notes import NEARNESS, RADIUS_RATIO, RERANKED

Ints = NDArray[np.int64]

TINY = 1e-30
_AHEAD = 4  # candidates whose vectors are on their way from memory


@inline
def _offer(best: Pointer, k: int, key: int) -> None:
    place = k - 1
    if key < best[place]:
        while place > 0 and key < best[place - 1]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = key


@inline
def _without_strays(rows: Pointer, costs: Pointer, depth: int, count: int) -> int:
    """Close the gaps of the padding, and of rows added since the search began. Counts the rest."""
    kept = 0
    for place in range(depth):
        if 0 <= rows[place] < count:
            rows[kept], costs[kept] = rows[place], costs[place]
            kept += 1
    return kept


@inline
def _rerank(
    vectors: Record,
    query: Pointer,
    rows: Pointer,
    estimates: Pointer,
    found: int,
    k: int,
    slack: float,
    lift: float,
    buffer: Pointer,
    best: Pointer,
) -> int:
    """Score candidates in the host's order, until the expansion test stops it. Counts them.

    Where the expansion dimension is t, the ball that reaches the next estimate r holds about
    k (r / r_k)^t rows. So a limit on that count is a limit on r² / r_k² - 1, which is `slack`.
    """
    for place in range(min(_AHEAD, found)):
        prefetch_vector(vectors, rows[place])
    for place in range(found):
        if place >= k:
            # In a tight cluster the estimates are mostly the codes' error, and exceed the truth.
            kth = max(key_cost(best[k - 1]), estimates[k - 1])
            if estimates[place] - kth > slack * (abs(kth + lift) + TINY):
                return place
        if place + _AHEAD < found:
            prefetch_vector(vectors, rows[place + _AHEAD])
        row = decoded(vectors, rows[place], buffer)
        _offer(best, k, make_key(exact_cost(query, row, vectors.dim, lift > 0), rows[place]))
    return found


@inline
def _log_square(cost: float, lift: float) -> float:
    return np.log(max(1 + cost / lift if lift > 0 else cost, TINY))


@kernel
def finish(
    originals: int,
    count: int,
    k: int,
    slack: float,
    longest: float,
    queries: Floats,
    candidates: Ints,
    estimates: Floats,
    rows: Ints,
    costs: Floats,
    notes: Floats,
) -> float:
    """Fill rows and costs (m, at most k) from candidates among `count` rows; rerank if `originals`.

    `longest` is the largest norm for inner products, or else 0. The note of the radius ratio starts
    as the log of the rows' spread. Returns the highest ratio.
    """
    depth, dim, highest = candidates.shape[1], queries.shape[1], -np.inf
    buffer, best = np.empty(dim + BUFFER_SLACK, np.float32), np.empty(k, np.int64)
    for at in range(len(queries)):
        query = ahead(start_of(queries), at * dim)
        offered = ahead(start_of(candidates), at * depth)
        estimated = ahead(start_of(estimates), at * depth)
        found, scored = _without_strays(offered, estimated, depth, count), 0
        # With the lift, a negated inner product acts as a squared distance.
        lift = longest * np.sqrt(dot(query, query, dim)) + TINY if longest > 0 else 0.0
        best[:] = NO_KEY
        if originals:
            vectors, spare, keys = store_at(originals), start_of(buffer), start_of(best)
            scored = _rerank(vectors, query, offered, estimated, found, k, slack, lift, spare, keys)
        else:
            for place in range(min(found, k)):
                best[place] = make_key(estimated[place], offered[place])
        for place in range(rows.shape[1]):
            rows[at, place], costs[at, place] = key_row(best[place]), key_cost(best[place])
        scale = notes[at, RADIUS_RATIO]
        notes[at, RADIUS_RATIO] = _log_square(key_cost(best[k - 1]), lift) - scale
        notes[at, NEARNESS] = _log_square(key_cost(best[0]), lift) - scale
        notes[at, RERANKED] = scored
        highest = max(highest, notes[at, RADIUS_RATIO])
    keep_until_here(buffer)
    keep_until_here(best)
    return highest


def lifts_of(queries: Floats, longest: float) -> NDArray[np.float64]:
    """As in `finish`, as a column."""
    lengths = np.linalg.norm(queries.astype(np.float64), axis=1, keepdims=True)
    return longest * lengths + TINY if longest > 0 else np.zeros_like(lengths)


def log_squares(costs: Floats, lifts: NDArray[np.float64]) -> NDArray[np.float64]:
    """As in `finish`: the log of the squared radius that each cost stands for."""
    return np.log(np.maximum(1 + costs / lifts if lifts.any() else costs, TINY), dtype=np.float64)
