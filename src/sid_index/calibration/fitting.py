"""From what sample queries needed to the least effort that keeps a recall, with a margin."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import FEWEST_IN_GROUP, least_effort, lowest_bound, merged
from sid_index.calibration.sampling import Sample
from sid_index.calibration.stand_ins import STORED
from sid_index.search.effort import Effort
from sid_index.search.graph import Graph
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, RADIUS_RATIO

_CODE_SHARES = (0.12, 0.02, 0)  # of the misses that a recall allows, the part left to the codes
_FEWEST_MISSES = 30  # from which a class's ratio is told apart from the others'
_SKEWS = (-0.25, 0, 0.25, 0.5, 0.8)
_TYPICAL_RECALL = 0.95
_LEAST_RATIO = 0.05  # stands for the none that rows need if they turn up before a walk settles
_ROUNDING = 1 + 1e-5
USUAL_ERRORS, UNUSUAL_ERRORS = (0.0, 0.0), (1.0, 2.0)  # in each kind of stand-in, and in all


@dataclass(frozen=True, eq=False)
class Cuts:
    """Where classes and bands start. The first `usual` bands are those of stored points."""

    classes: Floats
    bands: Floats
    usual: int

    def classes_of(self, notes: Floats) -> NDArray[np.int64]:
        return np.searchsorted(self.classes, notes[:, HARDNESS], side="right")

    def bands_of(self, notes: Floats) -> NDArray[np.int64]:
        return np.searchsorted(self.bands, notes[:, RADIUS_RATIO], side="right")


class Cell(NamedTuple):
    """The efforts for one k and one recall."""

    ratios: Floats  # (bands, classes)
    margins: Floats  # (bands,)
    work: Floats  # (bands,) inf where no ratio was shown to keep the recall


class _Pool:
    """What the stand-ins of one or more bands needed for their k nearest neighbours."""

    def __init__(self, trace: Trace, cell: int, k: int, members: NDArray[Any]) -> None:
        self.members = members
        self.ratios = np.maximum(trace.ratios[members, cell, :k], np.float32(_LEAST_RATIO))
        self._margins = trace.margins[members, cell, :k]
        self._sorted_margins = np.sort(self._margins, axis=None)
        self._sorted_work = np.sort(trace.work[members, :k], axis=None)

    def fitted(self, recall: float, shape: Any, bound: Any) -> tuple[Floats, float, float] | None:
        """Under the least margin that will do: the needs over `shape`, their level, the margin."""
        for share in _CODE_SHARES if len(self.members) else ():
            margin = max(_upper(self._sorted_margins, share * (1 - recall)), 0) * _ROUNDING
            needs = np.where(self._margins <= margin, self.ratios / shape, np.float32(np.inf))
            if (level := least_effort(needs, recall, bound)) is not None:
                return needs, level, margin
        return None

    def work(self, found: float) -> float:
        """The fixed budget of estimates that would find this share of the neighbours."""
        return _upper(self._sorted_work, 1 - found)


class Needs:
    """What the queries of a trace needed at one k.

    Every band must keep the recall by itself, so that it holds for any mix of queries: the usual
    bands on stored points, and the others on each kind of stand-in. So must every partition.
    """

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
        self._classes, bands = cuts.classes_of(trace.notes), cuts.bands_of(trace.notes)
        counted = (bands < len(cuts.bands)) & ((kinds == STORED) | (bands >= cuts.usual))
        self._pools: list[tuple[NDArray[Any], _Pool]] = []
        for first, last in ((0, cuts.usual), (cuts.usual, len(cuts.bands))):
            inside = np.flatnonzero(counted & (first <= bands) & (bands < last))
            groups = merged(bands[inside]) if len(inside) else inside
            for members in (inside[groups == each] for each in np.unique(groups)):
                served = np.arange(bands[members].min(), bands[members].max() + 1)
                self._pools.append((served, _Pool(trace, cell, k, members)))
        stored = np.flatnonzero(kinds == STORED)
        ratios, classes = (
            np.maximum(trace.ratios[stored, cell, :k], _LEAST_RATIO),
            self._classes[stored],
        )
        by_class = (ratios[classes == each] for each in range(len(cuts.classes) + 1))
        # A class with few queries borrows all of them.
        self._by_class = [
            np.sort(r if len(r) >= FEWEST_IN_GROUP else ratios, axis=None) for r in by_class
        ]

    def best_skew(self) -> float:
        """The skew for `least_effort` that needs the lowest ratios."""

        def cost(skew: float) -> float:
            ratios, _, work = self.least_effort(_TYPICAL_RECALL, skew)
            usual = slice(self._cuts.usual)
            if np.isinf(work[usual]).all():
                return np.inf
            typical = np.median(ratios[usual][np.isfinite(work[usual])], axis=0)
            return float(np.mean(list(map(self._effort_of, self._by_class, typical))))

        return min(_SKEWS, key=cost) if len(self._cuts.classes) else 0

    @staticmethod
    def _effort_of(rising: Floats, ratio: float) -> float:
        """Work grows about as a root of the inverse share of misses, and with the class's ratio."""
        missed = 1 - np.searchsorted(rising, np.float32(ratio)) / (len(rising) + 1)
        return float(missed**-0.5)

    def least_effort(self, recall: float, skew: float = 0) -> Cell:
        """Some hard queries pass for easier ones, so `skew` lets the harder classes miss less."""
        bands, classes = len(self._cuts.bands) + 1, len(self._by_class)
        shape = self._shape((1 - recall) * np.exp(skew * np.linspace(1, -1, classes)))
        cell = Cell(
            np.zeros((bands, classes), "f4"), np.zeros(bands, "f4"), np.full(bands, np.inf, "f4")
        )
        usual = []
        for served, pool in self._pools:
            is_usual = served[0] < self._cuts.usual
            own_shape = shape if is_usual else np.ones_like(shape)
            errors = USUAL_ERRORS if is_usual else UNUSUAL_ERRORS
            bound = partial(_bound, merged(self._kinds[pool.members]), errors)
            fit = pool.fitted(recall, own_shape[self._classes[pool.members], None], bound)
            if fit is not None:
                needs, level, cell.margins[served] = fit
                cell.ratios[served] = own_shape * level * _ROUNDING
                cell.work[served] = pool.work(float((needs <= level).mean()))
                if is_usual:
                    usual.append((served, pool, needs / np.float32(level)))
        self._hold_in_partitions(cell, recall, usual)
        return cell

    def _hold_in_partitions(self, cell: Cell, recall: float, usual: list[Any]) -> None:
        """Raise the usual bands together, until every partition's bound reaches the recall."""
        if not usual:
            return
        members = np.concatenate([pool.members for _, pool, _ in usual])
        bound = partial(_bound, merged(self._partitions[members]), None)
        level = least_effort(np.concatenate([needs for _, _, needs in usual]), recall, bound)
        for served, pool, needs in usual:
            if level is None:
                cell.work[served] = np.inf
            elif level > 1:
                cell.ratios[served] *= level
                cell.work[served] = pool.work(float((needs <= level).mean()))

    def _shape(self, missed: NDArray[np.float64]) -> Floats:
        """Per class, the ratio that misses about its share, if the sample can show so few."""
        missed *= max(_FEWEST_MISSES / min(map(len, self._by_class)) / missed.mean(), 1)
        least = np.float32(_LEAST_RATIO)
        needing = [1 - np.searchsorted(r, least, side="right") / len(r) for r in self._by_class]
        shares = np.minimum(missed, np.multiply(needing, 0.9))
        shape = np.array(list(map(_upper, self._by_class, shares)), np.float32)
        return shape if shape.min() > least else np.ones_like(shape)


def fitted_effort(
    graph: Graph, nodes: NDArray[Any], sample: Sample, k: int, recall: float
) -> Effort | None:
    """One effort that keeps the mean recall of queries like the sample.

    Stored points start at their own row.
    """
    trace = sample.traced(graph, nodes, (k,), from_own_row=bool(sample.own_rows[0] >= 0))
    pool = _Pool(trace, 0, k, np.arange(len(trace)))
    fit = pool.fitted(recall, np.float32(1), partial(_bound, np.zeros(len(trace), int), None))
    if fit is None:
        return None
    needs, level, margin = fit
    return Effort.fixed(level * _ROUNDING, margin, pool.work(float((needs <= level).mean())))


def _bound(groups: NDArray[Any], errors: Any, recalls: Floats, k: int) -> float:
    return lowest_bound(recalls, groups, k, *errors or ())


def _upper(rising: Floats, share: float) -> float:
    """The least finite value that at most this share of the values exceed, or else the largest."""
    finite = int(np.searchsorted(rising, np.float32(np.inf)))
    place = min(len(rising) - int(share * len(rising)), finite) - 1
    return float(rising[max(place, 0)]) if finite else 0
