"""From what sample queries needed to the least effort that keeps a recall, with a margin."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.partitioning.shares import assign
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, Effort

_GATE_SHARE = 0.12  # of the misses that a recall allows, the part left to the codes' error
_ERRORS_IN_GROUP, _ERRORS_OVERALL = 2.0, 3.0  # margins, in standard errors
_FEWEST_IN_GROUP = 40
_ROUNDING = 1 + 1e-6


class Needs:
    """What each query of a trace needed for each of its k nearest neighbours."""

    def __init__(
        self, trace: Trace, cell: int, k: int, cuts: Floats, partitions: NDArray[Any]
    ) -> None:
        """`cuts` put queries in classes, as a walk does. The promise is for their `partitions`."""
        self._ratios = np.ascontiguousarray(trace.ratios[:, cell, :k])
        self._gates = np.ascontiguousarray(trace.gates[:, cell, :k])
        self._cuts, self._hardness = cuts, trace.notes[:, HARDNESS]
        self._classes = np.searchsorted(cuts, self._hardness, side="right")
        self._groups = _merged(partitions)
        members = (self._ratios[self._classes == c] for c in range(len(cuts) + 1))
        enough = (m if len(m) >= _FEWEST_IN_GROUP else self._ratios for m in members)
        self._sorted = [np.sort(ratios, axis=None) for ratios in enough]
        self._sorted_gates = np.sort(self._gates, axis=None)
        self._sorted_work = np.sort(trace.work[:, :k], axis=None)

    @classmethod
    def of_all(cls, trace: Trace, k: int) -> Self:
        """One class and one promise for all the queries of a trace that was made for this k."""
        return cls(trace, 0, k, np.empty(0, np.float32), np.zeros(len(trace), np.int64))

    def recalls(self, effort: Effort) -> NDArray[np.float64]:
        """The recall of each query under an effort."""
        ratios = np.array(effort.ratios)[np.searchsorted(effort.cuts, self._hardness, side="right")]
        return ((self._ratios <= ratios[:, None]) & (self._gates <= effort.gate)).mean(axis=1)

    def least_effort(self, recall: float) -> Effort | None:
        """None if no ratio keeps the recall, or if the sample is too small to show it."""
        gate = max(_upper(self._sorted_gates, _GATE_SHARE * (1 - recall)), 0) * _ROUNDING
        needs = np.where(self._gates <= gate, self._ratios, np.inf)
        ones = np.full(needs.shape[1], 1 / needs.shape[1], np.float32)

        def ratios_for(missed: float) -> Floats:
            """Ratios under which every class misses the same share of its neighbours."""
            return np.array([_upper(ratios, missed) for ratios in self._sorted], np.float32)

        def holds(missed: float) -> bool:
            recalls = (needs <= ratios_for(missed)[self._classes, None]) @ ones
            return _lowest_bound(recalls, self._groups, needs.shape[1]) >= recall

        safe, unsafe = (1 - recall) / 64, 1 - recall
        if not holds(safe):
            return None
        for _ in range(8):
            middle = float(np.sqrt(safe * unsafe))
            safe, unsafe = (middle, unsafe) if holds(middle) else (safe, middle)
        ratios = tuple(float(ratio) * _ROUNDING for ratio in ratios_for(safe))
        return Effort(ratios, gate, tuple(self._cuts.tolist()), _upper(self._sorted_work, safe))


def _upper(rising: Floats, share: float) -> float:
    """The least finite value that at most this share of the values exceed, or else the largest."""
    finite = int(np.searchsorted(rising, np.float32(np.inf)))
    return float(rising[min(len(rising) - int(share * len(rising)), finite) - 1]) if finite else 0


def _merged(partitions: NDArray[Any]) -> NDArray[np.int64]:
    """Groups from 0 up, in which partitions with few queries have joined their neighbours."""
    starts, size = [], 0
    for partition, count in enumerate(np.bincount(partitions)):
        size += count
        if size >= _FEWEST_IN_GROUP:
            starts, size = [*starts, partition], 0
    return assign(partitions, np.array(starts[:-1]))


def _lowest_bound(recalls: Floats, groups: NDArray[Any], k: int) -> float:
    """The least of the lower confidence bounds on the recall of each group, and of all."""
    moments = np.array([np.bincount(groups, power) for power in (None, recalls, recalls**2)])
    in_group = _lower_bounds(moments, k, _ERRORS_IN_GROUP).min()
    return float(min(in_group, _lower_bounds(moments.sum(axis=1), k, _ERRORS_OVERALL)))


def _lower_bounds(moments: NDArray[Any], k: int, errors: float) -> Any:
    """Wilson's bound, in which a sample without a miss still leaves doubt; less so for larger k."""
    count, mean = moments[0], moments[1] / moments[0]
    variance = np.maximum(moments[2] / count - mean**2, 0)
    doubt = errors**2 / (2 * count * np.sqrt(k))
    return (mean + doubt - np.sqrt(errors**2 * variance / count + doubt**2)) / (1 + 2 * doubt)
