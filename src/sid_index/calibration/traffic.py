"""Which of a table's two efforts the present traffic gets.

Some queries need a far deeper walk than stored points do, though nothing in one of them shows it:
a word with several senses, or the mean of two vectors. So searches start at a careful effort,
which holds for those too. During this probation each query is also searched at the trusting effort,
and very deeply. If the two find nearly the same, the traffic is trusted, until its signals move.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.levels import Levels, Traffic
from sid_index.calibration.live import LiveCheck
from sid_index.search.vectors import Floats

Answer = TypeVar("Answer")
# From queries to the share of the allowed misses that the trusting effort adds (m, a few k),
# and their signals.
Comparison = Callable[[Floats], tuple[NDArray[Any], Floats]]

LOOK_EVERY = 32  # queries
FEWEST_TO_JUDGE = 128
TYPICAL_KS, HIGHEST_RECALL = (1, 10), 0.99  # at which efforts are compared, beside the k asked for

_MOST_ADDED = 0.85  # of the allowed misses; the rest is for those of the deep walk itself
_BLOCK, _LAST_VERDICT, _MOST_ERRORS = 256, 1024, 2.4
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, with no period
_WINDOWS = (32, 128, 512)  # each running mean becomes as steady as that of so many queries
_ERRORS = (4.2, 4.0, 3.8)  # by which it may stray; the short ones are looked at more often
_LEAST_SHIFT = 0.15  # standard deviations; large batches would show shifts that do no harm
_WELL_KNOWN = 1024  # queries whose signals replace those of a verdict's few
_BRIEF, _WIDENING, _WIDEST = 8192, 1.5, 8.0
_RETRY_AFTER = 100_000  # untrusted queries, since a verdict can be bad luck


def traffic_of(added: NDArray[Any], signals: Floats, errors: float) -> Traffic | None:
    """The verdict on compared queries; None if it is within so many standard errors."""
    excess, error = added.mean(axis=0) - _MOST_ADDED, errors * added.std(axis=0) / len(added) ** 0.5
    trusted = bool((excess + error <= 0).all())
    if not trusted and not (excess - error > 0).any():
        return None
    means, deviations = signals.mean(axis=0).tolist(), (signals.std(axis=0) + 1e-3).tolist()
    return Traffic(tuple(means), tuple(deviations), len(added), trusted)


class _RunningMeans:
    def __init__(self, traffic: Traffic, window: int) -> None:
        self.values, self._window = list(traffic.means), window
        self.variance = 0.0  # as a share of one query's

    def add(self, sums: Sequence[float], count: int) -> None:
        weight, values = count / (count + self._window / 2), self.values
        for at, total in enumerate(sums):
            values[at] += weight * (total / count - values[at])
        self.variance = weight**2 / count + (1 - weight) ** 2 * self.variance


class TrafficWatch:
    """It keeps `check.levels.traffic` up to date. Threads that race can only blur a mean."""

    def __init__(self, check: LiveCheck) -> None:
        self._check = check
        self._compared: list[tuple[NDArray[Any], Floats]] = []
        self._gathered: list[Floats] = []
        self._gathered_count = self._sent = self._followed = self._round = 0
        self._means: list[_RunningMeans] = []
        self._sums: list[float] = []
        self._known: Traffic | None = None
        self._slack = 1.0

    def answer(
        self, queries: Floats, search: Callable[[], tuple[Answer, Floats]], compare: Comparison
    ) -> Answer:
        """`search` reads the levels, answers all the queries, and gives their signals too."""
        if self._check.levels.traffic is None:
            self._judge(queries, compare)
        answer, signals = search()
        if self.follow(signals.sum(axis=0).tolist(), len(signals)):
            self._judge(queries, compare)
            return search()[0]
        return answer

    def follow(self, sums: Sequence[float], count: int) -> bool:
        """Take in the summed signals of some queries. True if a new probation starts."""
        if (traffic := self._check.levels.traffic) is None or count == 0:
            return False
        if traffic is not self._known:
            self._means = [_RunningMeans(traffic, window) for window in _WINDOWS]
            self._sums = [0.0] * len(sums)
            self._known, self._followed = traffic, 0  # last, since other threads then use the lists
        self._followed += count
        moved = not traffic.trusted and self._followed - count > _RETRY_AFTER
        for means, errors in zip(self._means, _ERRORS, strict=True):
            means.add(sums, count)
            moved = moved or _differs(traffic, means.values, means.variance, errors)
        if moved:
            # Traffic that comes in bursts moves often, and would never leave probation.
            brief = traffic.trusted and self._followed < _BRIEF
            self._slack = min(traffic.slack * _WIDENING, _WIDEST) if brief else 1.0
            self._check.revise(lambda levels: replace(levels, traffic=None))
        elif traffic.count < _WELL_KNOWN:
            self._refine(traffic, sums)
        return moved

    def _refine(self, traffic: Traffic, sums: Sequence[float]) -> None:
        """A small shift shows only against means that are known well."""
        self._sums = [known + new for known, new in zip(self._sums, sums, strict=True)]
        if (count := self._followed) >= _WELL_KNOWN:
            means = tuple(total / count for total in self._sums)
            self._known = refined = replace(traffic, means=means, count=count)
            self._check.revise(lambda levels: levels.with_refined(traffic, refined))

    def _judge(self, queries: Floats, compare: Comparison) -> None:
        """A large batch is judged now, on queries from all over it. Others are gathered first."""
        if len(queries) >= _BLOCK:
            order = np.argsort(np.arange(len(queries)) * _GOLDEN % 1)
            for start in range(0, len(order), _BLOCK):
                self._take_in(compare, queries[order[start : start + _BLOCK]])
                if self._check.levels.traffic is not None:
                    break
        elif self._sent < _LAST_VERDICT or not self._check.has_jobs:
            self._gathered.append(queries.copy())
            self._gathered_count += len(queries)
            if self._gathered_count >= _BLOCK:
                gathered, self._gathered, self._gathered_count = self._gathered, [], 0
                # Joining rows that were given as `vector[None]` can come out in column order.
                block = np.ascontiguousarray(np.concatenate([queries[:0], *gathered]))
                self._sent += len(block)
                self._check.in_background(partial(self._take_in_late, self._round, compare, block))

    def _take_in_late(self, probation: int, compare: Comparison, queries: Floats) -> None:
        if probation == self._round:
            self._take_in(compare, queries)

    def _take_in(self, compare: Comparison, queries: Floats) -> None:
        if self._check.levels.traffic is not None or len(queries) == 0:
            return
        probation, outcome = self._round, compare(queries)
        if probation != self._round:  # another thread has given the verdict meanwhile
            return
        self._compared = compared = [*self._compared, outcome]
        added, signals = map(np.concatenate, zip(*compared, strict=True))
        # Early verdicts must be clear. Once many are in, the mean decides.
        errors = _MOST_ERRORS * max(1 - len(added) / _LAST_VERDICT, 0)
        if len(added) >= _BLOCK and (traffic := traffic_of(added, signals, errors)) is not None:
            verdict = replace(traffic, slack=self._slack if traffic.trusted else 1.0)
            self._check.revise(lambda levels: _with_verdict(levels, verdict))
            self.forget()

    def forget(self) -> None:
        """Drop the present probation's queries and outcomes."""
        self._round, self._compared, self._gathered = self._round + 1, [], []
        self._gathered_count = self._sent = 0


def _with_verdict(levels: Levels, traffic: Traffic) -> Levels:
    """Traffic like the sample that the levels were tuned on gets their cuts again."""
    sampled = levels.sampled
    is_alike = sampled is not None and sampled.trusted == traffic.trusted
    if sampled and is_alike and not _differs(sampled, traffic.means, 1 / traffic.count, _ERRORS[0]):
        traffic = sampled
    return replace(levels, traffic=traffic)


def _differs(traffic: Traffic, means: Sequence[float], variance: float, errors: float) -> bool:
    limit = traffic.slack * max(errors * math.sqrt(variance + 1 / traffic.count), _LEAST_SHIFT)
    for mean, known, deviation in zip(means, traffic.means, traffic.deviations, strict=True):
        if not abs(mean - known) <= limit * deviation:
            return True
    return False
