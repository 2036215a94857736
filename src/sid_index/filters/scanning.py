"""The two ways to search without a walk: exactly, or by ranking codes."""

import math

import numpy as np

from sid_index.calibration import costs
from sid_index.checks import check_finite
from sid_index.core.planning import Plan
from sid_index.core.state import State
from sid_index.kernels.structs import Struct
from sid_index.kernels.threads import for_chunks
from sid_index.search.conditions import Condition
from sid_index.search.row_tests import RowList
from sid_index.search.scan import Found, Scanner
from sid_index.search.subset_scan import scan_codes, scan_vectors
from sid_index.search.vectors import Floats
from sid_index.search.walk import NO_ROWS

_WORTH_A_SCANNER = 50_000  # nanoseconds of scoring
_CHUNK_COST = 1_000_000  # nanoseconds of work that a thread takes at a time


def score_rows(state: State, rows: RowList, queries: Floats, k: int) -> Found:
    """Exact search among the rows."""
    vectors, by_product = state.vectors, state.settings.metric != "l2"
    if len(queries) > 1 and len(queries) * costs.gather_cost(vectors, len(rows)) > _WORTH_A_SCANNER:
        check_finite(queries, "the queries")
        return Scanner(vectors, rows, by_product).search(queries, k)
    best, least = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    if not scan_vectors(vectors.struct.address, by_product, rows, queries, best, least):
        check_finite(queries, "the queries")
    return best, least


def search_exactly(state: State, condition: Condition, queries: Floats, k: int) -> Found:
    """Where most rows pass, a scan of all of them is quicker than picking those out."""
    count, dim = len(state.labels), state.vectors.dim
    share = condition.share(count)
    depth = 2 ** math.ceil(math.log2((k + 3 * math.sqrt(k)) / max(share, 1e-9)))
    picking = costs.gather_cost(state.vectors, share * count)
    picking += condition.is_costly * count * costs.PYTHON_CALL
    scanning = costs.scan_cost(count, dim, depth) + costs.NUMPY_STEPS
    if len(queries) != 1 or depth > state.live_count or picking < scanning:
        return score_rows(state, condition.rows(count), queries, k)
    rows, least, *_ = Plan(state, depth, None).run(queries)
    first = np.flatnonzero(condition.admits(rows[0]))[:k]
    if len(first) < k:
        return score_rows(state, condition.rows(count), queries, k)
    return rows.take(first, 1), least.take(first, 1)


def rank_rows(
    state: State, scan: Struct, rows: RowList, late: Condition, queries: Floats, k: int
) -> Found:
    """Search by `code_scan` among those rows that pass `late`, which sees only the nearest."""
    assert state.graph is not None
    uncoded = NO_ROWS
    if len(state.graph.loose):  # their norms are not those that the codes assume
        is_loose = np.isin(rows, state.graph.loose)
        rows, uncoded = rows[~is_loose], late.among(rows[is_loose])
    best, least = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    among = scan.address, rows, uncoded, late.program

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        if scan_codes(*among, queries[part], best[part], least[part]) < 0:
            check_finite(queries, "the queries")

    if len(queries) > 1:
        chunk = math.ceil(_CHUNK_COST / costs.code_scan_cost(state.graph, len(rows), k))
        for_chunks(work, len(queries), chunk)
    elif scan_codes(*among, queries, best, least) < 0:
        check_finite(queries, "the queries")
    late.raise_failure()
    return best, least
