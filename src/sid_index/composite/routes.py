"""The table of routes over k and recall, calibrated on the merged result.

As with one index's efforts, the trusting routes hold for stored rows, and the careful ones also
for every kind of unusual stand-in.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import lowest_bound, merged
from sid_index.calibration.shares import assign
from sid_index.calibration.stand_ins import BLENDED, MIXED, NOISY, unusual_stand_ins
from sid_index.composite.merging import Route
from sid_index.composite.parts import Parts
from sid_index.composite.probing import PART_RECALLS, Truth, live_count, stored_sample
from sid_index.composite.router import NO_NEIGHBOUR_BEYOND, Router, remoteness
from sid_index.core.state import Settings
from sid_index.hosts.normalising import unit_rows
from sid_index.progress import stage
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats

# Stored and unusual stand-ins, and their k.
_TIERS = ((6000, 2400, (1, 2, 5, 10)), (1200, 600, (20, 50, 100)), (160, 160, (300, 1000)))
_PATTERN = BLENDED, NOISY, MIXED, MIXED  # `Route.is_unusual` tells a query whose topic is missing
_RECALLS = (*PART_RECALLS[:-1], 0.85, 0.92, 0.95)
_LIMITS = np.append(np.geomspace(1 / 256, NO_NEIGHBOUR_BEYOND, 96), np.inf)
_MOST = float(np.finfo(np.float32).max)
_SPACING_SAMPLE, _SPACING_RANK = 32, 6
_CAREFUL_SHARE = 0.6  # of the allowed misses, for stand-ins: real queries can be harder than all
_MOST_KNOWN = 256
_ROWS_PER_K = 50  # with fewer rows than this for each one wanted, a scan is as quick
_UNUSUAL_VISITS = 0.04  # for each stored row, by each test that takes a few of them for unusual


@dataclass(frozen=True, eq=False)
class Routes:
    ks: NDArray[np.int64]
    recalls: NDArray[np.float64]
    cells: NDArray[np.float64]  # (careful and trusting, ks, recalls, first and later and limit)
    usual: NDArray[np.float64]  # (ks, the most radius and the most ratio)
    _known: dict[tuple[int, float, bool], Route] = field(default_factory=dict, init=False)

    @classmethod
    def exact(cls) -> "Routes":
        return cls(np.empty(0, np.int64), np.empty(0), np.empty((2, 0, 0, 3)), np.empty((0, 2)))

    def is_valid(self) -> bool:
        shapes = (2, self.ks.size, self.recalls.size, 3), (self.ks.size, 2)
        return (self.cells.shape, self.usual.shape) == shapes

    def route(self, k: int, recall: float, trusted: bool) -> Route:
        """The safe side of the surrounding cells; exact search beyond them."""
        if (route := self._known.get((k, recall, trusted))) is None:
            if len(self._known) > _MOST_KNOWN:
                self._known.clear()
            route = self._known[k, recall, trusted] = self._looked_up(k, recall, trusted)
        return route

    def pair(self, k: int, recalls: tuple[float, float], trusted: bool) -> tuple[Route, Route]:
        """For usual queries, and for unusual ones, which are never trusted."""
        return self.route(k, recalls[0], trusted), self.route(k, recalls[1], False)

    def _looked_up(self, k: int, recall: float, trusted: bool) -> Route:
        above, column = bisect_left(self.ks, k), bisect_left(self.recalls, recall - 1e-9)
        if above == len(self.ks) or column == len(self.recalls):
            return Route()
        around = slice(above - (self.ks[above] != k), above + 1)
        first, later, limit = self.cells[int(trusted), around, column].max(axis=0).tolist()
        if not trusted:  # later visits may matter to no stand-in, and yet to a query on a new topic
            first, later = max(first, recall), max(later, recall)
        radius, ratio = (float(np.interp(k, self.ks[around], v)) for v in self.usual[around].T)
        return Route(first, later, limit, radius, ratio, trusted)


def calibrate(parts: Parts, router: Router | None, settings: Settings, cuts: Floats) -> Routes:
    """`cuts` turn the parts' hardness into partitions, in each of which the recall must hold."""
    count, rng = sum(parts.ask_all(live_count)), np.random.default_rng(settings.seed)
    tiers = [(m, n, [k for k in ks if k * _ROWS_PER_K <= count]) for m, n, ks in _TIERS]
    if not (tiers := [tier for tier in tiers if tier[2]]):
        return Routes.exact()
    recalls = np.unique([*_RECALLS, min(settings.recall, PART_RECALLS[-2])])
    rows = stored_sample(parts, _TIERS[0][0], rng, evenly=router is not None and not router.regions)
    unusual, kinds = _unusual_queries(parts, rows, settings.metric, rng)
    cells, usual = [], []
    with stage("Calibrating the routes", len(tiers)) as advance:
        for stored_count, unusual_count, ks in tiers:
            stored = min(stored_count, len(rows))
            queries = np.concatenate([rows[:stored], unusual[:unusual_count]])
            truth = Truth.of(parts, queries, max(ks), stored)
            partitions = merged(assign(truth.hardness[:stored], cuts))
            groups = np.append(partitions, partitions.max() + 1 + merged(kinds[:unusual_count]))
            for k in ks:
                visits = _Visits.of(router, truth, k, stored)
                careful = _Choices(parts, truth, visits, k, False).cheapest(recalls, groups)
                trusting = _Choices(parts, truth.first(stored), visits, k, True)
                cells.append([careful, trusting.cheapest(recalls, partitions)])
                usual.append(visits.usual)
            advance(1)
    fitted = np.array([k for _, _, ks in tiers for k in ks], np.int64)
    return Routes(fitted, recalls, np.array(cells).swapaxes(0, 1).copy(), np.array(usual))


