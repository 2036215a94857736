"""Filtered search: fetch extra neighbours where most labels pass, or else test every label."""

import math
from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sid_index.attributes.where import Where, condition_of
from sid_index.calibration.costs import scan_cost
from sid_index.core.core import Core, Filter
from sid_index.core.labels import Places
from sid_index.core.state import HIDDEN, State
from sid_index.hosts.contents import Labels
from sid_index.search.conditions import Mask
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats

_STEPS = (10, 15, 20, 25, 30, 40, 50, 70)
# Few depths, since each has a plan and a watch of its own.
_DEPTHS = sorted({step * 10**power // 10 for step in _STEPS for power in range(5)})
_CHEAP_DEPTH = 6  # fetching up to this many times k beats testing every label, however quickly
# Rough nanoseconds, as `scan_cost` counts them: per result of a walk, per filter, and per row.
_WALK_COST, _PLAN_COST, _MASK_COST, PYTHON_COST = 700, 100_000, 2, 60
_SAMPLES, _ENOUGH_PASSED = ((0, 64), (64, 320), (320, 1024)), 16
_MOST_VIEWS, _EXPECTED_USES = 16, 3
_GOLDEN = (math.sqrt(5) - 1) / 2
_SPREAD = (
    np.arange(1, _SAMPLES[-1][1] + 1) * _GOLDEN % 1
)  # any start of it is even, and has no period


@dataclass(frozen=True)
class Selection:
    """A user's filter."""

    admits: Filter
    key: Hashable | None = None  # equal keys admit the same labels; None if that cannot be known
    cost: float = 3  # nanoseconds per label
    where: Where | None = None


def selection_for(where: Where | None, only: Selection | None = None) -> Selection | None:
    """A filter on attributes, one on labels, or both at once."""
    if where is None:
        return only
    return replace(only or Selection(lambda labels: np.ones(len(labels), np.bool_)), where=where)


def allowed_rows(state: Any, only: Selection) -> Mask:
    """Which rows are live and pass. It reads the state's `labels`, `live` and `attributes`."""
    count = len(state.labels)
    allowed = np.ones(count, np.bool_) if state.live is None else state.live.copy()
    if only.where is not None:
        allowed &= condition_of(only.where, state.attributes).mask(count)
    allowed[allowed] = only.admits(state.labels[allowed])
    return allowed


@dataclass
class _View:
    """What is remembered of a selection while the state lasts."""

    share: float  # of the labels that pass
    core: Core | None = None  # over the state with all other rows hidden


def filtered(core: Core, queries: Floats, k: int, recall: float | None, only: Selection) -> Found:
    """As `Core.search`, among the labels that pass."""
    state = core.state
    if only.where is not None:
        plan = core.searcher.plan(state, k, recall, allowed_rows(state, only))
        rows, costs, _, _ = plan.run(queries)
        labels = np.full(rows.shape, -1)
        labels[rows >= 0] = state.labels[rows[rows >= 0]]
        return labels, costs
    view = _view_of(state, only)

    def search(queries: Floats, depth: float, is_retry: bool) -> Found:
        if not _is_worth_fetching(depth, k, len(queries), state, only, is_retry):
            if only.key is None:
                return core.search(queries, k, recall, only.admits)
            view.core = view.core or _core_within(state, only.admits)
            return view.core.search(queries, k, recall)
        fetched = core.search(queries, _DEPTHS[bisect_left(_DEPTHS, depth)], recall)
        labels, costs, short = _first_passing(*fetched, k, only.admits)
        if len(short):
            labels[short], costs[short] = search(queries[short], 3 * depth, True)
        return labels, costs

    spare = 2 * math.sqrt(k * (1 - view.share))  # two standard deviations of the number that pass
    return search(queries, (k + spare) / max(view.share, 1e-9), False)


def _is_worth_fetching(
    depth: float, k: int, count: int, state: State, only: Selection, is_retry: bool
) -> bool:
    """A remembered view does not count, so that the same call always gets the same answer."""
    rows = state.live_count
    if depth > min(_DEPTHS[-1], rows / 4):
        return False
    cost = 4 * scan_cost(rows, state.vectors.dim, int(depth))
    if state.table is not None and depth <= state.table.ks[-1]:
        cost = min(cost, depth * _WALK_COST)
    testing_all = _PLAN_COST + rows * (only.cost + _MASK_COST)
    if only.key is not None and not is_retry:
        testing_all /= _EXPECTED_USES
    cheap = k * _CHEAP_DEPTH * (3 if is_retry else 1)
    return depth <= min(cheap, rows / 100) or count * (cost + depth * only.cost) < testing_all


def _first_passing(
    labels: Labels, costs: Floats, k: int, admits: Filter
) -> tuple[Labels, Floats, Places]:
    """The first k results that pass, and the queries that have fewer."""
    if labels.size and costs.item(-1) == math.inf:  # the index has just shrunk
        return labels[:, :k].copy(), costs[:, :k].copy(), np.arange(len(labels))
    passes = admits(labels.ravel())
    if len(labels) == 1 and len(first := passes.nonzero()[0][:k]) == k:
        return labels.take(first, 1), costs.take(first, 1), first[:0]
    passes = passes.reshape(labels.shape)
    first = np.argsort(~passes, axis=1, kind="stable")[:, :k]
    first += np.arange(len(labels))[:, None] * labels.shape[1]
    return labels.take(first), costs.take(first), np.flatnonzero(~passes.take(first[:, -1]))


def _view_of(state: State, only: Selection) -> _View:
    if only.key is None:
        return _View(_passing_share(state, only))
    views = state.plans.setdefault(_View, {})
    view = views.pop(only.key, None) or _View(_passing_share(state, only))
    views[only.key] = view  # now the most recent
    held = 0.0  # a view may keep a byte for each component of its rows
    for age, (key, each) in enumerate(reversed(views.copy().items())):
        held += each.share if each.core else 0
        if age >= _MOST_VIEWS or held > 1:
            views.pop(key, None)
    return view


def _core_within(state: State, admits: Filter) -> Core:
    """It has plans of its own, so a filter that comes again costs nothing more."""
    status = np.maximum(state.status, ~admits(state.labels) * np.uint8(HIDDEN))
    return Core(replace(state, status=status))


def _passing_share(state: State, only: Selection) -> float:
    """From a sample of the live labels, which grows while few pass."""
    passed = 0
    for start, stop in _SAMPLES if state.live_count else ():
        rows = (_SPREAD[start:stop] * state.live_count).astype(np.int64)
        labels = state.labels[rows if state.live is None else state.live_rows[rows]]
        passed += int(np.count_nonzero(only.admits(labels)))
        if passed >= _ENOUGH_PASSED:
            return passed / stop
    return passed / len(_SPREAD)
