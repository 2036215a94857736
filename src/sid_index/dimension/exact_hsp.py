"""The half-space proximal graph over many more candidates than the k nearest: up to all points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sid_index.dimension.neighbourhood import Ids, Neighbourhood, Spanner, from_chords
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import Pointer, ahead, start_of
from sid_index.kernels.simd import Lanes, four_totals, load, load_before, store
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks
from sid_index.progress import stage
from sid_index.search.vectors import BUFFER_SLACK, Floats, Vectors, decoded, store_at

FAR_CANDIDATES = 4096
_LANES = 16
_CLOSE = np.float32(1e-5)  # a relative gap that float32 rounding could have decided


def exact_half_space_graph(near: Neighbourhood) -> Spanner:
    """Among all points, in time quadratic in their number."""
    everything = np.arange(near.stored_count, dtype=np.int32)
    return _half_space_graph(near, lambda row: everything.copy())


def sampled_half_space_graph(near: Neighbourhood) -> Spanner:
    """Among each row's neighbours and a sample of all points, which stands in for the far ones."""
    pool = near.stored_count if near.distinct is None else near.distinct
    size = min(near.distinct_count, FAR_CANDIDATES)
    far = np.sort(np.random.default_rng(0).choice(pool, size, replace=False)).astype(np.int32)
    return _half_space_graph(near, lambda row: np.concatenate([near.ids[row], far]))


def _half_space_graph(near: Neighbourhood, candidates: Callable[[int], Ids]) -> Spanner:
    vectors = near.points
    links: list[Any] = [None] * len(near)

    def work(start: int, stop: int) -> None:
        for row, centre in enumerate(near.centres(slice(start, stop)).copy(), start):
            links[row] = half_space_links(vectors, centre, candidates(row))
        advance(stop - start)

    with stage("Half-space graph", len(near)) as advance:
        for_chunks(work, len(near), 32)
    targets, chords = zip(*links, strict=True)
    starts = np.cumsum([0, *map(len, targets)])
    edges = from_chords(np.concatenate(chords), near.metric), np.concatenate(targets), starts
    return Spanner(edges, shape=(len(near), len(vectors)))


def half_space_links(vectors: Vectors, centre: Floats, rows: Ids) -> tuple[Ids, Floats]:
    """The `rows` that a centre links to, and their distances. Ties go to the earlier row.

    `rows` may be in any order, and is overwritten.
    """
    squares, gaps = np.empty((2, len(rows) + 3), np.float32)  # written four at a time
    buffers = np.empty(2 * (vectors.dim + BUFFER_SLACK), np.float32)
    count = _link(vectors.struct.address, centre, rows, squares, gaps, buffers)
    return rows[:count].copy(), np.sqrt(squares[:count])


@kernel
def _link(
    address: int, centre: Floats, rows: Ids, squares: Floats, gaps: Floats, buffers: Floats
) -> int:
    """Move the links to the front of `rows`, and their squared lengths to that of `squares`."""
    vectors, remaining = store_at(address), (start_of(rows), start_of(squares), start_of(gaps))
    scratch = start_of(buffers), ahead(start_of(buffers), vectors.dim + BUFFER_SLACK)
    _measure(vectors, start_of(centre), remaining[0], 0, len(rows), scratch[0], remaining[1])
    for at in range(len(rows)):
        gaps[at] = np.inf if squares[at] > 0 else -np.inf  # copies of the centre are dropped
    linked, end = 0, len(rows)
    while True:
        end = _keep_unshadowed(remaining, linked, end)
        if linked == end:
            return linked
        _move_nearest_first(remaining, linked, end)
        link = decoded(vectors, np.int64(rows[linked]), scratch[1])
        linked += 1
        _measure(vectors, link, remaining[0], linked, end, scratch[0], remaining[2])
        _settle_close_calls(vectors, start_of(centre), link, remaining, linked, end, scratch[0])


@inline
def _measure(
    vectors: Record, point: Pointer, rows: Pointer, first: int, end: int, buffer: Any, out: Any
) -> None:
    """Squared distances, four at a time: for short vectors, summing the lanes is the main cost."""
    for at in range(first, end, 4):
        totals = four_totals(
            _squared_gaps(vectors, point, rows[at], buffer),
            _squared_gaps(vectors, point, rows[min(at + 1, end - 1)], buffer),
            _squared_gaps(vectors, point, rows[min(at + 2, end - 1)], buffer),
            _squared_gaps(vectors, point, rows[min(at + 3, end - 1)], buffer),
        )
        store(out, at, totals)


@inline
def _squared_gaps(vectors: Record, point: Pointer, row: int, buffer: Pointer) -> Lanes:
    other, dim = decoded(vectors, np.int64(row), buffer), vectors.dim
    whole = (dim - 1) & -_LANES
    gap = load_before(point, whole, _LANES, dim) - load_before(other, whole, _LANES, dim)
    sums = gap * gap
    for at in range(0, whole, _LANES):
        gap = load(point, at, _LANES) - load(other, at, _LANES)
        sums = sums + gap * gap
    return sums


@inline
def _keep_unshadowed(remaining: Any, first: int, end: int) -> int:
    """Keep the points that are no nearer to the last link than to the centre."""
    rows, squares, gaps = remaining
    kept = first
    for at in range(first, end):
        row, square, gap = rows[at], squares[at], gaps[at]
        rows[kept], squares[kept] = row, square
        kept += gap >= square
    return kept


@inline
def _move_nearest_first(remaining: Any, first: int, end: int) -> None:
    rows, squares, _ = remaining
    best, least = first, squares[first]
    for at in range(first + 1, end):
        if squares[at] <= least and (squares[at] < least or rows[at] < rows[best]):
            best, least = at, squares[at]
    rows[first], rows[best] = rows[best], rows[first]
    squares[first], squares[best] = least, squares[first]


@inline
def _settle_close_calls(
    vectors: Record, centre: Any, link: Any, remaining: Any, first: int, end: int, buffer: Any
) -> None:
    """Compare in float64 where the gap to the link is too close to that to the centre."""
    rows, squares, gaps = remaining
    for at in range(first, end):
        if abs(gaps[at] - squares[at]) < _CLOSE * squares[at]:
            point, margin = decoded(vectors, np.int64(rows[at]), buffer), 0.0
            for axis in range(vectors.dim):
                value = np.float64(point[axis])
                margin += (value - link[axis]) ** 2 - (value - centre[axis]) ** 2
            gaps[at] = np.inf if margin >= 0 else -np.inf
