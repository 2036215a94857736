"""What the codes of a FAISS store mean, and the form of `Vectors` that holds them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.hosts.adapter import packed_bits, require, unpacked_bits
from sid_index.hosts.faiss_host.parts import advice_for, is_ivf, name_of
from sid_index.hosts.faiss_host.stores import Cells, Codes
from sid_index.kernels.memory import aligned
from sid_index.search.vectors import Floats, Vectors, block_slices

_SQ = faiss.ScalarQuantizer
_MAX_CENTROID_VALUES = 1 << 30
Blocks = Iterable[tuple[Codes, Cells]]


class Coding:
    """Codes that are float32 already. The other codings build on this one."""

    is_lossless = True
    is_readable = True  # whether `gather` can hold the codes
    is_repeatable = True  # whether a vector always gets the same code

    def __init__(self, store: Any) -> None:
        self.store = store

    @property
    def held_bytes(self) -> int:
        """The most that a row takes after `gather`."""
        return 4 * self.store.d

    def decode(self, codes: Codes, cells: Cells) -> Floats:
        return codes.view(np.float32)

    def code_size(self) -> int:
        return 4 * self.store.d

    def compress(self, rows: Floats, cells: Cells) -> Codes:
        return rows.view(np.uint8)

    def cells_of(self, rows: Floats) -> Cells:
        return np.zeros(len(rows), np.int32)

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        """The codes of `count` rows as `Vectors`."""
        return Vectors.from_blocks((self.decode(*block) for block in blocks), count, self.store.d)

    def encode(self, rows: Floats) -> Vectors:
        """New rows as the store would hold them."""
        cells = self.cells_of(rows)
        parts = block_slices(*rows.shape)
        blocks = ((self.compress(rows[part], cells[part]), cells[part]) for part in parts)
        return self.gather(blocks, len(rows))


class Quantised(Coding):
    """Codes of a quantiser, perhaps of what is left after a coarse centroid. Held decoded."""

    is_lossless = False

    def __init__(self, store: Any, quantiser: Any) -> None:
        super().__init__(store)
        self.quantiser = quantiser
        self.is_residual = getattr(store, "by_residual", False)

    @cached_property
    def centroids(self) -> Floats:
        store = self.store
        if store.nlist * store.d > _MAX_CENTROID_VALUES:
            raise ValueError(
                f"An IVF index with {store.nlist:,} lists is not supported: its centroids would "
                f"take over 4 GiB. {advice_for(store)}"
            )
        if not self.is_residual:
            return np.zeros((store.nlist, store.d), np.float32)
        centroids = np.empty((store.nlist, store.d), np.float32)
        store.quantizer.reconstruct_n(0, store.nlist, centroids)  # or it may make a torch tensor
        check_finite(centroids, "the index's centroids")
        return centroids

    def code_size(self) -> int:
        return self.quantiser.code_size

    def decode(self, codes: Codes, cells: Cells) -> Floats:
        rows = self.quantiser.decode(np.ascontiguousarray(codes))
        return rows + self.centroids[cells] if self.is_residual else rows

    def compress(self, rows: Floats, cells: Cells) -> Codes:
        return self.quantiser.compute_codes(
            rows - self.centroids[cells] if self.is_residual else rows
        )

    def cells_of(self, rows: Floats) -> Cells:
        if not is_ivf(self.store) or len(rows) == 0:
            return super().cells_of(rows)
        is_binary = isinstance(self.quantiser, Bits)
        points = self.quantiser.compute_codes(rows) if is_binary else rows
        cells = self.store.quantizer.search(points, 1)[1][:, 0]
        require(cells.min() >= 0, "its coarse quantiser finds no list for a row")
        return cells.astype(np.int32)


class Halves(Quantised):
    @property
    def held_bytes(self) -> int:
        return 2 * self.store.d

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        halves = (codes.view(np.float16) for codes, _ in blocks)
        return Vectors.view_of(stacked(halves, (count, self.store.d), np.float16))


class Opaque(Quantised):
    """Codes that no codebook of bytes expresses, and that would grow too much if decoded."""

    is_readable = False

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        if isinstance(self.quantiser, _SQ):
            kind = next(n for n in dir(_SQ) if getattr(_SQ, n) == self.quantiser.qtype)
        else:
            kind = "9-bit or wider"
        raise TypeError(
            f"FAISS's {name_of(self.store)} with {kind} codes is supported only beside its "
            "original vectors. Pass them as vectors=; a memory map will do."
        )


class Kept(Quantised):
    """Codes that `Vectors` holds beside a codebook, and that can go back into a store unchanged."""

    terms, scaled = 1, False
    codebook: Floats
    row_bytes: int  # without the cell

    @property
    def held_bytes(self) -> int:
        return self.row_bytes + 4 * self._has_cells

    def rows_of(self, codes: Codes) -> Codes:
        """The store's codes in the form that `Vectors` reads."""
        raise NotImplementedError

    def codes_from(self, rows: Codes) -> Codes:
        """The reverse of `rows_of`."""
        raise NotImplementedError

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        centroids = self.centroids if self._has_cells else None
        shape = (count, self.held_bytes)
        data = stacked((self._with_cells(*block) for block in blocks), shape, np.uint8)
        return Vectors(data, self.codebook, centroids, self.terms, self.scaled)

    def codes_of(self, vectors: Vectors) -> tuple[Codes, Cells]:
        """The reverse of `gather`."""
        rows = vectors.data[:, : self.row_bytes]
        blocks = (self.codes_from(rows[part]) for part in block_slices(*rows.shape))
        codes = stacked(blocks, (len(rows), self.code_size()), np.uint8)
        if not self._has_cells:
            return codes, np.zeros(len(codes), np.int32)
        return codes, vectors.data[:, self.row_bytes :].view(np.int32)[:, 0]

    @property
    def _has_cells(self) -> bool:
        return is_ivf(self.store) or self.is_residual

    def _with_cells(self, codes: Codes, cells: Cells) -> Codes:
        rows = self.rows_of(codes)
        return np.hstack([rows, cells[:, None].view(np.uint8)]) if self._has_cells else rows

    def encoded_by_store(self, rows: Floats, cells: Cells) -> Codes:
        """For codes that tell of the whole vector, and not only of its residual."""
        rows = np.ascontiguousarray(rows)
        if not is_ivf(self.store):
            return self.store.sa_encode(rows)
        codes, lists = np.zeros((len(rows), self.code_size()), np.uint8), cells.astype(np.int64)
        self.store.encode_vectors(len(rows), *map(faiss.swig_ptr, (rows, lists, codes)))
        return codes


