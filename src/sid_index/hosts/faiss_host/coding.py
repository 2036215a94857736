"""Which coding a FAISS store has."""

from typing import Any

import faiss

from sid_index.hosts.adapter import require
from sid_index.hosts.faiss_host.additive import Additive, WideAdditive, widest_field
from sid_index.hosts.faiss_host.parts import is_fast_scan, is_ivf, name_of, unsupported
from sid_index.hosts.faiss_host.quantised import Bits, Coding, Halves, Opaque, Quantised, Tabled
from sid_index.hosts.faiss_host.rabitq import RaBitQ
from sid_index.hosts.faiss_host.stores import code_size_of

_SQ = faiss.ScalarQuantizer
_SQ_BITS = {
    **dict.fromkeys([_SQ.QT_4bit, _SQ.QT_4bit_uniform], 4),
    _SQ.QT_6bit: 6,
    **dict.fromkeys([_SQ.QT_8bit, _SQ.QT_8bit_uniform], 8),
    **dict.fromkeys([_SQ.QT_8bit_direct, _SQ.QT_8bit_direct_signed], 8),
}
_SQ_HALVES = (_SQ.QT_fp16, _SQ.QT_bf16)


def coding_of(store: Any) -> Coding:
    coding = _choose(store)
    fits = getattr(coding, "quantiser", store).d == store.d
    require(
        fits and coding.code_size() == code_size_of(store), "its codes do not fit its dimension"
    )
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
        return Tabled(store, pq, pq.M, pq.nbits) if pq.nbits <= 8 else Opaque(store, pq)
    if hasattr(store, "aq"):
        return Additive(store) if widest_field(store.aq) <= 8 else WideAdditive(store, store.aq)
    if hasattr(store, "rabitq"):
        return RaBitQ(store)
    return _choose_scalar(store, store.sq) if hasattr(store, "sq") else Coding(store)


def _choose_scalar(store: Any, sq: Any) -> Coding:
    if is_fast_scan(store) and sq.qtype not in _SQ_BITS:
        raise unsupported(f"{name_of(store)} of other than 4, 6 or 8 bits", store)
    is_residual = is_ivf(store) and store.by_residual
    if sq.qtype == _SQ.QT_fp16 and not is_residual:
        return Halves(store, sq)
    if sq.qtype in _SQ_HALVES or (sq.qtype == _SQ.QT_8bit_direct and not is_residual):
        return Quantised(store, sq)
    if sq.qtype in _SQ_BITS:
        return Tabled(store, sq, store.d, _SQ_BITS[sq.qtype])
    return Opaque(store, sq)
