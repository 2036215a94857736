"""A search in two rounds: each query's nearest shard, and then those that pass the test."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.core.planning import Plan
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.search.walk import NO_ROWS
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.router import Router, remoteness
from sid_index.sharding.store import Store

_BATCH_VALUES = 1 << 23  # in the queries and the results of one pass


class Route(NamedTuple):
    """How far a search goes. The default is exact."""

    first: float = 1.0  # the recall that the nearest shard is asked for
    later: float = 1.0  # and the others
    limit: float = np.inf  # the remoteness beyond which a shard is skipped


@dataclass(frozen=True)
class Merged:
    labels: NDArray[np.int64]  # (m, k), padded with -1
    costs: Floats
    visits: NDArray[np.int64]  # (m,) the shards that each query went to


def search(
    fleet: Fleet,
    router: Router | None,
    queries: Floats,
    k: int,
    route: Route,
    own_rows: NDArray[np.int32] | None = None,
) -> Merged:
    """Queries that are stored rows do not find their `own_rows` (m, shards)."""
    count = len(queries)
    size = count // (count * (queries.shape[1] + 4 * k) // _BATCH_VALUES + 1) + 1  # even passes
    labels, costs = np.full((count, k), -1), np.full((count, k), np.inf, np.float32)
    visits = np.zeros(count, np.int64)
    for part in (slice(start, start + size) for start in range(0, count, size)):
        own = None if own_rows is None else own_rows[part]
        batch = _Batch(fleet, queries[part], own, (labels[part], costs[part]))
        visits[part] = batch.search(router, route)
    return Merged(labels, costs, visits)


def merge_into(best: Found, rows: NDArray[Any], more: Found) -> None:
    """Offer more labels and costs, both sorted by cost, to some rows of the best so far."""
    k = best[1].shape[1]
    helps = more[1][:, 0] < best[1][rows, -1]
    rows = rows[helps]
    labels = np.hstack([best[0][rows], more[0][helps]])
    costs = np.hstack([best[1][rows], more[1][helps]])
    order = np.argsort(costs, axis=1, kind="stable")[:, :k]
    order += np.arange(0, costs.size, costs.shape[1])[:, None]
    best[0][rows], best[1][rows] = labels.take(order), costs.take(order)


@dataclass(frozen=True)
class _Batch:
    fleet: Fleet
    queries: Floats
    own_rows: NDArray[np.int32] | None
    best: Found

    def search(self, router: Router | None, route: Route) -> NDArray[np.int64]:
        """Fill `best`, and count each query's visits."""
        shards = len(self.fleet)
        nearest = np.zeros((len(self.queries), shards), np.bool_)
        later = ~nearest
        if router is not None and route != Route():
            distances = router.from_queries(self.queries)
            nearest = distances.argmin(axis=1)[:, None] == np.arange(shards)
            for rows, found in self._visit(nearest, route.first):
                self.best[0][rows], self.best[1][rows] = found
            radii = router.radii(self.queries, self.best[1][:, -1])
            later = (remoteness(distances, radii) <= route.limit) & ~nearest
        for rows, found in self._visit(later, route.later):
            merge_into(self.best, rows, found)
        return (nearest | later).sum(axis=1)

    def _visit(self, wanted: NDArray[np.bool_], recall: float) -> list[tuple[Any, Found]]:
        k, own = self.best[0].shape[1], self.own_rows
        asked = {
            s: np.flatnonzero(wanted[:, s]) for s in np.flatnonzero(wanted.any(axis=0)).tolist()
        }
        calls = {
            shard: (
                self.queries[rows],
                k,
                recall,
                NO_ROWS if own is None else own[rows, shard],
                self.best[1][rows, -1],
            )
            for shard, rows in asked.items()
        }
        return [(asked[shard], found) for shard, found in self.fleet.ask(_search, calls).items()]


def _search(
    store: Store, queries: Floats, k: int, recall: float, own_rows: Any, ceilings: Floats
) -> Found:
    """Rows beyond the `ceilings`, which are the k-th costs so far, may be left out."""
    state = store.core.settled() if len(own_rows) else store.core.state
    plan = Plan(state, k, (recall, recall))
    rows, costs, _, _ = plan.run(queries, own_rows.copy(), ceilings.copy())
    labels = np.full(rows.shape, -1)
    labels[rows >= 0] = state.labels[rows[rows >= 0]]
    return labels, costs
