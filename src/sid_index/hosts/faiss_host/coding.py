"""What the codes of a FAISS store mean, and the form of `Vectors` that holds them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.parts import is_ivf, name_of
from sid_index.hosts.faiss_host.stores import Cells, Codes
from sid_index.kernels.memory import aligned
from sid_index.search.vectors import Floats, Vectors, block_slices

_SQ = faiss.ScalarQuantizer
_SQ_BITS = {
    **dict.fromkeys([_SQ.QT_4bit, _SQ.QT_4bit_uniform], 4),
    _SQ.QT_6bit: 6,
    **dict.fromkeys([_SQ.QT_8bit, _SQ.QT_8bit_uniform], 8),
    **dict.fromkeys([_SQ.QT_8bit_direct, _SQ.QT_8bit_direct_signed], 8),
}
_SQ_HALVES = (_SQ.QT_fp16, _SQ.QT_bf16)
_MAX_CENTROID_VALUES = 1 << 30
Blocks = Iterable[tuple[Codes, Cells]]


class Coding:
    """Codes that are float32 already. The other codings build on this one."""

    is_lossless = True

    def __init__(self, store: Any) -> None:
        self.store = store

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


class _Quantised(Coding):
    """Codes of a quantiser, perhaps of what is left after a coarse centroid. Held decoded."""

    is_lossless = False

    def __init__(self, store: Any, quantiser: Any) -> None:
        super().__init__(store)
        self.quantiser = quantiser
        self.is_residual = is_ivf(store) and store.by_residual

    @cached_property
    def centroids(self) -> Floats:
        store = self.store
        if store.nlist * store.d > _MAX_CENTROID_VALUES:
            raise ValueError(
                f"An IVF index with {store.nlist:,} lists is not supported: its centroids would "
                "take over 4 GiB. Pass the original vectors to sid_index.build."
            )
        if not self.is_residual:
            return np.zeros((store.nlist, store.d), np.float32)
        centroids = store.quantizer.reconstruct_n(0, store.nlist)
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
        cells = self.store.quantizer.assign(rows, 1)[:, 0]
        require(cells.min() >= 0, "its coarse quantiser finds no list for a row")
        return cells.astype(np.int32)


class _Halves(_Quantised):
    def gather(self, blocks: Blocks, count: int) -> Vectors:
        halves = (codes.view(np.float16) for codes, _ in blocks)
        return Vectors.view_of(_stacked(halves, (count, self.store.d), np.float16))


class _Opaque(_Quantised):
    """Codes that no codebook of bytes expresses, and that would grow too much if decoded."""

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        if isinstance(self.quantiser, _SQ):
            kind = next(n for n in dir(_SQ) if getattr(_SQ, n) == self.quantiser.qtype)
        else:
            kind = f"{self.quantiser.nbits}-bit"
        raise TypeError(
            f"FAISS's {name_of(self.store)} with {kind} codes is supported only beside its "
            "original vectors. Pass them as vectors=; a memory map will do."
        )


class Tabled(_Quantised):
    """Codes made of `pieces` fields of `bits` each, held as they are beside a codebook."""

    def __init__(self, store: Any, quantiser: Any, pieces: int, bits: int) -> None:
        super().__init__(store, quantiser)
        if 8 % bits == 0 and pieces * bits % 8 == 0:  # fields that share a byte act as one piece
            pieces, bits = pieces * bits // 8, 8
        self.pieces, self.bits = pieces, bits

    @cached_property
    def codebook(self) -> Floats:
        values = np.arange(256, dtype=np.uint8) & ((1 << self.bits) - 1)
        rows = self.quantiser.decode(self._joined(np.repeat(values[:, None], self.pieces, axis=1)))
        check_finite(rows, "the index's codebook")
        return np.ascontiguousarray(rows.reshape(256, self.pieces, -1).swapaxes(0, 1))

    def gather(self, blocks: Blocks, count: int) -> Vectors:
        centroids = self.centroids if is_ivf(self.store) else None
        shape = (count, self.pieces + (0 if centroids is None else 4))
        data = _stacked((self._rows(*block) for block in blocks), shape, np.uint8)
        return Vectors(data, self.codebook, centroids)

    def codes_of(self, vectors: Vectors) -> tuple[Codes, Cells]:
        """The reverse of `gather`."""
        codes = self._joined(vectors.data[:, : self.pieces])
        if not is_ivf(self.store):
            return codes, np.zeros(len(codes), np.int32)
        return codes, vectors.data[:, self.pieces :].view(np.int32)[:, 0]

    def _rows(self, codes: Codes, cells: Cells) -> NDArray[np.uint8]:
        if self.bits < 8:
            codes = faiss.unpack_bitstrings(codes, self.pieces, self.bits).astype(np.uint8)
        return np.hstack([codes, cells[:, None].view(np.uint8)]) if is_ivf(self.store) else codes

    def _joined(self, pieces: NDArray[np.uint8]) -> Codes:
        if self.bits == 8:
            return pieces
        packed = (faiss.pack_bitstrings(pieces[p], self.bits) for p in block_slices(*pieces.shape))
        return _stacked(packed, (len(pieces), self.code_size()), np.uint8)


class Bits:
    """The quantiser of binary vectors, as rows of 0 and 1."""

    def __init__(self, dim: int) -> None:
        self.d, self.code_size = dim, dim // 8

    def decode(self, codes: Codes) -> Floats:
        return np.unpackbits(codes, axis=1, bitorder="little").astype(np.float32)

    def compute_codes(self, rows: Floats) -> Codes:
        return np.packbits(rows > 0.5, axis=1, bitorder="little")


def coding_of(store: Any) -> Coding:
    coding = _choose(store)
    fits = getattr(coding, "quantiser", store).d == store.d
    require(fits and coding.code_size() == store.code_size, "its codes do not fit its dimension")
    return coding


def _choose(store: Any) -> Coding:
    if isinstance(store, faiss.IndexBinary):
        require(store.d % 8 == 0, f"it has {store.d} bits a row")
        bits = Tabled(store, Bits(store.d), store.d, 1)
        bits.is_lossless = True
        return bits
    if hasattr(store, "pq"):
        pq = store.pq
        require(pq.nbits > 0, "its quantiser has no bits")
        return Tabled(store, pq, pq.M, pq.nbits) if pq.nbits <= 8 else _Opaque(store, pq)
    return _choose_scalar(store, store.sq) if hasattr(store, "sq") else Coding(store)


def _choose_scalar(store: Any, sq: Any) -> Coding:
    is_residual = is_ivf(store) and store.by_residual
    if sq.qtype == _SQ.QT_fp16 and not is_residual:
        return _Halves(store, sq)
    if sq.qtype in _SQ_HALVES or (sq.qtype == _SQ.QT_8bit_direct and not is_residual):
        return _Quantised(store, sq)
    if sq.qtype in _SQ_BITS:
        return Tabled(store, sq, store.d, _SQ_BITS[sq.qtype])
    return _Opaque(store, sq)


def _stacked(blocks: Iterable[NDArray[Any]], shape: tuple[int, int], dtype: Any) -> NDArray[Any]:
    data, start = aligned(shape, dtype), 0
    for block in blocks:
        data[start : start + len(block)] = block
        start += len(block)
    return data
