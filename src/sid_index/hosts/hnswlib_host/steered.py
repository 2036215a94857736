"""Steering hnswlib by ef."""

import numpy as np

from sid_index.hosts.contents import Labels
from sid_index.hosts.steered_copy import CopiedHost
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats


class SteeredHnswlib(CopiedHost):
    def __len__(self) -> int:
        return int(self.index.get_current_count())

    @property
    def nbytes(self) -> int:
        settings = self._blueprint.settings
        return len(self) * (4 * self._blueprint.dim + 8 * settings.get("M", 0) + 12)

    def search(self, queries: Floats, k: int, effort: int) -> Found:
        """It searches at least k deep, so asking for more spares a setting that threads share."""
        if hasattr(self.index, "ef"):
            self.index.ef = 1
        try:
            wanted = min(max(k, effort), len(self))
            labels, distances = self.index.knn_query(queries, wanted, num_threads=1)
        except RuntimeError:  # a query was cut off from so many rows, which fails its whole batch
            if len(queries) == 1:
                return np.full((1, k), -1), np.full((1, k), np.inf, np.float32)
            rows, costs = zip(*(self.search(q[None], k, effort) for q in queries), strict=True)
            return np.vstack(rows), np.vstack(costs)
        offset = np.float32(self._blueprint.metric != "l2")  # it gives 1 - q·x
        return labels[:, :k].astype(np.int64), distances[:, :k] - offset

    def add(self, rows: Floats, numbers: Labels) -> None:
        index = self.index
        if len(self) + len(rows) > index.get_max_elements():
            index.resize_index(len(self) * 5 // 4 + len(rows))
        index.add_items(rows, numbers, num_threads=1)
