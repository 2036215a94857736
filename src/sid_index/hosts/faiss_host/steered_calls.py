"""Calls into FAISS that every steered index makes."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.faiss_host.forks import one_thread
from sid_index.hosts.steered import Mask
from sid_index.search.scan import Found

RELEASE = tuple(map(int, faiss.__version__.split(".")[:2]))


def searched(index: Any, queries: NDArray[Any], k: int, params: Any = None) -> Found:
    """On one thread, since the engine shares out the queries, and must survive a fork."""
    binary, queries = isinstance(index, faiss.IndexBinary), np.ascontiguousarray(queries)
    ids = np.full((len(queries), k), -1)
    distances = np.empty(ids.shape, np.int32 if binary else np.float32)
    asked = len(ids), faiss.swig_ptr(queries), k, faiss.swig_ptr(distances), faiss.swig_ptr(ids)
    with one_thread():
        index.search_c(*asked, params)
    return ids, distances  # type: ignore[return-value]


def selector_of(allowed: Mask) -> Any:
    return faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))
