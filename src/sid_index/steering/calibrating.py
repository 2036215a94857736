"""From traces of sample queries to the table of rounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.bounds import FEWEST_IN_GROUP, least_effort, lowest_bound, merged
from sid_index.calibration.fitting import UNUSUAL_ERRORS
from sid_index.calibration.stand_ins import BLENDED, NEW_TOPIC, NOISY, STORED
from sid_index.search.vectors import Floats
from sid_index.steering.state import SteeredState
from sid_index.steering.table import BANDS, DEEPER, Round, RoundTable
from sid_index.steering.tracing import RUNGS, Trace

Bound = Callable[[Floats, int], float]

KS = (1, 3, 5, 10, 15, 20, 30, 50, 100, 200, 400, 1000)
_RECALLS = (0.5, 0.7, 0.8, 0.87, 0.91, 0.935, 0.95, 0.965, 0.974, 0.98, 0.986, 0.99, 0.995, 0.998)
_USUAL_SHARE = 0.995  # of the stored points, which the first round serves
_FEWEST_IN_BAND = 2 * FEWEST_IN_GROUP
_LENIENCY = 2  # times the allowed misses, for odd stand-ins that pass for usual
_GUESSED_RADII = 0.3  # in radius ratio
_MOST_COLUMNS = 30  # neighbours that stand for all k
# Ways to split the allowed misses: the shares beyond the rerank's expansion test, and beyond its
# deepest fetch. The rest are left to the host's effort.
_SPLITS = ((0.04, 0.02), (0.12, 0.02), (0.3, 0.02), (0.05, 0.12), (0.1, 0.25), (0.1, 0.45))
_CALL_TIME, _HEAP_TIME = 4000, 110  # rough nanoseconds: for a fetch, and for each candidate
_SCAN = Round(np.inf, np.inf, np.inf, np.inf)


def fitted_table(
    state: SteeredState, traces: Mapping[int, tuple[Trace, NDArray[Any]]], doubt: float
) -> RoundTable:
    """Each k has a trace, and its queries' kinds. They may miss 1 / `doubt` of the allowance."""
    recalls = tuple(sorted({*_RECALLS, min(state.settings.recall, _RECALLS[-1])}))
    # Exact radii put a far query in a later band, and the careful effort serves a stream of others.
    leniency = 1 if state.originals is None else _LENIENCY
    edges = np.empty((len(traces), BANDS), np.float32)
    rounds = np.full((len(traces), len(recalls), BANDS, len(_SCAN)), np.inf, np.float32)
    times = np.full((len(traces), len(recalls)), np.inf, np.float32)
    for row, (k, (trace, kinds)) in enumerate(traces.items()):
        radius_ratios = trace.radius_ratios[:, k - 1]
        edges[row] = edges_of(state, radius_ratios, kinds)
        bands, needs = edges[row].searchsorted(radius_ratios), _Needs.of(state, trace, k)
        usual = np.flatnonzero((bands == 0) & (kinds != NEW_TOPIC))
        partitions = state.fit.partitions_of(trace.truth.rows[usual, 0])
        first = needs.among(usual)
        bound = _usual_bound(kinds[usual], partitions, radius_ratios[usual], leniency)
        target, lost = min(state.settings.recall, 0.99), float(np.isinf(first.efforts).mean())
        splits = _SPLITS if state.originals is not None else _SPLITS[:1]
        split = min(splits, key=lambda each: first.least(target, each, bound)[1])
        for column, recall in enumerate(recalls):
            # What no effort finds is known, so the doubt is only about the rest.
            sure = recall + max(1 - recall - lost, 0) * (1 - 1 / doubt)
            tried = (first.least(sure, each, bound) for each in (split, splits[0]))
            least = next((each for each in tried if each[1] < np.inf), (_SCAN, np.inf))
            rounds[row, column, 0], times[row, column] = least
        by_ratio = np.argsort(radius_ratios, kind="stable")
        for band in range(1, BANDS):
            if edges[row, band] > edges[row, band - 1]:  # a small band borrows from those below
                count = max(int(np.count_nonzero(bands == band)), _FEWEST_IN_BAND)
                members = by_ratio[: np.count_nonzero(bands <= band)][-count:]
                later, loose = needs.among(members), _unusual_bound(kinds[members])
                rounds[row, :, band] = [later.least(each, _SPLITS[1], loose)[0] for each in recalls]
    return RoundTable(tuple(traces), recalls, edges, rounds, times)


