"""The one index behind both dialects. It speaks of labels and costs, and trusts its arguments."""

import os
import threading
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.levels import Levels
from sid_index.core.changes import maintained, settled
from sid_index.core.fitting import calibrated
from sid_index.core.planning import Mask
from sid_index.core.searching import Searcher
from sid_index.core.state import State
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats

Filter = Callable[[NDArray[np.int64]], Mask]  # says of each label whether it may be returned
_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
    """Searches read `state` once and need no lock. A change replaces it whole, or not at all."""

    def __init__(self, state: State, levels: Levels | None = None) -> None:
        self.state, self.searcher = state, Searcher(state.settings, levels)
        self._reset_threads()
        _cores.add(self)

    def _reset_threads(self) -> None:
        self.lock = threading.RLock()

    def search(
        self, queries: Floats, k: int, recall: float | None = None, admits: Filter | None = None
    ) -> Found:
        """Labels and costs (m, k), padded with -1 and inf. A cost is squared L2, or else -q·x.

        Queries are contiguous float32; values that are not finite are refused here.
        """
        state, allowed = self.state, None
        if admits is not None:
            allowed = np.zeros(len(state.labels), np.bool_)
            rows = slice(None) if state.live is None else state.live_rows
            allowed[rows] = admits(state.labels[rows])
            rows, costs, _, _ = self.searcher.plan(state, k, recall, allowed).run(queries)
        else:
            rows, costs, _, _ = self.searcher.search(state, queries, k, recall)
        if state.labels_are_rows:
            return rows, costs
        if allowed is None and k <= state.live_count:
            return state.labels.take(rows), costs
        labels = np.full(rows.shape, -1)
        labels[rows >= 0] = state.labels[rows[rows >= 0]]
        return labels, costs

    def update(self, change: Callable[[State], State]) -> None:
        """Apply a change, made of the functions in `changes`, and then any upkeep that is due."""
        with self.lock:
            self.state = maintained(change(self.state))

    def settled(self) -> State:
        """The state, with every row measured and linked."""
        state = self.state
        if state.pending:
            with self.lock:
                state = self.state = settled(self.state)
        return state

    def calibrate(self, queries: Floats) -> None:
        self.update(lambda state: calibrated(settled(state), queries.copy()))


def _after_fork() -> None:
    """A child lacks its parent's other threads, so a lock that one of them held stays shut."""
    for core in list(_cores):
        core._reset_threads()
        core.state.plans.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
