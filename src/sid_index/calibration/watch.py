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

from sid_index.calibration.drift import Drift
from sid_index.calibration.fitting import Needs
from sid_index.search.effort import Effort
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats

_FEWEST_TRACED = 24  # queries that are gathered before they are measured
_MOST_KINDS = 16

Tracer = Callable[[Floats, int], Trace]


@dataclass
class _Kind:
    """One kind of query."""

    mean: Floats  # of its signals
    effort: Effort | None  # None means a scan
    settled: bool = False
    trace: Trace | None = None


class Watch:
    """The effort for one k and one recall."""

    def __init__(self, usual_effort: Effort, usual: Floats, k: int, recall: float) -> None:
        self.usual_effort, self._drift, self._k, self._recall = (
            usual_effort,
            Drift(usual),
            k,
            recall,
        )
        self._kind = _Kind(np.zeros_like(usual[0]), usual_effort, settled=True)
        self._kinds = [self._kind]
        self._enough = int(np.clip(40 / (1 - recall) / np.sqrt(k), 128, 2000))
        self._waiting: list[Floats] = []
        self._lock = threading.Lock()
        self.effort: Effort | None = usual_effort

    def observe(self, queries: Floats, notes: Floats, tracer: Tracer) -> bool:
        """Note a batch that was just walked. True if that changed `effort`."""
        move = self._drift.follow(notes)
        if (move is None and self._kind.settled) or not self._lock.acquire(blocking=False):
            return False
        try:
            before = self.effort
            if move is not None:
                self._switch(*move)
            if not self._kind.settled and len(queries):
                self._measure(queries, tracer)
            self.effort = self._kind.effort
            return self.effort is not before
        finally:
            self._lock.release()

    def _switch(self, mean: Floats, doubt: float) -> None:
        known = [kind for kind in self._kinds if np.abs(mean - kind.mean).max() <= doubt]
        self._kind, self._waiting = known[0] if known else _Kind(mean, self.effort), []
        if not known:
            self._kinds = [self._kinds[0], *self._kinds[1:][-_MOST_KINDS:], self._kind]
        self._drift.expect(self._kind.mean)

    def _measure(self, queries: Floats, tracer: Tracer) -> None:
        kind = self._kind
        wanted = max(self._enough - len(kind.trace or ()), _FEWEST_TRACED)
        self._waiting.append(queries[:: max(len(queries) // wanted, 1)].copy())
        if sum(map(len, self._waiting)) < _FEWEST_TRACED:
            return
        sample, self._waiting = np.unique(np.concatenate(self._waiting), axis=0), []
        trace = tracer(sample, self._k)
        kind.trace = trace = kind.trace.joined(trace) if kind.trace else trace
        kind.mean, kind.settled = self._drift.mean_of(trace.notes), len(trace) >= self._enough
        self._refit(kind, Needs.of_all(trace, self._k, self.usual_effort.rule))
        if kind.settled or len(sample) == len(trace):
            self._drift.expect(kind.mean)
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
