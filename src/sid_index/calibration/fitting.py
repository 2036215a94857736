"""From what sample queries needed to the least effort that keeps a recall, with a margin."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import (
    FEWEST_IN_GROUP,
    least_effort,
    lowest_bound,
    mean_bound,
    merged,
)
from sid_index.calibration.sampling import Sample
from sid_index.search.effort import Effort, Rule
from sid_index.search.graph import Graph
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, SURPRISE

_GATE_SHARES = (0.12, 0.02, 0)  # of the misses that a recall allows, the part left to the codes
_FEWEST_MISSES = 30  # from which a class's ratio is told apart from the others'
_FEWEST_TO_LEAN = 200
_TILTS = (-0.25, 0, 0.25, 0.5, 0.8)
_TYPICAL_RECALL = 0.95
_NO_RATIO = 1e-6
_LEANING = 1 / 3  # the full lean would spend too much on a few outlying queries
_ROUNDING = 1 + 1e-5


class Needs:
    """What each query of a trace needed for each of its k nearest neighbours."""

    def __init__(self, trace: Trace, cell: int, k: int, rule: Rule, partitions: NDArray[Any]):
        """The rule puts queries in classes, as a walk does. The promise is for `partitions`."""
        self.rule, self._notes, self._groups = rule, trace.notes, merged(partitions)
        self._stored = trace.stored
        self._raw = np.ascontiguousarray(trace.ratios[:, cell, :k])
        self._gates = np.ascontiguousarray(trace.gates[:, cell, :k])
        self._classes, leaning = _apply(rule, trace.notes)
        self._ratios = self._raw / leaning[:, None]
        self._sorted = self._by_class(self._ratios)
        self._sorted_gates = np.sort(self._gates, axis=None)
        self._sorted_work = self._by_class(trace.work[:, :k])

    def _by_class(self, values: Floats) -> list[Floats]:
        """Sorted. A class with few queries borrows all of them."""
        members = (values[self._classes == each] for each in range(len(self.rule.cuts) + 1))
        return [np.sort(m if len(m) >= FEWEST_IN_GROUP else values, axis=None) for m in members]

    @classmethod
    def of_all(cls, trace: Trace, k: int, rule: Rule | None = None) -> Self:
        """One promise for all the queries of a trace that was made for this k."""
        return cls(trace, 0, k, rule or Rule(), np.zeros(len(trace), np.int64))

    def recalls(self, effort: Effort) -> NDArray[np.float64]:
        """The recall of each query under an effort."""
        classes, leaning = _apply(effort.rule, self._notes)
        ratios = np.array(effort.ratios)[classes] * leaning
        return ((self._raw <= ratios[:, None]) & (self._gates <= effort.gate)).mean(axis=1)

    def best_tilt(self) -> float:
        """The tilt for `least_effort` that needs least work."""

        def work(tilt: float) -> float:
            effort = self.least_effort(_TYPICAL_RECALL, tilt)
            return effort.work if effort else np.inf

        return min(_TILTS, key=work) if self.rule.cuts else 0

    def least_effort(self, recall: float, tilt: float = 0) -> Effort | None:
        """None if no ratio keeps the recall, or if the sample is too small to show it.

        Some hard queries pass for easier ones, so `tilt` lets the harder classes miss less.
        """
        shape = self._shape((1 - recall) * np.exp(tilt * np.linspace(1, -1, len(self._sorted))))
        scaled = self._ratios / shape[self._classes, None]
        for share in _GATE_SHARES:
            gate = max(_upper(self._sorted_gates, share * (1 - recall)), 0) * _ROUNDING
            needs = np.where(self._gates <= gate, scaled, np.inf)
            needs[self._stored] *= _discount(needs, self._stored, recall)
            if (level := least_effort(needs, recall, self._bound)) is not None:
                ratios = shape * level * _ROUNDING
                return Effort(tuple(ratios.tolist()), gate, self.rule, self._work(ratios))
        return None

    def _bound(self, recalls: Floats, k: int) -> float:
        return lowest_bound(recalls, self._groups, k)

    def _work(self, ratios: Floats) -> float:
        """The mean of the fixed budgets that would find as much in each class."""
        classes = zip(ratios, self._sorted, self._sorted_work, strict=True)
        budgets = (work[np.searchsorted(needs, ratio) - 1] for ratio, needs, work in classes)
        return float(sum(budgets)) / len(ratios)

    def _shape(self, missed: NDArray[np.float64]) -> Floats:
        """Per class, the ratio that misses about its share, if the sample can show so few."""
        missed *= max(_FEWEST_MISSES / min(map(len, self._sorted)) / missed.mean(), 1)
        # What turns up before a walk has settled needs no ratio at all.
        needing = [
            1 - np.searchsorted(needs, np.float32(_NO_RATIO)) / len(needs) for needs in self._sorted
        ]
        shares = np.minimum(missed, np.multiply(needing, 0.9))
        shape = np.array(list(map(_upper, self._sorted, shares)), np.float32)
        return shape if shape.min() > _NO_RATIO else np.ones_like(shape)


def fitted_rule(trace: Trace, k: int, cuts: Floats) -> Rule:
    """Lean part of the way that would give far queries the recall of near ones."""
    rule, surprise = Rule(tuple(cuts.tolist())), trace.notes[:, SURPRISE]
    if len(trace) < _FEWEST_TO_LEAN:
        return rule
    low, middle, high = np.quantile(surprise, [0.01, 0.5, 0.99]).tolist()
    rule = replace(rule, surprises=(low, high + (high - middle)))
    classes, surprise = _apply(rule, trace.notes)[0], surprise.clip(low, high)
    rises, runs = [], []
    for members in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        halves = np.array_split(members[np.argsort(surprise[members])], 2)
        ratios = [np.sort(trace.ratios[half, -1, :k], axis=None) for half in halves]
        near, far = (_upper(each, 1 - _TYPICAL_RECALL) for each in ratios)
        if min(near, far) > _NO_RATIO:
            rises.append(np.log2(far / near))
            runs.append(surprise[halves[1]].mean() - surprise[halves[0]].mean())
    return replace(
        rule, lean=_LEANING * float(np.clip(np.sum(rises) / (np.sum(runs) + 1e-6), 0, 1))
    )


def _apply(rule: Rule, notes: Floats) -> tuple[NDArray[np.int64], Floats]:
    """Each query's class, and the factor on that class's ratio."""
    classes = np.searchsorted(np.array(rule.cuts, np.float32), notes[:, HARDNESS], side="right")
    return classes, np.exp2(rule.lean * notes[:, SURPRISE].clip(*rule.surprises))


def _discount(needs: Floats, stored: NDArray[np.bool_], recall: float) -> float:
    """Hidden from its own walk, a stored point leaves a hole, so it needs more than a real query.

    The real queries show how much, overall. Some of it is left, as hard partitions have less.
    """
    if stored.all() or not stored.any():
        return 1
    enough = least_effort(needs[~stored], recall, mean_bound)
    typical = np.quantile(needs[stored], recall, method="lower")
    return float(enough / typical) ** 0.7 if enough and enough < typical < np.inf else 1


def _upper(rising: Floats, share: float) -> float:
    """The least finite value that at most this share of the values exceed, or else the largest."""
    finite = int(np.searchsorted(rising, np.float32(np.inf)))
    return float(rising[min(len(rising) - int(share * len(rising)), finite) - 1]) if finite else 0


def fitted_effort(
    graph: Graph, nodes: NDArray[Any], sample: Sample, k: int, recall: float
) -> Effort | None:
    """One effort that keeps the mean recall of queries like the sample.

    Stored points start at their own row.
    """
    trace = sample.traced(graph, nodes, (k,), from_own_row=bool(sample.own_rows[0] >= 0))
    return Needs.of_all(trace, k).least_effort(recall)
