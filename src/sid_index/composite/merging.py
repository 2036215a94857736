"""A search in two rounds: each query's nearest part, then those that the route does not skip."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.levels import Levels
from sid_index.composite.filtering import Filters, PartFilter
from sid_index.composite.parts import Part, Parts, Places, rows_at
from sid_index.composite.router import Router, remoteness
from sid_index.core.planning import Plan
from sid_index.core.searching import Searcher
from sid_index.core.state import State
from sid_index.filters.filtering import allowed_rows
from sid_index.filters.planner import filtered
from sid_index.search.scan import Found
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats
from sid_index.search.walk import NO_ROWS, Walked

_BATCH_VALUES = 1 << 23  # in the queries and the results of one pass
_NO_LEVELS = Levels()


class Route(NamedTuple):
    """How far a search goes. The default is exact."""

    first: float = 1.0  # the recall that the nearest part is asked for
    later: float = 1.0  # and the others
    limit: float = np.inf  # the remoteness beyond which a part is skipped, for a usual query
    most_radius: float = np.inf  # see `is_unusual`
    most_ratio: float = np.inf
    trusted: bool = False  # whether the parts walk at their trusting effort

    @property
    def is_exact(self) -> bool:
        return self[:3] == Route()[:3]

    def is_unusual(self, radii: Floats, to_centre: Floats) -> Mask:
        """Whether r_k is larger than for stored rows, or larger beside the distance to a centre.

        So it is for a query on a new topic, or in a region whose rows were removed.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            return (radii > self.most_radius) | (radii > self.most_ratio * to_centre)


class Merged(NamedTuple):
    labels: NDArray[np.int64]  # (m, k), padded with -1
    costs: Floats
    visits: NDArray[np.int64]  # (m,) the parts that each query went to
    unusual: Mask
    to_centre: Floats  # (m,) the distance to the nearest centre, or 1 without a router

    @classmethod
    def empty(cls, count: int, k: int) -> "Merged":
        best = np.full((count, k), -1), np.full((count, k), np.inf, np.float32)
        return cls(*best, np.zeros(count, int), np.zeros(count, bool), np.ones(count, np.float32))


def search(
    parts: Parts,
    router: Router | None,
    queries: Floats,
    k: int,
    route: Route,
    own: Places | None = None,
) -> Merged:
    """Queries that are stored rows find neither their `own` (m, parts) nor its copies."""
    merged = Merged.empty(len(queries), k)
    for batch in _batches(queries, k):
        found = Merged._make(each[batch] for each in merged)
        _Rounds(parts, queries[batch], None if own is None else own[batch], found).run(
            router, route
        )
    return merged


def search_among(
    parts: Parts,
    filters: Filters,
    queries: Floats,
    k: int,
    recall: float,
    own: Places | None = None,
) -> Merged:
    """A filter can put the neighbours anywhere, so all parts are asked for the whole recall."""
    merged = Merged.empty(len(queries), k)
    merged.visits[:] = len(filters)
    for batch in _batches(queries, k):
        calls = {
            part: (queries[batch], k, recall, only, None if own is None else own[batch, part])
            for part, only in filters.items()
        }
        for found in parts.ask(_search_part_among, calls).values():
            merge_into(merged[:2], np.arange(*batch.indices(len(queries))), found)
    return merged


def merge_into(best: Found, rows: NDArray[Any], more: Found) -> None:
    """Offer more labels and costs, both sorted by cost, to some rows of the best so far."""
    k = best[1].shape[1]
    helps = more[1][:, 0] < best[1][rows, -1]
    if not helps.any():
        return
    rows = rows[helps]
    labels = np.hstack([best[0][rows], more[0][helps]])
    costs = np.hstack([best[1][rows], more[1][helps]])
    order = np.argsort(costs, axis=1, kind="stable")[:, :k]
    order += np.arange(0, costs.size, costs.shape[1])[:, None]
    best[0][rows], best[1][rows] = labels.take(order), costs.take(order)


def run_in(part: Part, plan: Plan, queries: Floats, own: Places, ceilings: Floats) -> Walked:
    """Rows beyond the `ceilings`, which are the k-th costs so far, may be left out."""
    queries, offsets = part.projected(queries)
    own_rows = rows_at(plan.state, own) if (own >= 0).any() else NO_ROWS
    ceilings = ceilings - offsets
    if plan.state.settings.metric == "l2":
        np.maximum(ceilings, 0, out=ceilings)
    walked = plan.run(queries, own_rows, ceilings)
    np.add(walked.costs, offsets[:, None], out=walked.costs)
    return walked


