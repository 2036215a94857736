"""Which partitions a query must visit: those whose centroids are nearly as close as the closest."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.search.kmeans import kmeans
from sid_index.search.vectors import Floats

DEEPEST = 100  # the largest k for which routes are calibrated

_CENTROIDS = 16  # of each partition
_LEAST_RATIO = 1.02  # covers near ties; a needless visit costs many times a useful one
_MOST_VISITS = 0.9  # as a share of all
_LEAST_MISSES = 2  # that the sample must be able to show; with fewer, nothing is skipped


@dataclass(frozen=True, eq=False)
class Router:
    centroids: Floats  # (partitions, _CENTROIDS, dim)
    needs: tuple[Floats, ...] = ()  # per partition: the ratio at which each neighbour is reached
    farthest: float = 0.0  # a query farther than this from all centroids is unlike the sample
    widest: float = 0.0  # at this ratio, too few visits are saved to pay for any loss
    _known: dict[tuple[int, float], float] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, vectors: Floats, labels: NDArray[Any], seed: int) -> Self:
        groups = (vectors[labels == each] for each in range(labels.max() + 1))
        rng = np.random.default_rng(seed)
        return cls(np.stack([kmeans(group, _CENTROIDS, rng) for group in groups]))

    def calibrated(self, queries: Floats, homes: NDArray[Any]) -> Self:
        """`homes` (m, up to DEEPEST) are the partitions of the queries' true neighbours."""
        ratios, closest = self._ratios(queries)
        needs = np.take_along_axis(ratios, homes, axis=1)
        by_partition = tuple(needs[homes[:, 0] == each] for each in range(len(self.centroids)))
        widest = float(np.quantile(ratios, _MOST_VISITS))
        return replace(self, needs=by_partition, farthest=float(closest.max()), widest=widest)

    def ratio_for(self, k: int, loss: float) -> float:
        """The ratio that loses at most this share of the neighbours, in every partition."""
        if (k, loss) not in self._known:
            self._known[k, loss] = self._fitted_ratio(k, loss)
        return self._known[k, loss]

    def _fitted_ratio(self, k: int, loss: float) -> float:
        too_few = any(len(needs) * loss < _LEAST_MISSES / np.sqrt(k) for needs in self.needs)
        if not self.needs or too_few or k > self.needs[0].shape[1]:
            return np.inf
        needed = (np.quantile(needs[:, :k], 1 - loss, method="higher") for needs in self.needs)
        ratio = max(_LEAST_RATIO, *map(float, needed))
        return ratio if ratio < self.widest else np.inf

    def visits(self, queries: Floats, ratio: float) -> NDArray[np.bool_]:
        """(m, partitions)."""
        if ratio == np.inf:
            return np.ones((len(queries), len(self.centroids)), np.bool_)
        ratios, closest = self._ratios(queries)
        return (ratios <= ratio) | (closest > self.farthest)[:, None]

    def _ratios(self, queries: Floats) -> tuple[Floats, Floats]:
        """Each partition's squared distance over the closest one's, and that one's."""
        flat = self.centroids.reshape(-1, self.centroids.shape[2])
        flat, queries = flat - flat[0], queries - flat[0]  # a large offset would cancel badly
        squares = np.vecdot(flat, flat) - 2 * (queries @ flat.T)
        squares = squares.reshape(len(queries), *self.centroids.shape[:2]).min(axis=2)
        squares = np.maximum(squares + np.vecdot(queries, queries)[:, None], 1e-30)
        closest = squares.min(axis=1)
        return squares / closest[:, None], closest
