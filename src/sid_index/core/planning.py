"""Answering queries on one state: by a walk where the table allows it and it pays, or by a scan."""

import weakref
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.calibration.sampling import without_own
from sid_index.checks import check_finite
from sid_index.core.state import State
from sid_index.search.panels import are_finite
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.search.walk import GAVE_UP, NO_COSTS, NO_ROWS, NOTES, REASON, Effort, Walk, Walked

SCANNED = GAVE_UP + 1  # one more reason in a query's notes
_SCAN_NOTES = np.where(np.arange(NOTES) == REASON, SCANNED, 0).astype(np.float32)[None]

Mask = NDArray[np.bool_]


class Plan:
    """How to find k neighbours among the `allowed` rows, which are by default the live ones."""

    def __init__(
        self, state: State, k: int, effort: Effort | None, allowed: Mask | None = None
    ) -> None:
        # The state holds its plans, so a strong reference would keep old states' memory alive.
        self._state, self._k, self._allowed = weakref.ref(state), k, allowed
        count = state.live_count if allowed is None else int(np.count_nonzero(allowed))
        self._walk = self._walk_with(state, effort, count) if effort and count > k else None
        self.walks = self._walk is not None

    def at(self, effort: Effort | None) -> "Plan":
        return Plan(cast(State, self._state()), self._k, effort, self._allowed)

    def _walk_with(self, state: State, effort: Effort, count: int) -> Walk | None:
        assert state.graph is not None
        # To pass k allowed rows, a walk must pass that many more of the others.
        effort = replace(effort, work=effort.work * (len(state.labels) / count) ** 0.8)
        scan = scan_cost(count, state.vectors.dim, self._k)
        if walk_cost(state.graph, effort.work) > (scan if self._allowed is None else 4 * scan):
            return None
        allowed, eligible = state.live if self._allowed is None else self._allowed, None
        if allowed is not None and state.graph.duplicates is not None:
            eligible = np.zeros(len(allowed), np.bool_)
            eligible[state.representatives[allowed[: len(state.representatives)]]] = True
        return Walk(replace(state.graph, vectors=state.vectors), self._k, effort, allowed, eligible)

    def run(
        self, queries: Floats, own_rows: NDArray[np.int32] = NO_ROWS, ceilings: Floats = NO_COSTS
    ) -> Walked:
        """As `Walk.run`, but every query gets its answer."""
        if self._walk is None:
            if not are_finite(queries):
                check_finite(queries, "the queries")
            notes = _SCAN_NOTES.repeat(len(queries), 0)
            return Walked(*self._scan(queries, own_rows), notes, len(queries))
        walked = self._walk.run(queries, own_rows, ceilings)
        if walked.gave_up:
            check_finite(queries, "the queries")
            again = walked.notes[:, REASON] == GAVE_UP
            own_rows = own_rows[again] if len(own_rows) else own_rows
            walked.rows[again], walked.costs[again] = self._scan(queries[again], own_rows)
        return walked

    def _scan(self, queries: Floats, own_rows: NDArray[np.int32]) -> Found:
        scanner = cast(State, self._state()).scanner_of(self._allowed, often=not self.walks)
        if len(own_rows):
            return without_own(scanner.search(queries, self._k + 1), own_rows)
        return scanner.search(queries, self._k)


def usual_effort(state: State, k: int, recall: float) -> Effort | None:
    return None if state.table is None else state.table.effort(k, recall)
