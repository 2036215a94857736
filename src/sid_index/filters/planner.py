"""Filtered search: score the rows that pass, rank them by their codes, or walk among them.

The choice rests only on the index, on which rows pass, and on whether the filter is a Python
function. So an answer is the same alone, in a batch, after a load, and whatever is remembered.
"""

import math
import time
from collections.abc import Callable

import numpy as np

from sid_index.calibration import costs
from sid_index.calibration.levels import Request
from sid_index.checks import check_finite
from sid_index.core.planning import EXACT, SCANNED, Plan, live_scope
from sid_index.core.searching import Exact, Searcher
from sid_index.core.state import State
from sid_index.filters.filtering import Selection, allowed_rows
from sid_index.kernels.threads import for_chunks
from sid_index.search.conditions import EVERYTHING, Condition, InRows, Mask, all_of
from sid_index.search.row_tests import RowList
from sid_index.search.scan import Found, Scanner
from sid_index.search.subset_scan import scan_rows, subset_scan
from sid_index.search.vectors import Floats
from sid_index.search.walk import NO_EXTRAS, NOTES, REASON, Walked, walk

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_MOST_PLANS = 256
_WORTH_A_WALK = 1.5  # times the cost of an unfiltered one, for what those that give up will waste
_CALLS_PER_RESULT = 10  # of a Python filter that passes every row
_WORTH_A_SCANNER = 50_000  # nanoseconds of scoring
_CHUNK_COST = 1_000_000  # nanoseconds of work that a thread takes at a time


def filtered(
    searcher: Searcher, state: State, queries: Floats, k: int, recall: float | None, only: Selection
) -> Found:
    """Labels and costs (m, k) among the live rows that pass, under the live check."""
    check, plan = searcher.check, state.plans.get((k, recall, FilteredPlan))
    if plan is None or plan.levels is not check.levels:
        if len(state.plans) > _MOST_PLANS:
            state.plans.clear()
        plan = state.plans[k, recall, FilteredPlan] = FilteredPlan(searcher, state, k, recall)
    stream, tests = check.filtered, only.tests(state)
    if len(queries) == 1 and stream.seen + 1 < stream.due and queries.flags.writeable:
        rows, least = plan.find(state, tests, queries)
        stream.seen += 1
    else:
        rows, least, _, _ = plan.run_checked(state, tests, queries)
    if rows.size and rows.item(-1) >= 0:  # all queries run short together
        return state.labels.take(rows), least
    labels = np.full(rows.shape, -1)
    labels[rows >= 0] = state.labels[rows[rows >= 0]]
    return labels, least


def inspection(
    searcher: Searcher, state: State, recall: float | None, only: Selection | None
) -> tuple[Mask | None, Callable[[Floats, int], Walked] | None]:
    """The last two arguments of a searcher's `audit` and `explain`."""
    if only is None:
        return None, None

    def search(queries: Floats, k: int) -> Walked:
        return FilteredPlan(searcher, state, k, recall).run(state, only.tests(state), queries)

    return allowed_rows(state, only), search


