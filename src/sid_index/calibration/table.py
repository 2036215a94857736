"""The immutable table of efforts, over k, recall, band and class."""

import math
import statistics
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.fitting import Cell
from sid_index.calibration.levels import STEPS, recall_at
from sid_index.search.effort import ANY_DEPTH, Effort
from sid_index.search.vectors import Floats

_TAIL_DEPTHS = 6  # a filter may keep only a walk's last ranks, which need the ratio of a smaller k


@dataclass(frozen=True, eq=False)
class Table:
    ks: NDArray[np.int64]
    recalls: NDArray[np.float64]
    class_cuts: Floats  # the hardness at which each later class starts
    band_cuts: Floats  # the log radius ratio at which each later band starts
    usual_bands: int  # the first so many are those of stored points
    budgets: Floats  # (ks, recalls, 2) the most estimates of a usual walk, and of an unusual one
    ratios: Floats  # (2, ks, recalls, bands, classes): the careful efforts, then the trusting
    margins: Floats  # (2, ks, recalls, bands)
    work: Floats  # the same shape; inf where no walk keeps the recall
    wear: float = 1.0  # of the graph that it was fitted on
    rules: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # a cache

    def is_unusual(self, radius_ratios: Floats) -> NDArray[np.bool_]:
        return radius_ratios >= self.band_cuts[self.usual_bands - 1]

    def after_wear(self, recalls: tuple[float, float], wear: float) -> tuple[float, float]:
        """What to ask for, so that a graph which has worn further still gives these recalls."""
        level = max(round(STEPS * math.log2(wear / self.wear)), 0)
        return recall_at(recalls[0], level), recall_at(recalls[1], level)

    def effort(
        self, k: int, recalls: tuple[float, float], trusted: bool, filtered: bool = False
    ) -> Effort | None:
        """At the recalls for usual and for unusual queries. None if no walk keeps either."""
        above = bisect_left(self.ks, k)
        if above == len(self.ks):
            return None
        below, last = above - (self.ks[above] != k), len(self.ks) if filtered else above + 1
        cells = {row: self._cell((int(trusted), row), recalls) for row in range(below, last)}
        first = _safest([cells[below], cells[above]])
        vouched = first.work[np.isfinite(first.work)]
        if len(vouched) == 0:
            return None
        deeper = range(above + (self.ks[above] == k), last)
        tiers, depths = [first], [ANY_DEPTH]
        if filtered:
            mixed = [_with_work_of(first, _safest([cells[row - 1], cells[row]])) for row in deeper]
            if trusted:  # a query whose own region is excluded is like no trusted one
                cells = {row: self._cell((0, row), recalls) for row in cells}
            tiers = [*self._beyond_region(k, cells, deeper), first, *mixed]
            depths = [k, *self.ks[deeper]]
        ratios, margins, work = map(np.array, zip(*tiers, strict=True))
        typical = statistics.median(vouched[: self.usual_bands].tolist())
        cuts = self.class_cuts, self.band_cuts
        columns = np.searchsorted(self.recalls, np.subtract(recalls, 1e-9))
        most = self.budgets[below : above + 1, columns.clip(max=len(self.recalls) - 1), [0, 1]]
        budgets = most.max(axis=0).repeat([self.usual_bands, len(first.work) - self.usual_bands])
        return Effort(
            ratios,
            work,
            margins[:: len(depths)],
            typical,
            *cuts,
            np.array(depths),
            budgets,
            self.usual_bands,
        )

    def _beyond_region(self, k: int, cells: dict[int, Cell], deeper: range) -> list[Cell]:
        """The tiers for filters whose rows may all lie among a walk's last ranks."""
        above = bisect_left(self.ks, k)
        tiers = [first := _safest([cells[min(cells)], cells[above]])]
        for row in deeper:
            near = [
                cells[at]
                for at in range(above, row + 1)
                if self.ks[at] * _TAIL_DEPTHS >= self.ks[row]
            ]
            tiers.append(self._under_filter(first, near, k * _TAIL_DEPTHS >= self.ks[row]))
        return tiers

    def _cell(self, row: tuple[int, int], recalls: tuple[float, float]) -> Cell:
        if recalls[0] == recalls[1]:
            return self._interpolated(row, recalls[0])
        usual, unusual = (self._interpolated(row, recall) for recall in recalls)
        split = self.usual_bands
        return Cell(
            *(np.concatenate([a[:split], b[split:]]) for a, b in zip(usual, unusual, strict=True))
        )

    def _interpolated(self, row: tuple[int, int], recall: float) -> Cell:
        """Between two columns, effort is about linear in the log of the misses."""
        parts = self.ratios[row], self.margins[row], self.work[row]
        above = bisect_left(self.recalls, recall - 1e-9)
        if above == len(self.recalls):
            return Cell(parts[0][0], parts[1][0], np.full_like(parts[2][0], np.inf))
        if above == 0 or self.recalls[above] <= recall + 1e-9:
            return Cell(*(part[above] for part in parts))
        low, here, high = -np.log1p(
            -np.array([self.recalls[above - 1], recall, self.recalls[above]])
        )
        share = np.float32((here - low) / (high - low))
        return Cell(*(part[above - 1] * (1 - share) + part[above] * share for part in parts))

    def _under_filter(self, first: Cell, near: list[Cell], is_shallow: bool) -> Cell:
        """A filter moves the nearest row away, so the query may be of any lower band."""
        ratios, margins, work = _safest([*near, first] if is_shallow else near)
        middle, unusual = self.usual_bands // 2, slice(self.usual_bands, None)
        ratios[middle:] = np.maximum.accumulate(ratios[middle:])
        ratios[unusual] = np.maximum(ratios[unusual], first.ratios[unusual])
        return _with_work_of(first, Cell(ratios, margins, work))


def _with_work_of(first: Cell, deeper: Cell) -> Cell:
    """A deeper walk is no cheaper, and is not vouched for where the first is not."""
    return deeper._replace(work=np.maximum(deeper.work, first.work))


def _safest(cells: list[Cell]) -> Cell:
    return Cell(*(np.max(parts, axis=0) for parts in zip(*cells, strict=True)))
