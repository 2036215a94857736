"""The graph engine: walk on short codes, stop by the expansion test, then score exactly.

A ball that reaches the walk's frontier at distance r holds about k·(r / r_k)^t points, where t is
the local dimension. So a budget on that count is a limit on r / r_k, one for each class of
hardness. Several walks take turns, so that one computes while the others' memory arrives.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import MAX_VALUE
from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.cpu import LINE
from sid_index.kernels.distances import exact_cost
from sid_index.kernels.memory import (
    BYTES,
    FLOAT,
    FLOATS,
    INT,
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
from sid_index.search.estimates import EUCLIDEAN, LEAST, MOST, as_estimate, probe_at
from sid_index.search.graph import Graph, graph_at
from sid_index.search.keys import NO_KEY, key_cost, key_row, make_key
from sid_index.search.panels import peak_of
from sid_index.search.pool import ELIGIBLE, eligible_estimate, estimate_of, row_of, trim
from sid_index.search.steps import (
    SETTLED,
    admit,
    begin,
    descend,
    is_full,
    lane_at,
    lane_bytes,
    open_lane,
    prefetch_links,
    prefetch_upcoming,
    score,
    settle,
    take_next,
    visit,
)
from sid_index.search.vectors import Floats, decoded, prefetch_vector, store_at

# The columns of `Walked.notes`, and the reasons to stop.
SURPRISE, REMOTENESS, ESTIMATES, CONFIRMED, HARDNESS, REASON, NOTES = range(7)
SIGNALS = slice(SURPRISE, REMOTENESS + 1)  # what shows whether queries are like the data
RATIO, EXHAUSTED, BUDGET, GAVE_UP = range(4)

_LANES = 4
_IDLE, _EXPANDING, _SCORING, _DECIDING, _CONFIRMING = range(5)
NO_ROWS, NO_COSTS = np.empty(0, np.int32), np.empty(0, np.float32)
_NO_CEILING = np.float32(np.inf)

_PLAN = StructType(
    "Plan",
    graph=INT,
    k=INT,
    classes=INT,
    cuts=FLOATS,
    ratios=FLOATS,
    widest=FLOAT,
    lean=FLOAT,
    least_surprise=FLOAT,
    most_surprise=FLOAT,
    beam=INT,
    gate=FLOAT,
    capacity=INT,
    seen_bits=INT,
    allowed=BYTES,
    eligible=BYTES,
    from_own_row=INT,
    budget=INT,
)
_plan_at = _PLAN.view


class Walked(NamedTuple):
    rows: NDArray[np.int64]  # best first, padded with -1
    costs: Floats
    notes: Floats
    gave_up: int  # walks that outgrew their pool or found too few rows; -1 for a bad query


@dataclass(frozen=True, eq=False)
class Walk:
    graph: Graph
    k: int
    effort: Effort
    allowed: NDArray[np.bool_] | None = None  # rows that may be returned
    eligible: NDArray[np.bool_] | None = None  # rows that are allowed, or have a duplicate that is
    from_own_row: bool = False  # start at the query's own row, and not in the entry tree
    beam: int = SETTLED  # the least rank against which the frontier is measured
    budget: int = 1 << 62  # estimates after which a walk stops, whatever its ratio

    @cached_property
    def struct(self) -> Struct:
        effort = self.effort
        return _PLAN(
            graph=self.graph.struct,
            k=self.k,
            classes=len(effort.ratios),
            cuts=np.array(effort.rule.cuts, np.float32),
            ratios=np.array(effort.ratios, np.float32),
            widest=effort.widest,
            lean=effort.rule.lean,
            least_surprise=effort.rule.surprises[0],
            most_surprise=effort.rule.surprises[1],
            beam=max(self.k, self.beam),
            gate=effort.gate,
            capacity=4096 + 8 * max(self.k, self.beam) + int(effort.work) // 4,
            seen_bits=int(np.clip(np.log2(6 * max(effort.work, 30 * self.k)), 12, 18)),
            allowed=self.allowed,
            eligible=self.allowed if self.eligible is None else self.eligible,
            from_own_row=self.from_own_row,
            budget=self.budget,
        )

    def run(
        self, queries: Floats, own_rows: NDArray[np.int32] = NO_ROWS, ceilings: Floats = NO_COSTS
    ) -> Walked:
        """Search contiguous queries. Queries that are stored rows never enter their `own_rows`.

        With `ceilings`, k rows are known elsewhere at these costs, so worse ones may be left out.
        """
        count, plan = len(queries), self.struct.address
        rows, costs = np.empty((count, self.k), np.int64), np.empty((count, self.k), np.float32)
        notes = np.empty((count, NOTES), np.float32)
        queries = queries if queries.flags.writeable else queries.copy()  # spares a compilation
        if count <= 16:
            failed = _walk(plan, queries, own_rows, ceilings, rows, costs, notes)
            return Walked(rows, costs, notes, failed)

        gave_up = []

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            out = rows[part], costs[part], notes[part]
            gave_up.append(_walk(plan, queries[part], own_rows[part], ceilings[part], *out))

        for_chunks(work, count, min(max(count // 16, 16), 256))
        return Walked(rows, costs, notes, -1 if -1 in gave_up else sum(gave_up))


@kernel
def _walk(
    address: int,
    queries: Floats,
    own_rows: NDArray[np.int32],
    ceilings: Floats,
    rows: NDArray[np.int64],
    costs: Floats,
    notes: Floats,
) -> int:
    plan = _plan_at(address)
    if not peak_of(start_of(queries), queries.size) <= MAX_VALUE:
        return -1
    size = lane_bytes(graph_at(plan.graph), plan.seen_bits, plan.capacity)
    lanes = min(_LANES, len(queries))
    memory = np.empty(lanes * size + LINE, np.uint8)
    asked = (
        start_of(queries),
        len(queries),
        start_of(own_rows),
        len(own_rows),
        start_of(ceilings),
        len(ceilings),
    )
    out = (start_of(rows), start_of(costs), start_of(notes))
    gave_up = _take_turns(plan, line_start(start_of(memory)), size, lanes, asked, out)
    keep_until_here(memory)
    return gave_up


@inline
def _take_turns(plan: Record, memory: Pointer, size: int, lanes: int, asked: Any, out: Any) -> int:
    graph = graph_at(plan.graph)
    for turn in range(lanes):
        open_lane(ahead(memory, turn * size), graph, plan.seen_bits, plan.capacity).phase = _IDLE
    first, count = address_of(memory), asked[1]
    started = finished = gave_up = turn = 0
    lane = lane_at(first)
    while finished < count:
        before, lane = lane, lane_at(first + turn * size)
        turn = turn + 1 if turn + 1 < lanes else 0
        if lane.phase == _CONFIRMING:
            gave_up += _confirm(plan, lane, asked[0], out)
            lane.phase, finished = _IDLE, finished + 1
        if lane.phase == _IDLE and started < count:
            _start(plan, lane, asked, started)
            started += 1
        elif lane.phase == _SCORING:
            score(lane, graph)
            lane.phase = _DECIDING
        if lane.phase == _DECIDING:
            admit(lane, plan.eligible)
            _decide(plan, lane, out[2])
        if before.phase == _EXPANDING:  # its links have had a turn to arrive
            visit(before, graph, before.expanding)
            before.phase = _SCORING
            if lanes == 1:  # it has no other walk to take turns with
                prefetch_upcoming(before, graph)
    return gave_up


@inline
def _start(plan: Record, lane: Record, asked: Any, query: int) -> None:
    queries, _, own_rows, own_count, ceilings, ceiling_count = asked
    graph, own = graph_at(plan.graph), np.int64(own_rows[query]) if own_count else -1
    point, coder = ahead(queries, query * store_at(graph.vectors).dim), coder_at(graph.coder)
    begin(lane, graph, point, own)
    lane.query, lane.ratio, lane.ceiling = query, plan.widest, _NO_CEILING
    if ceiling_count:
        lane.ceiling = as_estimate(ceilings[query], coder, point, graph.form, graph.radius)
    if plan.from_own_row:
        lane.expanding, lane.phase = own, _EXPANDING
    else:
        descend(lane, graph)
        lane.phase = _DECIDING


@inline
def _decide(plan: Record, lane: Record, notes: Pointer) -> None:
    """The expansion test: choose the next row to expand, or end the walk."""
    graph, pool = graph_at(plan.graph), lane.pool
    if lane.hardness < 0 and lane.cursor >= SETTLED:
        settle(lane, graph)
        lane.ratio = _ratio_for(plan, lane)
    anchor = _ranked(plan, lane, plan.beam)
    if lane.hardness >= 0:
        anchor = min(anchor, max(lane.ceiling, estimate_of(pool[0])))
    stop = anchor * lane.ratio
    lane.reach = min(max(stop, anchor + plan.gate * np.sqrt(anchor)), MOST)
    lane.size = trim(pool, lane.size, lane.reach)
    frontier = estimate_of(pool[min(lane.cursor, lane.size)])
    reason = RATIO if anchor < MOST else EXHAUSTED
    passed = frontier > MOST or (frontier > stop and lane.hardness >= 0)
    if passed or is_full(lane) or lane.work > plan.budget:
        notes[lane.query * NOTES + REASON] = (
            reason if passed else GAVE_UP if is_full(lane) else BUDGET
        )
        _shortlist(plan, lane)
    else:
        lane.expanding, lane.phase = take_next(lane, graph), _EXPANDING
        prefetch_links(graph, row_of(pool[lane.cursor + 1]))


@inline
def _ratio_for(plan: Record, lane: Record) -> float:
    """See `Rule`."""
    found = 0
    for cut in range(plan.classes - 1):
        found += lane.hardness >= plan.cuts[cut]
    surprise = min(max(lane.surprise, plan.least_surprise), plan.most_surprise)
    return plan.ratios[found] * np.exp2(plan.lean * surprise)


@inline
def _ranked(plan: Record, lane: Record, rank: int) -> float:
    """The estimate of this rank among the rows that may be returned."""
    if is_set(plan.eligible):
        return eligible_estimate(lane.pool, lane.size, rank)
    return estimate_of(lane.pool[min(rank - 1, lane.size)])


@inline
def _shortlist(plan: Record, lane: Record) -> None:
    """Keep in the pool only the rows whose exact distance might enter the top k."""
    pool, kth, count = lane.pool, min(_ranked(plan, lane, plan.k), lane.ceiling), 0
    limit, at = min(kth + plan.gate * np.sqrt(kth), MOST), 0
    while estimate_of(pool[at]) <= limit:
        key = pool[at]
        pool[count] = row_of(key)
        count, at = count + (key & ELIGIBLE) // ELIGIBLE, at + 1
    vectors = store_at(graph_at(plan.graph).vectors)
    for at in range(min(count, _lookahead(vectors))):
        prefetch_vector(vectors, pool[at])
    lane.size, lane.phase = count, _CONFIRMING


@inline
def _lookahead(vectors: Record) -> int:
    return 2 + 3072 // vectors.row_bytes


@inline
def _confirm(plan: Record, lane: Record, queries: Pointer, out: Any) -> bool:
    """Score the shortlist, and the rows not linked yet, and answer. True if the walk gave up."""
    graph, k, shortlist = graph_at(plan.graph), plan.k, lane.pool
    vectors, best = store_at(graph.vectors), ahead(out[0], lane.query * k)
    query, found, lookahead = ahead(queries, lane.query * vectors.dim), 0, _lookahead(vectors)
    for at in range(lane.size + vectors.count - graph.count):
        if at + lookahead < lane.size:
            prefetch_vector(vectors, shortlist[at + lookahead])
        row = shortlist[at] if at < lane.size else graph.count + at - lane.size
        vector = decoded(vectors, row, lane.scratch)
        cost = exact_cost(query, vector, vectors.dim, graph.form != EUCLIDEAN)
        found = _offer_with_duplicates(plan, best, found, cost, row)
    for at in range(k):
        key = best[at] if at < found else NO_KEY
        best[at], out[1][lane.query * k + at] = key_row(key), key_cost(key)
    notes = ahead(out[2], lane.query * NOTES)
    notes[ESTIMATES], notes[CONFIRMED] = lane.work, lane.size
    note_traits(lane, notes)
    if found < k and lane.ceiling > MOST:
        notes[REASON] = GAVE_UP
    return notes[REASON] == GAVE_UP


@inline
def note_traits(lane: Record, notes: Pointer) -> None:
    notes[HARDNESS], notes[SURPRISE] = lane.hardness, lane.surprise
    notes[REMOTENESS] = np.log2(max(probe_at(lane.probe).base, LEAST))


@inline
def _offer_with_duplicates(plan: Record, best: Pointer, found: int, cost: float, row: Any) -> int:
    """Add a row and its copies to the sorted keys in `best`, and return their new number."""
    graph, k = graph_at(plan.graph), plan.k
    while row >= 0:
        key = make_key(cost, row)
        if found == k and key >= best[k - 1]:
            break
        if not is_set(plan.allowed) or plan.allowed[row]:
            at = min(found, k - 1)
            while at > 0 and best[at - 1] > key:
                best[at], at = best[at - 1], at - 1
            best[at], found = key, min(found + 1, k)
        row = (
            np.int64(graph.duplicates[row])
            if is_set(graph.duplicates) and row < graph.count
            else -1
        )
    return found
