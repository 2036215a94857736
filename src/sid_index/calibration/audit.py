"""Measured recall, against exact search."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Floats

LOW_RECALL = 0.7
_ROUNDING = 1e-6  # the relative gap within which two float32 costs are a tie


def recalls_of(costs: Floats, exact: Floats) -> NDArray[np.float64]:
    """From the costs (..., k) that were found and at least k exact ones. A tie counts as a hit."""
    kth = exact[..., costs.shape[-1] - 1, None]
    return np.mean(costs <= kth + _ROUNDING * np.abs(kth), axis=-1)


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
    truth: str = "the stored vectors"  # what the exact neighbours were found among

    @property
    def low_share(self) -> float:
        """The share of queries whose recall is under 0.7."""
        return float(np.mean(self.by_query < LOW_RECALL))

    @classmethod
    def of(
        cls, costs: Floats, exact: Floats, partitions: NDArray[Any], count: int, target: float
    ) -> "Audit":
        """From the costs (m, k) that were found and the exact ones."""
        recalls = recalls_of(costs, exact)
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
            f"by_partition=[{parts}], under {LOW_RECALL}: {self.low_share:.1%}, "
            f"queries={len(self.by_query)}, against {self.truth})"
        )
