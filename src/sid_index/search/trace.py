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
    BYTES,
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
from sid_index.search.steps import (
    SETTLED,
    admit,
    begin,
    descend,
    lane_bytes,
    open_lane,
    prefetch_links,
    score,
    settle,
    take_next,
    visit,
)
from sid_index.search.vectors import Floats, store_at
from sid_index.search.walk import NOTES, note_traits

_SEEN_BITS = 15

_JOB = StructType(
    "Trace",
    graph=INT,
    depth=INT,
    from_own_row=INT,
    ks=INT32S,
    k_count=INT,
    truth_count=INT,
    queries=FLOATS,
    own_rows=INT32S,
    truth=INT64S,
    ratios=FLOATS,
    gates=FLOATS,
    work=FLOATS,
    notes=FLOATS,
    eligible=BYTES,  # never set
    ranks=INT16S,
    worst=FLOATS,
    estimates=FLOATS,
)
_job_at = _JOB.view


@dataclass(frozen=True)
class Trace:
    """What m queries needed. For `ks[i]`, only the first `ks[i]` neighbours mean anything."""

    ratios: Floats  # (m, ks, neighbours): the least ratio that reaches it; inf if none did
    gates: Floats  # the same shape: the least gate that has it scored exactly
    work: Floats  # (m, neighbours): the estimates made until it turned up
    notes: Floats  # (m, NOTES), as a walk takes them
    nearest: NDArray[np.int64]  # (m,) the true nearest row
    stored: NDArray[np.bool_]  # (m,) whether the query is a stored row

    def __len__(self) -> int:
        return len(self.nearest)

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
    from_own_row: bool = False,
) -> Trace:
    """Walk until `truth` (m, max k) is found, or the best `deepest` rows are all expanded.

    A query never enters its row in `own_rows`, which is -1 if it is not stored.
    """
    count, width = truth.shape
    shapes = (count, len(ks), width), (count, len(ks), width), (count, width), (count, NOTES)
    ratios, gates, work, notes = (np.zeros(shape, np.float32) for shape in shapes)
    shared: dict[str, Any] = {"ratios": ratios, "gates": gates, "work": work, "notes": notes}
    shared |= {"graph": graph.struct, "queries": queries, "own_rows": own_rows, "truth": truth}
    shared |= {"ks": np.array(ks, np.int32), "k_count": len(ks), "truth_count": width}

    def run(which: NDArray[np.int64], depth: int) -> None:
        def walk(start: int, stop: int) -> None:
            own = {"worst": np.empty(len(ks), "f4"), "estimates": np.empty(width, "f4")}
            ranks = np.zeros(len(graph.codes), np.int16)
            job = _JOB(depth=depth, from_own_row=from_own_row, ranks=ranks, **shared, **own)
            _trace(job.address, which[start:stop])

        for_chunks(walk, len(which), max(len(which) // 16, 4))

    # A short pool is far quicker, so only the queries that it fails are walked again, deeper.
    which, depth = np.arange(count), 2 * width + 64
    while True:
        run(which, depth)
        missing = np.isinf(ratios[:, -1])
        if depth >= deepest or missing.mean() < 2e-4:
            return Trace(ratios, gates, work, notes, truth[:, 0].copy(), own_rows >= 0)
        which, depth = np.flatnonzero(missing.any(axis=1)), min(4 * depth, deepest)


@kernel
def _trace(address: int, which: NDArray[np.int64]) -> None:
    job = _job_at(address)
    graph, capacity = graph_at(job.graph), job.depth + 2 * (DEGREE + BLOCK)
    memory = np.empty(lane_bytes(graph, _SEEN_BITS, capacity) + LINE, np.uint8)
    lane = open_lane(line_start(start_of(memory)), graph, _SEEN_BITS, capacity)
    for place in range(len(which)):
        _follow(job, lane, which[place])
    keep_until_here(memory)


@inline
def _follow(job: Record, lane: Record, query: int) -> None:
    graph, own, missing = graph_at(job.graph), np.int64(job.own_rows[query]), job.truth_count
    _prepare(job, query)
    begin(lane, graph, ahead(job.queries, query * store_at(graph.vectors).dim), own)
    row = own if job.from_own_row else -1
    while True:
        if row < 0:
            descend(lane, graph)
        else:
            visit(lane, graph, row)
            score(lane, graph)
        admit(lane, job.eligible)
        missing -= _note_finds(job, lane, query)
        if lane.hardness < 0 and lane.cursor >= SETTLED:
            settle(lane, graph)
        lane.reach = min(_ranked(lane, job.depth), MOST)
        lane.size = trim(lane.pool, lane.size, lane.reach)
        done = missing == 0 and lane.cursor >= max(job.truth_count, SETTLED)
        if done or lane.cursor >= min(lane.size, job.depth) or lane.size + DEGREE > lane.capacity:
            break
        _note_frontier(job, lane)
        row = take_next(lane, graph)
        prefetch_links(graph, row_of(lane.pool[lane.cursor + 1]))
    _finish(job, lane, query)


@inline
def _prepare(job: Record, query: int) -> None:
    count = job.truth_count
    for rank in range(count):
        job.ranks[job.truth[query * count + rank]] = rank + 1
        job.estimates[rank] = MOST
    for cell in range(job.k_count):
        job.worst[cell] = 0
        for rank in range(count):
            job.ratios[(query * job.k_count + cell) * count + rank] = np.inf


@inline
def _ranked(lane: Record, rank: int) -> float:
    return estimate_of(lane.pool[min(rank - 1, lane.size)])


@inline
def _note_frontier(job: Record, lane: Record) -> None:
    """For each k, the largest ratio that the walk has had to accept so far."""
    if lane.hardness >= 0:
        frontier = estimate_of(lane.pool[lane.cursor])
        for cell in range(job.k_count):
            anchor = _ranked(lane, max(job.ks[cell], SETTLED))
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
        kth = min(_ranked(lane, np.int64(job.ks[cell])), MOST)
        for rank in range(count):
            gate = (job.estimates[rank] - kth) / np.sqrt(kth) if job.estimates[rank] < MOST else 0
            job.gates[(query * job.k_count + cell) * count + rank] = gate
    note_traits(lane, ahead(job.notes, query * NOTES))
