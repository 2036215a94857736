"""RaBitQ: a vector is a centre plus a scaled point of a grid.

FAISS's code is the sign bits and two factors. With more bits, a third factor follows, then the
lower bits of each component and two more factors. Its own `reconstruct` reads only the signs, and
makes the residual a quarter too long: the neighbours of those vectors are far worse than its own.
"""

from functools import cached_property
from typing import Any

import faiss
import numpy as np

from sid_index.checks import check_finite
from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.buffers import view
from sid_index.hosts.faiss_host.parts import is_ivf
from sid_index.hosts.faiss_host.quantised import Kept
from sid_index.hosts.faiss_host.stores import Cells, Codes
from sid_index.search.vectors import Floats


class RaBitQ(Kept):
    """A row has the level of each component, our scale, and then FAISS's factors."""

    scaled = True

    def __init__(self, store: Any) -> None:
        super().__init__(store, store.rabitq)
        self.is_residual = True
        self._stored_bits = getattr(store.rabitq, "nb_bits", 1)
        require(0 < self._stored_bits <= 9, f"its quantiser has {self._stored_bits} bits")
        self._bits = min(self._stored_bits, 8)  # a ninth is kept only to be written back
        fills_bytes = 8 % self._bits == 0 and store.d * self._bits % 8 == 0
        self._span = 8 // self._bits if fills_bytes else 1  # components in a byte of a row
        self._pieces = store.d // self._span
        self._sign_bytes = -(-store.d // 8)
        self._low_bytes = -(-store.d * (self._stored_bits - 1) // 8)
        self._factor_bytes = 8 if self._bits == 1 else 20
        self.row_bytes = (
            self._pieces
            + 4
            + self._factor_bytes
            + self._sign_bytes * (self._stored_bits - self._bits)
        )

    @cached_property
    def centroids(self) -> Floats:
        if is_ivf(self.store):
            return super().centroids
        centre = view(self.store.center, self.store.d, np.float32, "coordinates in its centre")
        check_finite(centre[None], "the index's centre")
        return centre[None].copy()

    @cached_property
    def codebook(self) -> Floats:  # type: ignore[override]
        levels = np.arange(256)[:, None] >> self._bits * np.arange(self._span)
        return np.tile(self._on_grid(levels % (1 << self._bits)), (self._pieces, 1, 1))

    def code_size(self) -> int:
        return self._sign_bytes + self._low_bytes + self._factor_bytes

    def compress(self, rows: Floats, cells: Cells) -> Codes:
        return self.encoded_by_store(rows, cells)

    def decode(self, codes: Codes, cells: Cells) -> Floats:
        return self.gather([(codes, cells)], len(codes)).take(slice(None))

    def rows_of(self, codes: Codes) -> Codes:
        dim, low_start = self.store.d, self._sign_bytes + min(self._factor_bytes, 12)
        signs, first, low, last = np.hsplit(
            codes, [self._sign_bytes, low_start, low_start + self._low_bytes]
        )
        levels = faiss.unpack_bitstrings(signs.copy(), dim, 1) << self._stored_bits - 1
        if self._bits > 1:
            levels |= faiss.unpack_bitstrings(low.copy(), dim, self._stored_bits - 1)
        factors, ninth = np.ascontiguousarray(np.hstack([first, last])), []
        if self._stored_bits > self._bits:
            levels, ninth = levels >> 1, [faiss.pack_bitstrings(levels & 1, 1)]
        scales = self._scales(levels, factors.view(np.float32))
        pieces = faiss.pack_bitstrings(levels, self._bits if self._span > 1 else 8)
        return np.hstack([pieces, scales.view(np.uint8), factors, *ninth])

    def codes_from(self, rows: Codes) -> Codes:
        dim, ends = self.store.d, np.cumsum([self._pieces, 4, self._factor_bytes])
        pieces, _, factors, ninth = np.hsplit(rows, ends)
        levels = faiss.unpack_bitstrings(pieces.copy(), dim, self._bits if self._span > 1 else 8)
        if ninth.size:
            levels = levels << 1 | faiss.unpack_bitstrings(ninth.copy(), dim, 1)
        signs, low = np.divmod(levels, 1 << self._stored_bits - 1)
        code = [faiss.pack_bitstrings(signs, 1), factors[:, :12]]
        if self._bits > 1:
            code += [faiss.pack_bitstrings(low, self._stored_bits - 1), factors[:, 12:]]
        return np.hstack(code)

    def _on_grid(self, levels: Any) -> Floats:
        return levels.astype(np.float32) - np.float32(((1 << self._bits) - 1) / 2)

    def _scales(self, levels: Any, factors: Floats) -> Floats:
        """(n, 1). L2 keeps the residual's length; a product takes FAISS's unbiased estimate."""
        if self.store.metric_type == faiss.METRIC_L2:
            points = self._on_grid(levels)
            scales = np.sqrt(factors[:, 0].clip(min=0) / np.vecdot(points, points))
        elif self._bits == 1:
            scales = factors[:, 1] * np.float32(2 / np.sqrt(self.store.d))
        else:  # its sign depends on the release of FAISS
            scales = np.abs(factors[:, -1]) * (1 << self._stored_bits - self._bits)
        check_finite(scales[:, None], "the index's RaBitQ factors")
        return scales[:, None]
