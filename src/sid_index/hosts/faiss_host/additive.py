"""Additive quantisers: each stretch of a vector is a sum of entries from several codebooks."""

from functools import cached_property
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_finite
from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.buffers import view
from sid_index.hosts.faiss_host.quantised import Kept, Opaque
from sid_index.hosts.faiss_host.stores import Cells, Codes
from sid_index.search.vectors import Floats


def widest_field(quantiser: Any) -> int:
    bits = faiss.vector_to_array(quantiser.nbits)
    require(len(bits) == quantiser.M > 0 and bits.min() > 0, "its quantiser has no bits")
    return int(bits.max())


class WideAdditive(Opaque):
    is_repeatable = False


class Additive(Kept):
    """A row has a byte for each term, then the bytes of the code's norm.

    Neighbouring fields that fit one byte make one term, which is quicker to decode.
    """

    is_repeatable = False

    def __init__(self, store: Any) -> None:
        super().__init__(store, store.aq)
        self._bits = faiss.vector_to_array(store.aq.nbits).astype(np.int32)
        self._splits = getattr(faiss.downcast_AdditiveQuantizer(store.aq), "nsplits", 1)
        even = self._splits > 0 and store.d % self._splits == len(self._bits) % self._splits == 0
        require(even, "its codebooks do not split its dimension")
        in_split = len(self._bits) // self._splits
        self._merged = max(
            count
            for count in range(1, 9)
            if in_split % count == 0 and count * self._bits.max() <= 8
        )
        self.terms = in_split // self._merged
        norm_bits = store.aq.norm_bits
        require(0 <= norm_bits <= 32, f"its norms have {norm_bits} bits")
        norm = [min(8, norm_bits - at) for at in range(0, norm_bits, 8)]
        self._widths = self._bits.reshape(-1, self._merged).sum(axis=1).tolist() + norm
        self.row_bytes = len(self._widths)

    @cached_property
    def codebook(self) -> Floats:  # type: ignore[override]
        sizes, span = 1 << self._bits, self.store.d // self._splits
        entries = view(self.quantiser.codebooks, int(sizes.sum()) * span, np.float32, "centroids")
        books = np.split(entries.reshape(-1, span), sizes.cumsum()[:-1])
        codebook = np.zeros((len(books) // self._merged, 256, span), np.float32)
        for term, first in zip(codebook, range(0, len(books), self._merged), strict=True):
            values: NDArray[Any] = np.arange(256)
            for book in books[first : first + self._merged]:
                values, chosen = np.divmod(values, len(book))
                term += book[chosen]
        check_finite(codebook.reshape(-1, span), "the index's codebook")
        return codebook

    def code_size(self) -> int:
        return -(-sum(self._widths) // 8)

    def compress(self, rows: Floats, cells: Cells) -> Codes:
        return self.encoded_by_store(rows, cells)

    def rows_of(self, codes: Codes) -> Codes:
        return faiss.unpack_bitstrings(codes, self._widths).astype(np.uint8)

    def codes_from(self, rows: Codes) -> Codes:
        return faiss.pack_bitstrings(rows, self._widths)
