"""Multi-step search: evaluate a costly distance in the order of a cheap lower bound.

The exact rule is Seidl and Kriegel's (1998). The dimensional test is from Houle, Ma, Nett and
Oria, Dimensional Testing for Multi-Step Similarity Search (2012).
"""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Candidates = Iterable[tuple[Any, float]]  # (id, lower bound)
Distances = Callable[[list[Any]], Sequence[float]]

_ROUNDING = 1e-6  # relative disagreement that float32 arithmetic explains
_CAUTION = 1 - 1e-9  # so that a t equal to a GED is not undercut by rounding


@dataclass(frozen=True)
class Stop:
    """When to give up: by the dimensional test at `t`, or after `budget` evaluations."""

    t: float = math.inf
    budget: float = math.inf


EXACT = Stop()


@dataclass(frozen=True, eq=False)
class MultistepResult:
    """The nearest ids and their true distances, nearest first, and how many were evaluated."""

    ids: NDArray[Any]
    distances: NDArray[np.float64]
    evaluations: int


class Refinement:
    """One query's evaluations, in the order made. Distances and bounds are radii to a `power`."""

    def __init__(self, distances_of: Distances, k: int, batch: int = 1, power: int = 1) -> None:
        self._distances_of, self.k, self._batch, self._power = distances_of, k, batch, power
        self._best: list[float] = []  # the k least distances, rising
        self._waiting: list[tuple[Any, float]] = []
        self.ids: list[Any] = []
        self.distances: list[float] = []
        self.least_t: list[float] = []  # any lower t would have stopped just before this one

    @property
    def radius(self) -> float:
        """The k-th best distance so far."""
        return self._best[-1] if len(self._best) == self.k else math.inf

    def run(self, candidates: Candidates, stop: Stop, allow_late: bool = False) -> "Refinement":
        """With `allow_late`, a candidate out of order is evaluated, and never ends the search."""
        frontier, seen = -math.inf, set()
        for name, given in candidates:
            bound = float(given)
            if not allow_late:
                _check_order(name, bound, frontier)
            late, frontier = bound < frontier, max(bound, frontier)
            if name in seen or (late and bound > self.radius):
                continue
            # The test presumes that everything before this candidate has been evaluated.
            least_t = 0.0 if late or self._waiting else self._least_t(bound)
            if bound > self.radius or stop.t < least_t:
                break
            seen.add(name)
            self.least_t.append(least_t)
            self._waiting.append((name, bound))
            if len(seen) >= stop.budget:
                break
            if len(self._waiting) == self._batch:
                self._evaluate()
        self._evaluate()
        return self

    def result(self) -> MultistepResult:
        """Ties go to the smaller id, or to the earlier candidate if ids have no order."""
        radius = self.radius
        near = [pair for pair in zip(self.distances, self.ids, strict=True) if pair[0] <= radius]
        try:
            near = sorted(near)
        except TypeError:
            near.sort(key=lambda pair: pair[0])
        ids = _id_array([name for _, name in near[: self.k]])
        return MultistepResult(ids, np.array(self._best), len(self.ids))

    def _least_t(self, bound: float) -> float:
        """The test k1·(r2/r1)^t < k + 1, solved for t. Zero where there is no test yet."""
        # Strictly below: an unseen point may lie exactly at the bound.
        confirmed = bisect_left(self._best, bound)
        if not 0 < confirmed < len(self._best) or self._best[confirmed - 1] <= 0:
            return 0.0
        inner = self._best[confirmed - 1]
        growth = math.log1p((self.radius - inner) / inner) / self._power
        return _CAUTION * math.log((self.k + 1) / confirmed) / growth

    def _evaluate(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        values = self._distances_of([name for name, _ in waiting])
        for (name, bound), value in zip(waiting, values, strict=True):
            _check_bound(name, bound, value)
            self.ids.append(name)
            self.distances.append(value)
            if value < self.radius or len(self._best) < self.k:
                insort(self._best, value)
                del self._best[self.k :]


def _exceeds(first: float, second: float) -> bool:
    return first > second and not math.isclose(first, second, rel_tol=_ROUNDING)


def _check_order(name: Any, bound: float, frontier: float) -> None:
    if math.isnan(bound):
        raise ValueError(f"The lower bound of candidate {name} is NaN. Yield a number, such as 0.")
    if _exceeds(frontier, bound):
        raise ValueError(
            f"Candidate {name} is out of order: its lower bound {bound:.7g} follows "
            f"{frontier:.7g}. Yield (id, lower_bound) pairs sorted by rising lower bound."
        )


def _check_bound(name: Any, bound: float, distance: float) -> None:
    if math.isnan(distance):
        raise ValueError(f"The distance of candidate {name} is NaN. Return inf to rule it out.")
    if _exceeds(bound, distance):
        raise ValueError(
            f"The lower bound {bound:.7g} of candidate {name} exceeds its true distance "
            f"{distance:.7g}, so neighbours could be missed. Check that neither is squared "
            "without the other, and that the bound does not come from lossy codes."
        )


def _id_array(ids: list[Any]) -> NDArray[Any]:
    """int64 if that holds them all; else the objects themselves, which NumPy would coerce."""
    whole = all(isinstance(name, int | np.integer) and abs(int(name)) < 2**63 for name in ids)
    return np.fromiter(ids, np.int64 if whole else object, len(ids))
