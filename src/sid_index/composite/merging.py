"""A search in two rounds: each query's nearest part, then those that the route does not skip."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.composite.filtering import Filters
from sid_index.composite.parts import Parts, Places
from sid_index.composite.router import Router, remoteness
from sid_index.composite.visiting import search_part, search_part_among
from sid_index.search.scan import Found
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats

_BATCH_VALUES = 1 << 23  # in the queries and the results of one pass
_ALL = slice(None)
_FARTHEST = np.finfo(np.float32).max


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
        return self.first == self.later == 1 and self.limit == np.inf

    @np.errstate(invalid="ignore", over="ignore")
    def is_unusual(self, radii: Floats, to_centre: Floats) -> Mask:
        """Whether r_k is larger than for stored rows, or larger beside the distance to a centre.

        So it is for a query on a new topic, or in a region whose rows were removed.
        """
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
    if len(queries) == 1:
        return _Rounds(parts, queries, own, k, route).run(router)
    merged = Merged.empty(len(queries), k)
    columns: list[NDArray[Any]] = [*merged]
    for batch in _batches(queries, k):
        rounds = _Rounds(parts, queries[batch], None if own is None else own[batch], k, route)
        for whole, piece in zip(columns, rounds.run(router), strict=True):
            whole[batch] = piece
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
        for found in parts.ask(search_part_among, calls).values():
            merge_into(merged[:2], np.arange(*batch.indices(len(queries))), found)
    return merged


def merge_into(best: Found, rows: NDArray[Any], more: Found) -> None:
    """Offer more labels and costs, both sorted by cost, to some rows of the best so far."""
    helps = more[1][:, 0] < best[1][rows, -1]
    if helps.any():
        rows = rows[helps]
        offers = (best[0][rows], best[1][rows]), (more[0][helps], more[1][helps])
        best[0][rows], best[1][rows] = _best_of(*offers)


def _best_of(*offers: Found) -> Found:
    """Of several answers to the same queries. Ties go to the earlier one."""
    all_labels, all_costs = zip(*offers, strict=True)
    labels, costs = np.concatenate(all_labels, axis=1), np.concatenate(all_costs, axis=1)
    order = costs.argsort(axis=1, kind="stable")[:, : all_costs[0].shape[1]]
    if len(costs) > 1:
        order += np.arange(0, costs.size, costs.shape[1])[:, None]
    return labels.take(order), costs.take(order)


def as_faiss_results(found: Merged, metric: str) -> tuple[Floats, NDArray[np.int64]]:
    """Distances and ids: squared L2 rising, or inner products falling."""
    costs = np.minimum(found.costs, _FARTHEST)
    return costs if metric == "l2" else -costs, found.labels


def _batches(queries: Floats, k: int) -> list[slice]:
    count, dim = queries.shape
    size = count // (count * (dim + 4 * k) // _BATCH_VALUES + 1) + 1  # even passes
    return [slice(start, start + size) for start in range(0, count, size)]


class _Rounds(NamedTuple):
    parts: Parts
    queries: Floats
    own: Places | None
    k: int
    route: Route

    def run(self, router: Router | None) -> Merged:
        queries, route = self.queries, self.route
        if router is None:
            found = self._everywhere()
            return found._replace(unusual=route.is_unusual(found.costs[:, -1], found.to_centre))
        distances = router.from_queries(queries)
        to_centre = np.minimum.reduce(distances, axis=1)
        if route.is_exact:
            return self._everywhere()._replace(to_centre=to_centre)
        nearest = router.nearest(distances)
        best = self._visit(nearest, route.first, None)
        radii = router.radii(queries, best[1][:, -1])
        unusual = route.is_unusual(radii, to_centre)
        limits = np.where(unusual, router.widest_limit, route.limit)
        wanted = remoteness(distances, radii) <= limits[:, None]  # always true of the nearest
        best = self._visit(wanted & ~nearest, route.later, best)
        return Merged(*best, np.add.reduce(wanted, axis=1), unusual, to_centre)

    def _everywhere(self) -> Merged:
        found = Merged.empty(len(self.queries), self.k)
        wanted = np.ones((len(self.queries), len(self.parts)), np.bool_)
        best = self._visit(wanted, self.route.later, found[:2])
        return Merged(*best, wanted.sum(axis=1), found.unusual, found.to_centre)

    def _visit(self, wanted: Mask, recall: float, best: Found | None) -> Found:
        """The `best` so far, with the wanted parts merged in. If None, one part a query."""
        parts, queries, own, k, route = self
        asked, sent = (k, recall, route.trusted), _by_part(wanted)
        calls = {
            part: (
                asked,
                queries[rows],
                None if own is None else own[rows, part],
                None if best is None else best[1][rows, -1],
            )
            for part, rows in sent.items()
        }
        answers = parts.ask(search_part, calls)
        if len(queries) == 1:  # all answers are to the same query
            if best is None:
                ((labels, costs),) = answers.values()
                return labels.copy(), costs.copy()  # a remote part's arrays are read-only
            return _best_of(best, *answers.values()) if answers else best
        merged = best or Merged.empty(len(queries), k)[:2]
        for part, found in answers.items():
            if best is None:
                merged[0][sent[part]], merged[1][sent[part]] = found
            else:
                merge_into(merged, sent[part], found)
        return merged


def _by_part(wanted: Mask) -> dict[int, Any]:
    """An index of the queries that each part is sent, if there are any."""
    if len(wanted) == 1:
        return {part: _ALL for part, is_wanted in enumerate(wanted.tolist()[0]) if is_wanted}
    visited = np.flatnonzero(wanted.any(axis=0)).tolist()
    return {part: np.flatnonzero(wanted[:, part]) for part in visited}
