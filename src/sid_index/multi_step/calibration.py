"""Choose when a multi-step search stops, by replaying exact searches of sample queries."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import least_effort, lowest_bound
from sid_index.multi_step.refinement import EXACT, Refinement, Stop

_STANDARD_ERRORS = 1.645  # one-sided 95% confidence
_LEAST_T = 1e-3  # for samples on which any t would do
_BUDGETS_TRIED = 16
_MOST_QUERIES = 10**6


@dataclass(frozen=True, eq=False)
class Replay:
    """What one exact search shows about every earlier stop."""

    t_to_reach: NDArray[np.float64]  # (evaluations,), rising: the least t that gets so far
    t_to_find: NDArray[np.float64]  # (k,): the same for each true neighbour; inf if never found
    budget_to_find: NDArray[np.float64]  # (k,)

    @classmethod
    def of(cls, search: Refinement, truth: Refinement) -> Self:
        """Anything as near as the k-th neighbour of `truth` is a hit."""
        t_to_reach = np.maximum.accumulate(np.array(search.least_t))
        hits = np.flatnonzero(np.array(search.distances) <= truth.radius)[: truth.k]
        needs = np.zeros((2, truth.k))
        needs[:, : len(truth.ids)] = np.inf
        needs[:, : len(hits)] = t_to_reach[hits], hits + 1
        return cls(t_to_reach, *needs)

    def evaluations(self, stop: Stop) -> float:
        return min(int(np.searchsorted(self.t_to_reach, stop.t, side="right")), stop.budget)


class Replays:
    """The recall and cost of any stop, on a sample of queries."""

    def __init__(self, replays: Sequence[Replay]) -> None:
        if not replays:
            raise ValueError("There are no sample queries. Pass a few hundred typical ones.")
        self._replays = replays
        self._t_to_find = np.array([replay.t_to_find for replay in replays])
        self._budget_to_find = np.array([replay.budget_to_find for replay in replays])

    def recalls(self, stop: Stop) -> NDArray[np.float64]:
        found = (self._t_to_find <= stop.t) & (self._budget_to_find <= stop.budget)
        return (found & np.isfinite(self._t_to_find)).mean(axis=1)

    def evaluations(self, stop: Stop) -> float:
        return float(np.mean([replay.evaluations(stop) for replay in self._replays]))

    def least_t(self, recall: float, budget: float = math.inf) -> Stop:
        needs = np.where(self._budget_to_find <= budget, self._t_to_find, np.inf)
        t = self._least(needs, recall)
        return EXACT if t is None else Stop(max(t, _LEAST_T), budget)

    def least_budget(self, recall: float) -> Stop:
        budget, k = self._least(self._budget_to_find, recall), self._budget_to_find.shape[1]
        return EXACT if budget is None else Stop(budget=int(max(budget, k)))

    def cheapest(self, recall: float) -> Stop:
        """The test saves on easy queries, and a budget where bounds are too loose to confirm."""
        alone = self.least_budget(recall)
        if alone == EXACT:
            return EXACT
        budgets = np.geomspace(alone.budget, 8 * alone.budget, _BUDGETS_TRIED).round()
        stops = [self.least_t(recall, budget) for budget in [math.inf, *map(int, budgets)]]
        return min([alone, *stops], key=self.evaluations)

    def _least(self, needs: Any, recall: float) -> float | None:
        if recall == 1:
            return None
        count, k = needs.shape
        if not _can_vouch(count, k, recall):
            needed = bisect_left(
                range(_MOST_QUERIES), True, 1, key=lambda n: _can_vouch(n, k, recall)
            )
            raise ValueError(
                f"{count} sample queries cannot vouch for recall {recall}. "
                f"Pass at least {needed}, or ask for recall=1, which needs none."
            )
        return least_effort(needs, recall, _bound)


def _bound(recalls: Any, k: int) -> float:
    return lowest_bound(recalls, np.zeros(len(recalls), np.int64), k, 0, _STANDARD_ERRORS)


def _can_vouch(count: int, k: int, recall: float) -> bool:
    """Whether so many queries without a miss would show the recall."""
    return _bound(np.ones(count), k) >= recall
