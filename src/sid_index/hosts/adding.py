"""Giving rows to a host's own `add`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.normalising import unit_rows
from sid_index.progress import stage
from sid_index.search.vectors import Floats

EF_CONSTRUCTION = 100  # of the HNSW hosts that we build
_BATCH_VALUES = 1 << 23  # large, since a host shares out each call among its threads


def batches(count: int, dim: int) -> Iterator[slice]:
    """The rows of each call, with progress shown."""
    size = _BATCH_VALUES // dim
    with stage("Building the host", count) as advance:
        for start in range(0, count, size):
            stop = min(start + size, count)
            yield slice(start, stop)
            advance(stop - start)


def rows_for_host(rows: NDArray[Any], metric: str) -> Floats:
    """A plain array, normalised here for a cosine: hosts get the length of a tiny row wrong."""
    floats = np.ascontiguousarray(rows, np.float32)
    return unit_rows(floats) if metric == "cosine" else floats