def _labels_of(state: State, rows: NDArray[Any]) -> NDArray[np.int64]:
    return np.where(rows < 0, -1, state.labels.take(rows)) if len(state.labels) else rows


def as_faiss_results(found: Merged, metric: str) -> tuple[Floats, NDArray[np.int64]]:
    """Distances and ids: squared L2 rising, or inner products falling."""
    costs = np.minimum(found.costs, np.finfo(np.float32).max)
    return costs if metric == "l2" else -costs, found.labels


def _batches(queries: Floats, k: int) -> list[slice]:
    count, dim = queries.shape
    size = count // (count * (dim + 4 * k) // _BATCH_VALUES + 1) + 1  # even passes
    return [slice(start, start + size) for start in range(0, count, size)]


@dataclass(frozen=True)
class _Rounds:
    parts: Parts
    queries: Floats
    own: Places | None
    found: Merged  # to be filled

    def run(self, router: Router | None, route: Route) -> None:
        found = self.found
        if router is None:
            self._merge(np.ones((len(self.queries), len(self.parts)), np.bool_), route)
            found.unusual[:] = route.is_unusual(found.costs[:, -1], found.to_centre)
            return
        distances = router.from_queries(self.queries)
        nearest = distances.argmin(axis=1)[:, None] == np.arange(len(self.parts))
        found.to_centre[:] = distances[nearest]
        if route.is_exact:
            self._merge(np.ones_like(nearest), route)
            return
        for rows, best in self._visit(nearest, route.first, route.trusted):
            found.labels[rows], found.costs[rows] = best
        radii = router.radii(self.queries, found.costs[:, -1])
        found.unusual[:] = route.is_unusual(radii, found.to_centre)
        limits = np.where(found.unusual, router.widest_limit, route.limit)
        self._merge((remoteness(distances, radii) <= limits[:, None]) & ~nearest, route)

    def _merge(self, wanted: Mask, route: Route) -> None:
        for rows, best in self._visit(wanted, route.later, route.trusted):
            merge_into(self.found[:2], rows, best)

    def _visit(self, wanted: Mask, recall: float, trusted: bool) -> list[tuple[Any, Found]]:
        own, costs = self.own, self.found.costs
        self.found.visits[:] += wanted.sum(axis=1)
        visited = np.flatnonzero(wanted.any(axis=0)).tolist()
        asked = {part: np.flatnonzero(wanted[:, part]) for part in visited}
        calls = {
            part: (
                (costs.shape[1], recall, trusted),
                self.queries[rows],
                NO_ROWS if own is None else own[rows, part],
                costs[rows, -1],
            )
            for part, rows in asked.items()
        }
        return [(asked[part], best) for part, best in self.parts.ask(_search_part, calls).items()]


def _search_part(
    part: Part, effort: tuple[int, float, bool], queries: Floats, *asked: Any
) -> Found:
    (k, recall, trusted), state = effort, part.engine.state
    walked = run_in(part, Plan(state, k, (recall, recall), trusted=trusted), queries, *asked)
    found = _labels_of(state, walked.rows), walked.costs
    if state.epoch.next is None:
        return found
    return part.engine.completed(state, queries, k, None, found)


def _search_part_among(
    part: Part, queries: Floats, k: int, recall: float, only: PartFilter, own: Places | None
) -> Found:
    state = part.engine.state
    selection = only.selection(state)
    if own is not None:
        plan = Plan(state, k, (recall, recall), allowed_rows(state, selection))
        walked = run_in(part, plan, queries, own, np.full(len(queries), np.inf, np.float32))
        return _labels_of(state, walked.rows), walked.costs
    queries, offsets = part.projected(queries)
    # The live check judges the merged result, so the part does without its own.
    unchecked = Searcher(replace(state.settings, adapt=False), _NO_LEVELS)
    found = filtered(unchecked, state, queries, k, recall, selection)
    labels, costs = part.engine.completed(state, queries, k, selection, found)
    return labels, costs + offsets[:, None]
