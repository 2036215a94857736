"""Giving rows to a host's own `add`."""

from collections.abc import Iterator

from sid_index.progress import stage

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
