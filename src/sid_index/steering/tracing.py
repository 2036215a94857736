"""What it takes the host to find each true neighbour of the sample queries."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import Sample
from sid_index.kernels.threads import for_chunks
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.steering.list_model import ListModel, scored, times_of
from sid_index.steering.probing import probed
from sid_index.steering.reranking import TINY, lifts_of, log_squares
from sid_index.steering.rounds import log_spacings
from sid_index.steering.scanning import Scan, compares_rows, host_scan
from sid_index.steering.state import SteeredState

RUNGS = np.unique(np.geomspace(1, 1 << 13, 48).astype(int))
_EFFORT_STEP = 1.3  # from one effort of the host's to the next
_LEAST_BEAM = 8
_CHUNK = 64
_STEP_TIME = 400  # rough nanoseconds for a unit of a graph's effort
_TIMED_QUERIES = 200


@dataclass(frozen=True, eq=False)
class Truth:
    """Arrays are (queries, neighbours), unless they say otherwise."""

    sample: Sample
    rows: NDArray[np.int64]
    costs: Floats
    hidden: NDArray[Any]  # (queries, any): the rows that each may not find, padded with -1

    @classmethod
    def of(cls, state: SteeredState, sample: Sample, k: int) -> "Truth":
        (rows, costs), hidden = sample.truth(Scan(state), k)  # type: ignore[arg-type]
        own = sample.own_rows[:, None]
        return cls(sample, rows, costs, own if hidden is None else np.hstack([own, hidden]))

    def followed_by(self, more: "Truth") -> "Truth":
        both, width = (self, more), max(self.hidden.shape[1], more.hidden.shape[1])
        columns = zip(
            *((t.sample.queries, t.sample.own_rows, t.sample.hidden) for t in both), strict=True
        )
        hidden = (
            np.pad(t.hidden, ((0, 0), (0, width - t.hidden.shape[1])), constant_values=-1)
            for t in both
        )
        found = np.vstack([self.rows, more.rows]), np.vstack([self.costs, more.costs])
        return Truth(Sample(*map(np.concatenate, columns)), *found, np.vstack(list(hidden)))

    def hidden_counts(self) -> NDArray[np.int64]:
        return np.count_nonzero(self.hidden >= 0, axis=1)


@dataclass(frozen=True, eq=False)
class Trace:
    truth: Truth
    radius_ratios: NDArray[np.float64]  # if each were the k-th neighbour
    lifts: NDArray[np.float64]  # (queries, 1)
    efforts: Floats  # the least that finds each
    time_curve: tuple[NDArray[Any], NDArray[Any]]  # efforts, and rough nanoseconds at them
    ranks: Floats | None = None  # of each among the host's candidates; infinite if far down
    estimates: Floats | None = None  # the host's cost for each
    leading: Floats | None = None  # the host's least costs
    ladder: Floats | None = None  # (queries, rungs): the host's costs at the ranks of `RUNGS`

    def first(self, count: int) -> "Trace":
        old = self.truth
        truth = Truth(
            old.sample.first(count), old.rows[:count], old.costs[:count], old.hidden[:count]
        )
        arrays = self.radius_ratios[:count], self.lifts[:count], self.efforts[:count]
        return Trace(truth, *arrays, self.time_curve)

    def slacks(self, k: int, estimates: Floats) -> Floats:
        """The least slack at which the rerank for k reaches candidates of these costs."""
        assert self.leading is not None
        kth = np.maximum(self.leading[:, k - 1], self.truth.costs[:, k - 1])[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            slacks = (estimates - kth) / (np.abs(kth + self.lifts) + TINY)
            return np.where(slacks > 0, slacks, 0).astype(np.float32)

    def displaced(self, k: int) -> NDArray[np.bool_]:
        """Which of the k the host's own rounding puts beyond its k-th."""
        if self.estimates is None or self.leading is None:
            return np.zeros((len(self.efforts), k), np.bool_)
        kth = self.leading[:, k - 1, None]
        return (self.estimates[:, :k] > kth + 1e-5 * np.abs(kth)) & (self.estimates[:, :k] < np.inf)


def traced_lists(state: SteeredState, truth: Truth, cells: NDArray[Any], model: int) -> Trace:
    """`cells` has the list of each row."""
    host, lists, queries = state.host, state.host.lists, truth.sample.queries
    assert lists is not None and state.fit.model is not None
    scorer = state.fit.model.scorer(lists, model)
    efforts, scales = np.empty(truth.rows.shape, np.float32), np.empty(len(queries))
    timed = []
    for scores in scored(scorer, len(lists.sizes), host.mapped(queries)):
        efforts[scores.part] = np.take_along_axis(scores.needs, cells[truth.rows[scores.part]], 1)
        scales[scores.part] = scores.features[:, -1]
        timed.append(scores.needs[: max(_TIMED_QUERIES - scores.part.start, 0)].copy())
    needs = np.vstack(timed)
    order = np.argsort(needs, axis=None)
    order = order[needs.ravel()[order] < np.inf]
    times = times_of(lists)[order % needs.shape[1]].cumsum() / len(needs)
    least = float(needs[np.isfinite(needs)].min(initial=0))  # every search scans its nearest list
    curve = np.maximum(needs.ravel()[order], least), times
    trace = _trace(state, truth, scales, np.maximum(efforts, np.float32(least)), curve)
    if not compares_rows(state):
        return trace
    deep = float(np.quantile(trace.efforts[:_TIMED_QUERIES], 0.99, method="higher"))
    return with_ranks(
        trace,
        lambda some, k: probed(host, lists, scorer, some, k, deep)[:2],
        2 * truth.rows.shape[1],
    )


