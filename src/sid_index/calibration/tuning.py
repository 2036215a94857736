"""Levels from a sample of real queries, for any engine."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import FEWEST_IN_GROUP, falls_short, lowest_bound, merged
from sid_index.calibration.levels import MOST, Levels, Request, recall_at, steps_between

# From k, and the recalls to ask the table for (for usual and for unusual queries), to the recall
# that each query of the sample gets and whether it is unusual.
Trial = Callable[[int, tuple[float, float]], tuple[NDArray[Any], NDArray[np.bool_]]]

KS, MOST_QUERIES = (1, 10, 100), 6000
DEEPEST_CUT = -3  # about what hiding a stored point from its own search adds to its misses


def tuned_levels(
    trial: Trial,
    recall: float,
    partitions: NDArray[Any],
    most_k: int,
    deepest_cut: int = DEEPEST_CUT,
) -> Levels:
    """Raised where the sample falls short, and cut where a confidence bound shows room."""
    levels, trial = Levels(), cache(trial)
    for k in (k for k in KS if k <= most_k and recall < 1):
        usual, unusual = _raised(trial, k, recall, partitions)
        while deepest_cut < usual <= 0:
            recalls, _ = trial(k, (recall_at(recall, usual - 1), recall_at(recall, unusual)))
            if lowest_bound(recalls, merged(partitions), k) < recall:
                break
            usual -= 1
        levels = levels.with_level(Request(k, recall), usual, unusual)
        if k == KS[-1]:
            levels = levels.with_level(Request(10 * k, recall), max(usual, 0), unusual)
    return levels


def _raised(trial: Trial, k: int, recall: float, partitions: NDArray[Any]) -> tuple[int, int]:
    usual = unusual = 0
    while True:
        recalls, is_unusual = trial(k, (recall_at(recall, usual), recall_at(recall, unusual)))
        more_usual, more_unusual = (
            _steps(recalls[members], partitions[members], k, recall) if level < MOST else 0
            for members, level in ((~is_unusual, usual), (is_unusual, unusual))
        )
        if not (more_usual or more_unusual):
            return usual, unusual
        usual, unusual = usual + more_usual, unusual + more_unusual


def _steps(recalls: NDArray[Any], partitions: NDArray[Any], k: int, recall: float) -> int:
    """A mean must pass the target by a standard error. A small group must only not refute it."""
    groups = [recalls[partitions == each] for each in np.unique(partitions)]
    lowest = min((each.mean() for each in groups if falls_short(each, k, recall, 2)), default=1)
    if len(recalls) >= FEWEST_IN_GROUP:
        lowest = min(lowest, recalls.mean() - recalls.std() / np.sqrt(len(recalls)))
    return steps_between(float(lowest), recall) - 1 if lowest < recall else 0
