"""The one index behind both dialects. It speaks of labels and costs, and trusts its arguments."""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.calibration.sampling import Sample
from sid_index.calibration.table import Table
from sid_index.calibration.watch import Watch
from sid_index.index.changes import maintained, settled
from sid_index.index.explanation import Explanation
from sid_index.index.fitting import calibrated
from sid_index.index.planning import Mask, Plan, new_watch, traced, usual_effort
from sid_index.index.state import State
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.search.walk import Walked

Filter = Callable[[NDArray[np.int64]], Mask]  # says of each label whether it may be returned

_MOST_PLANS = 256
_AUDITED = 1000  # stored points that stand in for queries
_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


@dataclass
class _Watches:
    """What was learnt about the stream holds as long as the table does."""

    table: Table | None
    by_request: dict[tuple[int, float], Watch | None] = field(default_factory=dict)


class Core:
    """Searches read `state` once and need no lock. A change replaces it whole, or not at all."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._reset_threads()
        _cores.add(self)

    def _reset_threads(self) -> None:
        self._lock, self._watches = threading.RLock(), _Watches(None)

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
        rows, costs, _, _ = self._run(state, queries, k, recall, allowed)
        if state.labels_are_rows:
            return rows, costs
        if allowed is None and k <= state.live_count:
            return state.labels.take(rows), costs
        labels = np.full(rows.shape, -1)
        labels[rows >= 0] = state.labels[rows[rows >= 0]]
        return labels, costs

    def update(self, change: Callable[[State], State]) -> None:
        """Apply a change, made of the functions in `changes`, and then any upkeep that is due."""
        with self._lock:
            self.state = maintained(change(self.state))

    def settled(self) -> State:
        """The state, with every row measured and linked."""
        state = self.state
        if state.pending:
            with self._lock:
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
            sample, found = Sample.outside(queries), self._run(state, queries, k, target)
        exact = Plan(state, k, None).run(sample.queries, sample.own_rows)
        partitions = state.partitions[exact.rows[:, 0]]
        return Audit.of(found.costs, exact.costs, partitions, state.settings.partitions, target)

    def explain(self, queries: Floats, k: int, recall: float | None = None) -> Explanation:
        state = self.settled()
        return Explanation.of(state, queries, self._run(state, queries, _within(state, k), recall))

    def _run(
        self,
        state: State,
        queries: Floats,
        k: int,
        recall: float | None,
        allowed: Mask | None = None,
    ) -> Walked:
        request = k, recall or state.settings.recall
        watch = self._watch_for(state, request)
        plan = self._plan_for(state, request, watch, allowed)
        # If the watch has switched to scans, walks must still show when queries are usual again.
        if watch is not None and not plan.walks and watch.effort is not watch.usual_effort:
            plan = Plan(state, k, watch.usual_effort, allowed)
        walked = plan.run(queries)
        if watch is not None and plan.walks:
            watch.observe(queries, walked.notes, partial(traced, state))
            if watch.effort is not plan.effort:
                return self._plan_for(state, request, watch, allowed).run(queries)
        return walked

    def _watch_for(self, state: State, request: tuple[int, float]) -> Watch | None:
        watches = self._watches
        if watches.table is not state.table or len(watches.by_request) > _MOST_PLANS:
            watches = self._watches = _Watches(state.table)
        if request not in watches.by_request:
            watches.by_request[request] = (
                new_watch(state, *request) if state.settings.adapt else None
            )
        return watches.by_request[request]

    @staticmethod
    def _plan_for(
        state: State, request: tuple[int, float], watch: Watch | None, allowed: Mask | None
    ) -> Plan:
        plan = state.plans.get(request) if allowed is None else None
        if plan is None or (watch is not None and plan.effort is not watch.effort):
            effort = usual_effort(state, *request) if watch is None else watch.effort
            plan = Plan(state, request[0], effort, allowed)
            if len(state.plans) > _MOST_PLANS:
                state.plans.clear()
            if allowed is None:
                state.plans[request] = plan
        return plan


def _within(state: State, k: int, spare: bool = False) -> int:
    if state.live_count <= spare:
        raise ValueError("The index holds no neighbours to measure. Add vectors first.")
    return min(k, state.live_count - spare)


def _after_fork() -> None:
    """A child lacks its parent's other threads, so a lock that one of them held stays shut."""
    for core in list(_cores):
        core._reset_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
