"""Building a FAISS index from vectors."""

import re
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_bytes
from sid_index.hosts.adapter import Keeping
from sid_index.hosts.adding import EF_CONSTRUCTION, batches, rows_for_host
from sid_index.hosts.contents import Labels
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import is_ivf, layers_of, reason_of
from sid_index.progress import stage

_LEAST_SAMPLE = 65_536  # as many rows as FAISS's k-means uses for 8-bit codes
_SAMPLE_PER_LIST = 64
_LEAST_FOR_NSG = 128  # its first graph is checked on 100 rows, and crashes with fewer


@fork_safe
def new_host(vectors: NDArray[Any], factory: str, metric: str, labels: Labels | None) -> Any:
    is_binary = re.search(r"(^|,)B[A-Z]", factory) is not None
    if is_binary and metric != "l2":
        raise ValueError(f"{factory!r} always uses Hamming distance. Leave metric= out.")
    rows = as_bytes(vectors, "the vectors") if is_binary else vectors
    host = _from_factory(rows.shape[1], factory, metric, is_binary)
    parts = layers_of(host)
    if isinstance(parts.graph, faiss.HNSW):
        parts.graph.efConstruction = EF_CONSTRUCTION
    elif parts.graph is not None and 0 < len(rows) < _LEAST_FOR_NSG:
        raise ValueError(
            f"FAISS cannot build {factory!r} on only {len(rows)} vectors. Choose 'HNSW16,Flat'."
        )
    if not host.is_trained:
        _train(host, rows, metric, parts.store.nlist if is_ivf(parts.store) else 0, factory)
    if labels is not None and parts.id_map is None and not parts.lists_hold_labels:
        return faiss.IndexBinaryIDMap2(host) if is_binary else faiss.IndexIDMap2(host)
    return host


@fork_safe
def fill(host: Any, rows: NDArray[Any], metric: str, labels: Labels | None) -> None:
    parts = layers_of(host)
    if labels is None and parts.id_map is not None:
        labels = np.arange(len(rows), dtype=np.int64)
    at_once = isinstance(parts.graph, faiss.NSG) and len(rows)  # it takes no second call
    for part in [slice(None)] if at_once else batches(*rows.shape):
        block = _for_host(host, rows[part], metric)
        if labels is None:
            host.add(block)
        else:
            host.add_with_ids(block, labels[part])


def keeping(host: Any) -> Keeping | None:
    parts = layers_of(host)
    if parts.is_binary:
        return None
    is_exact = coding_of(parts.best_store).is_lossless and not parts.lossy_transforms
    return Keeping(is_exact, is_in_order=not parts.lists_hold_labels)


def _for_host(host: Any, rows: NDArray[Any], metric: str) -> NDArray[Any]:
    if isinstance(host, faiss.IndexBinary):
        return np.ascontiguousarray(rows, np.uint8)
    return rows_for_host(rows, metric)


def _from_factory(columns: int, factory: str, metric: str, is_binary: bool) -> Any:
    kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    try:
        if is_binary:
            return faiss.index_binary_factory(8 * columns, factory)
        host = faiss.index_factory(columns, factory, kind)
    except RuntimeError as error:
        raise ValueError(
            f"FAISS cannot make {factory!r} in dimension {columns} ({reason_of(error)}). "
            "Give a factory string, such as 'HNSW16,Flat', or 'hnswlib'."
        ) from error
    if layers_of(host).store.metric_type != kind:
        raise ValueError(
            f"FAISS builds {factory!r} for L2 only, not for {metric!r}. "
            "Choose another index, such as 'HNSW16,SQ8'."
        )
    if metric == "cosine":
        return faiss.IndexPreTransform(faiss.NormalizationTransform(columns), host)
    return host


def _train(host: Any, vectors: NDArray[Any], metric: str, lists: int, factory: str) -> None:
    size = min(len(vectors), max(_LEAST_SAMPLE, _SAMPLE_PER_LIST * lists))
    sample = np.sort(np.random.default_rng(0).choice(len(vectors), size, replace=False))
    advice = "Give more vectors, or choose an index that needs no training, such as 'HNSW16,Flat'."
    if size == 0:
        raise ValueError(f"{factory!r} cannot be trained on no vectors. {advice}")
    try:
        with stage("Training the host"):
            host.train(_for_host(host, vectors[sample], metric))
    except RuntimeError as error:
        raise ValueError(
            f"{factory!r} cannot be trained on {size:,} vectors ({reason_of(error)}). {advice}"
        ) from error
