"""Answering queries on one state: by a walk if the table vouches for it and it pays, or a scan."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import affordable_estimates, scan_cost, walk_cost
from sid_index.checks import check_finite
from sid_index.core.state import State
from sid_index.kernels.structs import Struct
from sid_index.search.panels import are_finite
from sid_index.search.row_tests import Program
from sid_index.search.scan import Found
from sid_index.search.scope import Mask, scope_of
from sid_index.search.stopping import GAVE_UP, stop_rule
from sid_index.search.vectors import Floats
from sid_index.search.walk import (
    NO_CONDITION,
    NO_COSTS,
    NO_ROWS,
    NOTES,
    RADIUS_RATIO,
    REASON,
    Walked,
    run_walks,
)

SCANNED = GAVE_UP + 1  # one more reason in a query's notes
EXACT = 1.0, 1.0

_SCAN_NOTES = np.where(np.arange(NOTES) == REASON, SCANNED, 0).astype(np.float32)[None]
_MOST_RULES = 512
_FRESH_SCAN, _RARE_SCAN = 4, 8  # how much more a scan without lasting codes costs: many, or one


class Plan:
    """How to find k neighbours among the `allowed` rows, which are by default the live ones.

    `recalls` are asked of the table: for usual queries, and for unusual ones. The effort is the
    careful one unless the queries are `trusted`. With `conditional`, each run may bring a filter
    of its own. With `often`, scans may keep codes.
    """

    def __init__(
        self,
        state: State,
        k: int,
        recalls: tuple[float, float],
        allowed: Mask | None = None,
        *,
        trusted: bool = False,
        conditional: bool = False,
        often: bool = False,
    ) -> None:
        self.state, self._k, self._allowed, self._often = state, k, allowed, often
        count = state.live_count if allowed is None else int(np.count_nonzero(allowed))
        filtered = conditional or allowed is not None or state.live is not None
        self.rule, self.work = (
            _rule_for(state, k, recalls, trusted, filtered) if count > k else _NO_RULE
        )
        self.walks, self.affordable = False, 0  # the estimates after which a walk gives up
        if state.graph is not None and self.rule is not None:
            scan = scan_cost(count, state.vectors.dim, k) * (1 if allowed is None else _FRESH_SCAN)
            saving = scan / walk_cost(state.graph, self.work)
            # Where scans are rare, each must make its codes first.
            scan *= min(max(saving / 2, 1), _RARE_SCAN)
            self.walks, self.affordable = saving > 1, int(affordable_estimates(state.graph, scan))

    def run(
        self, queries: Floats, own_rows: NDArray[np.int32] = NO_ROWS, ceilings: Floats = NO_COSTS
    ) -> Walked:
        """As `run_walks`, but a scan answers for the walks that give up.

        A stored query is hidden from its own search, together with its copies.
        """
        if len(own_rows):
            own_rows = np.where(own_rows < 0, own_rows, self.state.representatives[own_rows])
        if not self.walks:
            if not are_finite(queries):
                check_finite(queries, "the queries")
            notes = _SCAN_NOTES.repeat(len(queries), 0)
            return Walked(*self._scan(queries, own_rows), notes, len(queries))
        assert self.rule is not None
        asked = queries, own_rows, ceilings, NO_CONDITION, self.affordable
        return _finished(
            run_walks(self.rule, self._scope, *asked),
            queries,
            lambda again: self._scan(
                queries[again], own_rows[again] if len(own_rows) else own_rows
            ),
        )

    def run_among(
        self, queries: Floats, condition: Program, affordable: int, scan: Callable[[Floats], Found]
    ) -> Walked:
        """For a conditional plan with a rule. `scan` costs as much as `affordable` estimates."""
        assert self.rule is not None
        walked = run_walks(
            self.rule, self._scope, queries, NO_ROWS, NO_COSTS, condition, affordable
        )
        return _finished(walked, queries, lambda again: scan(queries[again]))

    @cached_property
    def _scope(self) -> Struct:
        state, allowed, eligible = self.state, self._allowed, None
        if allowed is None:
            return live_scope(state, labelled=False)
        assert state.graph is not None
        if state.graph.duplicates is not None:
            eligible = np.zeros(len(allowed), np.bool_)
            eligible[state.representatives[allowed[: len(state.representatives)]]] = True
        return scope_of(state.graph, allowed, eligible, state.vectors)

    def _scan(self, queries: Floats, own_rows: NDArray[np.int32]) -> Found:
        scanner = self.state.scanner_of(self._allowed, often=self._often or not self.walks)
        if len(own_rows) == 0:
            return scanner.search(queries, self._k)
        k, groups = self._k, np.append(self.state.representatives, np.int32(-2))
        rows, costs = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf, np.float32)
        short, depth = np.arange(len(queries)), k + 1
        while len(short):  # deeper, until k rows lie outside the query's own group
            found = scanner.search(queries[short], depth)
            own = groups[found[0].clip(max=len(groups) - 1)] == own_rows[short, None]
            first = np.argsort(own, axis=1, kind="stable")[:, :k]
            rows[short], costs[short] = (np.take_along_axis(each, first, 1) for each in found)
            short, depth = short[own.sum(axis=1) > depth - k], 4 * depth
        return rows, costs


def unusual_in(state: State, walked: Walked) -> Mask:
    """Which queries lie further from the data than stored points do."""
    if state.table is None:
        return np.zeros(len(walked.notes), np.bool_)
    is_far = state.table.is_unusual(walked.notes[:, RADIUS_RATIO])
    return is_far & (walked.notes[:, REASON] < SCANNED)


def live_scope(state: State, labelled: bool) -> Struct:
    """The live rows of a state with a graph. If `labelled`, walks answer with labels."""
    scope = state.plans.get(labelled)
    if scope is None:
        assert state.graph is not None
        labels = state.labels if labelled else None
        scope = scope_of(state.graph, state.live, state.eligible, state.vectors, labels)
        state.plans[labelled] = scope
    return scope


_NO_RULE: tuple[Struct | None, float] = None, np.inf


def _rule_for(
    state: State, k: int, recalls: tuple[float, float], trusted: bool, filtered: bool
) -> tuple[Struct | None, float]:
    """And the estimates of a typical walk without a filter. Both last as long as the table."""
    if (table := state.table) is None:
        return _NO_RULE
    asked = k, table.after_wear(recalls, state.wear), trusted, filtered
    if (known := table.rules.get(asked)) is None:
        if len(table.rules) > _MOST_RULES:
            table.rules.clear()
        effort = table.effort(*asked)
        known = _NO_RULE if effort is None else (stop_rule(k, effort), effort.typical_work)
        table.rules[asked] = known
    return known


def _finished(walked: Walked, queries: Floats, scan: Callable[[Mask], Found]) -> Walked:
    if walked.gave_up:
        check_finite(queries, "the queries")
        again = walked.notes[:, REASON] == GAVE_UP
        walked.rows[again], walked.costs[again] = scan(again)
    return walked
