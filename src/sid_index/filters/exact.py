"""Exact search among the live rows that meet a condition."""

import math

import numpy as np

from sid_index.calibration import costs
from sid_index.checks import check_finite
from sid_index.core.planning import EXACT, Plan
from sid_index.core.state import State
from sid_index.search.conditions import EVERYTHING, Condition
from sid_index.search.row_tests import ALL_LIVE, RowList
from sid_index.search.scan import Found, Scanner
from sid_index.search.subset_scan import scan_rows, scan_rule
from sid_index.search.vectors import Floats

_WORTH_A_SCANNER = 50_000  # nanoseconds of scoring


def search_exactly(state: State, condition: Condition, queries: Floats, k: int) -> Found:
    """All three ways give the same answer, so the number of queries may decide between them."""
    vectors, by_product = state.vectors, state.settings.by_product
    if len(queries) == 1 and (found := _sifted(state, condition, queries, k)):
        return found
    rows = live_rows(state, condition)
    if len(queries) > 1 and len(queries) * costs.gather_cost(vectors, len(rows)) > _WORTH_A_SCANNER:
        check_finite(queries, "the queries")
        return Scanner(vectors, rows, by_product).search(queries, k)
    best, least = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    rule = scan_rule(k, by_product, 1)
    among = rule.address, vectors.struct.address, 0, ALL_LIVE, 0, rows, EVERYTHING.program
    if not scan_rows(*among, queries, best, least):
        check_finite(queries, "the queries")
    return best, least


def live_rows(state: State, condition: Condition) -> RowList:
    rows = condition.rows(len(state.labels))
    return rows if state.live is None else rows[state.live[rows]]


def _sifted(state: State, condition: Condition, query: Floats, k: int) -> Found | None:
    """From a scan of all rows, whose codes are kept, if so many pass that this is quicker."""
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
