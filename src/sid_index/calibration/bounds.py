"""Confidence bounds on recall, and the least effort whose bound reaches a target."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.shares import assign

Floats = NDArray[np.float32]  # not from `search`, which would load Numba

FEWEST_IN_GROUP = 40
_CLUMPING = 0.1  # the correlation between one query's misses


def merged(partitions: NDArray[Any]) -> NDArray[np.int64]:
    """Groups from 0 up, in which partitions with few queries have joined their neighbours."""
    starts: list[int] = []
    size = 0
    for partition, count in enumerate(np.bincount(partitions)):
        size += count
        if size >= FEWEST_IN_GROUP:
            starts, size = [*starts, partition], 0
    return assign(partitions, np.array(starts[:-1]))


def lowest_bound(
    recalls: Floats, groups: NDArray[Any], k: int, in_group: float = 2.0, overall: float = 3.0
) -> float:
    """The least of the lower bounds on each group's recall and on the mean, in standard errors."""
    moments = np.array([np.bincount(groups, power) for power in (None, recalls, recalls**2)])
    lowest = _lower_bounds(moments, k, in_group).min()
    return float(min(lowest, _lower_bounds(moments.sum(axis=1), k, overall)))


def mean_bound(recalls: Floats, k: int) -> float:
    """A milder bound on the mean, for use where the margins above still follow."""
    return float(_lower_bounds(np.array([len(recalls), recalls.sum(), recalls @ recalls]), k, 1.5))


def falls_short(recalls: NDArray[Any], k: int, target: float, errors: float) -> bool:
    """Whether the mean is so many standard errors under the target.

    A few recalls can be alike by chance, so they count as varying at least as they usually do.
    """
    usual = target * (1 - target) * min(1 / k + _CLUMPING, 1)
    return bool(
        recalls.mean() + errors * np.sqrt(max(recalls.var(), usual) / len(recalls)) < target
    )


def least_effort(
    needs: Floats, recall: float, bound: Callable[[Floats, int], float]
) -> float | None:
    """The least effort at which `bound(recalls, k)` reaches the recall; None if there is none.

    `needs` (m, k) is the least effort, of any kind, at which each query finds each true neighbour.
    """
    ones, flat = np.full(needs.shape[1], 1 / needs.shape[1], np.float32), needs.ravel()
    beyond = min(int((1 - recall) * len(flat)) + 1, len(flat))
    efforts = np.sort(np.partition(flat, len(flat) - beyond)[-beyond:])
    efforts = efforts[np.isfinite(efforts)]

    def holds(place: int) -> bool:
        return bound((needs <= efforts[place]) @ ones, len(ones)) >= recall

    unsafe, safe = -1, len(efforts) - 1
    if safe < 0 or not holds(safe):
        return None
    while safe - unsafe > 1 + (len(efforts) - safe) // 50:
        middle = (safe + unsafe) // 2
        unsafe, safe = (unsafe, middle) if holds(middle) else (middle, safe)
    return float(efforts[safe])


def _lower_bounds(moments: NDArray[Any], k: int, errors: float) -> Any:
    """Wilson's bound, in which a sample without a miss still leaves doubt; less so for larger k."""
    count, mean = moments[0], moments[1] / moments[0]
    variance = np.maximum(moments[2] / count - mean**2, 0)
    doubt = errors**2 / (2 * count * np.sqrt(k))
    return (mean + doubt - np.sqrt(errors**2 * variance / count + doubt**2)) / (1 + 2 * doubt)
