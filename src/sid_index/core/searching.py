"""Searches on a state, under the live check: their plans, their audits and their counts."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit, recalls_of
from sid_index.calibration.learner import MOST_COMPARED, Learner
from sid_index.calibration.levels import Levels, Request, Traffic
from sid_index.calibration.sampling import Sample, audit_rows
from sid_index.calibration.shares import assign
from sid_index.calibration.traffic import LOOK_EVERY, TYPICAL_KS
from sid_index.calibration.tuning import KS
from sid_index.checks import check_finite
from sid_index.core.explanation import Explanation
from sid_index.core.planning import EXACT, Plan, live_scope, unusual_in
from sid_index.core.probation import compare_efforts
from sid_index.core.state import Settings, State
from sid_index.search.panels import are_finite
from sid_index.search.scan import Found, Scanner
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats
from sid_index.search.walk import (
    MIXED,
    NO_CONDITION,
    ONE_CALL,
    SIGNALS,
    Walked,
    summing_signals,
    walk,
)

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_MOST_PLANS = 256
_OFTEN = 1000  # queries for each scan, below which scans repay the memory of lasting codes


@dataclass(frozen=True)
class Exact:
    """Exact search among the live rows of a state, or else among `rows`, for the live check."""

    state: State
    rows: bytes | None = None  # int32; as bytes, they are a copy, and equal filters compare equal

    @classmethod
    def among(cls, state: State, rows: NDArray[Any]) -> "Exact":
        return cls(state, rows.astype(np.int32, copy=False).tobytes())

    def __call__(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        state = self.state
        rows = state.live_rows if self.rows is None else np.frombuffer(self.rows, np.int32)
        found, costs = Scanner(state.vectors, rows, state.settings.by_product).search(queries, k)
        # A pending row has no partition yet, and counts under the hardest.
        measured = (found[:, 0] >= 0) & (found[:, 0] < len(state.structural_id))
        values = np.full(len(queries), np.inf, np.float32)
        values[measured] = state.structural_id[found[measured, 0]]
        return costs, assign(values, state.cuts)


class Searcher(Learner):
    """One for each index. It outlives the states, and holds what the queries have taught."""

    def __init__(self, settings: Settings, levels: Levels | None = None) -> None:
        super().__init__(settings.partitions, settings.adapt, levels)
        self.scans = self._scans_before = 0  # queries that were answered by a scan
        self._trusted: Traffic | None = None
        self.extras = summing_signals()
        self._next_look = LOOK_EVERY

    def find(self, state: State, queries: Floats, k: int, recall: float | None) -> Found:
        """Labels and costs among all live rows. Its first half is the path of a lone query."""
        check, count = self.check, len(queries)
        levels, arguments, _ = state.plans.get((k, recall)) or self._prepare(state, k, recall)
        stream = check.plain
        plain = arguments and levels is check.levels and stream.seen + count < stream.due
        if plain and count <= ONE_CALL and queries.flags.writeable:
            labels, costs = np.empty((count, k), _INT64), np.empty((count, k), _FLOAT32)
            if walk(*arguments, queries, labels, costs) == 0:
                stream.seen += count
                if stream.seen >= self._next_look:
                    self.look()
                return labels, costs
        elif levels is not check.levels:
            self._prepare(state, k, recall)
        rows, costs, _, _ = self.search(state, queries, k, recall)
        if count and costs.item(-1) == np.inf:  # all queries run short together
            rows[rows >= 0] = state.labels[rows[rows >= 0]]
            return rows, costs
        return state.labels.take(rows), costs

    def look(self) -> None:
        """Show the watch the signals that lone walks have summed."""
        self._next_look, sums = self.check.plain.seen + LOOK_EVERY, self.extras.values["sums"]
        *signals, count = sums.tolist()
        sums.fill(0)
        if self.watch is not None:
            self.watch.follow(signals, int(count))

    def _prepare(self, state: State, k: int, recall: float | None) -> tuple[Any, ...]:
        """The kernel's first arguments, if the plan walks, and the structs that they point to."""
        levels = self.check.levels
        if levels.trusts and levels.traffic is not self._trusted:
            self._trusted, self._scans_before = levels.traffic, self.scans
            vars(state).pop("_scanner", None)  # scans will be rare now, so their codes can go
        plan = self.plan(state, k, recall)
        prepared: tuple[Any, ...] = levels, None, None
        if plan.walks and plan.rule is not None and not self.on_probation:
            structs = plan.rule, live_scope(state, labelled=True), self.extras
            addresses = (each.address for each in structs)
            prepared = levels, (*addresses, plan.affordable, NO_CONDITION), structs
        if len(state.plans) > _MOST_PLANS:
            state.plans.clear()
        state.plans[k, recall] = prepared
        return prepared

    def search(self, state: State, queries: Floats, k: int, recall: float | None) -> Walked:
        """Rows and costs among all live rows."""
        check = self.check
        is_due = check.plain.seen + len(queries) >= check.plain.due
        started = time.thread_time() if is_due else 0
        walked = self._watched(state, queries, k, recall)
        check.plain.seen += len(queries)
        self.scans += walked.gave_up
        if is_due:
            request = Request(k, recall or state.settings.recall)
            outcome = walked.costs, unusual_in(state, walked)
            check.submit(request, queries, *outcome, lambda: Exact(state), started)
        return walked

    def _watched(self, state: State, queries: Floats, k: int, recall: float | None) -> Walked:
        plan = self.plan(state, k, recall)
        if self.watch is None or not (
            plan.walks or self.plan(state, k, recall, trusted=True).walks
        ):
            return plan.run(queries)
        if not are_finite(queries):  # before the watch numbers them anew
            check_finite(queries, "the queries")

        def search() -> tuple[Walked, Floats]:
            plan = self.plan(state, k, recall)
            walked = plan.run(queries)
            if plan.walks:
                return walked, walked.notes[:, SIGNALS]
            some = queries[:: len(queries) // MOST_COMPARED + 1].copy()  # a scan gives no signals
            return walked, self.plan(state, k, recall, trusted=True).run(some).notes[:, SIGNALS]

        return self.watch.answer(queries, search, partial(compare_efforts, state, k))

    def watch_filtered(
        self, state: State, k: int, queries: Floats, run: Callable[[], Walked]
    ) -> Walked:
        """Queries earn and lose trust under filters too. `run` must read the levels anew."""
        if self.watch is None:
            return run()
        if not are_finite(queries):
            check_finite(queries, "the queries")

        def search() -> tuple[Walked, Floats]:
            walked = run()
            return walked, walked.notes[walked.notes[:, MIXED] > 0, SIGNALS]

        return self.watch.answer(queries, search, partial(compare_efforts, state, k))

    def trusts(self, state: State, queries: Floats | None) -> bool:
        """See `would_trust`."""
        compare = partial(compare_efforts, state, TYPICAL_KS[-1])
        return state.table is not None and self.would_trust(compare, queries)

    def plan(
        self,
        state: State,
        k: int,
        recall: float | None,
        allowed: Mask | None = None,
        conditional: bool = False,
        trusted: bool | None = None,
    ) -> Plan:
        """At the learnt effort. Its searches are neither counted nor checked."""
        request = Request(k, recall or state.settings.recall, conditional or allowed is not None)
        levels, recent_scans = self.check.levels, self.scans - self._scans_before
        often = recent_scans * _OFTEN > self.check.plain.seen
        trusted = levels.trusts if trusted is None else trusted
        options = {"trusted": trusted, "conditional": conditional, "often": often}
        return Plan(state, k, levels.recalls(request), allowed, **options)

    def calibrate(self, state: State, queries: Floats) -> None:
        self.keep_sample(queries, state.settings.seed)
        self.start_from(self.tuned_on(state))

    def tuned_on(self, state: State) -> Levels | None:
        """The levels that the sample needs on this state's table, if there are both."""
        if (sample := self.sample) is None or state.table is None:
            return None
        exact, partitions = Exact(state)(sample, KS[-1])

        def trial(trusted: bool, k: int, recalls: tuple[float, float]) -> tuple[NDArray[Any], Mask]:
            walked = Plan(state, k, recalls, trusted=trusted).run(sample)
            return recalls_of(walked.costs, exact), unusual_in(state, walked)

        compare = partial(compare_efforts, state, TYPICAL_KS[-1])
        most_k = min(int(state.table.ks[-1]), state.live_count)
        return self.tuned(compare, trial, state.settings.recall, partitions, most_k)

    def stats(self) -> dict[str, Any]:
        return self.check.stats() | {"scans": self.scans}

    def audit(
        self,
        state: State,
        queries: Floats | None,
        k: int,
        recall: float | None = None,
        allowed: Mask | None = None,
        search: Callable[[Floats, int], Walked] | None = None,
    ) -> Audit:
        """On a settled state. Without queries, stored points stand in, hidden from themselves.

        `search` is how users' queries are answered among the allowed rows.
        """
        k = _within(state, allowed, k, spare=queries is None)
        if queries is None:
            sample = Sample.stored(state.vectors, audit_rows(state.live_rows, state.settings.seed))
            asked: tuple[Any, ...] = sample.queries, sample.own_rows
        else:
            asked = (queries,)
        if search is None or queries is None:
            trusted = self.trusts(state, queries)
            found = self.plan(state, k, recall, allowed, trusted=trusted).run(*asked)
        else:
            found = search(queries, k)
        exact = Plan(state, k, EXACT, allowed).run(*asked)
        partitions, target = state.partitions[exact.rows[:, 0]], recall or state.settings.recall
        return Audit.of(found.costs, exact.costs, partitions, state.settings.partitions, target)

    def explain(
        self,
        state: State,
        queries: Floats,
        k: int,
        recall: float | None = None,
        allowed: Mask | None = None,
        search: Callable[[Floats, int], Walked] | None = None,
    ) -> Explanation:
        """As `audit`."""
        k = _within(state, allowed, k)
        walked = search(queries, k) if search else self.plan(state, k, recall, allowed).run(queries)
        scanned = state.live_count if allowed is None else int(np.count_nonzero(allowed))
        return Explanation.of(state, queries, walked, scanned)


def _within(state: State, allowed: Mask | None, k: int, spare: bool = False) -> int:
    count = state.live_count if allowed is None else int(np.count_nonzero(allowed))
    if count <= spare:
        way_out = "Add vectors first." if allowed is None else "Use a filter that more rows pass."
        raise ValueError(f"The index holds no neighbours to measure. {way_out}")
    return min(k, count - spare)
