"""Searches on a state, under the live check: their plans, their audits and their counts."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit, recalls_of
from sid_index.calibration.levels import Levels, Request, Traffic
from sid_index.calibration.live import LiveCheck
from sid_index.calibration.sampling import Sample
from sid_index.calibration.shares import assign
from sid_index.calibration.traffic import FEWEST_TO_JUDGE, LOOK_EVERY, TrafficWatch
from sid_index.calibration.tuning import DEEPEST_CUT, KS, MOST_QUERIES, tuned_levels
from sid_index.checks import check_finite
from sid_index.core.explanation import Explanation
from sid_index.core.planning import EXACT, Plan, live_scope, unusual_in
from sid_index.core.probation import MOST_COMPARED, compare_efforts, traffic_like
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
_DEEPEST_CAREFUL_CUT = -12
_AUDITED = 1000  # stored points that stand in for queries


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
        found, costs = Scanner(state.vectors, rows, state.settings.metric != "l2").search(
            queries, k
        )
        # A pending row has no partition yet, and counts under the hardest.
        measured = (found[:, 0] >= 0) & (found[:, 0] < len(state.structural_id))
        values = np.full(len(queries), np.inf, np.float32)
        values[measured] = state.structural_id[found[measured, 0]]
        return costs, assign(values, state.cuts)


class Searcher:
    """One for each index. It outlives the states, and holds what the queries have taught."""

    def __init__(self, settings: Settings, levels: Levels | None = None) -> None:
        self.check = LiveCheck(settings.partitions, settings.adapt, levels)
        self.scans = self._scans_before = 0  # queries that were answered by a scan
        self._sample: Floats | None = None
        self._trusted: Traffic | None = None
        self._watch = TrafficWatch(self.check) if settings.adapt else None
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
            labels = np.full(rows.shape, -1)
            labels[rows >= 0] = state.labels[rows[rows >= 0]]
            return labels, costs
        return state.labels.take(rows), costs

    def look(self) -> None:
        """Show the watch the signals that lone walks have summed."""
        self._next_look, sums = self.check.plain.seen + LOOK_EVERY, self.extras.values["sums"]
        *signals, count = sums.tolist()
        sums.fill(0)
        if self._watch is not None:
            self._watch.follow(signals, int(count))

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
        if self._watch is None or not (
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

        return self._watch.answer(queries, search, partial(compare_efforts, state, k))

    @property
    def on_probation(self) -> bool:
        return self._watch is not None and self.check.levels.traffic is None

    def watch_filtered(
        self, state: State, k: int, queries: Floats, run: Callable[[], Walked]
    ) -> Walked:
        """Queries earn and lose trust under filters too. `run` must read the levels anew."""
        if self._watch is None:
            return run()
        if not are_finite(queries):
            check_finite(queries, "the queries")

        def search() -> tuple[Walked, Floats]:
            walked = run()
            return walked, walked.notes[walked.notes[:, MIXED] > 0, SIGNALS]

        return self._watch.answer(queries, search, partial(compare_efforts, state, k))

    def would_trust(self, state: State, queries: Floats | None) -> bool:
        """Whether a stream of such queries comes to be trusted. None stands for stored points."""
        if self._watch is None or state.table is None:
            return self.check.levels.trusts
        if queries is None or len(queries) < FEWEST_TO_JUDGE:
            return queries is None or self.check.levels.trusts
        return traffic_like(state, queries).trusted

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
        levels, often = (
            self.check.levels,
            (self.scans - self._scans_before) * _OFTEN > self.check.plain.seen,
        )
        trusted = levels.trusts if trusted is None else trusted
        options = {"trusted": trusted, "conditional": conditional, "often": often}
        return Plan(state, k, levels.recalls(request), allowed, **options)

    def calibrate(self, state: State, queries: Floats) -> None:
        """Set the levels from a sample of real queries, which is kept in memory for refits."""
        rng = np.random.default_rng(state.settings.seed)
        self._sample = queries[rng.permutation(len(queries))[:MOST_QUERIES]]
        if (tuned := self.tuned(state)) is not None:
            self.check.revise(lambda _: tuned)

    def tuned(self, state: State) -> Levels | None:
        """The levels that the sample needs on this state's table, if there are both."""
        if (sample := self._sample) is None or state.table is None:
            return None
        exact, partitions = Exact(state)(sample, KS[-1])
        traffic = traffic_like(state, sample) if len(sample) >= FEWEST_TO_JUDGE else None
        trusted = traffic is not None and traffic.trusted

        def trial(k: int, recalls: tuple[float, float]) -> tuple[NDArray[Any], Mask]:
            walked = Plan(state, k, recalls, trusted=trusted).run(sample)
            return recalls_of(walked.costs, exact), unusual_in(state, walked)

        most_k = min(int(state.table.ks[-1]), state.live_count)
        cut = 0 if traffic is None else DEEPEST_CUT if trusted else _DEEPEST_CAREFUL_CUT
        levels = tuned_levels(trial, state.settings.recall, partitions, most_k, cut)
        return replace(levels, traffic=traffic, sampled=traffic)

    def refitted(self, tuned: Levels | None) -> None:
        """Carry what was learnt over to a new table, for which the sample gave these levels."""

        def carried(levels: Levels) -> Levels:
            learnt = levels.without_cuts()
            if tuned is not None:
                return tuned.at_least(learnt)
            # New codes and links give other signals, and may serve the traffic less well.
            return learnt if self._watch is None else replace(learnt, traffic=None)

        self.check.revise(carried)
        if self._watch is not None:
            self._watch.forget()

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
            rng = np.random.default_rng([state.settings.seed, 1])  # not calibration's sample
            sample = Sample.stored(state.vectors, state.live_rows, _AUDITED, rng)
            asked: tuple[Any, ...] = sample.queries, sample.own_rows
        else:
            asked = (queries,)
        if search is None or queries is None:
            trusted = self.would_trust(state, queries)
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
