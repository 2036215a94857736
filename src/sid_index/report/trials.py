"""Recall and time per partition, for any way of searching."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.report.records import Score, Trial
from sid_index.search.vectors import Floats, Rows

Search = Callable[[Rows], NDArray[Any]]  # from the numbers of some queries to their results (m, k)

_LEAST_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Truth:
    """Each query's exact costs (m, k), and the partition of its nearest neighbour."""

    costs: Floats
    partitions: NDArray[Any]
    partition_count: int


class Trials:
    """The trials of one searcher, by setting.

    `search_at` prepares it to search at a setting. Its results are costs, or else `costs_of`
    turns them into costs, outside the timing.
    """

    def __init__(
        self,
        truth: Truth,
        search_at: Callable[[Any], Search],
        costs_of: Callable[[Any], Any] = np.asarray,
    ) -> None:
        self._truth, self._search_at, self._costs_of = truth, search_at, costs_of
        self._done: dict[float, Trial] = {}

    def at(self, setting: float) -> Trial:
        if setting not in self._done:
            self._done[setting] = self._run(setting)
        return self._done[setting]

    def repeat(self, setting: float) -> None:
        """Keep the quicker run, since disturbances only add time."""
        runs = self.at(setting), self._run(setting)
        self._done[setting] = min(runs, key=lambda run: run.overall.microseconds)

    @property
    def curve(self) -> tuple[Trial, ...]:
        return tuple(self._done[setting] for setting in sorted(self._done))

    def _run(self, setting: float) -> Trial:
        truth, count = self._truth, self._truth.partition_count
        groups = [np.flatnonzero(truth.partitions == each) for each in range(count)]
        results, seconds = _timed(self._search_at(setting), groups)
        audit = Audit.of(self._costs_of(results), truth.costs, truth.partitions, count, setting)
        # A lone query has no spread; half is the most that a recall can have.
        errors = np.nan_to_num(audit.errors, nan=0.5)
        scores = tuple(
            Score(float(recall), float(error), 1e6 * spent / len(group)) if len(group) else None
            for recall, error, spent, group in zip(
                audit.by_partition, errors, seconds, groups, strict=True
            )
        )
        error = float(audit.by_query.std() / np.sqrt(len(results)))
        return Trial(setting, Score(audit.recall, error, 1e6 * sum(seconds) / len(results)), scores)


def _timed(search: Search, groups: Sequence[Rows]) -> tuple[NDArray[Any], list[float]]:
    """The results, and each group's seconds of this thread, which other load barely moves."""
    warm_up = search(np.concatenate(groups)[:8])
    results = np.empty((sum(map(len, groups)), warm_up.shape[1]), warm_up.dtype)
    seconds, passes = np.full(len(groups), 1e-9), 0
    while seconds.sum() < _LEAST_SECONDS * min(len(results) / 1000, 1):
        for place, group in enumerate(groups):
            if len(group):
                start = time.thread_time()
                results[group] = search(group)
                seconds[place] += time.thread_time() - start
        passes += 1
    return results, (seconds / passes).tolist()
