"""The live check: a sample of real queries is compared with exact search, in the background.

    stream.seen += len(queries)
    if stream.seen < stream.due: answer as usual
    else: started = time.thread_time(); answer; check.submit(stream, ..., started)

Many of the first queries are checked. Later ones are spaced so that checks stay within a share of
the searches' CPU time. A shortfall raises `levels`, which searches read.
"""

import atexit
import logging
import os
import random
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import recalls_of
from sid_index.calibration.evidence import Evidence, WeightedMeans
from sid_index.calibration.levels import Levels, Request
from sid_index.kernels.threads import using_threads
from sid_index.search.vectors import Floats

# From queries and k to the least costs (m, k), and the partition (m,) of each nearest row. It is
# called later, in another thread. Queries whose functions compare equal are scanned together.
# For searches that were submitted with their rows, it also gets those, and also gives their costs.
ExactSearch = Callable[..., tuple[Any, ...]]

_CPU_SHARE = 0.03
_EARLY_QUERIES, _EARLY_CHECKS, _EARLY_SPACING = 4000, 500, 80
_FIRST_GUESS = 300  # searches that one check costs, until one has been timed
_BATCH, _PATIENCE = 48, 1.0  # queries to scan together, and the seconds to wait for so many
_MOST_WAITING = 64  # searches whose filters and states are held in memory
_MOST_REQUESTS = 256

_log = logging.getLogger("sid_index")
_checks: "weakref.WeakSet[LiveCheck]" = weakref.WeakSet()
_checking = threading.RLock()  # one check at a time in a process, and none across a fork


class Stream:
    """Searches of one kind. The query that brings `seen` to `due` is the next to be checked."""

    __slots__ = ("check_cost", "due", "resolve_cost", "sampled", "search_costs", "seen")

    def __init__(self, due: float) -> None:
        self.seen, self.due, self.sampled = 0, due, 0
        # CPU seconds for each query: of a search, of resolving its filter, and of its check.
        self.search_costs: deque[float] = deque(maxlen=7)
        self.resolve_cost = 0.0
        self.check_cost: float | None = None


class _Sample(NamedTuple):
    stream: Stream
    request: Request
    levels: Levels
    query: Floats
    costs: Floats
    unusual: bool
    weight: int  # the queries that it stands for
    rows: NDArray[Any] | None


