"""Searches on a state of the host engine, under the live check; their audits and their counts."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit, recalls_of
from sid_index.calibration.levels import Levels, Request
from sid_index.calibration.live import LiveCheck
from sid_index.calibration.sampling import without_own
from sid_index.calibration.tuning import KS, MOST_QUERIES, tuned_levels
from sid_index.core.state import Settings
from sid_index.filters.filtering import Selection
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows
from sid_index.steering.filtering import Passing, search_among
from sid_index.steering.rounds import ROUND_THEN_SCAN, Answer, Rounds, scanned
from sid_index.steering.scanning import Scan, compares_rows, costs_in
from sid_index.steering.state import SteeredState

Recalls = tuple[float, float]  # to ask the table for: for usual queries, and for unusual ones

_MOST_PLANS = 256
_AUDITED = 1000  # stored points that stand in for queries


class Searcher:
    """One for each index. It outlives the states, and holds what the queries have taught."""

    def __init__(self, settings: Settings, levels: Levels | None = None) -> None:
        self.check = LiveCheck(settings.partitions, settings.adapt, levels)
        self.scans = 0

    def search(
        self,
        state: SteeredState,
        queries: Floats,
        k: int,
        recall: float | None,
        only: Selection | None = None,
    ) -> Found:
        """Rows and costs."""
        check = self.check
        stream = check.plain if only is None else check.filtered
        is_due = stream.seen + len(queries) >= stream.due
        started = time.thread_time() if is_due else 0
        levels, recalls, rounds = state.plans.get((k, recall, only is None)) or _NO_PLAN
        if levels is not check.levels:
            levels = check.levels
            recalls = levels.recalls(Request(k, recall or state.settings.recall, only is not None))
            rounds = rounds_for(state, k, recalls) if only is None and state.live is None else None
            state.plans[k, recall, only is None] = levels, recalls, rounds
        passing = None if rounds else Passing(state, only)
        found = answer(state, queries, k, recalls, passing, rounds)
        stream.seen += len(queries)
        if found.paths is not None:
            self.scans += int(np.count_nonzero(found.paths >= ROUND_THEN_SCAN))
        if is_due:
            request = Request(k, recall or state.settings.recall, only is not None)
            resolve, rows = (passing or Passing(state, None)).scan, found.rows
            outcome = found.costs, found.unusual, resolve, started
            check.submit(request, queries, *outcome, rows if compares_rows(state) else None)
        return found.rows, found.costs

    def answer(
        self, state: SteeredState, queries: Floats, k: int, recall: float | None, passing: Passing
    ) -> Answer:
        """At the learnt effort, but neither counted nor checked."""
        request = Request(k, recall or state.settings.recall, passing.is_filter)
        return answer(state, queries, k, self.check.levels.recalls(request), passing)

    def answer_stored(
        self,
        state: SteeredState,
        own: Rows,
        queries: Floats,
        k: int,
        recall: float | None,
        passing: Passing,
    ) -> Found:
        """For stored points, each hidden from its own search."""
        found = self.answer(state, queries, k + 1, recall, passing)
        return without_own((found.rows, found.costs), own)

    def audit(
        self,
        state: SteeredState,
        queries: Floats | None,
        k: int,
        recall: float | None,
        only: Selection | None,
    ) -> Audit:
        passing = Passing(state, only)
        k, scan = passing.within(k, spare=queries is None), passing.scan()
        if queries is None:
            rng = np.random.default_rng([state.settings.seed, 1])  # not calibration's sample
            own = rng.choice(state.live_rows(), min(_AUDITED, state.live_count), replace=False)
            queries = state.take(own)
            found = self.answer_stored(state, own, queries, k, recall, passing)
            exact = without_own(scan.search(queries, scan.depth_for(k) + 1), own)
        else:
            found = self.answer(state, queries, k, recall, passing)[:2]
            exact = scan.search(queries, scan.depth_for(k))
        partitions, settings = state.fit.partitions_of(exact[0][:, 0]), state.settings
        costs = _comparable(state, found, exact)
        return Audit.of(costs, exact[1], partitions, settings.partitions, recall or settings.recall)

    def calibrate(self, state: SteeredState, queries: Floats) -> None:
        """Set the levels from a sample of real queries."""
        rng = np.random.default_rng(state.settings.seed)
        sample = queries[rng.permutation(len(queries))[:MOST_QUERIES]]
        if state.fit.table is None:
            return
        passing, scan = Passing(state, None), Scan(state)
        exact = scan.search(sample, scan.depth_for(KS[-1]))

        def trial(k: int, recalls: Recalls) -> tuple[NDArray[Any], NDArray[np.bool_]]:
            found = answer(state, sample, k, recalls, passing)
            unusual = np.zeros(len(sample), np.bool_) if found.unusual is None else found.unusual
            return recalls_of(_comparable(state, found[:2], exact), exact[1]), unusual

        most_k = min(state.fit.table.ks[-1], state.live_count)
        partitions = state.fit.partitions_of(exact[0][:, 0])
        self.check.levels = tuned_levels(trial, state.settings.recall, partitions, most_k)

    def refitted(self) -> None:
        """Raises carry over to a new table. Cuts do not."""
        self.check.levels = self.check.levels.without_cuts()


_NO_PLAN: tuple[Any, Any, Any] = None, None, None


def answer(
    state: SteeredState,
    queries: Floats,
    k: int,
    recalls: Recalls,
    passing: Passing | None,
    rounds: Rounds | None = None,
) -> Answer:
    """Among the rows that pass, or else among all rows by the given rounds."""
    if passing is not None and (passing.is_filter or state.live is not None):

        def stricter(depth: int, factor: float) -> Rounds | None:
            usual, unusual = (1 - (1 - each) / factor for each in recalls)
            return rounds_for(state, depth, (usual, unusual))

        return search_among(state, stricter, queries, k, passing)
    if (rounds := rounds or rounds_for(state, k, recalls)) is None:
        return scanned(Scan(state), queries, k)
    found = rounds.run(queries)
    if found.paths is not None and (unsafe := found.paths == ROUND_THEN_SCAN).any():
        found.rows[unsafe], found.costs[unsafe] = Scan(state).search(queries[unsafe], k)
    return found


def rounds_for(state: SteeredState, k: int, recalls: Recalls) -> Rounds | None:
    """None where only a scan is known to keep the recall."""
    if (table := state.fit.table) is None:
        return None
    key = k, table.place_of(k, recalls[0]), table.place_of(k, max(recalls))
    plans = state.plans
    if (rounds := plans.get(key, _NO_PLAN)) is _NO_PLAN:
        if len(plans) > _MOST_PLANS:
            plans.clear()
        rounds = plans[key] = Rounds.of(state, k, *recalls)
    return rounds  # type: ignore[no-any-return]


def _comparable(state: SteeredState, found: Found, exact: Found) -> Floats:
    """The costs of what was found, as the scan has them."""
    if not compares_rows(state):
        return found[1]
    return np.array([costs_in(*each) for each in zip(*exact, found[0], strict=True)])