def list_radius_ratios(state: SteeredState, truth: Truth, traits: Floats) -> NDArray[np.float64]:
    """As in a trace, before there is a model."""
    lists, queries = state.host.lists, truth.sample.queries
    assert lists is not None
    scorer = ListModel.unfitted(traits).scorer(lists)
    blocks = scored(scorer, len(lists.sizes), state.host.mapped(queries))
    scales = np.concatenate([scores.features[:, -1] for scores in blocks])
    return log_squares(truth.costs, lifts_of(queries, state.fit.longest)) - scales[:, None]


def traced_settings(state: SteeredState, truth: Truth, depth: int) -> Trace:
    """For a host with one setting of effort, which is tried at ever higher values."""
    host, queries = state.host, truth.sample.queries
    efforts = np.full(truth.rows.shape, np.inf if host.most_effort else 0, np.float32)
    least = _LEAST_BEAM if host.effort_is_depth else 1
    count = int(np.log(max(host.most_effort / least, 1)) / np.log(_EFFORT_STEP)) + 2
    rungs = np.unique(np.geomspace(least, max(host.most_effort, least), count).round())
    hidden = truth.hidden_counts()
    for effort in rungs.astype(int).tolist() if host.most_effort else ():
        is_open = np.isinf(efforts).any(axis=1) & (
            hidden < effort if host.effort_is_depth else True
        )
        open_ = np.flatnonzero(is_open)

        def work(start: int, stop: int, effort: int = effort, open_: Any = open_) -> None:
            part = open_[start:stop]
            k = effort if host.effort_is_depth else depth + int(hidden[part].max())
            with host.lock:
                found, _ = host.search(queries[part], min(k, state.count), effort)
            is_new = (_places_in(found, truth.rows[part]) >= 0) & np.isinf(efforts[part])
            efforts[part] = np.where(is_new, effort, efforts[part])

        for_chunks(work, len(open_), _CHUNK)
    assert state.fit.spacings is not None
    unit = _STEP_TIME if host.effort_is_depth else 2 * state.count / max(host.most_effort, 1)
    scales = log_spacings(state.fit.spacings, truth.rows[:, 0])
    trace = _trace(state, truth, scales, efforts, (rungs, rungs * unit))
    if host.effort_is_depth or not compares_rows(state):
        return trace
    deep = int(min(np.quantile(efforts[:_TIMED_QUERIES], 0.99, method="higher"), rungs[-1]))
    return with_ranks(
        trace, lambda some, k: _searched(host, some, k, deep), 2 * truth.rows.shape[1]
    )


def with_candidates(state: SteeredState, trace: Trace, depth: int) -> Trace:
    """With the places of the true neighbours in the host's exhaustive order, down to `depth`."""
    host = state.host
    if host.most_effort and host.effort_is_depth:  # a graph may have no exhaustive search
        depth = min(depth, host.most_effort)
        return with_ranks(
            trace, lambda some, k: _searched(host, some, min(k, state.count), k), depth
        )
    return with_ranks(trace, lambda some, k: host_scan(state, some, k, None), depth)


def with_ranks(trace: Trace, search: Any, depth: int) -> Trace:
    truth = trace.truth
    ranks, estimates, leading = np.full((3, *truth.rows.shape), np.inf, np.float32)
    hidden = truth.hidden_counts()
    ladder = np.full((len(hidden), len(RUNGS)), np.inf, np.float32)
    order = np.argsort(hidden, kind="stable")

    def work(start: int, stop: int) -> None:
        part = order[start:stop]
        rows, costs = search(truth.sample.queries[part], depth + int(hidden[part].max()))
        is_shown = (_places_in(truth.hidden[part], rows) < 0) & (rows >= 0)
        first = np.argsort(~is_shown, axis=1, kind="stable")[:, :depth]
        rows = np.take_along_axis(np.where(is_shown, rows, -1), first, axis=1)
        costs = np.take_along_axis(np.where(is_shown, costs, np.inf), first, axis=1)
        places = _places_in(rows, truth.rows[part])
        ranks[part] = np.where(places < 0, np.inf, places)
        estimates[part] = np.where(places < 0, np.inf, np.take_along_axis(costs, places, axis=1))
        shown = min(costs.shape[1], leading.shape[1])
        leading[part, :shown] = costs[:, :shown]
        ladder[part, : np.searchsorted(RUNGS, costs.shape[1])] = costs[
            :, RUNGS[costs.shape[1] > RUNGS]
        ]

    for_chunks(work, len(order), _CHUNK)
    return replace(trace, ranks=ranks, estimates=estimates, leading=leading, ladder=ladder)


def _searched(host: Any, queries: Floats, k: int, effort: int) -> Found:
    with host.lock:
        return host.search(queries, k, effort)


def _trace(state: SteeredState, truth: Truth, scales: Any, efforts: Floats, curve: Any) -> Trace:
    lifts = lifts_of(truth.sample.queries, state.fit.longest)
    return Trace(truth, log_squares(truth.costs, lifts) - scales[:, None], lifts, efforts, curve)


def _places_in(held: NDArray[Any], wanted: NDArray[Any]) -> NDArray[np.int64]:
    """Row by row: where each wanted value is held, or -1."""
    shifts = np.arange(len(held))[:, None] << 33
    order = np.argsort(held, axis=1)
    ordered = (np.take_along_axis(held, order, axis=1) + shifts).ravel()
    places = ordered.searchsorted(wanted + shifts).clip(max=len(ordered) - 1)
    return np.where(ordered[places] == wanted + shifts, order.ravel()[places], -1)
