"""Searches on a state of the host engine, under the live check; their audits and their counts."""

import time
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit, recalls_of
from sid_index.calibration.learner import Learner
from sid_index.calibration.levels import Levels, Request
from sid_index.calibration.sampling import without_own
from sid_index.calibration.traffic import (
    HIGHEST_RECALL,
    LOOK_EVERY,
    TYPICAL_KS,
)
from sid_index.calibration.tuning import KS
from sid_index.checks import check_finite
from sid_index.core.state import Settings
from sid_index.filters.filtering import Selection
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows
from sid_index.steering.filtering import Passing, search_among
from sid_index.steering.notes import SIGNALS, WORK
from sid_index.steering.rounds import ROUND_THEN_SCAN, Answer, Rounds, scanned
from sid_index.steering.scanning import Scan, compares_rows, costs_in
from sid_index.steering.state import SteeredState

Recalls = tuple[float, float]  # to ask the table for: for usual queries, and for unusual ones

_MOST_PLANS = 256
_CARE = 2.5  # divides the allowed misses, until the traffic is trusted
_FARTHEST = 100  # of a signal, which is infinite if nothing was found
_AUDITED = 1000  # stored points that stand in for queries


class Searcher(Learner):
    """One for each index. It outlives the states, and holds what the queries have taught."""

    def __init__(self, settings: Settings, levels: Levels | None = None) -> None:
        super().__init__(settings.partitions, settings.adapt, levels)
        self.scans = 0
        self._unseen: list[Floats] = []  # notes of lone queries, which the watch gets together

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
        levels, rounds = state.plans.get((k, recall)) or _NO_PLAN
        if levels is not check.levels:
            if len(state.plans) > _MOST_PLANS:
                state.plans.clear()
            levels, rounds = state.plans[k, recall] = self._lone_plan(state, k, recall)
        if rounds is not None and only is None and len(queries) == 1:
            passing, found = None, _completed(state, queries, rounds.run(queries))
            self._note(found.notes)
        else:
            passing = Passing(state, only)
            found = self._watched(state, queries, k, recall, passing)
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
        self,
        state: SteeredState,
        queries: Floats,
        k: int,
        recall: float | None,
        passing: Passing,
        trusted: bool | None = None,
    ) -> Answer:
        """At the learnt effort, but neither counted nor checked."""
        request = Request(k, recall or state.settings.recall, passing.is_filter)
        return answer(
            state, queries, k, _recalls(state, self.check.levels, request, trusted), passing
        )

    def trusts(self, state: SteeredState, queries: Floats | None) -> bool:
        """See `would_trust`."""
        return state.fit.table is not None and self.would_trust(partial(_compared, state), queries)

    def _lone_plan(self, state: SteeredState, k: int, recall: float | None) -> tuple[Any, Any]:
        """The levels, and the rounds for a lone query if they are all that it needs."""
        levels, request = self.check.levels, Request(k, recall or state.settings.recall)
        if state.live is not None or self.on_probation:
            return levels, None
        return levels, rounds_for(state, k, _recalls(state, levels, request))

    def _note(self, notes: Floats) -> None:
        self._unseen.append(notes)
        if len(self._unseen) >= LOOK_EVERY:
            unseen, self._unseen = self._unseen, []
            if self.watch is not None and unseen:
                signals = _signals_in(np.concatenate(unseen))
                self.watch.follow(signals.sum(axis=0).tolist(), len(signals))

    def _watched(
        self, state: SteeredState, queries: Floats, k: int, recall: float | None, passing: Passing
    ) -> Answer:
        def search() -> tuple[Answer, Floats]:
            found = self.answer(state, queries, k, recall, passing)
            return found, _signals_in(found.notes)

        if self.watch is None or state.fit.table is None or recall == 1:
            return search()[0]
        if self.check.levels.traffic is None:
            check_finite(queries, "the queries")  # before the watch numbers them anew
        return self.watch.answer(queries, search, partial(_compared, state))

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
        found = self.answer(state, queries, k + 1, recall, passing, self.trusts(state, None))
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
            trusted = self.trusts(state, queries)
            found = self.answer(state, queries, k, recall, passing, trusted)[:2]
            exact = scan.search(queries, scan.depth_for(k))
        partitions, settings = state.fit.partitions_of(exact[0][:, 0]), state.settings
        costs = _comparable(state, found, exact)
        return Audit.of(costs, exact[1], partitions, settings.partitions, recall or settings.recall)

    def calibrate(self, state: SteeredState, queries: Floats) -> None:
        """Set the levels from a sample of real queries."""
        sample = self.keep_sample(queries, state.settings.seed)
        if state.fit.table is None:
            return
        passing, scan = Passing(state, None), Scan(state)
        exact = scan.search(sample, scan.depth_for(KS[-1]))

        def trial(
            trusted: bool, k: int, recalls: Recalls
        ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
            found = answer(
                state, sample, k, recalls if trusted else _careful(state, k, recalls), passing
            )
            unusual = np.zeros(len(sample), np.bool_) if found.unusual is None else found.unusual
            return recalls_of(_comparable(state, found[:2], exact), exact[1]), unusual

        most_k = min(state.fit.table.ks[-1], state.live_count)
        partitions = state.fit.partitions_of(exact[0][:, 0])
        compare = partial(_compared, state)
        self.start_from(self.tuned(compare, trial, state.settings.recall, partitions, most_k))


_NO_PLAN: tuple[Any, Any] = None, None


def answer(
    state: SteeredState, queries: Floats, k: int, recalls: Recalls, passing: Passing
) -> Answer:
    if passing.is_filter or state.live is not None:

        def stricter(depth: int, factor: float) -> Rounds | None:
            usual, unusual = (1 - (1 - each) / factor for each in recalls)
            return rounds_for(state, depth, (usual, unusual))

        return search_among(state, stricter, queries, k, passing)
    if (rounds := rounds_for(state, k, recalls)) is None:
        return scanned(Scan(state), queries, k)
    return _completed(state, queries, rounds.run(queries))


def _completed(state: SteeredState, queries: Floats, found: Answer) -> Answer:
    if found.paths is not None and (unsafe := found.paths == ROUND_THEN_SCAN).any():
        k = found.rows.shape[1]
        found.rows[unsafe], found.costs[unsafe] = Scan(state).search(queries[unsafe], k)
    return found


def _recalls(
    state: SteeredState, levels: Levels, request: Request, trusted: bool | None = None
) -> Recalls:
    recalls, trusted = levels.recalls(request), levels.trusts if trusted is None else trusted
    return recalls if trusted else _careful(state, request.k, recalls)


def _careful(state: SteeredState, k: int, recalls: Recalls, care: float = _CARE) -> Recalls:
    """Queries unlike the rows, such as words against sentences, can miss more and not show it."""
    if (table := state.fit.table) is None:
        return recalls
    return table.towards(k, recalls[0], 1 - (1 - recalls[0]) / care), recalls[1]


def _compared(state: SteeredState, queries: Floats) -> tuple[NDArray[Any], Floats]:
    """See `traffic.Comparison`."""
    recall = min(state.settings.recall, HIGHEST_RECALL)
    added, signals = np.zeros((len(queries), len(TYPICAL_KS))), np.zeros((len(queries), 2), "f4")
    for column, k in enumerate(TYPICAL_KS):
        trusting = rounds_for(state, k, (recall, recall))
        careful = rounds_for(state, k, _careful(state, k, (recall, recall), 2 * _CARE))
        if trusting is None or careful is None:
            added[:, column] = k == TYPICAL_KS[-1]  # a scan misses nothing, but earns no trust
            continue
        found, better = trusting.run(queries), careful.run(queries)
        missed = 1 - recalls_of(_comparable(state, found[:2], better[:2]), better.costs)
        added[:, column] = missed / (1 - recall)
        signals = found.notes[:, SIGNALS].clip(-_FARTHEST, _FARTHEST)
    return added, signals


def _signals_in(notes: Floats) -> Floats:
    """A scan gives none."""
    return notes[notes[:, WORK] > 0, SIGNALS].clip(-_FARTHEST, _FARTHEST)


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
    return rounds


def _comparable(state: SteeredState, found: Found, exact: Found) -> Floats:
    """The costs of what was found, as the scan has them."""
    if not compares_rows(state):
        return found[1]
    return np.array([costs_in(*each) for each in zip(*exact, found[0], strict=True)])
