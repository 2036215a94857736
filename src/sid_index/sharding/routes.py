"""The table of routes over k and recall, calibrated on the merged result."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import lowest_bound, merged
from sid_index.calibration.shares import assign
from sid_index.core.state import Settings
from sid_index.progress import stage
from sid_index.search.vectors import Floats
from sid_index.sharding.fleet import Fleet
from sid_index.sharding.probing import LEVELS, Truth, stored_sample
from sid_index.sharding.router import NO_NEIGHBOUR_BEYOND, Router, remoteness
from sid_index.sharding.searching import Route

_TIERS = ((6000, (1, 2, 5, 10)), (1200, (20, 50, 100)), (160, (300, 1000)))  # queries, and their k
_RECALLS = (*LEVELS[:-1], 0.85, 0.92, 0.95)
_LIMITS = np.geomspace(1 / 256, NO_NEIGHBOUR_BEYOND, 96)
_ROWS_PER_K = 50  # with fewer rows than this for each one wanted, a scan is as quick


@dataclass(frozen=True, eq=False)
class Routes:
    ks: NDArray[np.int64]
    recalls: NDArray[np.float64]
    cells: NDArray[np.float64]  # (ks, recalls, the fields of a route)

    @classmethod
    def exact(cls) -> "Routes":
        return cls(np.empty(0, np.int64), np.empty(0), np.empty((0, 0, len(Route()))))

    def route(self, k: int, recall: float) -> Route:
        """The safe side of the surrounding cells; exact search beyond them."""
        above, column = bisect_left(self.ks, k), bisect_left(self.recalls, recall - 1e-9)
        if above == len(self.ks) or column == len(self.recalls):
            return Route()
        around = self.cells[above - (self.ks[above] != k) : above + 1, column]
        return Route(*around.max(axis=0).tolist())


def calibrate(
    fleet: Fleet,
    router: Router | None,
    settings: Settings,
    cuts: Floats,
    count: int,
    real: Floats | None,
) -> Routes:
    """Fit on stored rows and on any `real` queries. The recall must hold for each kind."""
    recalls = np.unique([*_RECALLS, min(settings.recall, LEVELS[-2])])
    tiers = [(n, [k for k in ks if k * _ROWS_PER_K <= count]) for n, ks in _TIERS]
    tiers, cells = [tier for tier in tiers if tier[1]], []
    rng = np.random.default_rng(settings.seed)
    samples = [stored_sample(fleet, _TIERS[0][0], rng)] if tiers else []
    samples += [] if real is None else [rng.permutation(real)]
    with stage("Calibrating the routes", len(tiers)) as advance:
        for size, ks in tiers:
            queries = np.concatenate([sample[:size] for sample in samples])
            is_real = np.arange(len(queries)) >= len(samples[0][:size])
            truth = Truth.of(fleet, queries, ~is_real, max(ks))
            groups = merged(assign(truth.dimensions, cuts) + settings.partitions * is_real)
            cells += [_Choices(fleet, router, truth, k).cheapest(recalls, groups) for k in ks]
            advance(1)
    fitted = np.array([k for _, ks in tiers for k in ks], np.int64)
    return Routes(fitted, recalls, np.reshape(cells, (len(fitted), len(recalls), len(Route()))))


class _Choices:
    """What every route, as the places of its fields in LEVELS and _LIMITS, finds at one k."""

    def __init__(self, fleet: Fleet, router: Router | None, truth: Truth, k: int) -> None:
        nearest, remote = _order_of_visits(router, truth, k)
        known = np.where(nearest, truth.costs[:, :, k - 1], np.inf).min(axis=1, keepdims=True)
        hits, self._times = truth.probed(fleet, k, np.where(nearest, np.inf, known))
        steps = np.where(nearest, len(_LIMITS), np.searchsorted(_LIMITS, remote))
        later = np.zeros((len(_LIMITS) + 1, len(hits), len(LEVELS)), np.int32)
        for shard in range(len(fleet)):
            later[steps[:, shard], np.arange(len(hits))] += hits[:, shard]
        self._k, self._first = k, (hits * nearest[:, :, None]).sum(axis=1)
        self._later = np.cumsum(later, axis=0, out=later)[:-1]
        self._first_visits = nearest.sum() / len(hits)
        self._visits = np.bincount(steps.ravel(), minlength=len(later)).cumsum()[:-1] / len(hits)

    def cheapest(self, recalls: NDArray[Any], groups: NDArray[Any]) -> list[Route]:
        """For each recall, the quickest route that keeps it in every group, with a margin."""
        front = self._front()
        bounds = np.array([self._bound(choice, groups) for choice in front])
        routes = [
            Route(LEVELS[first], LEVELS[later], _LIMITS[step]) for first, later, step in front
        ]
        return [[*routes, Route()][np.argmax([*(bounds >= recall), True])] for recall in recalls]

    def _front(self) -> NDArray[np.int64]:
        """The choices that find more than every quicker one. Of equal ones, the most thorough."""
        first, later, step = np.indices((len(LEVELS), len(LEVELS), len(_LIMITS))).reshape(3, -1)
        times = self._times[first] * self._first_visits + self._times[later] * self._visits[step]
        found = self._first.sum(axis=0)[first] + self._later.sum(axis=1)[step, later]
        order = np.lexsort((-step, -later, -first, -found, times))
        gains = np.diff(np.maximum.accumulate(found[order]), prepend=-1) > 0
        return np.stack([first, later, step], axis=1)[order[gains]]

    def _bound(self, choice: NDArray[Any], groups: NDArray[Any]) -> float:
        first, later, step = choice
        found = self._first[:, first] + self._later[step, :, later]
        return lowest_bound(np.minimum(found / self._k, 1), groups, self._k)


def _order_of_visits(router: Router | None, truth: Truth, k: int) -> tuple[NDArray[Any], Floats]:
    """Which shard (m, shards) comes first, and the remoteness of each after that visit.

    A search finds no smaller r_k than the exact one, so it visits at least these shards.
    """
    if router is None:
        return np.zeros(truth.own_rows.shape, np.bool_), np.zeros(truth.own_rows.shape, np.float32)
    distances = router.from_queries(truth.queries)
    nearest = distances.argmin(axis=1)[:, None] == np.arange(distances.shape[1])
    radii = router.radii(truth.queries, truth.costs[:, :, k - 1][nearest])
    return nearest, remoteness(distances, radii)
