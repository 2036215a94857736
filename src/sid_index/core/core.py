"""The one index behind both dialects. It speaks of labels and costs, and trusts its arguments."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.levels import Levels
from sid_index.core.keeper import Keeper
from sid_index.core.searching import Searcher
from sid_index.core.state import State
from sid_index.search.scan import Found
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats

Filter = Callable[[NDArray[np.int64]], Mask]  # says of each label whether it may be returned


class Core(Keeper):
    def __init__(self, state: State, levels: Levels | None = None) -> None:
        super().__init__(state)
        self.searcher = Searcher(state.settings, levels)

    def search(
        self, queries: Floats, k: int, recall: float | None = None, admits: Filter | None = None
    ) -> Found:
        """Labels and costs (m, k), padded with -1 and inf. A cost is squared L2, or else -q·x.

        Queries are contiguous float32; values that are not finite are refused here.
        """
        if admits is None:
            return self.searcher.find(self.state, queries, k, recall)
        state = self.state
        allowed = np.zeros(len(state.labels), np.bool_)
        rows = slice(None) if state.live is None else state.live_rows
        allowed[rows] = admits(state.labels[rows])
        rows, costs, _, _ = self.searcher.plan(state, k, recall, allowed).run(queries)
        labels = np.full(rows.shape, -1)
        labels[rows >= 0] = state.labels[rows[rows >= 0]]
        return labels, costs

    def calibrate(self, queries: Floats) -> None:
        self.searcher.calibrate(self.settled(), queries)

    def _on_new_table(self) -> None:
        self.searcher.refitted(self.state)
