"""The answer that recall refers to: a scan of the originals, or the host's exhaustive search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sid_index.calibration.costs import scan_cost
from sid_index.checks import check_finite
from sid_index.hosts.steered import Mask
from sid_index.kernels.structs import Struct
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.search.scan import Found, Scanner
from sid_index.search.vectors import Floats, Rows, Vectors
from sid_index.steering.labels import RowLabels
from sid_index.steering.list_model import LIST_TRAITS, ListModel
from sid_index.steering.probing import probed_fully
from sid_index.steering.state import SteeredState

_PAIRS_AT_ONCE = 1 << 24  # of a query and a row; an add waits for so many
_SELECTOR_TIME = 1.5  # nanoseconds to test a row
_SPARE = 32  # ranks beyond k in which a check looks for ties


@dataclass(frozen=True)
class Scan:
    """Among the live rows of a state, or else among `rows`. Equal scans can share a batch."""

    state: SteeredState
    rows: bytes | None = None  # int32

    @classmethod
    def among(cls, state: SteeredState, rows: Rows) -> "Scan":
        return cls(state, rows.astype(np.int32, copy=False).tobytes())

    def search(self, queries: Floats, k: int) -> Found:
        check_finite(queries, "the queries")
        state = self.state
        if state.originals is None:
            return self._by_host(queries, k)
        rows: Rows | None = None if self.rows is None else np.frombuffer(self.rows, np.int32)
        if rows is None and state.live is not None:
            rows = state.live_rows()
        return Scanner(state.originals, rows, state.by_product).search(queries, k)

    def _by_host(self, queries: Floats, k: int) -> Found:
        state, allowed = self.state, self.state.live
        if self.rows is not None:
            allowed = np.zeros(state.count, np.bool_)
            allowed[np.frombuffer(self.rows, np.int32)] = True
        if allowed is not None and not state.host.takes_masks():
            kept = np.flatnonzero(allowed)
            found, costs = host_scan(_only(state, kept), queries, k, None)
            return np.append(kept, -1)[found], costs
        return host_scan(state, queries, k, allowed)

    def __call__(self, queries: Floats, k: int, found: Any = None) -> tuple[Any, ...]:
        """For the live check. Given the rows that were `found`, it also gives their costs."""
        rows, costs = self.search(queries, self.depth_for(k))
        partitions = self.state.fit.partitions_of(rows[:, 0])
        if found is None:
            return costs, partitions
        return costs, partitions, [costs_in(*each) for each in zip(rows, costs, found, strict=True)]

    def depth_for(self, k: int) -> int:
        """How deep a scan must go to judge k results."""
        return k + _SPARE * compares_rows(self.state)


def compares_rows(state: SteeredState) -> bool:
    """Whether a search's costs cannot be compared with a scan's."""
    return state.originals is None and state.host.costs_vary


def costs_in(rows: Rows, costs: Floats, wanted: Rows) -> Floats:
    """The costs that one result gives to some rows; infinite for those that it lacks."""
    order = np.argsort(rows)
    places = order[rows.searchsorted(wanted, sorter=order).clip(max=len(rows) - 1)]
    return np.where(rows[places] == wanted, costs[places], np.float32(np.inf))


def host_scan(state: SteeredState, queries: Floats, k: int, allowed: Mask | None) -> Found:
    """By the host's own costs, among the allowed rows, which are by default all of the state's."""
    host, depth = state.host, int(min(k, state.count))
    rows = np.full((len(queries), k), -1)
    costs = np.full((len(queries), k), np.inf, np.float32)

    def work(start: int, stop: int) -> None:
        found = _scanned(state, queries[start:stop], depth, allowed)
        if allowed is None and len(host) > state.count:  # rows were added meanwhile
            found = Scan.among(state, np.arange(state.count))._by_host(queries[start:stop], depth)
        rows[start:stop, :depth] = found[0]
        costs[start:stop, :depth] = np.where(found[0] < 0, np.inf, found[1])

    if depth:
        share = -(-len(queries) // thread_count())
        for_chunks(work, len(queries), max(min(_PAIRS_AT_ONCE // state.count, share), 8))
    if depth and (short := np.flatnonzero(rows[:, depth - 1] < 0)).size:
        _fill_up(state, queries, short, allowed, rows, costs)
    return rows, costs


def _fill_up(
    state: SteeredState,
    queries: Floats,
    short: Rows,
    allowed: Mask | None,
    rows: Rows,
    costs: Floats,
) -> None:
    """FastScan finds nothing where all costs are equal, as for a zero query. Then any rows do."""
    k = rows.shape[1]
    first = np.arange(min(k, state.count)) if allowed is None else np.flatnonzero(allowed)[:k]
    for query in short[rows[short, len(first) - 1] < 0] if len(first) else ():
        found = rows[query][rows[query] >= 0]
        some = np.concatenate([found, np.setdiff1d(first, found)])[: len(first)]
        scanner = Scanner(Vectors.copy_of(state.take(some)), None, state.by_product)
        order, costs[query, : len(some)] = scanner.search(queries[query, None], len(some))
        rows[query, : len(some)] = some[order[0]]


def scan_time(state: SteeredState, passing: float) -> float:
    """Rough nanoseconds for a scan of so many of the rows."""
    lists, originals = state.host.lists, state.originals
    if originals is not None:
        return 10 * scan_cost(int(passing), originals.dim)  # it has no codes to go by
    if lists is None:
        return state.count * _SELECTOR_TIME + 20 * passing
    tests = state.count * min(_SELECTOR_TIME, lists.row_time)
    return tests + passing * lists.row_time + len(lists.sizes) * lists.list_time


def _only(state: SteeredState, rows: Rows) -> SteeredState:
    """With a copy of the host that has these rows alone."""
    host, labels = state.host.subset(rows, None), RowLabels(len(rows), None, are_rows=True)
    return SteeredState(state.settings, host, labels, None, state.fit)


def _scanned(state: SteeredState, queries: Floats, k: int, allowed: Mask | None) -> Found:
    host = state.host
    if (lists := host.lists) is not None:
        return probed_fully(host, lists, _coarse_scorer(state), queries, k, allowed)
    with host.lock:
        return host.scan(queries, k, allowed)


def _coarse_scorer(state: SteeredState) -> Struct:
    if (scorer := state.plans.get(Scan)) is None:
        lists = state.host.lists
        assert lists is not None
        model = ListModel.unfitted(np.zeros((LIST_TRAITS, len(lists.sizes)), np.float32))
        scorer = state.plans[Scan] = model.scorer(lists)
    return scorer
