"""Our search beside the host's own, on the same queries and on one thread."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.engines.protocol import Places, Points
from sid_index.hosts.adapter import Codec
from sid_index.hosts.contents import Contents
from sid_index.index.base import Index
from sid_index.progress import stage
from sid_index.report.host_search import HostSearch, is_searchable, on_one_thread, only_rows
from sid_index.report.records import Comparison, HostTrials, Trial
from sid_index.report.trials import Search, Trials, Truth
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, block_slices

MOST_QUERIES = 2000
_MOST_HIDDEN = 1 / 50  # hiding more of the host's rows would weaken its graph
_TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99)
_PRECISION = 1.06  # of the host's setting
_MOST_SECONDS = 2.0  # of a trial after which the host's setting is doubled
_NEAR_ENOUGH = 0.01
_REPEATS = 2
_NO_GAIN = 0.001  # in recall, over two doublings of the host's setting


@dataclass(frozen=True, eq=False)
class _Queries:
    stored: Floats  # in the engine's space
    outside: NDArray[Any] | None  # as users would pass them; None if the codec cannot tell
    own: Places | None = None  # the points that stand in for queries


def compare(
    index: Index, points: Points, host: Contents | None, queries: Any, k: int
) -> Comparison:
    """The live rows of `host` are the points. Without queries, some of those stand in."""
    settings, codec = index._engine.settings, index._codec
    asked = _queries(points, codec, queries, settings.seed)
    exact, truth = _exact(points, asked, k, settings.partitions)
    k = truth.costs.shape[1]
    ours = Trials(truth, partial(_our_search, points, codec, asked, k))
    with stage("Measuring recall and speed"), on_one_thread():
        for target in {*_TARGETS, settings.recall}:
            ours.at(target)
        of_host = None
        if host and asked.outside is not None and is_searchable(host.blueprint):
            trials, knob = _trials_of_host(points, host, asked, exact, truth)
            of_host = _host_trials(trials, knob, ours, settings.recall, k, len(asked.stored))
    return Comparison(
        k=k,
        target=settings.recall,
        queries=len(asked.stored),
        stand_ins=asked.own is not None,
        truth=index._blueprint.truth_in_words,
        is_lossy=index._blueprint.truth == "decoded",
        ours=ours.at(settings.recall),
        curve=ours.curve,
        host=of_host,
    )


def trials_of_index(index: Index, queries: Any, k: int) -> Trials:
    """By recall target."""
    points, settings = index._engine.points(), index._engine.settings
    asked = _queries(points, index._codec, queries, settings.seed)
    _, truth = _exact(points, asked, k, settings.partitions)
    return Trials(truth, partial(_our_search, points, index._codec, asked, truth.costs.shape[1]))


def _exact(points: Points, asked: _Queries, k: int, partitions: int) -> tuple[Found, Truth]:
    count, hidden = len(points.labels), 0 if asked.own is None else len(asked.own)
    k = min(k, count - hidden)
    # The host lacks all of the stand-ins, so its true neighbours lie further down.
    depth = min(2 * k + 16, count - 1) if hidden else k
    places, costs = points.search(asked.stored, depth, 1.0, asked.own)
    return (places, costs), Truth(costs[:, :k], points.partitions[places[:, 0]], partitions)


def _queries(points: Points, codec: Codec, queries: Any, seed: int) -> _Queries:
    rng, count = np.random.default_rng([seed, 2]), len(points.labels)  # not calibration's sample
    if queries is not None:
        outside = np.atleast_2d(queries)
        outside = outside[rng.permutation(len(outside))[:MOST_QUERIES]]
        return _Queries(codec.to_stored(outside), outside)
    own = rng.choice(count, min(MOST_QUERIES, max(int(count * _MOST_HIDDEN), 1)), replace=False)
    stored = points.take(own)
    with suppress(RuntimeError):  # FAISS cannot reverse every transform
        return _Queries(stored, codec.to_outside(stored), own)
    return _Queries(stored, None, own)


def _our_search(points: Points, codec: Codec, asked: _Queries, k: int, recall: float) -> Search:
    def search(which: Any) -> Floats:
        if asked.own is not None:
            return points.search(asked.stored[which], k, recall, asked.own[which])[1]
        assert asked.outside is not None
        # Mapping users' queries is part of the host's time, so it is part of ours.
        return points.search(codec.to_queries(asked.outside[which]), k, recall)[1]

    return search


def _trials_of_host(
    points: Points, host: Contents, asked: _Queries, exact: Found, truth: Truth
) -> tuple[Trials, str | None]:
    """The host, ready for trials, and the name of its setting."""
    (true_places, true_costs), k = exact, truth.costs.shape[1]
    live = np.ones(len(host.labels), np.bool_) if host.live is None else host.live
    host = replace(host, labels=np.where(live, live.cumsum() - 1, -1))
    if asked.own is not None:
        # A host that held the query itself would walk straight to its neighbours.
        host = only_rows(host, ~np.isin(host.labels, asked.own))
        others = np.argsort(np.isin(true_places, asked.own), axis=1, kind="stable")[:, :k]
        true_places = np.take_along_axis(true_places, others, axis=1)
        true_costs = np.take_along_axis(true_costs, others, axis=1)
    searcher, place_of_row = HostSearch.of(host), np.append(host.labels, -1)
    outside: Any = asked.outside
    costs_at = partial(_costs_at, points, asked.stored, host.metric != "l2")
    kth = costs_at(true_places[:, -1:])

    def search_at(setting: int) -> Search:
        search = searcher.at(setting)
        return lambda which: search(outside[which], k)

    def costs_of(rows: Places) -> NDArray[Any]:
        """A host rounds its own costs, so each result gets its true gap from the k-th neighbour."""
        places = place_of_row[rows]
        is_true = np.array([np.isin(*pair) for pair in zip(places, true_places, strict=True)])
        return true_costs[:, -1:] + np.where(is_true, 0, np.abs(costs_at(places) - kth))

    return Trials(replace(truth, costs=true_costs), search_at, costs_of), searcher.knob


def _costs_at(points: Points, queries: Floats, by_product: bool, places: Places) -> NDArray[Any]:
    costs = np.empty(places.shape)
    for part in block_slices(len(places), places.shape[1] * queries.shape[1]):
        found = points.take(places[part].clip(0).ravel()).reshape(*places[part].shape, -1)
        asked = queries[part, None].astype(np.float64)
        gaps = found - asked
        costs[part] = -np.vecdot(found, asked) if by_product else np.vecdot(gaps, gaps)
    return np.where(places < 0, np.inf, costs)


def _host_trials(
    trials: Trials, knob: str | None, ours: Trials, target: float, k: int, queries: int
) -> HostTrials:
    tuned, fair = _tune(trials.at, knob, k, target, queries)
    for _ in range(_REPEATS):  # in turns, so that both meet the same load
        for setting in {each.setting for each in (tuned, fair) if each}:
            trials.repeat(setting)
        ours.repeat(target)
    return HostTrials(
        knob, trials.at(tuned.setting), fair and trials.at(fair.setting), trials.curve
    )


def _tune(
    trial: Callable[[int], Trial], knob: str | None, k: int, target: float, queries: int
) -> tuple[Trial, Trial | None]:
    """The least settings that meet the target on average, and in every partition."""

    def everywhere(found: Trial) -> bool:
        # The lowest of several noisy means is too low, so the host gets the benefit of the doubt.
        return found.overall.recall >= target and not found.short_of(target, errors=1)

    tried = [trial(1 if knob in ("nprobe", None) else k)]
    while knob and _worth_doubling(tried, everywhere(tried[-1]), queries):
        tried.append(trial(2 * int(tried[-1].setting)))
    # A host that cannot meet the target is judged before its last, dearest gains.
    best = max(found.overall.recall for found in tried)
    goal = target if best >= target else best - _NEAR_ENOUGH
    tuned = _least(trial, tried, lambda found: found.overall.recall >= goal)
    return tuned or tried[-1], _least(trial, tried, everywhere)


def _worth_doubling(tried: list[Trial], met: bool, queries: int) -> bool:
    """Past the target, trials only lengthen the curve, so they get less time."""
    last = tried[-1].overall
    seconds = last.microseconds * queries / 1e6
    if len(tried) > 2 and last.recall - tried[-3].overall.recall < _NO_GAIN:
        return False
    if met:
        return last.recall < _TARGETS[-1] and seconds < _MOST_SECONDS / 5
    return seconds < _MOST_SECONDS


def _least(
    trial: Callable[[int], Trial], tried: list[Trial], suffices: Callable[[Trial], bool]
) -> Trial | None:
    high = next((int(found.setting) for found in tried if suffices(found)), None)
    if high is None:
        return None
    low = max(high // 2, int(tried[0].setting))
    while high > max(low * _PRECISION, low + 1):
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(trial(middle)) else (middle, high)
    return trial(high)
