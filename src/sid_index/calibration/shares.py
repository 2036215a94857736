"""Partitions that hold equal shares of the points, from the easiest to the hardest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def equal_cuts(values: NDArray[Any], partitions: int) -> NDArray[np.float32]:
    """The values at which each later partition starts."""
    if len(values) == 0:
        return np.zeros(partitions - 1, np.float32)
    return np.quantile(values, np.arange(1, partitions) / partitions).astype(np.float32)


def assign(values: NDArray[Any], cuts: NDArray[Any]) -> NDArray[np.int64]:
    """The partition of each value. One that equals a cut belongs to the easier side."""
    return np.searchsorted(cuts, values)
