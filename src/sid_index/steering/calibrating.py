"""From traces of sample queries to the table of rounds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import FEWEST_IN_GROUP, least_effort, lowest_bound, merged
from sid_index.calibration.fitting import UNUSUAL_ERRORS
from sid_index.calibration.stand_ins import BLENDED, NEW_TOPIC, NOISY, STORED
from sid_index.search.vectors import Floats
from sid_index.steering.state import SteeredState
from sid_index.steering.table import BANDS, Round, RoundTable
from sid_index.steering.tracing import Trace

Bound = Callable[[Floats, int], float]

KS = (1, 3, 5, 10, 15, 20, 30, 50, 100, 200, 400, 1000)
_RECALLS = (0.5, 0.7, 0.8, 0.87, 0.91, 0.935, 0.95, 0.965, 0.975, 0.985, 0.99, 0.995, 0.998)
_USUAL_SHARE = 0.995  # of the stored points, which the first round serves
_FEWEST_IN_BAND = 2 * FEWEST_IN_GROUP
_MOST_COLUMNS = 30  # neighbours that stand for all k
_RERANK_SHARES = (0.04, 0.1, 0.2, 0.35, 0.55)  # of the allowed misses, to fall beyond the depth
_SLACK_SHARE = 0.04  # and beyond the expansion test
_SCAN = Round(np.inf, np.inf, np.inf)


def fitted_table(
    state: SteeredState, traces: Mapping[int, tuple[Trace, NDArray[Any]]], doubt: float
) -> RoundTable:
    """Each k has a trace, and its queries' kinds. They may miss 1 / `doubt` of the allowance."""
    recalls = tuple(sorted({*_RECALLS, min(state.settings.recall, _RECALLS[-1])}))
    edges = np.empty((len(traces), BANDS), np.float32)
    rounds = np.full((len(traces), len(recalls), BANDS, len(_SCAN)), np.inf, np.float32)
    times = np.full((len(traces), len(recalls)), np.inf, np.float32)
    for row, (k, (trace, kinds)) in enumerate(traces.items()):
        surprises = trace.surprises[:, k - 1]
        edges[row] = edges_of(surprises, kinds)
        bands, needs = edges[row].searchsorted(surprises), _Needs.of(state, trace, k)
        usual = np.flatnonzero((bands == 0) & (kinds != NEW_TOPIC))
        partitions = state.fit.partitions_of(trace.truth.rows[usual, 0])
        first = needs.among(usual, _usual_bound(kinds[usual], partitions, surprises[usual]))
        target = min(state.settings.recall, 0.99)
        share = min(_RERANK_SHARES, key=lambda each: first.time(first.least(target, each)))
        for column, recall in enumerate(recalls):
            # What no effort finds is known, so the doubt is only about the rest.
            sure = recall + max(1 - recall - first.lost, 0) * (1 - 1 / doubt)
            rounds[row, column, 0] = least = first.least(sure, share)
            times[row, column] = first.time(least)
        by_surprise = np.argsort(surprises, kind="stable")
        for band in range(1, BANDS):
            if edges[row, band] > edges[row, band - 1]:  # a small band borrows from those below
                count = max(np.count_nonzero(bands == band), _FEWEST_IN_BAND)
                members = by_surprise[: np.count_nonzero(bands <= band)][-count:]
                later = needs.among(members, _unusual_bound(kinds[members]))
                rounds[row, :, band] = [later.least(recall, share) for recall in recalls]
    return RoundTable(tuple(traces), recalls, edges, rounds, times)


