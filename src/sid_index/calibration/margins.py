"""Lower confidence bounds on recall, overall and in each group of queries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.shares import assign
from sid_index.search.vectors import Floats

FEWEST_IN_GROUP = 40
_ERRORS_IN_GROUP, _ERRORS_OVERALL = 2.0, 3.0  # margins, in standard errors


def merged(partitions: NDArray[Any]) -> NDArray[np.int64]:
    """Groups from 0 up, in which partitions with few queries have joined their neighbours."""
    starts: list[int] = []
    size = 0
    for partition, count in enumerate(np.bincount(partitions)):
        size += count
        if size >= FEWEST_IN_GROUP:
            starts, size = [*starts, partition], 0
    return assign(partitions, np.array(starts[:-1]))


def lowest_bound(recalls: Floats, groups: NDArray[Any], k: int) -> float:
    """The least of the lower confidence bounds on the recall of each group, and of all."""
    moments = np.array([np.bincount(groups, power) for power in (None, recalls, recalls**2)])
    in_group = _lower_bounds(moments, k, _ERRORS_IN_GROUP).min()
    return float(min(in_group, _lower_bounds(moments.sum(axis=1), k, _ERRORS_OVERALL)))


def mean_bound(recalls: Floats, k: int) -> float:
    """A milder bound on the mean, for use where the margins above still follow."""
    return float(_lower_bounds(np.array([len(recalls), recalls.sum(), recalls @ recalls]), k, 1.5))


def _lower_bounds(moments: NDArray[Any], k: int, errors: float) -> Any:
    """Wilson's bound, in which a sample without a miss still leaves doubt; less so for larger k."""
    count, mean = moments[0], moments[1] / moments[0]
    variance = np.maximum(moments[2] / count - mean**2, 0)
    doubt = errors**2 / (2 * count * np.sqrt(k))
    return (mean + doubt - np.sqrt(errors**2 * variance / count + doubt**2)) / (1 + 2 * doubt)
