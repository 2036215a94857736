"""A search on the graph: walk on short codes, stop by the expansion test, then score exactly.

Several walks take turns, so that one computes while the others' memory arrives.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.cpu import LINE
from sid_index.kernels.memory import (
    FLOATS,
    INT32S,
    Pointer,
    address_of,
    ahead,
    is_set,
    keep_until_here,
    line_start,
    start_of,
)
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.kernels.threads import for_chunks
from sid_index.search.codes import coder_at
from sid_index.search.effort import Effort
from sid_index.search.estimates import LEAST, MOST, as_estimate, probe_at
from sid_index.search.graph import Graph, graph_at
from sid_index.search.keys import NO_KEY, key_cost, key_row
from sid_index.search.panels import peak_of
from sid_index.search.pool import row_of
from sid_index.search.rerank import rerank, shortlist
from sid_index.search.row_tests import Program, lock_if_needed, unlock
from sid_index.search.scope import Mask, scope_at, scope_of
from sid_index.search.steps import (
    admit,
    begin,
    descend,
    lane_at,
    lane_bytes,
    open_lane,
    prefetch_links,
    prefetch_upcoming,
    score,
    take_next,
    visit,
    within_reach,
)
from sid_index.search.stopping import (
    GAVE_UP,
    GO_ON,
    NO_LIMIT,
    reason_to_stop,
    rule_at,
    start_widely,
    stop_rule,
)
from sid_index.search.vectors import Floats, store_at

# The columns of `Walked.notes`. The signals say what a query is like, whatever its effort;
# under a filter, only if the rows that pass are MIXED in with the others.
ESTIMATES, CONFIRMED, HARDNESS, RADIUS_RATIO, REMOTENESS, WEAK_AXES, MIXED, REASON, NOTES = range(9)
SIGNALS = slice(RADIUS_RATIO, WEAK_AXES + 1)
NO_ROWS, NO_COSTS = np.empty(0, np.int32), np.empty(0, np.float32)
NO_CONDITION: Program = np.empty(0, np.int64)
ONE_CALL = 16  # queries that are not worth spreading over threads

_LANES = 5
_IDLE, _EXPANDING, _SCORING, _DECIDING, _CONFIRMING = range(5)

_MOST_LOG = np.float32(32)  # of a signal, so that one odd query cannot swamp a mean

EXTRAS = StructType("Extras", own_rows=INT32S, ceilings=FLOATS, notes=FLOATS, sums=FLOATS)
_extras_at = EXTRAS.view
NO_EXTRAS = EXTRAS()


def summing_signals() -> Struct:
    """Extras whose `sums` gather the signals of walks, and lastly their number."""
    return EXTRAS(sums=np.zeros(SIGNALS.stop - SIGNALS.start + 1, np.float32))


class Walked(NamedTuple):
    rows: NDArray[np.int64]  # best first, padded with -1
    costs: Floats
    notes: Floats
    gave_up: int  # walks that a scan must finish; -1 for a query that is not finite


@dataclass(frozen=True, eq=False)
class Walk:
    graph: Graph
    k: int
    effort: Effort
    allowed: Mask | None = None  # rows that may be returned
    eligible: Mask | None = None  # rows that are allowed, or have a duplicate that is
    budget: int = NO_LIMIT  # estimates after which a walk stops, whatever its ratio
    beam: int = 0  # the least rank against which the frontier is measured

    @cached_property
    def _structs(self) -> tuple[Struct, Struct]:
        rule = stop_rule(self.k, self.effort, self.budget, self.beam)
        return rule, scope_of(self.graph, self.allowed, self.eligible)

    def run(
        self, queries: Floats, own_rows: NDArray[np.int32] = NO_ROWS, ceilings: Floats = NO_COSTS
    ) -> Walked:
        return run_walks(*self._structs, queries, own_rows, ceilings)


def run_walks(
    rule: Struct,
    scope: Struct,
    queries: Floats,
    own_rows: NDArray[np.int32] = NO_ROWS,
    ceilings: Floats = NO_COSTS,
    condition: Program = NO_CONDITION,
    affordable: int = NO_LIMIT,
) -> Walked:
    """Search contiguous queries. Queries that are stored rows never enter their `own_rows`.

    With `ceilings`, k rows are known elsewhere at these costs, so worse ones may be left out.
    A walk that would need more than `affordable` estimates gives up, and returns nothing.
    """
    count, k = len(queries), rule.values["k"]
    rows, costs = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
    notes, gave_up = np.empty((count, NOTES), np.float32), [0]
    queries = queries if queries.flags.carray else queries.copy()  # as the kernel was compiled

    def work(start: int, stop: int) -> None:
        part = slice(start, stop)
        own, known = (each[part] if len(each) else None for each in (own_rows, ceilings))
        extras = EXTRAS(own_rows=own, ceilings=known, notes=notes[part])
        structs = rule.address, scope.address, extras.address
        gave_up.append(
            walk(*structs, affordable, condition, queries[part], rows[part], costs[part])
        )

    for_chunks(work, count, min(max(count // 16, ONE_CALL), 256))
    return Walked(rows, costs, notes, -1 if -1 in gave_up else sum(gave_up))


@kernel
def walk(
    rule_address: int,
    scope_address: int,
    extras_address: int,
    affordable: int,
    condition: Program,
    queries: Floats,
    rows: NDArray[np.int64],
    costs: Floats,
) -> int:
    """Fill rows and costs (m, k), and return `Walked.gave_up`."""
    rule, scope = rule_at(rule_address), scope_at(scope_address)
    if not peak_of(start_of(queries), queries.size) <= MAX_VALUE:
        return -1
    graph, lanes = graph_at(scope.graph), min(_LANES, len(queries))
    size = lane_bytes(graph, rule.most_seen_bits, rule.capacity)
    memory = np.empty(lanes * size + LINE, np.uint8)
    first = line_start(start_of(memory))
    for turn in range(lanes):
        lane = open_lane(ahead(first, turn * size), scope, rule.most_seen_bits, rule.capacity)
        lane.phase = _IDLE
        if len(condition):
            lane.condition, lane.filtered = start_of(condition), True
    batch = start_of(queries), len(queries), start_of(rows), start_of(costs)
    held = lock_if_needed(start_of(condition)) if len(condition) else -1
    gave_up = _take_turns(
        rule, scope, _extras_at(extras_address), affordable, batch, (first, size, lanes)
    )
    unlock(held)
    keep_until_here(memory)
    return gave_up


@inline
def _take_turns(
    rule: Record, scope: Record, extras: Record, affordable: int, batch: Any, memory: Any
) -> int:
    graph, count = graph_at(scope.graph), batch[1]
    first, size, lanes = address_of(memory[0]), memory[1], memory[2]
    started = finished = gave_up = turn = 0
    lane = lane_at(first)
    while finished < count:
        before, lane = lane, lane_at(first + turn * size)
        turn = turn + 1 if turn + 1 < lanes else 0
        if lane.phase == _CONFIRMING:
            gave_up += _answer(rule, scope, extras, lane, batch)
            lane.phase, finished = _IDLE, finished + 1
        if lane.phase == _IDLE and started < count:
            _start(rule, graph, extras, lane, batch[0], started)
            started += 1
        following = lane_at(first + turn * size)
        if following.phase == _SCORING:  # a turn early, so that nothing waits for the sums
            score(following, graph)
            following.phase = _DECIDING
        if lane.phase == _DECIDING:
            admit(lane, scope, within_reach(lane))
            _decide(rule, scope, lane, affordable)
        if before.phase == _EXPANDING:  # its links have had a turn to arrive
            visit(before, graph, before.expanding)
            before.phase = _SCORING
            if lanes == 1:  # it has no other walk to take turns with
                prefetch_upcoming(before, graph)
    return gave_up


@inline
def _start(
    rule: Record, graph: Record, extras: Record, lane: Record, queries: Pointer, query: int
) -> None:
    own = np.int64(extras.own_rows[query]) if is_set(extras.own_rows) else -1
    point, coder = ahead(queries, query * store_at(graph.vectors).dim), coder_at(graph.coder)
    begin(lane, graph, point, own, rule.seen_bits)
    start_widely(rule, lane)
    lane.query = query
    if is_set(extras.ceilings):
        lane.ceiling = as_estimate(extras.ceilings[query], coder, point, graph.form, graph.radius)
    descend(lane, graph)
    lane.phase = _DECIDING


@inline
def _decide(rule: Record, scope: Record, lane: Record, affordable: int) -> None:
    """Choose the next row to expand, or end the walk."""
    graph, reason = graph_at(scope.graph), reason_to_stop(rule, lane, scope, affordable)
    if reason == GO_ON:
        lane.expanding, lane.phase = take_next(lane, graph), _EXPANDING
        prefetch_links(graph, row_of(lane.pool[lane.cursor + 1]))
    else:
        lane.reason, lane.phase = reason, _CONFIRMING
        if reason != GAVE_UP:
            shortlist(lane, scope, rule.k)


@inline
def _answer(rule: Record, scope: Record, extras: Record, lane: Record, batch: Any) -> bool:
    """Write a query's results and notes. True if its walk gave up."""
    k = rule.k
    best, costs = ahead(batch[2], lane.query * k), ahead(batch[3], lane.query * k)
    found = rerank(lane, scope, best, k) if lane.reason != GAVE_UP else 0
    if found < k and lane.ceiling > MOST:
        lane.reason = GAVE_UP
    for at in range(k):
        key = best[at] if at < found else NO_KEY
        row, costs[at] = key_row(key), key_cost(key)
        best[at] = scope.labels[row] if is_set(scope.labels) and row >= 0 else row
    radius_ratio, remoteness, weak_axes = _signals(lane)
    if is_set(extras.sums) and (lane.is_mixed or not is_set(lane.condition)):
        for at, value in enumerate((radius_ratio, remoteness, weak_axes, np.float32(1))):
            extras.sums[at] += value
    if is_set(extras.notes):
        notes = ahead(extras.notes, lane.query * NOTES)
        notes[ESTIMATES], notes[REASON] = lane.work, lane.reason
        notes[CONFIRMED], notes[HARDNESS] = lane.size if found else 0, lane.hardness
        notes[RADIUS_RATIO], notes[REMOTENESS] = radius_ratio, remoteness
        notes[WEAK_AXES], notes[MIXED] = weak_axes, lane.is_mixed
    return lane.reason == GAVE_UP


@inline
def _signals(lane: Record) -> tuple[Any, Any, Any]:
    probe = probe_at(lane.probe)
    remoteness = np.log2(probe.remoteness + LEAST)
    weak_axes = np.log2((probe.stretched + LEAST) / (probe.square + LEAST))
    return _bounded(lane.radius_ratio), _bounded(remoteness), _bounded(weak_axes)


@inline
def _bounded(log: Any) -> Any:
    return np.float32(min(max(log, -_MOST_LOG), _MOST_LOG))
