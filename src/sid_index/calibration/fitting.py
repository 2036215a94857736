"""From what sample queries needed to the least efforts that keep a recall, with a margin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import FEWEST_IN_GROUP, least_effort, lowest_bound, merged
from sid_index.calibration.stand_ins import MIXED, STORED
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, RADIUS_RATIO

UNUSUAL_ERRORS = 1.0, 2.0  # the margin for each kind of stand-in, and for all, in standard errors

_CAREFUL_ERRORS = 2.0, 2.0  # real queries can be harder than any kind of stand-in
_FAR_ERRORS = 0.0, 1.5  # smaller, since a floor on the ratio adds to them
_CODE_SHARES = (0.12, 0.02, 0)  # of the misses that a recall allows, the part left to the codes
_BUDGET_SHARE, _BUDGET_ROOM = 0.25, 1.6  # the part left to the budget, and a factor on that
_LEAST_MARGIN = np.float32(0.7)  # of the far stand-ins'
_FEWEST_MISSES = 30  # from which one group's ratio is told apart from another's
_LEAST_RATIO = np.float32(0.05)  # for rows that turn up before a walk has settled
_ROUNDING = 1 + 1e-5
_CLASS_SKEW = 0.1  # some hard queries pass for easier ones, so the harder classes miss less
_BAND_SKEW = 0.4  # a miss saves more work in a costly band
_MOST_SKEW = 1.6
_CAREFUL_MISSES = 0.8  # leaves room for the queries that pass before a shift is noticed
_CAREFUL_POWER = 0.6  # hard queries' needs vary less with band and class than stored points' do


@dataclass(frozen=True, eq=False)
class Cuts:
    """Where classes and bands start. The first `usual` bands are those of stored points."""

    classes: Floats
    bands: Floats
    usual: int


class Cell(NamedTuple):
    """The efforts for one k and one recall."""

    ratios: Floats  # (bands, classes)
    margins: Floats  # (bands,)
    work: Floats  # (bands,) inf where no ratio was shown to keep the recall


class _Fit(NamedTuple):
    needs: (
        Floats  # (m, k) in units of the shape that was given; inf beyond the margin or the budget
    )
    level: float  # the factor on that shape which keeps the recall
    margin: float


class _Pool:
    """What some stand-ins needed for their k nearest neighbours."""

    def __init__(self, trace: Trace, cell: int, k: int, members: NDArray[Any]) -> None:
        self.members = members
        self.ratios = np.maximum(trace.ratios[members, cell, :k], _LEAST_RATIO)
        self._margins = trace.margins[members, cell, :k]
        self._sorted_margins = np.sort(self._margins, axis=None)
        self._work = trace.work[members, :k]
        self._sorted_work = np.sort(self._work, axis=None)

    def fitted(
        self,
        recall: float,
        shape: Any,
        bound: Any,
        budget: float = np.inf,
        shares: tuple[float, ...] = _CODE_SHARES,
    ) -> _Fit | None:
        """Under the least margin that will do."""
        for share in shares if len(self.members) else ():
            margin = max(_upper(self._sorted_margins, share * (1 - recall)), 0) * _ROUNDING
            needs = np.where(
                (self._margins <= margin) & (self._work <= budget),
                self.ratios / shape,
                np.float32(np.inf),
            )
            if (level := least_effort(needs, recall, bound)) is not None:
                return _Fit(needs, level * _ROUNDING, margin)
        return None

    def work(self, found: Any) -> float:
        """The fixed budget of estimates that would find this share of the neighbours."""
        return _upper(self._sorted_work, 1 - float(found))


class Needs:
    """What the stand-ins of a trace needed at one k."""

    def __init__(
        self,
        trace: Trace,
        cell: int,
        k: int,
        cuts: Cuts,
        kinds: NDArray[Any],
        partitions: NDArray[Any],
    ) -> None:
        self._cuts, self._kinds, self._partitions = cuts, kinds, partitions
        self._pool = partial(_Pool, trace, cell, k)
        self._classes = np.searchsorted(cuts.classes, trace.notes[:, HARDNESS], side="right")
        self._bands = np.searchsorted(cuts.bands, trace.notes[:, RADIUS_RATIO], side="right")
        usual, far = self._bands < cuts.usual, self._bands < len(cuts.bands)
        self._usual = list(self._pools(usual & (kinds == STORED)))
        self._far = list(self._pools(far & ~usual & (kinds != MIXED)))
        self._others: dict[bytes, _Pool] = {}
        self._by_kind = [
            [self._pool(np.flatnonzero(inside & (kinds == each))) for each in np.unique(kinds)]
            for inside in (usual, far)
        ]
        stored = self._pool(np.flatnonzero(kinds == STORED))
        classes = self._classes[stored.members]
        by_class = (stored.ratios[classes == each] for each in range(len(cuts.classes) + 1))
        self._by_class = [  # a class with few queries borrows all of them
            np.sort(each if len(each) >= FEWEST_IN_GROUP else stored.ratios, axis=None)
            for each in by_class
        ]

    def budgets(self, recall: float) -> tuple[float, float]:
        """The estimates after which a walk stops whatever its ratio: in usual and in far bands.

        Where distances are flat, a ratio alone would go on long after every neighbour has come.
        """
        found = 1 - _BUDGET_SHARE * (1 - recall)
        usual, far = (max(pool.work(found) for pool in pools) for pools in self._by_kind)
        far = max(far, usual, *(pool.work(found) for _, pool in self._far))
        return _BUDGET_ROOM * usual, _BUDGET_ROOM * far

    def trusting_effort(self, recall: float) -> Cell:
        """It holds for stored points in every partition, and for each far kind in each far band."""
        bands, classes = len(self._cuts.bands) + 1, len(self._by_class)
        ratios = np.zeros((bands, classes), np.float32)
        cell = Cell(ratios, np.zeros(bands, np.float32), np.full(bands, np.inf, np.float32))
        usual, far = self.budgets(recall)
        self._fit_usual(cell, recall, usual)
        # Noise flattens distances, so noisy stand-ins need low ratios. Other far queries do not.
        floor = ratios[: self._cuts.usual].max(axis=0)
        for served, pool in self._far:
            if fit := pool.fitted(
                recall, np.float32(1), self._bound_by_kind(pool, _FAR_ERRORS), far
            ):
                ratios[served], cell.margins[served] = np.maximum(floor, fit.level), fit.margin
                cell.work[served] = pool.work((fit.needs <= fit.level).mean())
        # Stored points may have few near ties. Far ones have many, and so show the codes' error.
        cell.margins.clip(
            min=_LEAST_MARGIN * cell.margins[self._cuts.usual :].max(), out=cell.margins
        )
        return cell

    def careful_effort(self, recall: float, trusting: Cell) -> Cell:
        """It holds for every kind of stand-in: among the usual bands, and among the far ones."""
        cell, stricter = Cell(*map(np.copy, trusting)), 1 - _CAREFUL_MISSES * (1 - recall)
        shape, vouched = (
            np.maximum(trusting.ratios, 1) ** _CAREFUL_POWER,
            np.isfinite(trusting.work),
        )
        is_usual, level = np.arange(len(vouched)) < self._cuts.usual, 0.0
        groups = vouched & is_usual, vouched & ~is_usual
        for served, budget in zip(groups, self.budgets(recall), strict=True):
            pool = self._others_in(served)
            if len(pool.members) >= FEWEST_IN_GROUP:
                own = shape[self._bands[pool.members], self._classes[pool.members], None]
                bound = self._bound_by_kind(pool, _CAREFUL_ERRORS)
                if (fit := pool.fitted(stricter, own, bound, budget, _CODE_SHARES[1:])) is None:
                    cell.work[served] = np.inf
                    continue
                level, work = max(level, fit.level), pool.work((fit.needs <= fit.level).mean())
                cell.margins[served] = np.maximum(cell.margins[served], fit.margin)
                # Most queries are far easier than the hardest kind.
                cell.work[served] *= np.maximum(work / (cell.work[served] + 1), 1) ** 0.5
            cell.ratios[served] = np.maximum(cell.ratios[served], shape[served] * level)
        return cell

    def _fit_usual(self, cell: Cell, recall: float, budget: float) -> None:
        """A ratio for each class, times one for each band, times the least that partitions need."""
        shape, fits = self._class_shape(recall), []
        for (served, pool), missed in zip(self._usual, self._band_misses(recall), strict=True):
            own = shape[self._classes[pool.members], None]
            if fit := pool.fitted(1 - missed, own, _mean, budget):
                fits.append((served, pool, fit))
        if not fits:
            return
        members = np.concatenate([pool.members for _, pool, _ in fits])
        needs = np.concatenate([fit.needs / np.float32(fit.level) for _, _, fit in fits])
        bound = partial(_bound, merged(self._partitions[members]), ())
        if (level := least_effort(needs, recall, bound)) is None:
            return
        for served, pool, fit in fits:
            cell.ratios[served] = shape * fit.level * level * _ROUNDING
            cell.margins[served] = fit.margin
            cell.work[served] = pool.work((fit.needs <= fit.level * level).mean())

    def _band_misses(self, recall: float) -> list[float]:
        """The share of neighbours that each usual pool may miss."""
        if not self._usual:
            return []
        sizes = np.array([pool.ratios.size for _, pool in self._usual])
        skews = np.array([pool.work(recall) + 1 for _, pool in self._usual]) ** _BAND_SKEW
        skews = (skews / np.average(skews, weights=sizes)).clip(1 / _MOST_SKEW, _MOST_SKEW)
        return list(((1 - recall) * skews).clip(max=0.6))

    def _class_shape(self, recall: float) -> Floats:
        """Per class, the ratio that misses about its share, if the sample can show so few."""
        missed = (1 - recall) * np.exp(_CLASS_SKEW * np.linspace(1, -1, len(self._by_class)))
        missed *= max(_FEWEST_MISSES / min(map(len, self._by_class)) / missed.mean(), 1)
        needing = [1 - np.searchsorted(r, _LEAST_RATIO, "right") / len(r) for r in self._by_class]
        shares = np.minimum(missed, np.multiply(needing, 0.9))
        shape = np.array(list(map(_upper, self._by_class, shares)), np.float32)
        return shape if shape.min() > _LEAST_RATIO else np.ones_like(shape)

    def _pools(self, counted: NDArray[np.bool_]) -> Iterator[tuple[NDArray[Any], _Pool]]:
        """With the bands that each serves. Neighbouring bands with few stand-ins share one."""
        inside = np.flatnonzero(counted)
        groups = merged(self._bands[inside]) if len(inside) else inside
        for members in (inside[groups == each] for each in np.unique(groups)):
            bands = self._bands[members]
            yield np.arange(bands.min(), bands.max() + 1), self._pool(members)

    def _others_in(self, bands: NDArray[np.bool_]) -> _Pool:
        if (key := bands.tobytes()) not in self._others:
            members = np.flatnonzero(bands[self._bands] & (self._kinds != STORED))
            self._others[key] = self._pool(members)
        return self._others[key]

    def _bound_by_kind(self, pool: _Pool, errors: tuple[float, float]) -> Any:
        """Kinds with few stand-ins count with the most common one."""
        kinds = self._kinds[pool.members]
        counts = np.bincount(kinds)
        kinds = np.where(counts[kinds] >= FEWEST_IN_GROUP, kinds, counts.argmax())
        return partial(_bound, np.unique(kinds, return_inverse=True)[1], errors)


def _bound(groups: NDArray[Any], errors: tuple[float, ...], recalls: Floats, k: int) -> float:
    return lowest_bound(recalls, groups, k, *errors)


def _mean(recalls: Floats, k: int) -> float:
    return float(recalls.sum()) / len(recalls)


def _upper(rising: Floats, share: float) -> float:
    """The least finite value that at most this share of the values exceed, or else the largest."""
    finite = int(np.searchsorted(rising, np.float32(np.inf)))
    place = min(len(rising) - int(share * len(rising)), finite) - 1
    return float(rising[max(place, 0)]) if finite else 0
