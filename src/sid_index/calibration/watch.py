"""Watches a stream of queries, and raises the effort while they are unlike the calibrated ones.

Every walk yields two free signals: how far the query is from its neighbours, beside their own
spacing, and how far it is from the data's centre. One query says little, but the mean of a few
dozen shows a new kind of query. Some of those are then traced against exact search, and get an
effort of their own if the usual one falls short. Only their traces are kept.
"""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.fitting import Needs
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import SIGNALS, Effort

_STEP = 32  # queries between two looks at the stream
_WINDOWS = (128, 1024)  # besides all that is new
_TOLERANCE, _ERRORS = 0.2, 4.5  # a mean has moved if by so many deviations plus standard errors
_MOST_KINDS = 16


@dataclass
class _Kind:
    """One kind of query. Signals count in standard deviations from the calibrated mean."""

    mean: NDArray[np.float64]
    effort: Effort | None  # None means a scan
    settled: bool = False
    trace: Trace | None = None


class Watch:
    """The effort for one k and one recall."""

    def __init__(self, usual_effort: Effort, usual: Floats, k: int, recall: float) -> None:
        self.usual_effort, self._usual, self._k, self._recall = usual_effort, usual, k, recall
        self._kind = _Kind(np.zeros(usual.shape[1]), usual_effort, settled=True)
        self._kinds = [self._kind]
        self._enough = int(np.clip(40 / (1 - recall) / np.sqrt(k), 128, 2000))
        self._recent = np.empty((0, usual.shape[1]))
        self._notes: list[Floats] = []
        self._waiting: list[Floats] = []
        self._unseen = 0
        self._lock = threading.Lock()
        self.effort: Effort | None = usual_effort

    def observe(
        self, queries: Floats, notes: Floats, tracer: Callable[[Floats, int], Trace]
    ) -> bool:
        """Note a batch that was just walked. True if that changed `effort`."""
        self._notes.append(notes)
        self._unseen += len(notes)
        if len(notes) < _STEP:
            if not self._kind.settled:
                self._waiting.append(queries.copy())
            elif self._unseen < 2 * _STEP:
                return False
        if self._unseen < _STEP or not self._lock.acquire(blocking=False):
            return False
        try:
            before = self.effort
            self._follow_stream()
            if not self._kind.settled:
                self._measure(queries, tracer)
            self.effort = self._kind.effort
            return self.effort is not before
        finally:
            self._lock.release()

    def _follow_stream(self) -> None:
        notes, self._notes, self._unseen = self._notes, [], 0
        signals = (np.concatenate(notes)[:, SIGNALS] - self._usual[0]) / self._usual[1]
        if not self._moved(signals):
            return
        # Of the stream, only what came after the move tells what the queries are like now.
        mean, count = self._recent.mean(axis=0), len(self._recent)
        known = [kind for kind in self._kinds if not _differ(mean, kind.mean, count, _ERRORS / 2)]
        self._kind = known[0] if known else _Kind(mean, self.usual_effort)
        self._waiting = []
        if not known:
            self._kinds = [self._kinds[0], *self._kinds[1:][-_MOST_KINDS:], self._kind]

    def _moved(self, signals: NDArray[np.float64]) -> bool:
        stream = np.concatenate([self._recent, signals.clip(-4, 4)])
        self._recent = stream[-_WINDOWS[-1] :]
        for window in (len(signals), *(size for size in _WINDOWS if size > len(signals))):
            # A query that is asked again and again is one piece of evidence, not many.
            if self._is_unlike(stream[-window:]):
                distinct = np.unique(stream[-window:], axis=0)
                if self._is_unlike(distinct):
                    self._recent = distinct[:: len(distinct) // _WINDOWS[-1] + 1]
                    return True
        return False

    def _is_unlike(self, signals: NDArray[np.float64]) -> bool:
        count = len(signals)
        return count >= _STEP and _differ(np.ones(count) @ signals / count, self._kind.mean, count)

    def _measure(self, queries: Floats, tracer: Callable[[Floats, int], Trace]) -> None:
        kind, waiting, self._waiting = self._kind, self._waiting, []
        wanted = self._enough - len(kind.trace or ())
        if len(queries) >= _STEP:
            waiting.append(queries[:: max(len(queries) // wanted, 1)])
        sample = np.unique(np.concatenate(waiting or [queries]), axis=0)
        if len(sample) < _STEP // 2:
            return
        trace = tracer(sample, self._k)
        kind.trace = trace = kind.trace.joined(trace) if kind.trace else trace
        signals = (trace.notes[:, SIGNALS] - self._usual[0]) / self._usual[1]
        kind.mean, kind.settled = signals.clip(-4, 4).mean(axis=0), len(trace) >= self._enough
        self._refit(kind, Needs.of_all(trace, self._k, self.usual_effort.rule))
        if kind.settled:
            kind.trace = None

    def _refit(self, kind: _Kind, needs: Needs) -> None:
        usual = self.usual_effort
        recalls = needs.recalls(usual)
        doubt = recalls.std() / np.sqrt(len(recalls)) if kind.settled else 0
        if recalls.mean() - doubt >= self._recall:
            kind.effort = usual
            return
        if kind.effort is usual:
            logging.getLogger("sid_index").warning(
                "Recent queries are unlike those that the index was calibrated on: a sample got "
                "recall %.3f where %g was asked for. Searches go deeper while this lasts. "
                "index.calibrate(queries) makes that permanent, and adapt=False turns it off.",
                recalls.mean(),
                self._recall,
            )
        needed = needs.least_effort(self._recall)
        kind.effort = needed and replace(
            usual,
            ratios=tuple(map(max, usual.ratios, needed.ratios)),
            gate=max(usual.gate, needed.gate),
            work=max(usual.work, needed.work),
        )


def _differ(
    a: NDArray[np.float64], b: NDArray[np.float64], n: int, errors: float = _ERRORS
) -> bool:
    return bool(max(map(abs, (a - b).tolist())) > _TOLERANCE + errors / n**0.5)
