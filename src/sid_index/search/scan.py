"""The scan engine: exact search, in which a lower bound from byte codes rules out most rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import dot
from sid_index.kernels.memory import (
    FLOATS,
    INT,
    Pointer,
    ahead,
    is_set,
    keep_until_here,
    recast,
    start_of,
)
from sid_index.kernels.products import PEAK, REGISTER, SUMS, add_byte_products
from sid_index.kernels.simd import Lanes, at_most, load, lowest_bit, reinterpret, splat, to_floats
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.search.heaps import replace_worst, unpack
from sid_index.search.keys import NO_KEY, key_cost, keys_beyond, make_key
from sid_index.search.panels import (
    ERROR,
    LENGTH,
    MIDDLE,
    PANEL,
    ROUNDING,
    SQUARE,
    STEP,
    TERMS,
    encode_panels,
    panels_at,
    plain_rows,
    round_to_levels,
)
from sid_index.search.vectors import (
    BUFFER_SLACK,
    Floats,
    Rows,
    Vectors,
    cost_to_row,
    prefetch_vector,
    store_at,
)

# Rows and costs, best first; -1 and inf where none is left.
Found = tuple[NDArray[np.int64], Floats]

_TILE = 4  # queries that share each load of the codes
_CACHED_BYTES = 1 << 18  # codes that stay in the second-level cache while every query passes
_PASSING_BYTES = 1 << 23  # codes held at once when they are not kept
_WORTH_ENCODING = 6  # queries that repay the making of codes
_WORTH_KEEPING = 4  # calls that show them to be worth their memory
_WORTH_A_THREAD = 1 << 25  # components compared
_WORTH_GUESSING, _SAMPLE_STEP = 128, 16  # the least k, and the rows for each one sampled
_Q_STEP, _Q_SHIFT, _Q_BASE, _Q_LENGTH, _Q_ERROR, _Q_TERMS = range(6)

_SCAN = StructType("Scan", vectors=INT, centre=FLOATS, by_product=INT)
_scan_at = _SCAN.view


class Scanner:
    """Exact search over `rows` (default: all), by squared L2 or by negated inner product.

    With `keep_codes`, the codes, a byte per component, are kept once a few calls have shown a need.
    """

    def __init__(
        self,
        vectors: Vectors,
        rows: Rows | None = None,
        by_product: bool = False,
        keep_codes: bool = False,
    ) -> None:
        self._vectors, self._by_product, self._keep_codes = vectors, by_product, keep_codes
        self._calls = 0
        self._kept: Struct | None = None
        self.rows = np.arange(len(vectors), dtype=np.int32) if rows is None else rows.astype("i4")
        sample = vectors.take(self.rows[:: len(self.rows) // 64 + 1])
        self._centre = (sample.sum(axis=0, dtype=np.float64) / max(len(sample), 1)).astype("f4")
        self._struct = _SCAN(vectors=vectors.struct, centre=self._centre, by_product=by_product)

    def search(self, queries: Floats, k: int) -> Found:
        """The k best rows for each of the contiguous queries. Ties go to the earlier row."""
        queries = queries if queries.flags.carray else queries.copy()  # as the kernel was compiled
        if k < _WORTH_GUESSING or 4 * k > len(self.rows):
            return self._search_within(queries, k, None)
        rows, costs = self._search_within(queries, k, self._likely_limits(queries, k))
        if (short := rows[:, -1] < 0).any():
            rows[short], costs[short] = self._search_within(queries[short], k, None)
        return rows, costs

    def _likely_limits(self, queries: Floats, k: int) -> Floats:
        """Costs that k rows should beat. Without them, several times k pass through the heap."""
        expected = k / _SAMPLE_STEP
        return self._sample.search(queries, int(expected + 3.5 * expected**0.5))[1][:, -1].copy()

    @cached_property
    def _sample(self) -> "Scanner":
        rows = self.rows[::_SAMPLE_STEP]
        return Scanner(self._vectors, rows, self._by_product, self._keep_codes)

    def _search_within(self, queries: Floats, k: int, limits: Floats | None) -> Found:
        best, costs = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
        if limits is None:
            best.fill(NO_KEY)
        else:
            best[:] = keys_beyond(limits)[:, None]
        kept = self._kept  # held here, since another thread may replace it during the scan
        if len(queries) == 1 and kept is not None:
            _scan(self._struct.address, kept.address, queries, best, costs, True)
            return best, costs
        for panels, last in self._pieces(len(queries)):
            self._offer(panels, last, queries, best, costs)
        return best, costs

    def _offer(
        self, panels: Struct, last: bool, queries: Floats, best: NDArray[Any], costs: Floats
    ) -> None:
        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            _scan(
                self._struct.address, panels.address, queries[part], best[part], costs[part], last
            )

        if len(queries) * len(self.rows) * self._vectors.dim < _WORTH_A_THREAD:
            work(0, len(queries))
        else:
            for_chunks(work, len(queries), min(256, -(-len(queries) // thread_count())))

    def _pieces(self, query_count: int) -> Iterator[tuple[Struct, bool]]:
        self._calls += 1
        if self._keep_codes and self._calls >= _WORTH_KEEPING:
            self._kept = self._kept or encode_panels(self._vectors, self.rows, self._centre)
            yield self._kept, True
        elif query_count < _WORTH_ENCODING:
            yield plain_rows(self.rows), True
        else:
            size = max(_PASSING_BYTES // self._vectors.dim, PANEL)
            for start in range(0, max(len(self.rows), 1), size):
                rows = self.rows[start : start + size]
                last = start + size >= len(self.rows)
                yield encode_panels(self._vectors, rows, self._centre), last


@kernel
def _scan(
    address: int, piece: int, queries: Floats, best: NDArray[np.int64], costs: Floats, last: bool
) -> None:
    """Offer a piece's rows to each query's heap of keys. After the last, `best` holds rows."""
    scan, panels = _scan_at(address), panels_at(piece)
    count, k = best.shape
    buffer = np.empty(queries.shape[1] + BUFFER_SLACK, np.float32)
    weights = np.empty((count, 4 * panels.quads), np.int8)
    terms = np.empty((count, _Q_TERMS), np.float32)
    batch = (start_of(queries), start_of(best), k, start_of(buffer))
    if is_set(panels.levels):
        _scan_codes(scan, panels, batch, count, start_of(weights), start_of(terms))
    else:
        _scan_plain(scan, panels, batch, count)
    for query in range(count if last else 0):
        unpack(ahead(start_of(best), query * k), k, ahead(start_of(costs), query * k))
    keep_until_here((buffer, weights, terms))


@inline
def _scan_plain(scan: Record, panels: Record, batch: Any, count: int) -> None:
    for place in range(panels.count):
        prefetch_vector(
            store_at(scan.vectors), np.int64(panels.rows[min(place + 8, panels.count - 1)])
        )
        for query in range(count):
            _confirm(scan, batch, query, np.int64(panels.rows[place]))


@inline
def _scan_codes(
    scan: Record, panels: Record, batch: Any, count: int, weights: Pointer, terms: Pointer
) -> None:
    queries, _, _, buffer = batch
    dim, width = store_at(scan.vectors).dim, 4 * panels.quads
    for query in range(count):
        out = ahead(weights, query * width), ahead(terms, query * _Q_TERMS)
        _round_query(scan, ahead(queries, query * dim), dim, width, buffer, out[0], out[1])
    total, stride = -(-panels.count // PANEL), _CACHED_BYTES // (width * PANEL) + 1
    for first in range(0, total, stride):
        for tile in range(0, count, _TILE):
            for panel in range(first, min(first + stride, total)):
                passed = _test_tile(scan, panels, panel, batch, tile, count - 1, weights, terms)
                if passed[0] | passed[1] | passed[2] | passed[3]:
                    for member in range(min(_TILE, count - tile)):
                        _confirm_all(scan, panels, panel, batch, tile + member, passed[member])


@inline
def _round_query(
    scan: Record,
    query: Pointer,
    dim: int,
    width: int,
    buffer: Pointer,
    out: Pointer,
    terms: Pointer,
) -> None:
    """Write the cost as base + (|x|², for L2) - w·x, with x centred, and round w to bytes."""
    for at in range(dim):
        buffer[at] = query[at] if scan.by_product else np.float32(2) * (query[at] - scan.centre[at])
    for at in range(dim, width):
        buffer[at] = 0
    step, summed, square, error = round_to_levels(buffer, width, PEAK, out)
    base = square / np.float32(4)
    slack = base
    if scan.by_product:
        base = -dot(query, scan.centre, dim)
        slack = np.sqrt(square) * np.sqrt(dot(scan.centre, scan.centre, dim))
    terms[_Q_STEP], terms[_Q_SHIFT], terms[_Q_BASE] = step, summed, base - ROUNDING * slack
    terms[_Q_LENGTH], terms[_Q_ERROR] = np.sqrt(square), np.sqrt(error)


@inline
def _test_tile(
    scan: Record,
    panels: Record,
    panel: int,
    batch: Any,
    first: int,
    last: int,
    weights: Pointer,
    terms: Pointer,
) -> tuple[int, int, int, int]:
    """For four queries, a bit for each row of the panel that might enter the top k."""
    quads, words = panels.quads, recast(weights, np.int32)
    levels = ahead(panels.levels, panel * quads * PANEL * 4)
    a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
    of_a = of_b = of_c = of_d = (splat(np.int32(0), SUMS), splat(np.int32(0), SUMS))
    for quad in range(quads):
        at = quad * PANEL * 4
        codes = load(levels, at, REGISTER), load(levels, at + REGISTER, REGISTER)
        of_a = _advance(of_a, codes, words[a * quads + quad])
        of_b = _advance(of_b, codes, words[b * quads + quad])
        of_c = _advance(of_c, codes, words[c * quads + quad])
        of_d = _advance(of_d, codes, words[d * quads + quad])
    rows = ahead(panels.terms, panel * TERMS)
    passed = _test_panel(scan, of_a, rows, batch, a, terms)
    if first == last:  # a lone query, which the other three only repeat
        return passed, 0, 0, 0
    return (
        passed,
        _test_panel(scan, of_b, rows, batch, b, terms),
        _test_panel(scan, of_c, rows, batch, c, terms),
        _test_panel(scan, of_d, rows, batch, d, terms),
    )


@inline
def _advance(sums: Any, codes: Any, word: int) -> tuple[Lanes, Lanes]:
    weights = (reinterpret(splat(word, SUMS), np.int8),)
    low = add_byte_products(sums[0], (codes[0],), weights)
    return low, add_byte_products(sums[1], (codes[1],), weights)


@inline
def _test_panel(
    scan: Record, sums: Any, rows: Pointer, batch: Any, query: int, terms: Pointer
) -> int:
    _, best, k, _ = batch
    own = ahead(terms, query * _Q_TERMS)
    limit = key_cost(best[query * k]) - own[_Q_BASE]
    low = at_most(_lower_bounds(scan, sums[0], rows, own), limit)
    return low | at_most(_lower_bounds(scan, sums[1], ahead(rows, SUMS), own), limit) << SUMS


@inline
def _lower_bounds(scan: Record, sums: Lanes, rows: Pointer, own: Pointer) -> Lanes:
    """By Cauchy and Schwarz, w·x ≤ ŵ·x̂ + |w|·|x - x̂| + |w - ŵ|·|x̂|."""
    product = to_floats(sums - np.int32(own[_Q_SHIFT]) * MIDDLE) * load(rows, STEP, SUMS)
    error = load(rows, ERROR, SUMS) * own[_Q_LENGTH] + load(rows, LENGTH, SUMS) * own[_Q_ERROR]
    square = load(rows, SQUARE, SUMS) * np.float32(1 - scan.by_product)
    return square - (product * own[_Q_STEP] + error)


@inline
def _confirm_all(
    scan: Record, panels: Record, panel: int, batch: Any, query: int, bits: int
) -> None:
    while bits:
        place = panel * PANEL + lowest_bit(bits)
        if place < panels.count:
            _confirm(scan, batch, query, np.int64(panels.rows[place]))
        bits &= bits - 1


@inline
def _confirm(scan: Record, batch: Any, query: int, row: int) -> None:
    queries, best, k, buffer = batch
    vectors, heap = store_at(scan.vectors), ahead(best, query * k)
    point = ahead(queries, query * vectors.dim)
    key = make_key(cost_to_row(vectors, point, row, buffer, scan.by_product != 0), row)
    if key < heap[0]:
        replace_worst(heap, k, key)