def _unusual_queries(
    parts: Parts, rows: Floats, metric: str, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.int64]]:
    """And their kinds. They lie at every distance from the data, from that of neighbours up."""
    spacing = 0.0  # a product says nothing of it, so all scales are tried
    if metric != "ip":
        few = rows[:_SPACING_SAMPLE]
        costs = Truth.of(parts, few, _SPACING_RANK, len(few)).merged(_SPACING_RANK)[:, -1]
        squares = costs if metric == "l2" else 2 + 2 * costs
        spacing = float(np.sqrt(np.quantile(squares, 0.2, method="lower").clip(0)))
    sample, kinds = unusual_stand_ins(
        lambda at: rows[at], np.arange(len(rows)), _TIERS[0][1], spacing, rng, _PATTERN
    )
    return unit_rows(sample.queries) if metric == "cosine" else sample.queries, kinds


@dataclass(frozen=True)
class _Visits:
    """The order of each query's visits, at one k.

    A search finds no smaller r_k than the exact one, so it visits at least these parts.
    """

    nearest: Mask  # (m, parts) the one that comes first
    remoteness: Floats  # (m, parts) after that visit; 0 for a part that no limit skips
    usual: tuple[float, float]  # a route's most radius and most ratio

    @classmethod
    def of(cls, router: Router | None, truth: Truth, k: int, stored: int) -> "_Visits":
        count, parts = truth.own.shape
        share = 1 - _UNUSUAL_VISITS / max(parts, 8)
        if router is None:
            usual = _upper(truth.merged(k)[:stored, -1], share), _MOST
            return cls(np.zeros((count, parts), bool), np.zeros((count, parts), np.float32), usual)
        distances = router.from_queries(truth.queries)
        nearest = router.nearest(distances)
        radii = router.radii(truth.queries, truth.costs[:, :, k - 1][nearest])
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = radii / distances[nearest]
        usual = _upper(radii[:stored], share), _upper(ratios[:stored], share)
        remote = remoteness(distances, radii)
        unusual = Route(*Route()[:3], *usual).is_unusual(radii, distances[nearest])
        remote[unusual[:, None] & (remote <= router.widest_limit)] = 0
        return cls(nearest, remote, usual)


def _upper(values: Floats, share: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, share, method="higher")) if len(finite) else _MOST


class _Choices:
    """What every route finds at one k. A choice is its places in PART_RECALLS and _LIMITS."""

    def __init__(self, parts: Parts, truth: Truth, visits: _Visits, k: int, trusted: bool) -> None:
        count, self._share = len(truth.queries), 1 if trusted else _CAREFUL_SHARE
        nearest, remote = visits.nearest[:count], visits.remoteness[:count]
        known = np.where(nearest, truth.costs[:, :, k - 1], np.inf).min(axis=1, keepdims=True)
        hits, self._times = truth.probed(parts, k, np.where(nearest, np.inf, known), trusted)
        steps = np.where(nearest, len(_LIMITS), np.searchsorted(_LIMITS, remote))
        later = np.zeros((len(_LIMITS) + 1, count, len(PART_RECALLS)), np.int32)
        for part in range(len(parts)):
            later[steps[:, part], np.arange(count)] += hits[:, part]
        self._k, self._first = k, (hits * nearest[:, :, None]).sum(axis=1)
        self._later = np.cumsum(later, axis=0, out=later)[:-1]
        self._first_visits = nearest.sum() / count
        self._visits = np.bincount(steps.ravel(), minlength=len(later)).cumsum()[:-1] / count

    def cheapest(self, recalls: NDArray[Any], groups: NDArray[Any]) -> NDArray[np.float64]:
        """For each recall, the quickest route that keeps it in every group, with a margin."""
        front = self._front()
        bounds = np.array([self._bound(choice, groups) for choice in front])
        routes = [(PART_RECALLS[a], PART_RECALLS[b], _LIMITS[step]) for a, b, step in front]
        chosen = [np.argmax([*(bounds >= recall), True]) for recall in recalls]
        return np.array([*routes, Route()[:3]])[chosen]

    def _front(self) -> NDArray[np.int64]:
        """The choices that find more than every quicker one. Of equal ones, the most thorough."""
        shape = len(PART_RECALLS), len(PART_RECALLS), len(_LIMITS)
        first, later, step = np.indices(shape).reshape(3, -1)
        times = self._times[first] * self._first_visits + self._times[later] * self._visits[step]
        found = self._first.sum(axis=0)[first] + self._later.sum(axis=1)[step, later]
        order = np.lexsort((-step, -later, -first, -found, times))
        gains = np.diff(np.maximum.accumulate(found[order]), prepend=-1) > 0
        return np.stack([first, later, step], axis=1)[order[gains]]

    def _bound(self, choice: NDArray[Any], groups: NDArray[Any]) -> float:
        first, later, step = choice
        found = self._first[:, first] + self._later[step, :, later]
        recalls = np.minimum(found / self._k, 1)
        most_missed = (np.bincount(groups, 1 - recalls) / np.bincount(groups)).max()
        return min(lowest_bound(recalls, groups, self._k), 1 - most_missed / self._share)
