"""Building an hnswlib index from vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adding import EF_CONSTRUCTION, batches, rows_for_host
from sid_index.hosts.contents import Labels
from sid_index.hosts.hnswlib_host.objects import library
from sid_index.kernels.threads import thread_count


def make_index(vectors: NDArray[Any], metric: str, ids: Labels | None) -> Any:
    labels = (np.arange(len(vectors), dtype=np.int64) if ids is None else ids).view(np.uint64)
    ordered = np.sort(labels)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise ValueError(
            f"The id {repeated[0]} is repeated, and hnswlib would keep only one of its rows. "
            "Give each row its own id."
        )
    host = library().Index(metric, vectors.shape[1])
    host.init_index(len(vectors), M=16, ef_construction=EF_CONSTRUCTION)
    host.set_num_threads(thread_count())
    for part in batches(*vectors.shape):
        host.add_items(rows_for_host(vectors[part], metric), labels[part])
    return host