class LiveCheck:
    """It serves any engine."""

    def __init__(
        self,
        partitions: int,
        adapt: bool,
        levels: Levels | None = None,
        clock: Callable[[], float] = time.thread_time,
    ) -> None:
        """Searches and checks that run in other processes need another `clock`."""
        self.levels, self.clock = levels or Levels(), clock
        # To resolve a filter can cost many searches, which a lone first call should not pay.
        self.plain, self.filtered = (Stream(due if adapt else np.inf) for due in (1, 4))
        self._means, self._submitted, self._raises = WeightedMeans(partitions), 0, 0
        self._evidence: dict[Request, Evidence] = {}
        self._random = random.Random(0)
        self._reset_threads()
        _checks.add(self)

    def _reset_threads(self) -> None:
        self._lock, self._wake = threading.Lock(), threading.Event()
        self._waiting: dict[ExactSearch, list[_Sample]] = {}
        self._jobs: deque[Callable[[], None]] = deque()
        self._worker: threading.Thread | None = None

    def submit(
        self,
        request: Request,
        queries: Floats,
        costs: Floats,
        unusual: NDArray[np.bool_] | None,
        resolve: Callable[[], ExactSearch],
        started: float,
        rows: NDArray[Any] | None = None,
    ) -> None:
        """Copy the due queries of a search that began at the thread time `started`.

        `costs` (m, k) are what it found. `resolve` is called at once, and fixes the filter.
        `rows` are for an engine whose costs are not quite those of its exact search.
        """
        stream, ended = self.filtered if request.filtered else self.plain, self.clock()
        if len(queries) == 0 or stream.seen < stream.due:
            return
        stream.search_costs.append((ended - started) / len(queries))
        if len(self._waiting) >= _MOST_WAITING:
            return
        exact = resolve()
        stream.resolve_cost = (self.clock() - ended) / len(queries) * request.filtered
        with self._lock:
            samples = [
                _Sample(
                    stream,
                    request,
                    self.levels,
                    queries[at].copy(),
                    costs[at].copy(),
                    unusual is not None and bool(unusual[at]),
                    weight,
                    None if rows is None else rows[at].copy(),
                )
                for at, weight in self._choose(stream, len(queries))
            ]
            if samples:
                self._waiting.setdefault(exact, []).extend(samples)
                self._call_worker()

    def revise(self, change: Callable[[Levels], Levels]) -> None:
        with self._lock:
            self.levels = change(self.levels)

    def in_background(self, job: Callable[[], None]) -> None:
        """Run a job soon, as a check is run."""
        with self._lock:
            self._jobs.append(job)
            self._wake.set()
            self._call_worker()

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    def finish(self) -> None:
        """Make the checks that are waiting, in this thread."""
        while True:
            with _checking, using_threads(1):  # a fork waits for one of them only
                if self._jobs:
                    self._jobs.popleft()()
                elif samples := self._take():
                    self._check(*samples)
                else:
                    return

    def cancel(self) -> None:
        """Drop the checks that are waiting, and let one that has begun end."""
        with self._lock:
            self._waiting.clear()
            self._jobs.clear()
        with _checking:
            pass

    def hurry(self) -> None:
        """Wait for no more queries, so that the states of those that wait are let go."""
        if self._waiting:
            self._wake.set()

    def stats(self) -> dict[str, Any]:
        queries = self.plain.seen + self.filtered.seen
        counts = {"queries": queries, "checks": self._means.count, "raises": self._raises}
        return self._means.summary() | counts

    def _choose(self, stream: Stream, count: int) -> list[tuple[int, int]]:
        """Places among the last `count` queries, and their weights."""
        seen, chosen = stream.seen, []
        search_cost = sorted(stream.search_costs)[len(stream.search_costs) // 3] + 1e-7
        while stream.due <= seen:
            position = int(max(stream.due, seen - count + 1))
            chosen.append((position - (seen - count + 1), position - stream.sampled))
            self._submitted += 1
            # Uneven gaps cannot fall into step with a pattern in the queries.
            gap = self._spacing(stream, position, search_cost) * self._random.uniform(0.6, 1.4)
            stream.sampled, stream.due = position, position + max(round(gap), 1)
        return chosen

    def _spacing(self, stream: Stream, position: int, search_cost: float) -> float:
        cost = stream.resolve_cost
        if position > _EARLY_QUERIES or self._submitted > _EARLY_CHECKS:
            cost += stream.check_cost or _FIRST_GUESS * search_cost
        early = 1 + min(position, _EARLY_QUERIES) / _EARLY_SPACING
        return max(early, cost / (_CPU_SHARE * search_cost))

    def _call_worker(self) -> None:
        if sum(map(len, self._waiting.values())) >= _BATCH:
            self._wake.set()
        if self._worker is None:
            self._worker = threading.Thread(target=self._work, name="sid-index-check", daemon=True)
            self._worker.start()

    def _work(self) -> None:
        """The thread ends once nothing is waiting."""
        while True:
            self._wake.wait(_PATIENCE)
            self._wake.clear()
            try:
                self.finish()
            except Exception:
                _log.exception("A check of recall failed. Searches are not affected.")
            with self._lock:
                if not self._waiting and not self._jobs:
                    self._worker = None
                    return

    def _take(self) -> tuple[ExactSearch, list[_Sample]] | None:
        with self._lock:
            for exact, samples in self._waiting.items():
                taken, samples[: 4 * _BATCH] = samples[: 4 * _BATCH], []
                if not samples:
                    del self._waiting[exact]
                return exact, taken
        return None

    def _check(self, exact: ExactSearch, samples: list[_Sample]) -> None:
        started, deepest = self.clock(), max(each.request.k for each in samples)
        queries, costs = np.stack([s.query for s in samples]), [s.costs for s in samples]
        if samples[0].rows is None:
            least, partitions = exact(queries, deepest)
        else:
            least, partitions, costs = exact(queries, deepest, [s.rows for s in samples])
        recalls = np.array([recalls_of(*both) for both in zip(costs, least, strict=True)])
        self._means.add(recalls, np.array([each.weight for each in samples], float), partitions)
        informed = set()
        for sample, recall, partition in zip(samples, recalls, partitions, strict=True):
            request = sample.request.rounded
            if request.recall < 1 and sample.levels.of(request) == self.levels.of(request):
                evidence = self._evidence.setdefault(request, Evidence(request))
                evidence.add(sample.query, recall, sample.unusual, partition)
                informed.add(request)
        for request in informed:
            self._raise_if_short(request)
        if len(self._evidence) > _MOST_REQUESTS:
            self._evidence.clear()
        stream, cost = samples[0].stream, (self.clock() - started) / len(samples)
        stream.check_cost = (cost + (stream.check_cost or cost)) / 2

    def _raise_if_short(self, request: Request) -> None:
        if (shortfall := self._evidence[request].shortfall()) is None:
            return
        recall, usual_steps, unusual_steps = shortfall
        usual, unusual = self.levels.of(request)
        raised = usual + usual_steps, unusual + unusual_steps
        self.revise(lambda levels: levels.with_level(request, *raised))
        del self._evidence[request]
        self._raises += 1
        if self._raises == 1:
            _log.warning(
                "A checked sample of queries got recall %.3f where %g was asked for, so searches "
                "now go deeper. index.stats() has the measured recall, and save keeps the effort.",
                recall,
                request.recall,
            )


@atexit.register
def _stop_checks() -> None:
    """The interpreter must not free what a kernel is still reading."""
    for check in list(_checks):
        check.cancel()


def _after_fork_in_child() -> None:
    for check in list(_checks):
        check._reset_threads()
    _checking.release()


if hasattr(os, "register_at_fork"):  # a check may hold Numba's lock, which the child would need
    os.register_at_fork(
        before=_checking.acquire,
        after_in_parent=_checking.release,
        after_in_child=_after_fork_in_child,
    )
