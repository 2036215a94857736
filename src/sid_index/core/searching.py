"""Searches on a state, under the live check: their plans, their audits and their counts."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.calibration.levels import Levels, Request
from sid_index.calibration.live import LiveCheck
from sid_index.calibration.sampling import Sample
from sid_index.calibration.shares import assign
from sid_index.core.explanation import Explanation
from sid_index.core.planning import Mask, Plan, usual_effort
from sid_index.core.state import Settings, State
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats
from sid_index.search.walk import Walked

_MOST_PLANS = 256
_AUDITED = 1000  # stored points that stand in for queries


@dataclass(frozen=True)
class Exact:
    """Exact search among the live rows of a state, or else among `rows`, for the live check."""

    state: State
    rows: bytes | None = None  # int32; as bytes, they are a copy, and equal filters compare equal

    @classmethod
    def among(cls, state: State, rows: NDArray[Any]) -> "Exact":
        return cls(state, rows.astype(np.int32, copy=False).tobytes())

    def __call__(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        state = self.state
        rows = state.live_rows if self.rows is None else np.frombuffer(self.rows, np.int32)
        found, costs = Scanner(state.vectors, rows, state.settings.metric != "l2").search(
            queries, k
        )
        # A pending row has no partition yet, and counts under the hardest.
        measured = (found[:, 0] >= 0) & (found[:, 0] < len(state.structural_id))
        values = np.full(len(queries), np.inf, np.float32)
        values[measured] = state.structural_id[found[measured, 0]]
        return costs, assign(values, state.cuts)


class Searcher:
    """One for each index. It outlives the states, and holds what the queries have taught."""

    def __init__(self, settings: Settings, levels: Levels | None = None) -> None:
        self.check = LiveCheck(settings.partitions, settings.adapt, levels)
        self.scans = 0  # queries that were answered by a scan

    def search(self, state: State, queries: Floats, k: int, recall: float | None) -> Walked:
        """Rows and costs among all live rows."""
        check = self.check
        levels, plan = state.plans.get((k, recall), _NO_PLAN)
        if levels is not check.levels:
            if len(state.plans) > _MOST_PLANS:
                state.plans.clear()
            levels, plan = state.plans[k, recall] = check.levels, self.plan(state, k, recall)
        stream = check.plain
        stream.seen += len(queries)
        if stream.seen < stream.due:
            walked = plan.run(queries)
        else:
            started, request = time.thread_time(), Request(k, recall or state.settings.recall)
            walked = plan.run(queries)
            check.submit(request, queries, walked.costs, None, lambda: Exact(state), started)
        self.scans += walked.gave_up
        return walked

    def plan(self, state: State, k: int, recall: float | None, allowed: Mask | None = None) -> Plan:
        """At the learnt effort. Its searches are neither counted nor checked."""
        request = Request(k, recall or state.settings.recall, allowed is not None)
        return Plan(
            state, k, usual_effort(state, k, self.check.levels.recalls(request)[0]), allowed
        )

    def stats(self) -> dict[str, Any]:
        return self.check.stats() | {"scans": self.scans}

    def audit(
        self,
        state: State,
        queries: Floats | None,
        k: int,
        recall: float | None = None,
        allowed: Mask | None = None,
    ) -> Audit:
        """On a settled state. Without queries, stored points stand in, hidden from themselves."""
        k = _within(state, allowed, k, spare=queries is None)
        if queries is None:
            rng = np.random.default_rng([state.settings.seed, 1])  # not calibration's sample
            sample = Sample.stored(state.vectors, state.live_rows, _AUDITED, rng)
            asked: tuple[Any, ...] = sample.queries, sample.own_rows
        else:
            asked = (queries,)
        found = self.plan(state, k, recall, allowed).run(*asked)
        exact = self.plan(state, k, 1.0, allowed).run(*asked)
        partitions, target = state.partitions[exact.rows[:, 0]], recall or state.settings.recall
        return Audit.of(found.costs, exact.costs, partitions, state.settings.partitions, target)

    def explain(
        self,
        state: State,
        queries: Floats,
        k: int,
        recall: float | None = None,
        allowed: Mask | None = None,
    ) -> Explanation:
        """On a settled state."""
        plan = self.plan(state, _within(state, allowed, k), recall, allowed)
        return Explanation.of(state, queries, plan.run(queries))


_NO_PLAN: tuple[Any, Any] = None, None


def _within(state: State, allowed: Mask | None, k: int, spare: bool = False) -> int:
    count = state.live_count if allowed is None else int(np.count_nonzero(allowed))
    if count <= spare:
        way_out = "Add vectors first." if allowed is None else "Use a filter that more rows pass."
        raise ValueError(f"The index holds no neighbours to measure. {way_out}")
    return min(k, count - spare)
