"""The half-space proximal (HSP) rule, which picks both the spanner's edges and the graph's links.

A point links to its nearest remaining candidate, and drops every candidate that is nearer to that
one than to itself (Chávez et al., 2005). Relaxed, it drops only those nearer by some factor.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import squared_l2
from sid_index.kernels.memory import Pointer, ahead, keep_until_here, recast, start_of
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks
from sid_index.search.vectors import (
    BUFFER_SLACK,
    Floats,
    Vectors,
    decoded,
    in_place_or,
    prefetch_vector,
    store_at,
)

KEPT = np.float32(-1)  # in place of a candidate's gap, once it is linked


def half_space_edges(
    vectors: Vectors, candidates: NDArray[np.int32], radii: Floats
) -> NDArray[np.bool_]:
    """Which of each point's candidates (n, k) it links to. They are sorted by `radii` (n, k).

    Radii are true distances, not squared. A candidate of -1 ends a row.
    """
    kept = np.zeros(candidates.shape, np.bool_)

    def work(start: int, stop: int) -> None:
        rows = np.array(candidates[start:stop], np.int32, order="C")
        squares = np.square(radii[start:stop], dtype=np.float32, order="C")
        _mark_edges(vectors.struct.address, rows, squares, kept[start:stop])

    for_chunks(work, len(candidates), 1024)
    return kept


@kernel
def _mark_edges(
    address: int, candidates: NDArray[np.int32], squares: Floats, out: NDArray[np.bool_]
) -> None:
    vectors, width = store_at(address), candidates.shape[1]
    points = np.empty((width, vectors.dim + BUFFER_SLACK), np.float32)
    gaps, state = np.empty(width, np.float32), np.empty((2, width), np.int32)
    work = (start_of(gaps), start_of(state), ahead(start_of(state), width))
    for point in range(len(candidates)):
        rows, count = ahead(start_of(candidates), point * width), 0
        while count < width and rows[count] >= 0:
            prefetch_vector(vectors, np.int64(rows[count]))
            count += 1
        offer = (rows, ahead(start_of(squares), point * width), count, (start_of(out), 0))
        start_choosing(work, count)
        choose(vectors, start_of(points), offer, work, 0, width, np.float32(1))
        for at in range(count):
            out[point, at] = gaps[at] == KEPT
    keep_until_here((points, gaps, state))


@inline
def start_choosing(work: Any, count: int) -> None:
    """Per candidate, `work` holds its squared gap to the nearest link, and the links compared."""
    gaps, compared, _ = work
    for at in range(count):
        gaps[at], compared[at] = np.inf, 0


@inline
def choose(
    vectors: Record, buffers: Pointer, offer: Any, work: Any, chosen: int, most: int, relax: float
) -> int:
    """Add to the `chosen` links, up to `most`, and return their number.

    `offer` is the candidates' rows, their rising squared distances, their number, and the guests
    (a mask over rows, and its length). Each new link's place among them goes to `work[2]`. A guest
    is only marked KEPT, so it shadows no candidate. `relax` is a factor on squared distances.
    """
    rows, squares, count, guests = offer
    gaps, compared, links = work
    dim, stride = vectors.dim, vectors.dim + BUFFER_SLACK
    for at in range(count):
        if chosen >= most:
            break
        if gaps[at] * relax < squares[at]:
            continue
        point = decoded(vectors, np.int64(rows[at]), ahead(buffers, chosen * stride))
        while compared[at] < chosen and gaps[at] * relax >= squares[at]:
            link = _already_decoded(vectors, rows[links[compared[at]]], buffers, compared[at])
            gaps[at] = min(gaps[at], squared_l2(point, link, dim))
            compared[at] += 1
        if gaps[at] * relax >= squares[at]:
            gaps[at], links[chosen] = KEPT, at
            chosen += not is_guest(guests, rows[at])
    return chosen


@inline
def is_guest(guests: Any, row: int) -> bool:
    mask, length = guests
    return row < length and recast(mask, np.uint8)[row] != 0


@inline
def _already_decoded(vectors: Record, row: int, buffers: Pointer, slot: int) -> Pointer:
    return in_place_or(vectors, np.int64(row), ahead(buffers, slot * (vectors.dim + BUFFER_SLACK)))
