"""Comparing each query with all rows of its nearest k-means cells, as dense products of codes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import (
    Pointer,
    ahead,
    keep_until_here,
    line_start,
    prefetch_bytes,
    recast,
    start_of,
)
from sid_index.kernels.products import REGISTER, SUMS, add_byte_products
from sid_index.kernels.simd import (
    at_most,
    least,
    load,
    lowest_bit,
    reinterpret,
    smaller,
    splat,
    store,
    to_floats,
)
from sid_index.kernels.structs import Record
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.neighbours.shortlists import (
    BASE,
    PLACE,
    SHIFT,
    STEP,
    Ids,
    Shortlists,
    code_of,
    codes_at,
    encode,
    lower_estimates,
    offer,
    shortlists_at,
    terms_of,
    worst_cost,
)
from sid_index.search.kmeans import kmeans, nearest_centroid
from sid_index.search.vectors import BUFFER_SLACK, Floats, Vectors, store_at

CellIds = NDArray[np.uint16]  # which NumPy sorts by radix

NO_LEADERS = np.empty(0, np.int32)

_CELLS_PER_ROOT = 1.5  # cells, over the square root of the number of rows
_TRAINING_ROWS, _TRAINING_STEPS = 20, 3  # rows per cell
_MOST_STRETCH = 8
_ROUTED_AT_ONCE = 1024
_PANEL, _TILE = 2 * SUMS, 4  # stored rows and queries in one product
_PANEL_TERMS = 3  # STEP, SHIFT and BASE
_CACHED_BYTES = 1 << 18
_BLOCK = 32  # estimates that are tested together
_LARGEST = np.finfo(np.float32).max


class Cells:
    def __init__(self, vectors: Vectors, rows: Ids, rng: np.random.Generator) -> None:
        self.count = math.ceil(_CELLS_PER_ROOT * math.sqrt(len(rows)))
        sample = vectors.take(rng.permutation(rows)[: self.count * _TRAINING_ROWS])
        self.centre: Floats = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        means = kmeans(sample, self.count, rng, _TRAINING_STEPS)
        centroids = _among_members(means, sample, self.centre)
        self._centroids = encode(Vectors(centroids), np.arange(self.count, dtype="i4"), self.centre)

    def nearest(self, vectors: Vectors, rows: Ids, first: int, last: int) -> CellIds:
        """The cells (ranks, rows) from each row's `first` nearest to before its `last`."""
        last = min(last, self.count)
        cells = np.empty((last - first, len(rows)), np.uint16)

        def work(start: int, stop: int) -> None:
            lists = Shortlists(
                encode(vectors, rows[start:stop], self.centre), self._centroids, last
            )
            everyone = np.arange(stop - start), np.array([0, stop - start])
            _probe(lists.address, np.array([0, self.count]), *everyone, NO_LEADERS)
            cells[:, start:stop] = (lists.keys[:, first:] & PLACE).T

        for_chunks(work, len(rows), _ROUTED_AT_ONCE)
        return cells

    def starts(self, cells: CellIds) -> NDArray[np.int64]:
        """Where each cell starts among rows that are sorted by cell, and where the last ends."""
        return np.append(0, np.bincount(cells, minlength=self.count).cumsum())

    def probe(
        self, lists: Shortlists, stored_starts: NDArray[np.int64], cells: CellIds, leaders: Ids
    ) -> None:
        """Offer each query the rows of one cell. So no two threads share a query.

        `leaders`, unless empty, gets the row in that cell that is nearest to each query.
        """
        queries, starts = np.argsort(cells, kind="stable"), self.starts(cells)

        def work(first: int, last: int) -> None:
            own = stored_starts[first : last + 1]
            _probe(lists.address, own, queries, starts[first:], leaders)

        for_chunks(work, self.count, self.count // (16 * thread_count()) + 1)


def _among_members(centroids: Floats, sample: Floats, middle: Floats) -> Floats:
    """Move each centroid as far from the middle as its members are, as spherical k-means does.

    In high dimensions a diffuse cell's mean lies near the middle, where it attracts every row.
    The sample is overwritten.
    """
    cells = nearest_centroid(sample, centroids)
    sample -= middle
    sizes = np.bincount(cells, minlength=len(centroids)).clip(1)
    wanted = np.bincount(cells, np.vecdot(sample, sample), len(centroids)) / sizes
    offsets = centroids - middle
    stretch = np.sqrt(wanted / np.vecdot(offsets, offsets).clip(1e-30)).clip(1, _MOST_STRETCH)
    return np.add(middle, offsets * stretch[:, None], dtype=np.float32)


@kernel
def _probe(
    address: int,
    stored_starts: NDArray[Any],
    queries: NDArray[Any],
    query_starts: NDArray[Any],
    leaders: Ids,
) -> None:
    lists = shortlists_at(address)
    stored = codes_at(lists.stored)
    dim = store_at(stored.vectors).dim
    quads = -(-dim // 4)
    panel_words = (quads + _PANEL_TERMS) * _PANEL
    most = (_CACHED_BYTES // (4 * panel_words) + 1) * _PANEL
    memory = np.zeros(4 * panel_words * (most // _PANEL + 1), np.uint8)
    panels = recast(line_start(start_of(memory)), np.int32)
    lows = np.empty((_TILE, most + _BLOCK), np.float32)
    buffer = np.empty(2 * (dim + BUFFER_SLACK), np.float32)
    leading = np.empty(len(leaders), np.float32)
    for cell in range(len(stored_starts) - 1):
        asking = ahead(start_of(queries), query_starts[cell])
        count = query_starts[cell + 1] - query_starts[cell]
        for first in range(stored_starts[cell], stored_starts[cell + 1] if count else 0, most):
            size = min(most, stored_starts[cell + 1] - first)
            _pack(stored, first, first + size, quads, panels)
            for tile in range(0, count, _TILE):
                _prefetch_tile(lists, asking, tile + _TILE, count)
                out = start_of(lows), most + _BLOCK
                _estimate_tile(lists, (panels, quads, size), ahead(asking, tile), count - tile, out)
                for member in range(min(_TILE, count - tile)):
                    query, own = asking[tile + member], ahead(out[0], member * out[1])
                    store(own, size, splat(np.float32(np.inf), _BLOCK))
                    low = _offer_all(lists, query, first, size, own, start_of(buffer))
                    if len(leaders) and (first == stored_starts[cell] or low < leading[query]):
                        leading[query] = low
                        leaders[query] = stored.rows[first + _place_of(own, size, low)]
    keep_until_here((memory, lows, buffer))


@inline
def _pack(stored: Record, first: int, last: int, quads: int, panels: Pointer) -> None:
    """Interleave rows, four levels at a time, so that one instruction advances many products."""
    for place in range(first, last):
        panel, slot = (place - first) // _PANEL, (place - first) % _PANEL
        out = ahead(panels, panel * (quads + _PANEL_TERMS) * _PANEL + slot)
        words = recast(code_of(stored, place), np.int32)
        terms = recast(terms_of(stored, place), np.int32)
        for quad in range(quads):
            out[quad * _PANEL] = words[quad]
        for term in range(_PANEL_TERMS):
            out[(quads + term) * _PANEL] = terms[term]


@inline
def _prefetch_tile(lists: Record, asking: Pointer, tile: int, count: int) -> None:
    queries = codes_at(lists.queries)
    for at in range(tile, min(tile + _TILE, count)):
        prefetch_bytes(code_of(queries, asking[at]), queries.stride)
        prefetch_bytes(ahead(lists.keys, asking[at] * lists.size), 8 * lists.size + 56)


@inline
def _estimate_tile(lists: Record, rows: Any, asking: Pointer, left: int, out: Any) -> None:
    """Lower estimates from the next four of the `left` queries. The last may fill the tile."""
    (panel, quads, size), (lows, stride), queries = rows, out, codes_at(lists.queries)
    a, b = asking[0], asking[min(1, left - 1)]
    c, d = asking[min(2, left - 1)], asking[min(3, left - 1)]
    for start in range(0, size, _PANEL):
        of_a = of_b = of_c = of_d = (splat(np.int32(0), SUMS), splat(np.int32(0), SUMS))
        for quad in range(quads):
            levels = recast(ahead(panel, quad * _PANEL), np.uint8)
            both = load(levels, 0, REGISTER), load(levels, REGISTER, REGISTER)
            of_a, of_b = _add(of_a, both, queries, a, quad), _add(of_b, both, queries, b, quad)
            of_c, of_d = _add(of_c, both, queries, c, quad), _add(of_d, both, queries, d, quad)
        terms = ahead(panel, quads * _PANEL)
        _finish(of_a, terms, terms_of(queries, a), ahead(lows, start))
        _finish(of_b, terms, terms_of(queries, b), ahead(lows, start + stride))
        _finish(of_c, terms, terms_of(queries, c), ahead(lows, start + 2 * stride))
        _finish(of_d, terms, terms_of(queries, d), ahead(lows, start + 3 * stride))
        panel = ahead(terms, _PANEL_TERMS * _PANEL)


@inline
def _add(sums: Any, both: Any, queries: Record, query: int, quad: int) -> Any:
    word = recast(code_of(queries, query), np.int32)[quad]
    weights = (reinterpret(splat(word, SUMS), np.int8),)
    low = add_byte_products(sums[0], (both[0],), weights)
    return low, add_byte_products(sums[1], (both[1],), weights)


@inline
def _finish(sums: Any, terms: Pointer, own: Pointer, lows: Pointer) -> None:
    store(lows, 0, _lower_lanes(sums[0], terms, own))
    store(lows, SUMS, _lower_lanes(sums[1], ahead(terms, SUMS), own))


@inline
def _lower_lanes(sums: Any, terms: Pointer, own: Pointer) -> Any:
    products = to_floats(sums - load(terms, SHIFT * _PANEL, SUMS) - recast(own, np.int32)[SHIFT])
    floats = recast(terms, np.float32)
    steps, bases = load(floats, STEP * _PANEL, SUMS), load(floats, BASE * _PANEL, SUMS)
    return lower_estimates(products, steps, bases, own)


@inline
def _offer_all(
    lists: Record, query: int, first: int, size: int, lows: Pointer, buffer: Pointer
) -> float:
    """Offer the rows that might be listed, and return the least of all the estimates."""
    minima = splat(np.float32(np.inf), _BLOCK)
    for start in range(0, size, _BLOCK):
        minima = smaller(load(lows, start, _BLOCK), minima)
    low = least(minima)
    for start in range(0, size if low <= worst_cost(lists, query) else 0, _BLOCK):
        bits = at_most(load(lows, start, _BLOCK), min(worst_cost(lists, query), _LARGEST))
        while bits:
            at, bits = start + lowest_bit(bits), bits & bits - 1
            offer(lists, query, first + at, lows[at], buffer)
    return low


@inline
def _place_of(values: Pointer, size: int, value: float) -> int:
    for start in range(0, size, _BLOCK):
        bits = at_most(load(values, start, _BLOCK), value)
        if bits:
            return min(start + lowest_bit(bits), size - 1)
    return 0
