"""Nearest neighbours under a costly distance, with as few evaluations of it as possible."""

import math
import numbers
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from sid_index.checks import as_count, as_recall
from sid_index.multi_step.calibration import Replay, Replays
from sid_index.multi_step.refinement import (
    EXACT,
    Candidates,
    Distances,
    MultistepResult,
    Refinement,
    Stop,
)


def multistep(
    candidates: Candidates,
    distance: Callable[[Any], Any],
    k: int,
    t: float = math.inf,
    *,
    batch: int | None = None,
    budget: int | None = None,
) -> MultistepResult:
    """The k nearest of `candidates`, which yields (id, lower_bound) by rising bound.

    `distance(id)` is the costly distance, not squared. With `batch`, it takes a list of up to that
    many ids and returns as many distances. `t=inf` is exact. A finite `t` stops once no more
    neighbours could appear in data of that dimension. `budget` caps the evaluations.
    """
    k = as_count(k, "k")
    stop = _as_stop(t, budget, k)
    return Refinement(_in_batches(distance, batch), k, batch or 1).run(candidates, stop).result()


def t_for_recall(
    searches: Iterable[tuple[Candidates, Callable[[Any], Any]]],
    k: int,
    recall: float = 0.95,
    *,
    batch: int | None = None,
) -> float:
    """The least `t` whose mean recall on new queries reaches `recall`, with 95% confidence.

    `searches` yields the (candidates, distance) of each sample query. Each is searched exactly.
    """
    k, recall = as_count(k, "k"), as_recall(recall)
    if recall == 1:
        return math.inf
    exact = (
        Refinement(_in_batches(distance, batch), k, batch or 1).run(candidates, EXACT)
        for candidates, distance in searches
    )
    return Replays([Replay.of(search, search) for search in exact]).least_t(recall).t


def t_from_ged(data: Any, percentile: float = 90, **options: Any) -> float:
    """A percentile of the generalized expansion dimension of sampled points, to use as `t`.

    `data` and `options` are those of `percentiles`. The distances must be the costly ones.
    """
    # Imported here so that `multistep` alone does not load Numba.
    from sid_index.api.estimate import percentiles

    return float(percentiles(data, percentile, "ged", **options).values)


class MultistepIndex:
    """Search by `distance(query, id)`, with candidates from an index of cheap vectors.

    `cheap` is an array, a FAISS or hnswlib index, or an augmented one. `embed(query)` gives a
    query's cheap vector. The distance between cheap vectors, not squared, must never exceed
    `distance`; or pass `bound`, which maps an array of the index's own scores to lower bounds.
    With `squared`, `distance` returns squares, and so does `search`. `batch` is as in `multistep`.
    """

    def __init__(
        self,
        cheap: Any,
        distance: Callable[[Any, Any], Any],
        embed: Callable[[Any], Any] = np.asarray,
        *,
        squared: bool = False,
        bound: Callable[[Any], Any] | None = None,
        batch: int | None = None,
    ) -> None:
        # Imported here so that `multistep` alone does not load FAISS.
        from sid_index.multi_step.hosts import CandidateSource

        self._source = CandidateSource(cheap, bound)
        self._distance, self._embed, self._squared, self._batch = distance, embed, squared, batch
        self._replays: dict[int, Replays] = {}
        self._stops: dict[tuple[int, float], Stop] = {}

    def search(
        self,
        query: Any,
        k: int,
        t: float = math.inf,
        *,
        budget: int | None = None,
        recall: float | None = None,
    ) -> MultistepResult:
        """One query's k nearest, by the exact rule unless `t`, `budget` or `recall` is given."""
        k = as_count(k, "k")
        stop = _as_stop(t, budget, k)
        if recall is not None:
            if stop != EXACT:
                raise ValueError("recall chooses t and budget itself. Pass it, or them, not both.")
            stop = self.stop_for(k, recall)
        return self._refine(query, self._distances_from(query), k, stop, stop == EXACT).result()

    def calibrate(self, queries: Iterable[Any], k: int = 10) -> Self:
        """Search sample queries exactly, so that `search` can take any `recall` at this k."""
        k = as_count(k, "k")
        self._replays[k] = Replays([self._replay(query, k) for query in queries])
        self._stops = {}
        return self

    def stop_for(self, k: int, recall: float) -> Stop:
        """The `.t` and `.budget` that held `recall` on the sample with the fewest evaluations."""
        if as_recall(recall) == 1:
            return EXACT
        if k not in self._replays:
            raise ValueError(
                f"recall={recall} needs sample queries. Call calibrate(queries, k={k}) first."
            )
        if (k, recall) not in self._stops:
            self._stops[k, recall] = self._replays[k].cheapest(recall)
        return self._stops[k, recall]

    def _distances_from(self, query: Any) -> Distances:
        return _in_batches(partial(self._distance, query), self._batch)

    def _replay(self, query: Any, k: int) -> Replay:
        """Judge the usual stream by the thorough one, so that the host's own misses count."""
        distances_of = _remembering(self._distances_from(query))
        truth = self._refine(query, distances_of, k, EXACT, thorough=True)
        return Replay.of(self._refine(query, distances_of, k, EXACT, thorough=False), truth)

    def _refine(
        self, query: Any, distances_of: Distances, k: int, stop: Stop, thorough: bool
    ) -> Refinement:
        candidates: Candidates = self._source.stream(self._embed(query), thorough)
        if self._squared:
            candidates = ((label, max(bound, 0) ** 2) for label, bound in candidates)
        search = Refinement(distances_of, k, self._batch or 1, 2 if self._squared else 1)
        return search.run(candidates, stop, allow_late=True)


def _as_stop(t: Any, budget: Any, k: int) -> Stop:
    if isinstance(t, bool) or not isinstance(t, numbers.Real):
        raise TypeError(f"t must be a number, such as 10, or inf for exact search, but is {t!r}.")
    if not float(t) > 0:
        raise ValueError(f"t is a dimension and must be above 0 (inf is exact), but is {t}.")
    if budget is None or budget == math.inf:
        return Stop(float(t))
    return Stop(float(t), as_count(budget, "budget", least=k, most=2**62))


def _in_batches(distance: Callable[[Any], Any], batch: int | None) -> Distances:
    if batch is None:
        return lambda ids: [float(distance(name)) for name in ids]
    as_count(batch, "batch")

    def distances_of(ids: list[Any]) -> list[float]:
        values = np.asarray(distance(ids), np.float64)
        if values.size != len(ids):
            raise ValueError(
                f"With batch={batch}, distance must return one value per id, but returned "
                f"shape {values.shape} for {len(ids)} ids."
            )
        return values.ravel().tolist()

    return distances_of


def _remembering(distances_of: Distances) -> Distances:
    known: dict[Any, float] = {}

    def remembered(ids: list[Any]) -> list[float]:
        if new := [name for name in ids if name not in known]:
            known.update(zip(new, distances_of(new), strict=True))
        return [known[name] for name in ids]

    return remembered
