"""Measured recall, against exact search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Floats


@dataclass(frozen=True, eq=False)
class Audit:
    """Each query is filed under the partition of its true nearest neighbour."""

    k: int
    target: float
    recall: float
    by_partition: NDArray[np.float64]  # NaN for a partition without queries
    errors: NDArray[np.float64]  # the standard error of each
    counts: NDArray[np.int64]  # queries in each partition
    by_query: NDArray[np.float64]
    partitions: NDArray[np.int64]  # of each query

    @classmethod
    def of(
        cls, costs: Floats, exact: Floats, partitions: NDArray[Any], count: int, target: float
    ) -> "Audit":
        """From the costs (m, k) that were found and the exact ones. A tie counts as a hit."""
        recalls = (costs <= exact[:, -1:]).mean(axis=1)
        counts = np.bincount(partitions, minlength=count)
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.bincount(partitions, recalls, count) / counts
            squares = np.bincount(partitions, (recalls - means[partitions]) ** 2, count)
            errors = np.sqrt(squares / (counts - 1) / counts)
        mean = float(recalls.mean())
        return cls(costs.shape[1], target, mean, means, errors, counts, recalls, partitions)

    def __repr__(self) -> str:
        parts = ", ".join(f"{value:.3f}" for value in self.by_partition)
        return (
            f"Audit(recall@{self.k}={self.recall:.4f}, target={self.target:g}, "
            f"by_partition=[{parts}], queries={len(self.by_query)})"
        )
