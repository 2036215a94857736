"""Building an hnswlib index from vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import Keeping
from sid_index.hosts.adding import EF_CONSTRUCTION, batches, rows_for_host
from sid_index.hosts.contents import Labels
from sid_index.hosts.hnswlib_host.objects import library
from sid_index.kernels.threads import thread_count


def new_host(vectors: NDArray[Any], index: str, metric: str, labels: Labels | None) -> Any:
    ordered = np.sort(_unsigned(labels, len(vectors)))
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise ValueError(
            f"The id {repeated[0]} is repeated, and hnswlib would keep only one of its rows. "
            "Give each row its own id."
        )
    host = library().Index(metric, vectors.shape[1])
    host.init_index(len(vectors), M=16, ef_construction=EF_CONSTRUCTION)
    host.set_num_threads(thread_count())
    return host


def fill(host: Any, vectors: NDArray[Any], metric: str, labels: Labels | None) -> None:
    unsigned = _unsigned(labels, len(vectors))
    for part in batches(*vectors.shape):
        host.add_items(rows_for_host(vectors[part], metric), unsigned[part])


def keeping(host: Any) -> Keeping:
    return Keeping(is_exact=True, is_in_order=False)


def _unsigned(labels: Labels | None, count: int) -> NDArray[np.uint64]:
    return np.arange(count, dtype=np.uint64) if labels is None else labels.view(np.uint64)
