"""For each of many queries, the best stored rows found so far, ranked by byte codes.

A pair that lies too close for its codes to be trusted is ranked by its exact distance, so tight
clusters and data of low dimension lose nothing.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.cpu import LINE
from sid_index.kernels.distances import squared_l2
from sid_index.kernels.memory import (
    BYTES,
    INT,
    INT32S,
    INT64S,
    Pointer,
    ahead,
    aligned,
    keep_until_here,
    recast,
    start_of,
)
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.kernels.threads import for_chunks
from sid_index.search.keys import NO_KEY, key_cost, key_row, make_key
from sid_index.search.panels import MIDDLE, round_to_levels
from sid_index.search.vectors import (
    BUFFER_SLACK,
    Floats,
    Vectors,
    decoded,
    prefetch_vector,
    store_at,
)

Ids = NDArray[np.int32]

# A code is a row's levels, then zeros, then these four floats.
STEP, SHIFT, BASE, MARGIN, TERMS = range(5)
# Marks beside a key's place: a descent has followed the link; the other row has been offered it.
JOINED, MIRRORED = 1 << 30, 1 << 29
PLACE = MIRRORED - 1
_MARGIN = np.float32(32)  # squared errors of the codes, by which a trusted estimate can be high
_TRUSTED = np.float32(4)  # margins, above which an estimate is kept
_ROUNDING = np.float32(1e-5)
_CHUNK = 1024

_CODES = StructType("RowCodes", vectors=INT, rows=INT32S, codes=BYTES, stride=INT)
codes_at = _CODES.view
_SHORTLISTS = StructType("Shortlists", queries=INT, stored=INT, keys=INT64S, size=INT)
shortlists_at = _SHORTLISTS.view


def encode(vectors: Vectors, rows: Ids, centre: Floats) -> Struct:
    """The codes of `rows`. A row's place is its position among them."""
    stride = -(-(vectors.dim + 4 * TERMS) // LINE) * LINE
    codes = aligned((len(rows), stride), np.uint8)
    struct = _CODES(vectors=vectors.struct, rows=rows, codes=codes, stride=stride)
    for_chunks(lambda a, b: _encode(struct.address, centre, a, b), len(rows), _CHUNK)
    return struct


class Shortlists:
    """`keys` (queries, size) rise along each row. No stored row lists itself."""

    def __init__(self, queries: Struct, stored: Struct, size: int) -> None:
        self.keys = np.full((len(queries.values["rows"]), size), NO_KEY)
        self._refer_to(queries, stored)

    def drop_codes(self) -> None:
        """Free their memory. Only `best` may follow."""
        queries, stored = (
            _CODES(vectors=codes.values["vectors"], rows=codes.values["rows"])
            for codes in (self._struct.values["queries"], self._struct.values["stored"])
        )
        self._refer_to(queries, stored)

    def _refer_to(self, queries: Struct, stored: Struct) -> None:
        size = self.keys.shape[1]
        self._struct = _SHORTLISTS(queries=queries, stored=stored, keys=self.keys, size=size)
        self.address = self._struct.address

    def best(self, places: Ids, k: int) -> tuple[Ids, Floats]:
        """The k nearest listed rows of some queries, and their exact squared distances."""
        rows, squares = np.empty((len(places), k), np.int32), np.empty((len(places), k), np.float32)
        _rerank(self.address, places, rows, squares)
        return rows, squares


@inline
def code_of(codes: Record, place: int) -> Pointer:
    return ahead(codes.codes, place * codes.stride)


@inline
def terms_of(codes: Record, place: int) -> Pointer:
    return ahead(recast(code_of(codes, place + 1), np.float32), -TERMS)


@inline
def vector_of_place(codes: Record, place: int, buffer: Pointer) -> Pointer:
    return decoded(store_at(codes.vectors), np.int64(codes.rows[place]), buffer)


@kernel
def _encode(address: int, centre: Floats, start: int, stop: int) -> None:
    codes, dim = codes_at(address), len(centre)
    centred = np.empty(dim + BUFFER_SLACK, np.float32)
    for place in range(start, stop):
        prefetch_vector(store_at(codes.vectors), np.int64(codes.rows[min(place + 4, stop - 1)]))
        vector, levels = vector_of_place(codes, place, start_of(centred)), code_of(codes, place)
        for at in range(dim):
            centred[at] = vector[at] - centre[at]
        signed = recast(levels, np.int8)
        step, summed, _, error = round_to_levels(start_of(centred), dim, MIDDLE - 1, signed)
        square = np.float32(0)
        for at in range(dim):
            square += np.float32(signed[at]) * np.float32(signed[at])
            signed[at] += MIDDLE  # from 1 to 127, which reads the same signed and unsigned
        for at in range(dim, codes.stride):
            levels[at] = 0
        terms, square = terms_of(codes, place), square * step * step
        terms[STEP], terms[MARGIN] = step, _MARGIN * (error + _ROUNDING * square)
        terms[BASE] = square - terms[MARGIN]
        recast(terms, np.int32)[SHIFT] = MIDDLE * (np.int64(summed) + dim * MIDDLE // 2)


@inline
def lower_estimates(products: Any, steps: Any, bases: Any, own: Pointer) -> Any:
    """The squared distance between codes, less their margins, for one stored row or for lanes."""
    return bases - products * steps * (own[STEP] + own[STEP]) + own[BASE]


@inline
def worst_cost(lists: Record, query: int) -> float:
    return key_cost(lists.keys[(query + 1) * lists.size - 1])


@inline
def offer(lists: Record, query: int, place: int, low: float, buffer: Pointer) -> None:
    """List a stored row, given its lower estimate. `buffer` has room for two vectors."""
    queries, stored = codes_at(lists.queries), codes_at(lists.stored)
    margin = terms_of(queries, query)[MARGIN] + terms_of(stored, place)[MARGIN]
    cost, keys = low + margin, ahead(lists.keys, query * lists.size)
    if cost <= _TRUSTED * margin:
        if query == place and lists.queries == lists.stored:
            return
        dim = store_at(stored.vectors).dim
        other = vector_of_place(stored, place, ahead(buffer, dim + BUFFER_SLACK))
        cost = squared_l2(vector_of_place(queries, query, buffer), other, dim)
    add_key(keys, lists.size, make_key(cost, place))


@inline
def add_key(keys: Pointer, size: int, key: int) -> None:
    if key < keys[size - 1] and not _is_listed(keys, size, key & PLACE):
        insert_sorted(keys, size, key)


@inline
def _is_listed(keys: Pointer, size: int, place: int) -> bool:
    matches = 0
    for at in range(size):
        matches += keys[at] & PLACE == place
    return matches > 0


@inline
def insert_sorted(keys: Pointer, size: int, key: int) -> None:
    """Drop the last key. There is no branch, since the slot is hard to predict."""
    for at in range(size - 1, 0, -1):
        keys[at] = max(keys[at - 1], min(keys[at], key))
    keys[0] = min(keys[0], key)


@kernel
def _rerank(address: int, places: Ids, rows: Ids, squares: Floats) -> None:
    lists = shortlists_at(address)
    queries, stored, k = codes_at(lists.queries), codes_at(lists.stored), rows.shape[1]
    vectors = store_at(stored.vectors)
    buffers = np.empty((2, vectors.dim + BUFFER_SLACK), np.float32)
    listed, best = np.empty(lists.size, np.int64), np.empty(k, np.int64)
    for line in range(len(places)):
        query, count = np.int64(places[line]), 0
        while count < lists.size and lists.keys[query * lists.size + count] != NO_KEY:
            listed[count] = stored.rows[lists.keys[query * lists.size + count] & PLACE]
            prefetch_vector(vectors, listed[count])
            count += 1
        own = vector_of_place(queries, query, start_of(buffers[0]))
        for at in range(k):
            best[at] = NO_KEY
        for at in range(count):
            square = squared_l2(
                own, decoded(vectors, listed[at], start_of(buffers[1])), vectors.dim
            )
            insert_sorted(start_of(best), k, make_key(square, listed[at]))
        for at in range(k):
            rows[line, at], squares[line, at] = key_row(best[at]), key_cost(best[at])
    keep_until_here((buffers, best))
