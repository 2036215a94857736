"""An augmented index with FAISS's methods and conventions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.index.base import Index
from sid_index.search.vectors import Floats

_FARTHEST = np.finfo(np.float32).max


class FaissIndex(Index):
    def search(
        self, x: Any, k: int, *, recall: float | None = None
    ) -> tuple[Floats, NDArray[np.int64]]:
        """Distances and ids (n, k): squared L2 rising, or inner products falling."""
        labels, costs = self._search(x, k, recall)
        np.minimum(costs, _FARTHEST, out=costs)
        return costs if self.metric == "l2" else np.negative(costs, out=costs), labels
