"""Choose when a multi-step search stops, by replaying exact searches of sample queries."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sid_index.multi_step.refinement import EXACT, Refinement, Stop

_STANDARD_ERRORS = 1.645  # one-sided 95% confidence
_LEAST_T = 1e-3  # for samples on which any t would do
_BUDGETS_TRIED = 16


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
        return self._first_safe(recall, self._t_to_find, lambda t: Stop(max(t, _LEAST_T), budget))

    def least_budget(self, recall: float) -> Stop:
        k = self._budget_to_find.shape[1]
        return self._first_safe(recall, self._budget_to_find, lambda n: Stop(budget=int(max(n, k))))

    def cheapest(self, recall: float) -> Stop:
        """The test saves on easy queries, and a budget where bounds are too loose to confirm."""
        alone = self.least_budget(recall)
        if alone == EXACT:
            return EXACT
        budgets = np.geomspace(alone.budget, 8 * alone.budget, _BUDGETS_TRIED).round()
        stops = [self.least_t(recall, budget) for budget in [math.inf, *map(int, budgets)]]
        return min([alone, *stops], key=self.evaluations)

    def _first_safe(
        self, recall: float, needs: NDArray[np.float64], stop_at: Callable[[float], Stop]
    ) -> Stop:
        if recall == 1:
            return EXACT
        self._check_enough(recall)
        steps = np.unique(needs[np.isfinite(needs)]).tolist()
        at = bisect_left(steps, True, key=lambda step: self._assured(stop_at(step)) >= recall)
        return stop_at(steps[at]) if at < len(steps) else EXACT

    def _assured(self, stop: Stop) -> float:
        """A lower confidence limit on the mean recall of new queries."""
        # One imagined total miss keeps a small sample that happens to be perfect from passing.
        recalls = np.append(self.recalls(stop), 0.0)
        return recalls.mean() - _STANDARD_ERRORS * recalls.std(ddof=1) / math.sqrt(len(recalls))

    def _check_enough(self, recall: float) -> None:
        needed = math.ceil((1 + _STANDARD_ERRORS) / (1 - recall)) - 1
        if len(self._replays) < needed:
            raise ValueError(
                f"{len(self._replays)} sample queries cannot vouch for recall {recall}. "
                f"Pass at least {needed}, or ask for recall=1, which needs none."
            )