class Tabled(Kept):
    """Codes made of `pieces` fields of `bits` each, one for each stretch of the vector."""

    def __init__(self, store: Any, quantiser: Any, pieces: int, bits: int) -> None:
        super().__init__(store, quantiser)
        if 8 % bits == 0 and pieces * bits % 8 == 0:  # fields that share a byte act as one piece
            pieces, bits = pieces * bits // 8, 8
        self.row_bytes, self._bits = pieces, bits

    @cached_property
    def codebook(self) -> Floats:  # type: ignore[override]
        values = (np.arange(256) % (1 << self._bits)).astype(np.uint8)
        rows = self.quantiser.decode(self.codes_from(values[:, None].repeat(self.row_bytes, 1)))
        check_finite(rows, "the index's codebook")
        return np.ascontiguousarray(rows.reshape(256, self.row_bytes, -1).swapaxes(0, 1))

    def rows_of(self, codes: Codes) -> Codes:
        if self._bits == 8:
            return codes
        return faiss.unpack_bitstrings(codes, self.row_bytes, self._bits).astype(np.uint8)

    def codes_from(self, rows: Codes) -> Codes:
        return rows if self._bits == 8 else faiss.pack_bitstrings(rows, self._bits)


class Bits:
    """The quantiser of binary vectors, as rows of 0 and 1."""

    def __init__(self, dim: int) -> None:
        self.d, self.code_size = dim, dim // 8

    def decode(self, codes: Codes) -> Floats:
        return unpacked_bits(codes)

    def compute_codes(self, rows: Floats) -> Codes:
        return packed_bits(rows)


def stacked(blocks: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: Any) -> NDArray[Any]:
    data, start = aligned(shape, dtype), 0
    for block in blocks:
        data[start : start + len(block)] = block
        start += len(block)
    return data
