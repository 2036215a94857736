"""Filtered search: score the rows that pass, rank them by their codes, or walk among them.

The choice rests only on the index, on which rows pass, and on whether the filter is a Python
function. So an answer is the same alone, in a batch, after a load, and whatever is remembered.
"""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sid_index.calibration import costs
from sid_index.calibration.levels import Request
from sid_index.calibration.traffic import LOOK_EVERY
from sid_index.checks import check_finite
from sid_index.core.planning import SCANNED, live_scope, unusual_in
from sid_index.core.searching import Exact, Searcher
from sid_index.core.state import State
from sid_index.filters.exact import live_rows, search_exactly
from sid_index.filters.filtering import Selection, allowed_rows
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.search.conditions import EVERYTHING, AllOf, Condition, InRows, Mask, all_of
from sid_index.search.row_tests import ALL_LIVE
from sid_index.search.scan import Found
from sid_index.search.subset_scan import scan_rows, scan_rule
from sid_index.search.vectors import Floats
from sid_index.search.walk import NOTES, ONE_CALL, REASON, Walked, walk

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_MOST_PLANS = 512
_WORTH_A_WALK = 1.5  # times the cost of an unfiltered one, for what those that give up will waste
_CALLS_PER_RESULT = 10  # of a Python filter that passes every row
_MOST_AT_ONCE = 256  # queries that share one copy of the codes


def filtered(
    searcher: Searcher, state: State, queries: Floats, k: int, recall: float | None, only: Selection
) -> Found:
    """Labels and costs (m, k) among the live rows that pass, under the live check."""
    plan, tests = _plan_for(searcher, state, k, recall), only.tests(state)
    stream = searcher.check.filtered
    is_plain = len(queries) == 1 and stream.seen + 1 < stream.due and queries.flags.writeable
    if is_plain and (found := plan.find(searcher, state, tests, queries)):
        rows, least = found
        stream.seen += 1
    else:
        rows, least, _, _ = _checked(plan, searcher, state, tests, queries)
    if rows.size and rows.item(-1) >= 0:  # all queries run short together
        return state.labels.take(rows), least
    return np.where(rows < 0, -1, state.labels.take(rows) if len(state.labels) else -1), least


def inspection(
    searcher: Searcher, state: State, recall: float | None, only: Selection | None
) -> tuple[Mask | None, Callable[[Floats, int], Walked] | None]:
    """The last two arguments of a searcher's `audit` and `explain`."""
    if only is None:
        return None, None

    def search(queries: Floats, k: int) -> Walked:
        plan = _plan_for(searcher, state, k, recall)
        return plan.run(searcher, state, only.tests(state), queries)

    return allowed_rows(state, only), search


def _plan_for(searcher: Searcher, state: State, k: int, recall: float | None) -> "_Plan":
    """A plan lasts as long as the table, so a write costs no planning."""
    kept = state.plans if state.table is None or state.live_count <= k else state.table.rules
    plan: _Plan | None = kept.get((k, recall, _Plan))
    if plan is None or plan.levels is not searcher.check.levels:
        if len(kept) > _MOST_PLANS:
            kept.clear()
        plan = kept[k, recall, _Plan] = _Plan(searcher, state, k, recall)
    return plan


def _checked(
    plan: "_Plan", searcher: Searcher, state: State, tests: list[Condition], queries: Floats
) -> Walked:
    def resolve() -> Exact:
        return Exact.among(state, live_rows(state, all_of(tests)))

    def run() -> Walked:
        present = _plan_for(searcher, state, request.k, request.recall)
        return present.run(searcher, state, tests, queries)

    started, check, request = time.thread_time(), searcher.check, plan.request
    queries = queries if queries.flags.writeable else queries.copy()  # spares a compilation
    is_watched = plan.may_walk(state, tests)
    walked = searcher.watch_filtered(state, request.k, queries, run) if is_watched else run()
    check.filtered.seen += len(queries)
    searcher.scans += walked.gave_up
    if check.filtered.seen >= check.filtered.due:
        unusual = unusual_in(state, walked)
        check.submit(request, queries, walked.costs, unusual, resolve, started)
    return walked


