"""Recall and time per partition, for any way of searching."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.report.records import Score, Trial
from sid_index.search.vectors import Floats, Rows, Vectors, block_slices

Search = Callable[[Rows], Rows]  # from the numbers of some queries to the rows found, or -1

_LEAST_SECONDS = 0.1
_TIE = 1e-6  # hosts compare in float32, so closer costs than this are equal


@dataclass(frozen=True, eq=False)
class Exam:
    """Queries with known answers, each filed under a partition."""

    vectors: Vectors
    by_product: bool
    queries: Floats
    partitions: NDArray[Any]
    partition_count: int
    worst_hit: NDArray[np.float64] | None = None  # (m, 1): the highest cost that counts as a hit

    def with_truth(self, rows: Rows) -> Self:
        kth = self._costs(rows).max(axis=1, keepdims=True)
        return replace(self, worst_hit=kth + _TIE * np.abs(kth))

    def trial(self, setting: float, search: Search) -> Trial:
        groups = [np.flatnonzero(self.partitions == each) for each in range(self.partition_count)]
        rows, seconds = _timed(search, groups)
        costs: Any = self._costs(rows)
        worst_hit: Any = self.worst_hit
        audit = Audit.of(costs, worst_hit, self.partitions, self.partition_count, setting)
        # A lone query has no spread; half is the most that a recall can have.
        errors = np.nan_to_num(audit.errors, nan=0.5)
        scores = tuple(
            Score(float(recall), float(error), 1e6 * spent / len(group)) if len(group) else None
            for recall, error, spent, group in zip(
                audit.by_partition, errors, seconds, groups, strict=True
            )
        )
        error = float(audit.by_query.std() / np.sqrt(len(rows)))
        return Trial(setting, Score(audit.recall, error, 1e6 * sum(seconds) / len(rows)), scores)

    def _costs(self, rows: Rows) -> NDArray[np.float64]:
        costs = np.empty(rows.shape)
        for part in block_slices(len(rows), rows.shape[1] * self.vectors.dim):
            found = self.vectors.take(rows[part].ravel()).reshape(*rows[part].shape, -1)
            queries = self.queries[part, None].astype(np.float64)
            gaps = found - queries
            costs[part] = -np.vecdot(found, queries) if self.by_product else np.vecdot(gaps, gaps)
        return np.where(rows < 0, np.inf, costs)


class Trials:
    """One contender's trials by setting. `search_at` prepares it to search at one."""

    def __init__(self, exam: Exam, search_at: Callable[[Any], Search]) -> None:
        self._exam, self._search_at = exam, search_at
        self._done: dict[float, Trial] = {}

    def at(self, setting: float) -> Trial:
        if setting not in self._done:
            self._done[setting] = self._exam.trial(setting, self._search_at(setting))
        return self._done[setting]

    def repeat(self, setting: float) -> None:
        """Keep the quicker run, since disturbances only add time."""
        runs = self._done.pop(setting), self.at(setting)
        self._done[setting] = min(runs, key=lambda run: run.overall.microseconds)

    @property
    def curve(self) -> tuple[Trial, ...]:
        return tuple(self._done[setting] for setting in sorted(self._done))


def _timed(search: Search, groups: Sequence[Rows]) -> tuple[Rows, list[float]]:
    """The rows found, and each group's seconds of this thread, which other load barely moves."""
    warm_up = search(np.concatenate(groups)[:8])
    rows = np.empty((sum(map(len, groups)), warm_up.shape[1]), np.int64)
    seconds, passes = np.full(len(groups), 1e-9), 0
    while seconds.sum() < _LEAST_SECONDS * min(len(rows) / 1000, 1):
        for place, group in enumerate(groups):
            if len(group):
                start = time.thread_time()
                rows[group] = search(group)
                seconds[place] += time.thread_time() - start
        passes += 1
    return rows, (seconds / passes).tolist()
