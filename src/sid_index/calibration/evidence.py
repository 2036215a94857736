"""The outcomes of checked queries: the recall that they show, and whether it falls short."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import falls_short
from sid_index.calibration.levels import Request, steps_between

_STEADY = 64
_DEGREES = np.array([0, 1, 1, 2, 2, 2])[:, None]  # of the weight, in each sum
_REMEMBERED = 600
_FEWEST, _MANY = 8, 150  # outcomes
_ERRORS_OF_FEW, _ERRORS_OF_MANY = 3.5, 2.0  # few are tested often, and so need a wider margin


class WeightedMeans:
    """Mean recall by partition, from samples that each stand for a number of queries.

    A few late samples can stand for nearly all queries. Their weights are then capped, until the
    mean is as steady as that of _STEADY equal ones.
    """

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._sums: dict[int, NDArray[np.float64]] = {}  # by the weights' power of two

    @property
    def count(self) -> int:
        return int(sum(each[0].sum() for each in self._sums.copy().values()))

    def add(self, recalls: NDArray[Any], weights: NDArray[Any], partitions: NDArray[Any]) -> None:
        powers, squares = np.log2(weights.clip(min=1)).astype(int), weights**2
        terms = np.ones_like(weights), weights, weights * recalls
        terms += squares, squares * recalls, squares * recalls**2  # type: ignore[assignment]
        for power in np.unique(powers).tolist():
            own = [np.bincount(partitions, t * (powers == power), self._partitions) for t in terms]
            self._sums[power] = np.array(own, np.float64) + self._sums.get(power, 0.0)

    def summary(self) -> dict[str, Any]:
        sums = self._capped_sums()
        means, errors = zip(*map(_mean_and_error, sums.T), strict=True)
        mean, error = _mean_and_error(sums.sum(axis=1))
        return {
            "recall": mean,
            "recall_error": error,
            "recall_by_partition": list(means),
            "recall_error_by_partition": list(errors),
        }

    def _capped_sums(self) -> NDArray[np.float64]:
        by_power, sums = self._sums.copy(), np.zeros((6, self._partitions))
        for cap in range(max(by_power, default=0), -1, -1):
            sums[:] = 0
            for power, each in by_power.items():
                sums += each * 0.5 ** (max(power - cap, 0) * _DEGREES)
            count, weight, _, squares, _, _ = sums.sum(axis=1)
            if weight**2 >= squares * min(_STEADY, count / 4):
                break
        return sums


def _mean_and_error(sums: NDArray[np.float64]) -> tuple[float | None, float | None]:
    count, weight, hits, squares, first, second = sums.tolist()
    if count == 0:
        return None, None
    mean = hits / weight
    return mean, max(second - 2 * mean * first + mean**2 * squares, 0) ** 0.5 / weight


class Evidence:
    """The latest outcomes of one kind of request, at one pair of levels."""

    def __init__(self, request: Request) -> None:
        self._request = request
        # By the query's hash: one that is asked again and again is one piece of evidence.
        self._outcomes: dict[int, tuple[float, bool, int]] = {}

    def add(self, query: NDArray[Any], recall: float, unusual: bool, partition: int) -> None:
        self._outcomes[hash(query.tobytes())] = recall, unusual, partition
        if len(self._outcomes) > _REMEMBERED:
            del self._outcomes[next(iter(self._outcomes))]

    def shortfall(self) -> tuple[float, int, int] | None:
        """If some group falls short: its recall, and the steps for usual and unusual queries."""
        recalls, unusual, partitions = np.array(list(self._outcomes.values())).T
        (low, usual_steps), (other, unusual_steps) = (
            self._worst(recalls[unusual == kind], partitions[unusual == kind]) for kind in (0, 1)
        )
        if usual_steps or unusual_steps:
            return min(low, other), usual_steps, unusual_steps
        low, steps = self._worst(recalls, partitions)
        return (low, steps, steps) if steps else None

    def _worst(self, recalls: NDArray[Any], partitions: NDArray[Any]) -> tuple[float, int]:
        k, target, _ = self._request
        groups = [(recalls, _ERRORS_OF_MANY if len(recalls) >= _MANY else _ERRORS_OF_FEW)]
        groups += [(recalls[partitions == each], _ERRORS_OF_FEW) for each in np.unique(partitions)]
        short = [
            float(group.mean())
            for group, errors in groups
            if len(group) >= _FEWEST and falls_short(group, k, target, errors)
        ]
        return (min(short), steps_between(min(short), target)) if short else (1.0, 0)
