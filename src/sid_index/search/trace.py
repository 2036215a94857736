"""One deep walk per sample query, noting what effort each of its true neighbours needed.

The order in which a best-first walk expands rows does not depend on when it stops, so one walk
answers for every k and every ratio.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.cpu import LINE
from sid_index.kernels.memory import (
    FLOATS,
    INT,
    INT16S,
    INT32S,
    INT64S,
    ahead,
    keep_until_here,
    line_start,
    start_of,
)
from sid_index.kernels.structs import Record, StructType
from sid_index.kernels.threads import for_chunks
from sid_index.search.estimates import MOST
from sid_index.search.graph import DEGREE, Graph, graph_at
from sid_index.search.pool import BLOCK, estimate_of, row_of, trim
from sid_index.search.scope import Mask, scope_at, scope_of
from sid_index.search.steps import (
    SETTLED,
    admit,
    begin,
    descend,
    has_settled,
    lane_bytes,
    open_lane,
    place_of,
    prefetch_links,
    prefetch_upcoming,
    ranked,
    score,
    settle,
    take_next,
    visit,
    within_reach,
)
from sid_index.search.vectors import Floats, store_at
from sid_index.search.walk import HARDNESS, NOTES, RADIUS_RATIO

_SEEN_BITS = 15

_JOB = StructType(
    "Trace",
    scope=INT,
    depth=INT,
    ks=INT32S,
    k_count=INT,
    truth_count=INT,
    queries=FLOATS,
    own_rows=INT32S,
    truth=INT64S,
    ratios=FLOATS,
    margins=FLOATS,
    work=FLOATS,
    notes=FLOATS,
    hidden=INT32S,
    hidden_count=INT,
    ranks=INT16S,
    worst=FLOATS,
    estimates=FLOATS,
)
_job_at = _JOB.view


@dataclass(frozen=True)
class Trace:
    """What m queries needed. For `ks[i]`, only the first `ks[i]` neighbours mean anything."""

    ratios: Floats  # (m, ks, neighbours): the least ratio that reaches it; inf if none did
    margins: Floats  # the same shape: the least rerank margin that has it scored exactly
    work: Floats  # (m, neighbours): the estimates made until it turned up
    notes: Floats  # (m, NOTES), of which HARDNESS and RADIUS_RATIO are set
    nearest: NDArray[np.int64]  # (m,) the true nearest row

    def __len__(self) -> int:
        return len(self.nearest)

    def __getitem__(self, queries: Any) -> Self:
        return type(self)(*(getattr(self, each.name)[queries] for each in fields(self)))

    def joined(self, other: Self) -> Self:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return type(self)(*(np.concatenate(pair) for pair in pairs))


def trace(
    graph: Graph,
    queries: Floats,
    own_rows: NDArray[np.int32],
    truth: NDArray[np.int64],
    ks: tuple[int, ...],
    deepest: int,
    *,
    hidden: NDArray[np.int32] | None = None,
    eligible: Mask | None = None,
    tolerance: float = 2e-4,
) -> Trace:
    """Walk until all but `tolerance` of `truth` (m, max k) is found, or `deepest` rows expanded.

    A query never enters its row in `own_rows`, nor its `hidden` rows (m, any). Both may be -1.
    """
    count, width = truth.shape
    shapes = (count, len(ks), width), (count, len(ks), width), (count, width), (count, NOTES)
    ratios, margins, work, notes = (np.zeros(shape, np.float32) for shape in shapes)
    shared: dict[str, Any] = {"ratios": ratios, "margins": margins, "work": work, "notes": notes}
    shared |= {"scope": scope_of(graph, eligible), "queries": queries, "own_rows": own_rows}
    shared |= {"ks": np.array(ks, np.int32), "k_count": len(ks)}
    shared |= {"truth": np.ascontiguousarray(truth), "truth_count": width}
    shared |= {"hidden": hidden, "hidden_count": 0 if hidden is None else hidden.shape[1]}

    def run(which: NDArray[np.int64], depth: int) -> None:
        def walk(start: int, stop: int) -> None:
            own = {"worst": np.empty(len(ks), "f4"), "estimates": np.empty(width, "f4")}
            ranks = np.zeros(len(graph.codes), np.int16)
            job = _JOB(depth=depth, ranks=ranks, **shared, **own)
            _trace(job.address, which[start:stop])

        for_chunks(walk, len(which), max(len(which) // 16, 4))

    # A short pool is far quicker, so only the queries that it fails are walked again, deeper.
    which, depth = np.arange(count), 2 * width + 64
    while True:
        run(which, depth)
        missing = np.isinf(ratios[:, -1])
        if depth >= deepest or missing.mean() < tolerance:
            return Trace(ratios, margins, work, notes, truth[:, 0].copy())
        which, depth = (
            np.flatnonzero(missing.any(axis=1)),
            4 * depth if 6 * depth < deepest else deepest,
        )


@kernel
def _trace(address: int, which: NDArray[np.int64]) -> None:
    job = _job_at(address)
    scope = scope_at(job.scope)
    graph, capacity = graph_at(scope.graph), job.depth + 2 * (DEGREE + BLOCK)
    memory = np.empty(lane_bytes(graph, _SEEN_BITS, capacity) + LINE, np.uint8)
    lane = open_lane(line_start(start_of(memory)), scope, _SEEN_BITS, capacity)
    for place in range(len(which)):
        _follow(job, lane, which[place])
    keep_until_here(memory)


@inline
def _follow(job: Record, lane: Record, query: int) -> None:
    scope = scope_at(job.scope)
    graph, own, missing = graph_at(scope.graph), np.int64(job.own_rows[query]), job.truth_count
    _prepare(job, query)
    begin(lane, graph, ahead(job.queries, query * store_at(graph.vectors).dim), own, _SEEN_BITS)
    row = -1
    while True:
        if row < 0:
            descend(lane, graph)
        else:
            visit(lane, graph, row)
            prefetch_upcoming(lane, graph)
            score(lane, graph)
        admit(lane, scope, _unhidden(job, lane, within_reach(lane)))
        missing -= _note_finds(job, lane, query)
        if lane.hardness < 0 and has_settled(lane):
            settle(lane, graph, True)
        lane.reach = min(estimate_of(lane.pool[min(job.depth - 1, lane.size)]), MOST)
        lane.size = trim(lane.pool, lane.size, lane.reach)
        done = missing == 0 and lane.hardness >= 0 and lane.cursor > place_of(lane, job.truth_count)
        if done or lane.cursor >= min(lane.size, job.depth) or lane.size + DEGREE > lane.capacity:
            break
        _note_frontier(job, lane)
        row = take_next(lane, graph)
        prefetch_links(graph, row_of(lane.pool[lane.cursor + 1]))
    _finish(job, lane, query)


@inline
def _prepare(job: Record, query: int) -> None:
    count = job.truth_count
    _mark_hidden(job, query, -1)
    for rank in range(count):
        job.ranks[job.truth[query * count + rank]] = rank + 1
        job.estimates[rank] = MOST
    for cell in range(job.k_count):
        job.worst[cell] = 0
        for rank in range(count):
            job.ratios[(query * job.k_count + cell) * count + rank] = np.inf


@inline
def _mark_hidden(job: Record, query: int, mark: int) -> None:
    for at in range(query * job.hidden_count, (query + 1) * job.hidden_count):
        if job.hidden[at] >= 0:
            job.ranks[job.hidden[at]] = mark


@inline
def _unhidden(job: Record, lane: Record, bits: Any) -> Any:
    for at in range(lane.fresh_count if job.hidden_count else 0):
        bits &= ~(np.int64(job.ranks[lane.fresh[at]] < 0) << at)
    return bits


@inline
def _note_frontier(job: Record, lane: Record) -> None:
    """For each k, the largest ratio that the walk has had to accept so far."""
    if lane.hardness >= 0:
        frontier = estimate_of(lane.pool[lane.cursor])
        for cell in range(job.k_count):
            anchor = ranked(lane, max(job.ks[cell], SETTLED))
            job.worst[cell] = max(job.worst[cell], frontier / anchor)


@inline
def _note_finds(job: Record, lane: Record, query: int) -> int:
    found, count = 0, job.truth_count
    for at in range(lane.fresh_count):
        rank = job.ranks[lane.fresh[at]] - 1
        if rank >= 0:
            job.ranks[lane.fresh[at]], job.estimates[rank] = 0, lane.estimates[at]
            job.work[query * count + rank] = lane.work
            for cell in range(job.k_count):
                job.ratios[(query * job.k_count + cell) * count + rank] = job.worst[cell]
            found += 1
    return found


@inline
def _finish(job: Record, lane: Record, query: int) -> None:
    count = job.truth_count
    for rank in range(count):
        if job.ranks[job.truth[query * count + rank]]:
            job.ranks[job.truth[query * count + rank]] = 0
            job.work[query * count + rank] = lane.work
    for cell in range(job.k_count):
        kth = min(ranked(lane, np.int64(job.ks[cell])), MOST)
        for rank in range(count):
            margin = (job.estimates[rank] - kth) / np.sqrt(kth) if job.estimates[rank] < MOST else 0
            job.margins[(query * job.k_count + cell) * count + rank] = margin
    _mark_hidden(job, query, 0)
    notes = ahead(job.notes, query * NOTES)
    notes[HARDNESS], notes[RADIUS_RATIO] = lane.hardness, lane.radius_ratio