def _usual_bound(kinds: NDArray[Any], partitions: NDArray[Any], surprises: NDArray[Any]) -> Bound:
    """Every partition must keep the recall, and so must the other stand-ins that pass for usual.

    The most surprising of those count by themselves, since a whole stream can be like them.
    """
    stored, by_surprise = np.flatnonzero(kinds == STORED), np.argsort(surprises)
    groups, parts = merged(partitions[stored]), []
    for kind in (BLENDED, NOISY):
        members = by_surprise[kinds[by_surprise] == kind]
        if len(members) >= FEWEST_IN_GROUP:
            parts += [members, members[-max(len(members) // 4, FEWEST_IN_GROUP) :]]

    def bound(recalls: Floats, k: int) -> float:
        means = (float(recalls[part].mean()) for part in parts)
        return min([lowest_bound(recalls[stored], groups, k), *means])

    return bound


def _unusual_bound(kinds: NDArray[Any]) -> Bound:
    groups = merged(kinds)
    return lambda recalls, k: lowest_bound(recalls, groups, k, *UNUSUAL_ERRORS)


def edges_of(surprises: NDArray[Any], kinds: NDArray[Any]) -> Floats:
    """The later bands share the unusual queries equally. A band that has none is empty."""
    usual = np.quantile(surprises[kinds == STORED], _USUAL_SHARE) + 1e-4
    beyond = surprises[surprises > usual]
    count = min(-(-len(beyond) // _FEWEST_IN_BAND), BANDS - 1)
    later = np.quantile(beyond, np.arange(1, count + 1) / count * 0.995) + 1e-4 if count else []
    edges = np.r_[usual, later]
    return np.pad(edges, (0, BANDS - len(edges)), "edge").astype(np.float32)


class _Needs:
    """What some queries need for each of their k neighbours, or for a spread of them."""

    def __init__(self, state: SteeredState, trace: Trace, k: int, *columns: Any) -> None:
        self._state, self._trace, self._k = state, trace, k
        self._efforts, self._ranks, self._slacks, self._bound = columns

    @classmethod
    def of(cls, state: SteeredState, trace: Trace, k: int) -> "_Needs":
        columns = np.unique(np.linspace(k - 1, 0, _MOST_COLUMNS).round().astype(int))
        if state.originals is None or trace.ranks is None:
            efforts = np.where(trace.displaced(k), np.float32(np.inf), trace.efforts[:, :k])
            return cls(state, trace, k, efforts[:, columns], None, None, None)
        parts = trace.efforts, trace.ranks, trace.slacks(k)
        return cls(state, trace, k, *(part[:, columns] for part in parts), None)

    def among(self, queries: NDArray[Any], bound: Bound) -> "_Needs":
        parts = self._efforts, self._ranks, self._slacks
        chosen = (None if part is None else part[queries] for part in parts)
        return _Needs(self._state, self._trace, self._k, *chosen, bound)

    @property
    def lost(self) -> float:
        return float(np.isinf(self._efforts).mean())

    def least(self, recall: float, rerank_share: float) -> Round:
        """The least round that keeps the recall, if the depth may cause a share of the misses."""
        efforts, depth, slack = self._efforts, float(self._k), 0.0
        if self._ranks is not None:
            depth = max(_covering(self._ranks, (1 - recall) * rerank_share) + 1, depth)
            is_fetched = self._ranks < depth
            slack = _covering(np.where(is_fetched, self._slacks, 0), (1 - recall) * _SLACK_SHARE)
            efforts = np.where(is_fetched & (self._slacks <= slack), efforts, np.float32(np.inf))
        effort = least_effort(efforts, recall, self._bound)
        return _SCAN if effort is None else Round(effort, depth, slack * 1.0001)

    def time(self, plan: Round) -> float:
        """Rough nanoseconds: the host's search, its heap of candidates, and the rerank."""
        if plan.effort == np.inf:
            return np.inf
        originals = self._state.originals
        per_candidate = 100 + (0 if originals is None else 20 + originals.dim / 8)
        return (
            3000
            + float(np.interp(plan.effort, *self._trace.time_curve))
            + plan.depth * per_candidate
        )


def _covering(needs: Floats, share: float) -> float:
    """The least value that all but a share of the needs stay within, or else the highest finite."""
    flat = needs.ravel()
    place = len(flat) - 1 - int(share * len(flat))
    value = np.partition(flat, place)[place]
    return float(value if value < np.inf else flat[flat < np.inf].max(initial=0))