class _Plan:
    """For one k and recall, under any filter: some conditions, of which the last may be costly.

    It keeps no state, since that would hold on to the slots of removed rows.
    """

    def __init__(self, searcher: Searcher, state: State, k: int, recall: float | None) -> None:
        self.levels, self._k = searcher.check.levels, k
        self.request = Request(k, recall or state.settings.recall, True)
        wanted = max(self.levels.recalls(self.request))
        self._is_exact = state.graph is None or wanted >= 1
        if state.graph is None or self._is_exact:
            return
        walks = searcher.plan(state, k, recall, conditional=True)
        self._stop_rule: Any = walks.rule
        self._scan_rule = scan_rule(k, state.settings.by_product, wanted)
        self._fixed_cost = costs.code_scan_cost(state.graph, 0, k)
        self._row_cost = costs.code_scan_cost(state.graph, 1, k) - self._fixed_cost
        self._most_scored = int(self._fixed_cost / costs.gather_cost(state.vectors, 1))
        trusting = searcher.plan(state, k, recall, conditional=True, trusted=True)
        self._least_walked, self._least_judged = (
            _WORTH_A_WALK * costs.walk_cost(state.graph, each.work) for each in (walks, trusting)
        )

    def find(
        self, searcher: Searcher, state: State, tests: list[Condition], query: Floats
    ) -> Found | None:
        """What `run` finds for a lone query, with less ado. None if the query must be judged."""
        if self._is_exact:
            searcher.scans += 1
            return search_exactly(state, all_of(tests), query, self._k)
        listed, late = _split(tests)
        best, least = np.empty((1, self._k), _INT64), np.empty((1, self._k), _FLOAT32)
        cost = self._scan_cost(state, listed)
        if cost >= self._least_judged and searcher.on_probation:
            return None
        if affordable := self._affordable(state, cost):
            condition, scope = all_of(tests) if late.is_costly else listed, live_scope(state, False)
            structs = self._stop_rule.address, scope.address, searcher.extras.address
            gave_up = walk(*structs, affordable, condition.program, query, best, least)
            condition.raise_failure()
            if searcher.check.filtered.seen % LOOK_EVERY == 0:
                searcher.look()
            if not gave_up:
                return best, least
        searcher.scans += 1
        if not scan_rows(*self._among(state, listed, late, late.is_costly), query, best, least):
            check_finite(query, "the queries")
        late.raise_failure()
        return best, least

    def run(
        self, searcher: Searcher, state: State, tests: list[Condition], queries: Floats
    ) -> Walked:
        queries = queries if queries.flags.writeable else queries.copy()  # spares a compilation
        if self._is_exact:
            return _as_scanned(search_exactly(state, all_of(tests), queries, self._k))
        count, condition, (listed, late) = len(state.labels), all_of(tests), _split(tests)
        affordable = self._affordable(state, self._scan_cost(state, listed))
        is_costly = late.is_costly
        calls = len(queries) * self._k * _CALLS_PER_RESULT
        if is_costly and len(queries) > 1 and calls >= count * late.share(count):
            condition = listed = InRows(np.sort(condition.rows(count)))  # one call for each row
            late = EVERYTHING

        def scan(queries: Floats) -> Found:
            among, shape = self._among(state, listed, late, is_costly), (len(queries), self._k)
            best, least = np.empty(shape, _INT64), np.empty(shape, _FLOAT32)

            def work(start: int, stop: int) -> None:
                if not scan_rows(*among, queries[start:stop], best[start:stop], least[start:stop]):
                    check_finite(queries, "the queries")

            share = math.ceil(len(queries) / thread_count())
            for_chunks(work, len(queries), min(max(share, ONE_CALL), _MOST_AT_ONCE))
            return best, least

        if affordable:
            walks = searcher.plan(state, self._k, self.request.recall, conditional=True)
            walked = walks.run_among(queries, condition.program, affordable, scan)
        else:
            walked = _as_scanned(scan(queries))
        condition.raise_failure()
        return walked

    def may_walk(self, state: State, tests: list[Condition]) -> bool:
        """If the traffic is trusted. Scans are not worth a probation."""
        return not self._is_exact and self._scan_cost(state, _split(tests)[0]) >= self._least_judged

    def _scan_cost(self, state: State, listed: Condition) -> float:
        count = len(state.labels)
        per_row = self._row_cost * listed.share(count, state.live)
        if isinstance(listed, AllOf) and listed.parts:  # the rows of one part are all tested
            per_row += costs.ROW_TEST * min(part.share(count, state.live) for part in listed.parts)
        return self._fixed_cost + per_row * count

    def _affordable(self, state: State, scan_cost: float) -> int:
        """The estimates that cost a walk as much as that scan; 0 if none should be tried."""
        if state.graph is None or scan_cost < self._least_walked:
            return 0
        return int(costs.affordable_estimates(state.graph, scan_cost))

    def _among(
        self, state: State, listed: Condition, late: Condition, is_costly: bool
    ) -> tuple[Any, ...]:
        """The first arguments of `scan_rows`. Nobody knows how many rows a function passes."""
        assert state.graph is not None
        return (
            self._scan_rule.address,
            state.vectors.struct.address,
            state.graph.struct.address,
            ALL_LIVE if state.live is None else state.live,
            0 if is_costly else self._most_scored,
            listed.rows(len(state.labels)),
            late.program,
        )


def _split(tests: list[Condition]) -> tuple[Condition, Condition]:
    """What picks the rows to scan, and what is tested only on the nearest of them."""
    if tests[-1].is_costly:
        return all_of(tests[:-1]), tests[-1]
    return all_of(tests), EVERYTHING


def _as_scanned(found: Found) -> Walked:
    notes = np.zeros((len(found[0]), NOTES), np.float32)
    notes[:, REASON] = SCANNED
    return Walked(*found, notes, len(notes))
