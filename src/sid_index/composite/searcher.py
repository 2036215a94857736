"""Searches over the parts, under the live check: what `core.searching` is to one index."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit, recalls_of
from sid_index.calibration.learner import Learner
from sid_index.calibration.levels import STEPS, Levels, Request, recall_at
from sid_index.calibration.shares import assign
from sid_index.calibration.traffic import HIGHEST_RECALL, LOOK_EVERY, TYPICAL_KS, TrafficWatch
from sid_index.calibration.tuning import KS
from sid_index.composite import merging, routes
from sid_index.composite.filtering import Filters
from sid_index.composite.merging import Merged, Route
from sid_index.composite.parts import Part, Parts, Places
from sid_index.composite.probing import Truth, live_count, stored_sample
from sid_index.composite.router import Router
from sid_index.composite.routes import Routes
from sid_index.core.state import Settings
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats

_AUDITED = 1000  # stored points that stand in for queries
_MOST_PLANS = 256
_SUMMED = ("rows", "pending", "refits", "recalibrations", "failures", "bytes")
_LEAST, _MOST = 2.0**-32, 2.0**32  # of a signal, so that one odd query cannot swamp a mean


@dataclass(frozen=True, eq=False)
class Calibration:
    """All that is fitted on the rows or learnt from the queries, and so is saved."""

    cuts: Floats  # the hardness at which each later partition starts
    routes: Routes = field(default_factory=Routes.exact)
    levels: Levels = field(default_factory=Levels)


@dataclass(frozen=True, eq=False)
class _Exact:
    """See `live.ExactSearch`."""

    parts: Parts
    cuts: Floats
    filters: Filters | None = None

    def __call__(self, queries: Floats, k: int) -> tuple[Floats, NDArray[Any]]:
        truth = Truth.of(self.parts, queries, k, filters=self.filters)
        return truth.merged(k), assign(truth.hardness, self.cuts)


class _Plan(NamedTuple):
    """The routes of a request without a filter. It holds while the levels and the table do."""

    levels: Levels
    table: Routes
    usual: Route
    careful: Route
    watched: bool  # whether trust could change the search


class CompositeSearcher(Learner):
    """Any number of threads may search. Without a router, every query visits every part."""

    def __init__(
        self, parts: Parts, router: Router | None, settings: Settings, calibration: Calibration
    ) -> None:
        super().__init__(settings.partitions, settings.adapt, calibration.levels, parts.clock)
        self._parts, self._router, self._settings = parts, router, settings
        self._routes, self._exact = calibration.routes, _Exact(parts, calibration.cuts)
        self._visits = 0
        self._plans: dict[tuple[int, float | None], _Plan] = {}
        self._unseen: list[tuple[float, float]] = []  # by the watch: see `_note`
        self.version = 0  # odd during a change
        self._submitting = threading.Lock()

    @property
    def calibration(self) -> Calibration:
        return Calibration(self._exact.cuts, self._routes, self.check.levels)

    def search(
        self, queries: Floats, k: int, recall: float | None, filters: Filters | None = None
    ) -> Merged:
        check, version = self.check, self.version
        stream = check.plain if filters is None else check.filtered
        is_due = stream.seen + len(queries) >= stream.due
        started = check.clock() if is_due else 0
        if filters is None:
            found = self._watched(queries, k, recall)
        else:
            found = self.unchecked(queries, k, recall, filters)
        stream.seen += len(queries)
        self._visits += sum(found.visits.tolist())
        if is_due:
            request = self._request(k, recall, filters)
            exact = self._exact if filters is None else replace(self._exact, filters=filters)
            with self._submitting:
                if self.version == version and version % 2 == 0:
                    outcome = found.costs, found.unusual
                    check.submit(request, queries, *outcome, lambda: exact, started)
        return found

    def unchecked(
        self, queries: Floats, k: int, recall: float | None, filters: Filters | None = None
    ) -> Merged:
        """At the learnt effort, but neither counted nor checked."""
        if filters is None:
            plan = self._plan(k, recall)
            return self._along(plan.usual, plan.careful, queries, k)
        recalls = self.check.levels.recalls(self._request(k, recall, filters))
        return merging.search_among(self._parts, filters, queries, k, max(recalls))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """For one change at a time. Parts keep no old states, so waiting checks are made first."""
        with self._submitting:
            self.version += 1
        try:
            self.check.finish()
            yield
        finally:
            self.version += 1

    def refit(self, cuts: Floats) -> None:
        """Calibrate the routes anew, and carry over what the queries have taught."""
        fitted = routes.calibrate(self._parts, self._router, self._settings, cuts)
        self.carry_over(None)  # searches must not use the old cuts while the sample is tried
        self._routes, self._exact = fitted, _Exact(self._parts, cuts)
        self.carry_over(self._tuned_on_routes())

    def calibrate(self, queries: Floats) -> None:
        """Set the levels from a sample of real queries, which is kept in memory for refits."""
        self.keep_sample(queries, self._settings.seed)
        self.start_from(self._tuned_on_routes())

    def audit(
        self, queries: Floats | None, k: int, recall: float | None, filters: Filters | None = None
    ) -> Audit:
        """Without queries, stored points stand in, hidden from themselves."""
        settings, request = self._settings, self._request(k, recall, filters)
        count, stored = sum(self._parts.ask_all(live_count)), queries is None
        if count <= stored:
            raise ValueError("The index holds no neighbours to measure. Add vectors first.")
        if queries is None:
            rng = np.random.default_rng([settings.seed, 1])  # not calibration's sample
            queries = stored_sample(self._parts, _AUDITED, rng, evenly=False)
        truth = Truth.of(self._parts, queries, min(k, count), stored * len(queries), filters)
        if (k := int(np.isfinite(truth.merged(min(k, count))).sum(axis=1).max())) == 0:
            way_out = (
                "Add vectors first." if filters is None else "Use a filter that more rows pass."
            )
            raise ValueError(f"The index holds no neighbours to measure. {way_out}")
        recalls, own = self.check.levels.recalls(request), truth.own if stored else None
        if filters is None:
            compare = partial(self._compare, TYPICAL_KS[-1])
            trusted = self.would_trust(compare, None if stored else queries)
            found = self._routed(queries, k, recalls, trusted, own)
        else:
            found = merging.search_among(self._parts, filters, queries, k, max(recalls), own)
        partitions = assign(truth.hardness, self._exact.cuts)
        return Audit.of(
            found.costs, truth.merged(k), partitions, settings.partitions, request.recall
        )

    def maintain(self) -> None:
        self._parts.ask_all(_maintain)
        self.check.finish()

    def stats(self) -> dict[str, Any]:
        own, of_parts = self.check.stats(), self._parts.ask_all(_stats)
        sums = {name: sum(each[name] for each in of_parts) for name in _SUMMED}
        running = any(each["upkeep_running"] for each in of_parts)
        return {**own, **sums, "upkeep_running": running, "visits": self._visits}

    def _request(self, k: int, recall: float | None, filters: Filters | None) -> Request:
        return Request(k, recall or self._settings.recall, filters is not None)

    def _plan(self, k: int, recall: float | None) -> _Plan:
        levels, table, plan = self.check.levels, self._routes, self._plans.get((k, recall))
        if plan is None or plan.levels is not levels or plan.table is not table:
            request = self._request(k, recall, None)
            pair = table.pair(k, levels.recalls(request), levels.trusts)
            watched = not table.route(k, request.recall, True).is_exact
            if len(self._plans) > _MOST_PLANS:
                self._plans.clear()
            plan = self._plans[k, recall] = _Plan(levels, table, *pair, watched)
        return plan

    def _watched(self, queries: Floats, k: int, recall: float | None) -> Merged:
        plan, watch = self._plan(k, recall), self.watch
        if watch is None or not plan.watched:
            return self._along(plan.usual, plan.careful, queries, k)
        if len(queries) == 1 and plan.levels.traffic is not None:
            found = self._along(plan.usual, plan.careful, queries, k)
            self._note(watch, found)
            return found

        def search() -> tuple[Merged, Floats]:
            found = self.unchecked(queries, k, recall)
            return found, _signals(found.costs[:, 0], found.to_centre)

        return watch.answer(queries, search, partial(self._compare, k))

    def _note(self, watch: TrafficWatch, found: Merged) -> None:
        """Lone queries are shown to the watch together, which costs as much as showing one."""
        unseen = self._unseen
        unseen.append((found.costs.item(0), found.to_centre.item(0)))
        if len(unseen) >= LOOK_EVERY:
            self._unseen = []
            signals = _signals(*np.array(unseen.copy(), np.float32).T)
            watch.follow(signals.sum(axis=0).tolist(), len(signals))

    def _routed(
        self,
        queries: Floats,
        k: int,
        recalls: tuple[float, float],
        trusted: bool,
        own: Places | None = None,
    ) -> Merged:
        return self._along(*self._routes.pair(k, recalls, trusted), queries, k, own)

    def _along(
        self, usual: Route, careful: Route, queries: Floats, k: int, own: Places | None = None
    ) -> Merged:
        """A query that proves unusual is searched again if its route, the careful one, differs."""
        parts, router = self._parts, self._router
        found = merging.search(parts, router, queries, k, usual, own)
        if careful != usual and np.count_nonzero(again := found.unusual):
            own = None if own is None else own[again]
            more = merging.search(parts, router, queries[again], k, careful, own)
            found.labels[again], found.costs[again] = more.labels, more.costs
            found.visits[again] = np.maximum(found.visits[again], more.visits)
        return found

    def _compare(self, k: int, queries: Floats) -> tuple[NDArray[Any], Floats]:
        """See `traffic.Comparison`. Later searches may have another k, so usual ones are added."""
        recall, most = min(self._settings.recall, HIGHEST_RECALL), self._routes.ks.max(initial=1)
        ks = [min(each, int(most)) for each in (*TYPICAL_KS, k)]
        best = self._routed(queries, max(ks), (recall_at(recall, 2 * STEPS),) * 2, False)
        found = {each: self._routed(queries, each, (recall, recall), True) for each in set(ks)}
        misses = [1 - recalls_of(found[each].costs, best.costs) for each in ks]
        signals = _signals(found[ks[1]].costs[:, 0], found[ks[1]].to_centre)
        return np.stack(misses, axis=1) / (1 - recall), signals

    def _tuned_on_routes(self) -> Levels | None:
        """The levels that the sample needs on the present routes, if there are both."""
        if (sample := self.sample) is None or len(self._routes.ks) == 0:
            return None
        most_k = min(int(self._routes.ks[-1]), KS[-1])
        exact, partitions = self._exact(sample, most_k)

        def trial(trusted: bool, k: int, recalls: tuple[float, float]) -> tuple[NDArray[Any], Mask]:
            found = self._routed(sample, k, recalls, trusted)
            return recalls_of(found.costs, exact), found.unusual

        compare = partial(self._compare, TYPICAL_KS[-1])
        return self.tuned(compare, trial, self._settings.recall, partitions, most_k)


def _signals(best: Floats, to_centre: Floats) -> Floats:
    """What a query is like, whatever its route: its best cost, and its distance to a centre."""
    best, to_centre = (np.log2(each.clip(_LEAST, _MOST)) for each in (np.abs(best), to_centre))
    return np.stack([best, to_centre, best - 2 * to_centre], axis=1)


def _maintain(part: Part) -> None:
    part.engine.maintain()


def _stats(part: Part) -> dict[str, Any]:
    return part.engine.stats()
