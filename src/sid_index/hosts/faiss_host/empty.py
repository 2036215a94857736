"""A FAISS index without its rows, serialised. The index is neither changed nor copied."""

from contextlib import ExitStack, suppress
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.faiss_host.parts import downcast, is_ivf, quantiser_of

# What FAISS's file format keeps of an index, apart from its rows and the indexes inside it.
_FIELDS = (
    *("d", "metric_type", "metric_arg", "is_trained", "code_size", "chain", "k_factor"),
    *("pq", "sq", "search_type", "encode_signs", "polysemous_ht"),
    *("rq", "lsq", "prq", "plsq", "rescale_norm", "norm_scale", "max_train_points"),
    *("rabitq", "center", "centered", "qb"),
    *("quantizer", "nlist", "nprobe", "by_residual"),
    *("M", "M2", "nbits", "ksub", "bbs", "qbs", "qbs2", "implem", "rerank_factor"),
    *("GK", "build_type", "nndescent_S", "nndescent_R", "nndescent_L", "nndescent_iter"),
)
_GRAPH_FIELDS = {
    "hnsw": ("assign_probas", "cum_nneighbor_per_level", "efConstruction", "efSearch"),
    "nsg": ("R", "L", "C", "search_L"),
}


def serialised_empty(root: Any) -> NDArray[np.uint8]:
    with ExitStack() as loans:
        return serialised(_emptied(root, loans))


def serialised(index: Any) -> NDArray[np.uint8]:
    binary = isinstance(index, faiss.IndexBinary)
    return faiss.serialize_index_binary(index) if binary else faiss.serialize_index(index)


def deserialised(data: NDArray[np.uint8], flags: int = 0) -> Any:
    reader = faiss.VectorIOReader()
    faiss.copy_array_to_vector(data, reader.data)
    read = faiss.read_index_binary if data[:2].tobytes() == b"IB" else faiss.read_index
    return read(reader, flags)


def mend(store: Any) -> None:
    """FAISS leaves this pointer unset in an index that it has read, and `reconstruct` crashes."""
    if getattr(store, "fine_quantizer", True) is None:
        store.fine_quantizer = quantiser_of(store)


def _emptied(index: Any, loans: ExitStack) -> Any:
    """An index with no rows that borrows the trained parts of `index`, until `loans` closes."""
    index = downcast(index)
    if isinstance(index, faiss.IndexRefine):
        stages = (_emptied(stage, loans) for stage in (index.base_index, index.refine_index))
        empty = faiss.IndexRefine(*stages)
    elif hasattr(index, "index"):
        empty = type(index)(_emptied(index.index, loans))
    else:
        empty = object.__new__(type(index))
        with suppress(IndexError):  # once it has run, a wrapper looks for arguments to keep alive
            empty.__init__()
    loans.callback(_return_pointers, empty)
    copy_fields(index, empty, _FIELDS)
    if is_ivf(index):
        _give_empty_lists(empty)
    for graph, fields in _GRAPH_FIELDS.items():
        if hasattr(index, graph):
            copy_fields(getattr(index, graph), getattr(empty, graph), fields)
            empty.storage, empty.own_fields = _emptied(index.storage, loans), True
    return empty


def _give_empty_lists(index: Any) -> None:
    if hasattr(index, "bbs"):
        lists = faiss.BlockInvertedLists(index.nlist, index.bbs, index.bbs * index.code_size)
    else:
        lists = faiss.ArrayInvertedLists(index.nlist, index.code_size)
    index.invlists, index.own_invlists = lists, True
    if hasattr(index, "lo_codes_invlists") and index.lo_code_size():
        index.lo_codes_invlists = faiss.ArrayInvertedLists(index.nlist, index.lo_code_size())


def _return_pointers(index: Any) -> None:
    """A copy of an additive quantiser shares pointers with the original, and would free them."""
    blank = faiss.ProductAdditiveQuantizer()
    for name in ("prq", "plsq"):
        if hasattr(index, name):
            getattr(index, name).quantizers = blank.quantizers
    if hasattr(index, "lsq"):
        index.lsq.icm_encoder_factory = None


def copy_fields(source: Any, target: Any, names: tuple[str, ...]) -> None:
    for name in names:
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))