def _usual_bound(
    kinds: NDArray[Any], partitions: NDArray[Any], radius_ratios: NDArray[Any], leniency: float
) -> Bound:
    """Every partition must keep the recall, and so must the other stand-ins that pass for usual.

    The farthest out of those count by themselves, since a whole stream can be like them.
    """
    stored, by_ratio = np.flatnonzero(kinds == STORED), np.argsort(radius_ratios)
    groups, parts = merged(partitions[stored]), []
    for kind in (BLENDED, NOISY):
        members = by_ratio[kinds[by_ratio] == kind]
        if len(members) >= FEWEST_IN_GROUP:
            parts += [members, members[-max(len(members) // 4, FEWEST_IN_GROUP) :]]

    def bound(recalls: Floats, k: int) -> float:
        means = (1 - (1 - float(recalls[part].mean())) / leniency for part in parts)
        return min([lowest_bound(recalls[stored], groups, k), *means])

    return bound


def _unusual_bound(kinds: NDArray[Any]) -> Bound:
    groups = merged(kinds)
    return lambda recalls, k: lowest_bound(recalls, groups, k, *UNUSUAL_ERRORS)


def edges_of(state: SteeredState, radius_ratios: NDArray[Any], kinds: NDArray[Any]) -> Floats:
    """The later bands share the unusual queries equally. A band that has none is empty."""
    usual = np.quantile(radius_ratios[kinds == STORED], _USUAL_SHARE) + 1e-4
    if state.originals is None:  # real queries can lie farther out than decoded rows suggest
        usual += _GUESSED_RADII
    beyond = radius_ratios[radius_ratios > usual]
    count = min(-(-len(beyond) // _FEWEST_IN_BAND), BANDS - 1)
    later = np.quantile(beyond, np.arange(1, count + 1) / count * 0.995) + 1e-4 if count else []
    edges = np.r_[usual, later]
    return np.pad(edges, (0, BANDS - len(edges)), "edge").astype(np.float32)


@dataclass(frozen=True)
class _Needs:
    """What some queries need for each of their k neighbours, or for a spread of them."""

    k: int
    time_curve: tuple[NDArray[Any], NDArray[Any]]
    rerank_time: float
    efforts: Floats
    ranks: Floats | None = None
    slacks: Floats | None = None
    rung_slacks: Floats | None = None  # at which the rerank reaches each of the `RUNGS`

    @classmethod
    def of(cls, state: SteeredState, trace: Trace, k: int) -> "_Needs":
        columns = np.unique(np.linspace(k - 1, 0, _MOST_COLUMNS).round().astype(int))
        if state.originals is None:
            efforts = np.where(trace.displaced(k), np.float32(np.inf), trace.efforts[:, :k])
            return cls(k, trace.time_curve, 0, efforts[:, columns])
        assert trace.ranks is not None and trace.estimates is not None and trace.ladder is not None
        slacks = trace.slacks(k, trace.estimates[:, columns]), trace.slacks(k, trace.ladder)
        times = trace.time_curve, 20 + state.originals.dim / 6
        return cls(k, *times, trace.efforts[:, columns], trace.ranks[:, columns], *slacks)

    def among(self, queries: NDArray[Any]) -> "_Needs":
        parts = self.efforts, self.ranks, self.slacks, self.rung_slacks
        chosen: Any = (None if part is None else part[queries] for part in parts)
        return _Needs(self.k, self.time_curve, self.rerank_time, *chosen)

    def least(self, recall: float, split: tuple[float, float], bound: Bound) -> tuple[Round, float]:
        """The least round that keeps the recall, and its rough nanoseconds."""
        efforts, most, slack = self.efforts, float(self.k), 0.0
        if self.ranks is not None and self.slacks is not None:
            most = max(_covering(self.ranks, (1 - recall) * split[1]) + 1, most)
            is_fetched = self.ranks < most
            slack = _covering(np.where(is_fetched, self.slacks, 0), (1 - recall) * split[0])
            efforts = np.where(is_fetched & (self.slacks <= slack), efforts, np.float32(np.inf))
        if (effort := least_effort(efforts, recall, bound)) is None:
            return _SCAN, np.inf
        time, depth = self._best_depth(float(np.interp(effort, *self.time_curve)), most, slack)
        return Round(effort, depth, most, slack * 1.0001), time

    def _best_depth(self, search_time: float, most: float, slack: float) -> tuple[float, float]:
        """A shallow fetch spares the host's heap, but must more often be repeated."""
        search_time += _CALL_TIME
        if self.rung_slacks is None:
            return search_time + most * _HEAP_TIME, most
        reaching = (self.rung_slacks <= slack).mean(axis=0)  # the queries that get so far
        reranked = self.k + np.diff(RUNGS.clip(self.k, most), prepend=self.k) @ reaching
        depths = np.append(RUNGS[(self.k < RUNGS) & (most > RUNGS)], most)
        fetches = np.minimum(depths[:, None] * DEEPER ** np.arange(6), most)
        shares = np.interp(fetches[:, :-1], RUNGS, reaching) * (fetches[:, :-1] < most)
        each = search_time + fetches * _HEAP_TIME
        times = each[:, 0] + np.vecdot(shares, each[:, 1:] + fetches[:, :-1] * self.rerank_time)
        return float(times.min() + reranked * self.rerank_time), float(depths[times.argmin()])


def _covering(needs: Floats, share: float) -> float:
    """The least value that all but a share of the needs stay within, or else the highest finite."""
    flat = needs.ravel()
    place = len(flat) - 1 - int(share * len(flat))
    value = np.partition(flat, place)[place]
    return float(value if value < np.inf else flat[flat < np.inf].max(initial=0))
