"""The one index behind both dialects. It speaks of labels and costs, and trusts its arguments."""

import os
import threading
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.calibration.sampling import Sample
from sid_index.core.changes import maintained, settled
from sid_index.core.explanation import Explanation
from sid_index.core.fitting import calibrated
from sid_index.core.planning import Mask, Plan, usual_effort
from sid_index.core.routes import Route, Watches
from sid_index.core.state import State
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats

Filter = Callable[[NDArray[np.int64]], Mask]  # says of each label whether it may be returned

_MOST_PLANS = 256
_AUDITED = 1000  # stored points that stand in for queries
_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
    """Searches read `state` once and need no lock. A change replaces it whole, or not at all."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._reset_threads()
        _cores.add(self)

    def _reset_threads(self) -> None:
        self.lock, self._watches = threading.RLock(), Watches()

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
        rows, costs, _, _ = self._route(state, k, recall, allowed).run(queries)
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

    def audit(self, queries: Floats | None, k: int, recall: float | None = None) -> Audit:
        """Without queries, stored points stand in, each hidden from its own search."""
        state = self.settled()
        target, spare = recall or state.settings.recall, queries is None
        k = _within(state, k, spare)
        if queries is None:
            rng = np.random.default_rng([state.settings.seed, 1])  # not calibration's sample
            sample = Sample.stored(state.vectors, state.live_rows, _AUDITED, rng)
            found = Plan(state, k, usual_effort(state, k, target)).run(
                sample.queries, sample.own_rows
            )
        else:
            sample, found = Sample.outside(queries), self._route(state, k, recall).run(queries)
        exact = Plan(state, k, None).run(sample.queries, sample.own_rows)
        partitions = state.partitions[exact.rows[:, 0]]
        return Audit.of(found.costs, exact.costs, partitions, state.settings.partitions, target)

    def explain(self, queries: Floats, k: int, recall: float | None = None) -> Explanation:
        state = self.settled()
        walked = self._route(state, _within(state, k), recall).run(queries)
        return Explanation.of(state, queries, walked)

    def _route(
        self, state: State, k: int, recall: float | None, allowed: Mask | None = None
    ) -> Plan | Route:
        route = state.plans.get((k, recall)) if allowed is None else None
        if route is None:
            route = self._watches.route(state, (k, recall or state.settings.recall), allowed)
            if len(state.plans) > _MOST_PLANS:
                state.plans.clear()
            if allowed is None:
                state.plans[k, recall] = route
        return route


def _within(state: State, k: int, spare: bool = False) -> int:
    if state.live_count <= spare:
        raise ValueError("The index holds no neighbours to measure. Add vectors first.")
    return min(k, state.live_count - spare)


def _after_fork() -> None:
    """A child lacks its parent's other threads, so a lock that one of them held stays shut."""
    for core in list(_cores):
        core._reset_threads()
        core.state.plans.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