class FilteredPlan:
    """For one state, k and recall, under any filter. The state keeps it, so it keeps no state.

    A filter is a list of conditions, of which only the last may be costly.
    """

    def __init__(self, searcher: Searcher, state: State, k: int, recall: float | None) -> None:
        self.levels = searcher.check.levels
        self.request = Request(k, recall or state.settings.recall, True)
        self._searcher, self._k = searcher, k
        wanted = max(self.levels.recalls(self.request))
        graph = self._graph = state.graph if wanted < 1 else None
        by_product = state.settings.metric != "l2"
        self._scan = subset_scan(state.vectors, by_product, state.live, k, graph, wanted)
        self._live = 0 if state.live is None else state.live.ctypes.data
        self._most_scored, self._least_walked = 0, math.inf
        if graph is not None:
            walks = self._walks(state)
            self._rule, self._scope = walks.rule, live_scope(state, labelled=False)
            self._most_scored = int(
                costs.code_scan_cost(graph, 0, k) / costs.gather_cost(state.vectors, 1)
            )
            self._least_walked = _WORTH_A_WALK * costs.walk_cost(graph, walks.work)

    def find(self, state: State, tests: list[Condition], query: Floats) -> Found:
        """What `run` finds for a lone query, with less ado."""
        if self._graph is None:
            self._searcher.scans += 1
            return self._search_exactly(state, all_of(tests), query)
        listed, late = _split(tests)
        best, least = np.empty((1, self._k), _INT64), np.empty((1, self._k), _FLOAT32)
        if affordable := self._affordable(state, listed, late):
            condition = all_of(tests)
            structs = self._rule.address, self._scope.address, NO_EXTRAS.address  # type: ignore[union-attr]
            gave_up = walk(*structs, affordable, condition.program, query, best, least)
            condition.raise_failure()
            if not gave_up:
                return best, least
        self._searcher.scans += 1
        rows, most_scored = listed.rows(len(state.labels)), self._most_scored * (not late.is_costly)
        if not scan_rows(self._scan.address, most_scored, rows, late.program, query, best, least):
            check_finite(query, "the queries")
        late.raise_failure()
        return best, least

    def run_checked(self, state: State, tests: list[Condition], queries: Floats) -> Walked:
        def resolve() -> Exact:
            return Exact.among(state, _live_rows(state, all_of(tests)))

        started, check = time.thread_time(), self._searcher.check
        walked = self.run(state, tests, queries)
        check.filtered.seen += len(queries)
        self._searcher.scans += walked.gave_up
        if check.filtered.seen >= check.filtered.due:
            unusual = self._walks(state).unusual(walked)
            check.submit(self.request, queries, walked.costs, unusual, resolve, started)
        return walked

    def run(self, state: State, tests: list[Condition], queries: Floats) -> Walked:
        queries = queries if queries.flags.writeable else queries.copy()  # spares a compilation
        if self._graph is None:
            return _as_scanned(self._search_exactly(state, all_of(tests), queries))
        count, (listed, late) = len(state.labels), _split(tests)
        affordable, most_scored = self._affordable(state, listed, late), self._most_scored
        if late.is_costly:
            most_scored, calls = 0, len(queries) * self._k * _CALLS_PER_RESULT
            if len(queries) > 1 and calls >= count * late.share(count):  # so ask about all at once
                listed, late = InRows(np.sort(all_of(tests).rows(count))), EVERYTHING
                tests = [listed]

        def scan(queries: Floats) -> Found:
            return self._scan_rows(listed.rows(count), most_scored, late, queries)

        if not affordable:
            return _as_scanned(scan(queries))
        condition = all_of(tests)
        walked = self._walks(state).run_among(queries, condition.program, affordable, scan)
        condition.raise_failure()
        return walked

    def _walks(self, state: State) -> Plan:
        return self._searcher.plan(state, self._k, self.request.recall, conditional=True)

    def _affordable(self, state: State, listed: Condition, late: Condition) -> int:
        """The estimates that cost a walk as much as a scan costs; 0 if none should be tried."""
        assert self._graph is not None
        count = len(state.labels)
        cost = costs.code_scan_cost(self._graph, count * listed.share(count, self._live), self._k)
        return (
            0 if cost < self._least_walked else int(costs.affordable_estimates(self._graph, cost))
        )

    def _scan_rows(
        self, rows: RowList, most_scored: int, late: Condition, queries: Floats
    ) -> Found:
        shape = len(queries), self._k
        best, least = np.empty(shape, _INT64), np.empty(shape, _FLOAT32)
        among = self._scan.address, most_scored, rows, late.program

        def work(start: int, stop: int) -> None:
            if not scan_rows(*among, queries[start:stop], best[start:stop], least[start:stop]):
                check_finite(queries, "the queries")

        cost = 1 if self._graph is None else costs.code_scan_cost(self._graph, len(rows), self._k)
        for_chunks(work, len(queries), max(math.ceil(_CHUNK_COST / cost), 16))
        late.raise_failure()
        return best, least

    def _search_exactly(self, state: State, condition: Condition, queries: Floats) -> Found:
        if len(queries) == 1 and (found := _sifted(state, condition, queries, self._k)):
            return found
        rows, by_product = _live_rows(state, condition), state.settings.metric != "l2"
        cost = len(queries) * costs.gather_cost(state.vectors, len(rows))
        if len(queries) == 1 or cost < _WORTH_A_SCANNER:
            return self._scan_rows(rows, 0, EVERYTHING, queries)
        check_finite(queries, "the queries")
        return Scanner(state.vectors, rows, by_product).search(queries, self._k)


def _split(tests: list[Condition]) -> tuple[Condition, Condition]:
    """What picks the rows to scan, and what is tested only on the nearest of them."""
    if tests[-1].is_costly:
        return all_of(tests[:-1]), tests[-1]
    return all_of(tests), EVERYTHING


def _sifted(state: State, condition: Condition, query: Floats, k: int) -> Found | None:
    """Exact rows and costs from an unfiltered scan, if so many rows pass that this is quicker."""
    count = len(state.labels)
    share = condition.share(count)
    depth = math.ceil((k + 3 * math.sqrt(k)) / max(share, 1e-9))
    picking = costs.gather_cost(state.vectors, share * count)
    picking += condition.is_costly * count * costs.PYTHON_CALL
    sifting = costs.scan_cost(count, state.vectors.dim, depth) + costs.NUMPY_STEPS
    if depth > state.live_count or picking < sifting:
        return None
    rows, least, *_ = Plan(state, depth, EXACT).run(query)
    first = np.flatnonzero(condition.admits(rows[0]))[:k]
    return (rows.take(first, 1), least.take(first, 1)) if len(first) == k else None


def _live_rows(state: State, condition: Condition) -> RowList:
    rows = condition.rows(len(state.labels))
    return rows if state.live is None else rows[state.live[rows]]


def _as_scanned(found: Found) -> Walked:
    notes = np.zeros((len(found[0]), NOTES), np.float32)
    notes[:, REASON] = SCANNED
    return Walked(*found, notes, len(notes))
