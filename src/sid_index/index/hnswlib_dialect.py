"""An augmented index with hnswlib's methods and conventions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.index.base import Index
from sid_index.search.vectors import Floats


class HnswlibIndex(Index):
    def knn_query(
        self, data: Any, k: int = 1, *, recall: float | None = None
    ) -> tuple[NDArray[np.uint64], Floats]:
        """Labels and distances (n, k): squared L2, or one minus the inner product."""
        labels, costs = self._search(data, k, recall)
        return labels.view(np.uint64), costs if self.metric == "l2" else 1 + costs
