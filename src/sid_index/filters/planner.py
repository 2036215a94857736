"""Filtered search: score the rows that pass, rank them by their codes, or walk among them.

The choice rests only on the index, on which rows pass, and on whether the filter is a Python
function. So an answer is the same alone, in a batch, after a load, and whatever is remembered.
"""

import time

from sid_index.calibration import costs
from sid_index.calibration.levels import Levels, Request
from sid_index.core.searching import Exact, Searcher
from sid_index.core.state import State
from sid_index.filters.filtering import Selection
from sid_index.filters.scanning import rank_rows, score_rows, search_exactly
from sid_index.search.conditions import EVERYTHING, Condition, all_of
from sid_index.search.scan import Found
from sid_index.search.subset_scan import code_scan
from sid_index.search.vectors import Floats

_MOST_PLANS = 256
_WORTH_A_WALK = 2  # times the cost of an unfiltered walk: one that gives up wastes about that
_CALLS_PER_QUERY = 100  # of a Python filter, at the least


class FilteredPlan:
    """For one state, k and recall, under any filter."""

    def __init__(self, searcher: Searcher, state: State, k: int, recall: float | None) -> None:
        self.levels: Levels = searcher.check.levels
        self.request = Request(k, recall or state.settings.recall, True)
        self._searcher, self._k, self._scan = searcher, k, None
        wanted, graph = self.levels.recalls(self.request)[0], state.graph
        if graph is None or wanted >= 1:
            return
        self._scan = code_scan(graph, state.vectors, state.live, k, wanted)
        fixed = costs.code_scan_cost(graph, 0, k)
        per_row = costs.code_scan_cost(graph, 1, k) - fixed
        walk = costs.walk_cost(graph, searcher.plan(state, k, recall, conditional=True).work)
        self._most_scored = fixed / costs.gather_cost(state.vectors, 1)
        self._most_ranked = (_WORTH_A_WALK * walk - fixed) / per_row

    def run(self, state: State, parts: list[Condition], queries: Floats) -> Found:
        """Rows and costs, among the rows that meet all the conditions."""
        if self._scan is None:
            return search_exactly(state, all_of(parts), queries, self._k)
        count = len(state.labels)
        if parts[-1].is_costly:
            listed, late = all_of(parts[:-1]), parts[-1]
        else:
            listed, late = all_of(parts), EVERYTHING
        if not late.is_costly and listed.share(count) * count > self._most_ranked:
            plan = self._searcher.plan(
                state, self._k, self.request.recall, all_of(parts).mask(count)
            )
            return plan.run(queries)[:2]
        rows = listed.rows(count)
        if len(rows) <= self._most_scored:
            return score_rows(state, late.among(rows) if late.is_costly else rows, queries, self._k)
        return rank_rows(state, self._scan, rows, late, queries, self._k)


def filtered(
    searcher: Searcher, state: State, queries: Floats, k: int, recall: float | None, only: Selection
) -> Found:
    """Labels and costs (m, k) among the live rows that pass, under the live check."""
    check, plan = searcher.check, state.plans.get((k, recall, FilteredPlan))
    if plan is None or plan.levels is not check.levels:
        if len(state.plans) > _MOST_PLANS:
            state.plans.clear()
        plan = state.plans[k, recall, FilteredPlan] = FilteredPlan(searcher, state, k, recall)
    queries = queries if queries.flags.writeable else queries.copy()  # spares a compilation
    stream = check.filtered
    stream.seen += len(queries)
    started = time.thread_time() if stream.seen >= stream.due else None
    parts = only.conditions(state)
    rows, least = plan.run(state, parts, queries)
    if started is not None:

        def resolve() -> Exact:
            return Exact.among(state, all_of(parts).rows(len(state.labels)))

        check.submit(plan.request, queries, least, None, resolve, started)
    if state.labels_are_rows or len(state.labels) == 0:
        return rows, least
    labels = state.labels.take(rows)
    if rows.size and rows.item(-1) < 0:  # all queries run short together
        labels[rows < 0] = -1
    return labels, least
