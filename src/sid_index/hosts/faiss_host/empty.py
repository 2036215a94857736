"""A FAISS index without its rows, serialised. The index is neither changed nor copied."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.faiss_host.parts import downcast, is_ivf

# What FAISS's file format keeps of an index, apart from its rows and the indexes inside it.
_FIELDS = (
    *("d", "metric_type", "metric_arg", "is_trained", "code_size", "chain", "k_factor"),
    *("pq", "sq", "search_type", "encode_signs", "polysemous_ht"),
    *("nprobe", "by_residual"),
    *("M", "M2", "nbits", "ksub", "bbs", "qbs", "qbs2", "implem"),
)
_GRAPH_FIELDS = ("assign_probas", "cum_nneighbor_per_level", "efConstruction", "efSearch")
SKIP_SEARCH_TABLES = faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE | faiss.IO_FLAG_PQ_SKIP_SDC_TABLE


def serialised_empty(root: Any) -> NDArray[np.uint8]:
    twin = _twin(root)
    binary = isinstance(root, faiss.IndexBinary)
    return faiss.serialize_index_binary(twin) if binary else faiss.serialize_index(twin)


def deserialised(data: NDArray[np.uint8], binary: bool, flags: int = 0) -> Any:
    return faiss.deserialize_index_binary(data) if binary else faiss.deserialize_index(data, flags)


def _twin(index: Any) -> Any:
    """An index with no rows that borrows the trained parts of `index`."""
    index = downcast(index)
    twin = _blank(index)
    _copy_fields(index, twin, _FIELDS)
    if hasattr(index, "hnsw"):
        _copy_fields(index.hnsw, twin.hnsw, _GRAPH_FIELDS)
        twin.storage, twin.own_fields = _twin(index.storage), True
    return twin


def _blank(index: Any) -> Any:
    kind = type(index)
    if isinstance(index, faiss.IndexRefine):
        return faiss.IndexRefine(_twin(index.base_index), _twin(index.refine_index))
    if hasattr(index, "index"):
        return kind(_twin(index.index))
    if not is_ivf(index):
        return kind()
    coarse, metric = (index.quantizer, index.d, index.nlist), index.metric_type
    if hasattr(index, "pq"):
        block = [index.bbs] if hasattr(index, "bbs") else []
        return kind(*coarse, index.pq.M, index.pq.nbits, metric, *block)
    return kind(*coarse, index.sq.qtype, metric) if hasattr(index, "sq") else kind(*coarse, metric)


def _copy_fields(source: Any, target: Any, names: tuple[str, ...]) -> None:
    for name in names:
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))
