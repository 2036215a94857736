"""What a part does with the queries that it is sent."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from sid_index.calibration.levels import Levels
from sid_index.composite.filtering import PartFilter
from sid_index.composite.parts import Part, Places, rows_at
from sid_index.core.planning import Plan, live_scope
from sid_index.core.searching import Searcher
from sid_index.core.state import State
from sid_index.filters.filtering import allowed_rows
from sid_index.filters.planner import filtered
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index.search.walk import EXTRAS, NO_CONDITION, NO_ROWS, Walked, walk

Asked = tuple[int, float, bool]  # k, the recall, and whether the queries are trusted

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_MOST_PLANS = 256
_NO_LEVELS = Levels()


def search_part(
    part: Part, asked: Asked, queries: Floats, own: Places | None, ceilings: Floats | None
) -> Found:
    """Labels and costs. See `run_in`."""
    (k, recall, trusted), state = asked, part.engine.state
    found = None
    if len(queries) == 1 and own is None:
        found = _walk_alone(part, state, asked, queries, ceilings)
    if found is None:
        plan = Plan(state, k, (recall, recall), trusted=trusted)
        found = _labelled(state, run_in(part, plan, queries, own, ceilings))
    if state.epoch.next is None:
        return found
    return part.engine.completed(state, queries, k, None, found)


def search_part_among(
    part: Part, queries: Floats, k: int, recall: float, only: PartFilter, own: Places | None
) -> Found:
    state = part.engine.state
    selection = only.selection(state)
    if own is not None:
        plan = Plan(state, k, (recall, recall), allowed_rows(state, selection))
        return _labelled(state, run_in(part, plan, queries, own))
    queries, offsets = part.projected(queries)
    # The live check judges the merged result, so the part does without its own.
    unchecked = Searcher(replace(state.settings, adapt=False), _NO_LEVELS)
    found = filtered(unchecked, state, queries, k, recall, selection)
    labels, costs = part.engine.completed(state, queries, k, selection, found)
    return labels, _raised(costs, offsets)


def run_in(
    part: Part, plan: Plan, queries: Floats, own: Places | None, ceilings: Floats | None = None
) -> Walked:
    """Rows beyond the `ceilings`, which are the k-th costs so far, may be left out."""
    queries, offsets = part.projected(queries)
    own_rows = NO_ROWS if own is None or (own < 0).all() else rows_at(plan.state, own)
    lowered = np.empty(len(queries), np.float32)
    lowered[:] = _lowered(ceilings, offsets)
    walked = plan.run(queries, own_rows, lowered)
    return walked if offsets is None else walked._replace(costs=_raised(walked.costs, offsets))


class _Ceiling(threading.local):
    """A struct takes long to fill in, so each thread keeps one for its lone queries."""

    def __init__(self) -> None:
        self.cost = np.empty(1, np.float32)
        self.extras = EXTRAS(ceilings=self.cost)


_ceiling = _Ceiling()


def _walk_alone(
    part: Part, state: State, asked: Asked, query: Floats, ceilings: Floats | None
) -> Found | None:
    """The same walk as that of `run_in`, with less around it. None if a scan must answer."""
    rule, scope, affordable = state.plans.get(asked) or _prepare(state, asked)
    if rule is None:
        return None
    query, offsets = part.projected(query)
    query = query if query.flags.carray else query.copy()  # as the kernel was compiled
    labels, costs = np.empty((1, asked[0]), _INT64), np.empty((1, asked[0]), _FLOAT32)
    _ceiling.cost[:] = _lowered(ceilings, offsets)
    extras = _ceiling.extras.address
    if walk(rule.address, scope.address, extras, affordable, NO_CONDITION, query, labels, costs):
        return None
    return labels, _raised(costs, offsets)


def _prepare(state: State, asked: Asked) -> tuple[Any, Any, int]:
    """Not the plan itself, which holds the state and so would keep it from being freed at once."""
    k, recall, trusted = asked
    plan = Plan(state, k, (recall, recall), trusted=trusted)
    structs = (plan.rule, live_scope(state, labelled=True)) if plan.walks else (None, None)
    if len(state.plans) > _MOST_PLANS:
        state.plans.clear()
    prepared = state.plans[asked] = *structs, plan.affordable
    return prepared


def _lowered(ceilings: Floats | None, offsets: Floats | None) -> Floats | float:
    """As costs in the part's own coordinates."""
    if ceilings is None:
        return np.inf
    return ceilings if offsets is None else np.maximum(ceilings - offsets, 0)


def _raised(costs: Floats, offsets: Floats | None) -> Floats:
    return costs if offsets is None else costs + offsets[:, None]


def _labelled(state: State, walked: Walked) -> Found:
    rows = walked.rows
    if len(state.labels):
        rows = np.where(rows < 0, -1, state.labels.take(rows))
    return rows, walked.costs
