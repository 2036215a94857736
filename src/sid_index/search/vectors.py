"""The stored vectors, in whichever form holds them exactly in the least memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite, check_size
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.distances import exact_cost
from sid_index.kernels.memory import (
    BYTES,
    FLOATS,
    INT,
    Pointer,
    ahead,
    aligned,
    extended,
    is_set,
    prefetch_bytes,
    recast,
    start_of,
)
from sid_index.kernels.simd import load, load_before, reinterpret, splat, store, to_floats
from sid_index.kernels.structs import Record, Struct, StructType

Floats = NDArray[np.float32]
Rows = NDArray[np.integer[Any]]

_FLOAT32, _UINT8, _FLOAT16, _CODED = range(4)
_BLOCK_VALUES = 1 << 19
ROOM = 2  # spare rows per row, which take no memory until used. A refit comes before the last.
BUFFER_SLACK = 16  # floats that `decoded` may write past the end of a vector

_STORE = StructType(
    "Vectors",
    form=INT,
    count=INT,
    dim=INT,
    row_bytes=INT,
    data=BYTES,
    codebook=FLOATS,
    span=INT,
    pieces=INT,
    terms=INT,
    scaled=INT,
    centroids=FLOATS,
)
store_at = _STORE.view


@dataclass(frozen=True, eq=False)
class Vectors:
    """Rows of float32, float16 or uint8, or of codes.

    With a `codebook` (pieces, 256, span), byte i of a row picks an entry for piece i. The vector
    is those entries side by side, after each run of `terms` of them is summed. If `scaled`, a
    float32 after those bytes multiplies it. With `centroids`, the last four bytes of the row name
    one that is then added. Any bytes in between are the host's.
    """

    data: NDArray[Any]
    codebook: Floats | None = None
    centroids: Floats | None = None
    terms: int = 1
    scaled: bool = False

    @classmethod
    def from_blocks(cls, blocks: Iterable[NDArray[Any]], count: int, dim: int) -> Self:
        """Check and copy consecutive blocks of rows: as bytes if that loses nothing."""
        check_size(count, dim)
        data, start = aligned((count, dim), np.uint8, ROOM * count), 0
        for block in blocks:
            part = slice(start, start + len(block))
            if data.dtype == np.uint8 and not _copied_exactly(block, data[part]):
                earlier, data = data[:start], aligned((count, dim), np.float32, ROOM * count)
                data[:start] = earlier
            if data.dtype == np.float32:
                check_finite(block, "the vectors", start)
                data[part] = block
            start = part.stop
        return cls(data)

    @classmethod
    def copy_of(cls, array: NDArray[Any]) -> Self:
        return cls.from_blocks((array[part] for part in block_slices(*array.shape)), *array.shape)

    @classmethod
    def view_of(cls, array: NDArray[Any]) -> Self:
        """Check the rows and use them in place if kernels can read them, as from a memory map."""
        if not array.flags.c_contiguous or array.dtype not in (np.float32, np.float16, np.uint8):
            return cls.copy_of(array)
        for part in block_slices(*array.shape):
            check_finite(array[part], "the vectors", part.start)
        return cls(array)

    def __len__(self) -> int:
        return len(self.data)

    def __reduce__(self) -> Any:
        return type(self), (self.data, self.codebook, self.centroids, self.terms, self.scaled)

    @cached_property
    def dim(self) -> int:
        if self.codebook is None:
            return self.data.shape[1]
        return self.codebook.shape[0] // self.terms * self.codebook.shape[2]

    @cached_property
    def struct(self) -> Struct:
        plain = {"float32": _FLOAT32, "uint8": _UINT8, "float16": _FLOAT16}[self.data.dtype.name]
        return _STORE(
            form=plain if self.codebook is None else _CODED,
            count=len(self),
            dim=self.dim,
            row_bytes=self.data.shape[1] * self.data.itemsize,
            data=self.data,
            codebook=self.codebook,
            span=0 if self.codebook is None else self.codebook.shape[2],
            pieces=0 if self.codebook is None else len(self.codebook),
            terms=self.terms,
            scaled=self.scaled,
            centroids=self.centroids,
        )

    def take(self, rows: Rows | slice) -> Floats:
        """The given rows as float32. A slice of float32 rows is a view."""
        picked = self.data[rows]
        if self.codebook is None:
            return np.asarray(picked, np.float32)
        out = np.empty((len(picked), self.dim), np.float32)
        coded = replace(self, data=np.ascontiguousarray(picked))
        _decode_rows(coded.struct.address, out)
        return out

    def blocks(self) -> Iterator[Floats]:
        """All rows as float32, a few megabytes at a time."""
        return (self.take(part) for part in block_slices(len(self), self.dim))

    def first(self, count: int) -> Self:
        return replace(self, data=self.data[:count])

    def subset(self, rows: Rows) -> Self:
        data = aligned((len(rows), self.data.shape[1]), self.data.dtype)
        np.take(self.data, rows, axis=0, out=data, mode="clip")
        return replace(self, data=data)

    def followed_by(self, more: "Vectors") -> Self:
        """These rows and then `more`, which must use the same codebook, if any."""
        if len(self) == 0:
            return replace(self, data=extended(more.data[:0], more.data))
        wide = np.promote_types(self.data.dtype, more.data.dtype)
        data = extended(self.data.astype(wide, copy=False), more.data.astype(wide, copy=False))
        return replace(self, data=data)


def block_slices(count: int, dim: int) -> Iterator[slice]:
    size = block_rows(dim)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def block_rows(dim: int) -> int:
    """How many rows to handle at a time, so that temporary arrays stay small."""
    return max(64, _BLOCK_VALUES // dim // 64 * 64)


def _copied_exactly(block: NDArray[Any], out: NDArray[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        out[:] = block
    return bool((out == block).all())


@inline
def prefetch_vector(vectors: Record, row: int) -> None:
    # The extra byte covers a row that straddles one more cache line than its size suggests.
    size = vectors.row_bytes
    prefetch_bytes(ahead(vectors.data, row * size), size)
    prefetch_bytes(ahead(vectors.data, row * size + size - 1), 1)


@inline
def decoded(vectors: Record, row: int, buffer: Pointer) -> Pointer:
    """A row as floats: in place if it is stored so, or else in `buffer` (dim + BUFFER_SLACK)."""
    source = ahead(vectors.data, row * vectors.row_bytes)
    if vectors.form == _UINT8:
        _widen_bytes(source, vectors.dim, buffer)
    elif vectors.form == _FLOAT16:
        _widen_halves(recast(source, np.uint16), vectors.dim, buffer)
    elif vectors.form == _CODED:
        _look_up(vectors, source, buffer)
    return in_place_or(vectors, row, buffer)


@inline
def cost_to_row(
    vectors: Record, query: Pointer, row: int, buffer: Pointer, by_product: bool
) -> float:
    """`exact_cost` of the `decoded` row. Bytes are read where they lie, which is quicker."""
    if vectors.form == _UINT8:
        source = ahead(vectors.data, row * vectors.row_bytes)
        return exact_cost(query, source, vectors.dim, by_product)
    return exact_cost(query, decoded(vectors, row, buffer), vectors.dim, by_product)


@inline
def in_place_or(vectors: Record, row: int, buffer: Pointer) -> Pointer:
    """Where `decoded` left the row."""
    source = recast(ahead(vectors.data, row * vectors.row_bytes), np.float32)
    return source if vectors.form == _FLOAT32 else buffer


@inline
def _widen_bytes(source: Pointer, dim: int, out: Pointer) -> None:
    whole = dim & -16
    for at in range(0, whole, 16):
        store(out, at, to_floats(load(source, at, 16)))
    if whole < dim:
        store(out, whole, to_floats(load_before(source, whole, 16, dim)))


@inline
def _widen_halves(source: Pointer, dim: int, out: Pointer) -> None:
    for at in range(dim):
        moved = np.uint32((source[at] & 0x8000) << 16 | (source[at] & 0x7FFF) << 13)
        out[at] = reinterpret(moved, np.float32) * np.float32(2.0**112)  # corrects the exponent


@inline
def _look_up(vectors: Record, code: Pointer, out: Pointer) -> None:
    span, dim, terms = vectors.span, vectors.dim, vectors.terms
    if terms == 1:
        for piece in range(vectors.pieces):
            entry = _entry(vectors, code, piece)
            for at in range(0, span, 4):  # the next piece overwrites any excess
                store(out, piece * span + at, load_before(entry, at, 4, span))
    else:
        for run in range(dim // span):
            _sum_entries(vectors, code, run * terms, ahead(out, run * span))
    if vectors.scaled:
        scale = recast(ahead(code, vectors.pieces), np.float32)[0]
        for at in range(0, dim, 16):
            store(out, at, load(out, at, 16) * scale)
    if is_set(vectors.centroids):
        cell = recast(ahead(code, vectors.row_bytes - 4), np.int32)[0]
        centroid = ahead(vectors.centroids, cell * dim)
        for at in range(0, dim, 16):
            store(out, at, load(out, at, 16) + load_before(centroid, at, 16, dim))


@inline
def _entry(vectors: Record, code: Pointer, piece: int) -> Pointer:
    return ahead(vectors.codebook, (piece * 256 + code[piece]) * vectors.span)


@inline
def _sum_entries(vectors: Record, code: Pointer, first: int, out: Pointer) -> None:
    for at in range(0, vectors.span, 16):
        summed = splat(np.float32(0), 16)
        for piece in range(first, first + vectors.terms):
            summed = summed + load_before(_entry(vectors, code, piece), at, 16, vectors.span)
        store(out, at, summed)


@kernel
def _decode_rows(address: int, out: Floats) -> None:
    vectors = store_at(address)
    buffer = np.empty(vectors.dim + BUFFER_SLACK, np.float32)
    for row in range(len(out)):
        decoded(vectors, row, start_of(buffer))
        for at in range(vectors.dim):
            out[row, at] = buffer[at]
