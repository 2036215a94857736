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
from sid_index.kernels.simd import at_most, load, lowest_bit, reinterpret, splat, store, to_floats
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

_CELLS_PER_ROOT = 1.5  # cells, over the square root of the number of rows
_TRAINING_ROWS, _TRAINING_STEPS = 20, 3  # rows per cell
_MOST_STRETCH = 8
_ROUTED_AT_ONCE = 1024
_PANEL, _TILE = 2 * SUMS, 4  # stored rows and queries in one product
_PANEL_TERMS = 3  # STEP, SHIFT and BASE
_CACHED_BYTES = 1 << 18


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
            _probe(lists.address, np.array([0, self.count]), *everyone)
            cells[:, start:stop] = (lists.keys[:, first:] & PLACE).T

        for_chunks(work, len(rows), _ROUTED_AT_ONCE)
        return cells

    def starts(self, cells: CellIds) -> NDArray[np.int64]:
        """Where each cell starts among rows that are sorted by cell, and where the last ends."""
        return np.append(0, np.bincount(cells, minlength=self.count).cumsum())

    def probe(self, lists: Shortlists, stored_starts: NDArray[np.int64], cells: CellIds) -> None:
        """Offer each query the rows of one cell. So no two threads share a query."""
        queries, starts = np.argsort(cells, kind="stable"), self.starts(cells)

        def work(first: int, last: int) -> None:
            _probe(lists.address, stored_starts[first : last + 1], queries, starts[first:])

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
    address: int, stored_starts: NDArray[Any], queries: NDArray[Any], query_starts: NDArray[Any]
) -> None:
    lists = shortlists_at(address)
    stored = codes_at(lists.stored)
    dim = store_at(stored.vectors).dim
    quads = -(-dim // 4)
    panel_words = (quads + _PANEL_TERMS) * _PANEL
    most = (_CACHED_BYTES // (4 * panel_words) + 1) * _PANEL
    memory = np.zeros(4 * panel_words * (most // _PANEL + 1), np.uint8)
    panels = recast(line_start(start_of(memory)), np.int32)
    scratch = np.empty(_TILE * _PANEL + 2 * (dim + BUFFER_SLACK), np.float32)
    for cell in range(len(stored_starts) - 1):
        asking = ahead(start_of(queries), query_starts[cell])
        count = query_starts[cell + 1] - query_starts[cell]
        for first in range(stored_starts[cell], stored_starts[cell + 1] if count else 0, most):
            last = min(first + most, stored_starts[cell + 1])
            _pack(stored, first, last, quads, panels)
            for tile in range(0, count, _TILE):
                _prefetch_tile(lists, asking, tile + _TILE, count)
                rows = panels, quads, first, last
                _offer_to_tile(lists, rows, ahead(asking, tile), count - tile, start_of(scratch))
    keep_until_here((memory, scratch))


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
def _offer_to_tile(lists: Record, rows: Any, asking: Pointer, left: int, lows: Pointer) -> None:
    """Offer the packed rows to the next four of the `left` queries. The last may fill the tile."""
    (panel, quads, first, last), queries = rows, codes_at(lists.queries)
    a, b = asking[0], asking[min(1, left - 1)]
    c, d = asking[min(2, left - 1)], asking[min(3, left - 1)]
    for start in range(first, last, _PANEL):
        of_a = of_b = of_c = of_d = (splat(np.int32(0), SUMS), splat(np.int32(0), SUMS))
        for quad in range(quads):
            levels = recast(ahead(panel, quad * _PANEL), np.uint8)
            both = load(levels, 0, REGISTER), load(levels, REGISTER, REGISTER)
            of_a, of_b = _add(of_a, both, queries, a, quad), _add(of_b, both, queries, b, quad)
            of_c, of_d = _add(of_c, both, queries, c, quad), _add(of_d, both, queries, d, quad)
        terms = ahead(panel, quads * _PANEL)
        passed = (
            _test(lists, a, of_a, terms, lows),
            _test(lists, b, of_b, terms, ahead(lows, _PANEL)),
            _test(lists, c, of_c, terms, ahead(lows, 2 * _PANEL)),
            _test(lists, d, of_d, terms, ahead(lows, 3 * _PANEL)),
        )
        if passed[0] | passed[1] | passed[2] | passed[3]:
            for member in range(min(_TILE, left)):
                bits = passed[member] & (1 << min(last - start, _PANEL)) - 1
                while bits:
                    slot, bits = lowest_bit(bits), bits & bits - 1
                    low = lows[member * _PANEL + slot]
                    offer(lists, asking[member], start + slot, low, ahead(lows, _TILE * _PANEL))
        panel = ahead(terms, _PANEL_TERMS * _PANEL)


@inline
def _add(sums: Any, both: Any, queries: Record, query: int, quad: int) -> Any:
    word = recast(code_of(queries, query), np.int32)[quad]
    weights = (reinterpret(splat(word, SUMS), np.int8),)
    low = add_byte_products(sums[0], (both[0],), weights)
    return low, add_byte_products(sums[1], (both[1],), weights)


@inline
def _test(lists: Record, query: int, sums: Any, terms: Pointer, lows: Pointer) -> int:
    """Store a panel's lower estimates, and give a bit for each row that might be listed."""
    own, limit = terms_of(codes_at(lists.queries), query), worst_cost(lists, query)
    first = _test_lanes(sums[0], terms, own, limit, lows)
    return first | _test_lanes(sums[1], ahead(terms, SUMS), own, limit, ahead(lows, SUMS)) << SUMS


@inline
def _test_lanes(sums: Any, terms: Pointer, own: Pointer, limit: float, lows: Pointer) -> int:
    products = to_floats(sums - load(terms, SHIFT * _PANEL, SUMS) - recast(own, np.int32)[SHIFT])
    floats = recast(terms, np.float32)
    steps, bases = load(floats, STEP * _PANEL, SUMS), load(floats, BASE * _PANEL, SUMS)
    estimates = lower_estimates(products, steps, bases, own)
    store(lows, 0, estimates)
    return at_most(estimates, limit)
