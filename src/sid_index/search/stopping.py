"""The expansion test, which ends a walk, and the tests that hand a query over to a scan.

A ball that reaches the walk's frontier at distance r holds about k·(r / r_k)^t points, where t is
the local dimension. So a budget on that count is a limit on r / r_k.
"""

from typing import Any

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.memory import FLOAT, FLOATS, INT, INT32S, INT64S, Pointer
from sid_index.kernels.structs import Record, Struct, StructType
from sid_index.search.effort import Effort
from sid_index.search.estimates import MOST
from sid_index.search.graph import graph_at
from sid_index.search.pool import ELIGIBLE, eligible_before, estimate_of, trim
from sid_index.search.steps import (
    SETTLED,
    admit,
    forget_visits,
    has_settled,
    is_full,
    look_everywhere,
    place_of,
    prefetch_best,
    settle,
    within_reach,
)
from sid_index.search.vectors import Floats

RATIO, EXHAUSTED, BUDGET, GAVE_UP = range(4)  # the reasons to stop
GO_ON = -1
NO_LIMIT = 1 << 60

_LEAST_BITS, _MOST_BITS, _SLOTS_PER_ESTIMATE = 12, 18, 6  # of the table of visits
_ESTIMATES_PER_STEP, _SPARE_STEPS = 12, 8  # a walk that is long enough to matter makes more
_SHALLOW = np.float32(1.5)  # depths up to this many times k need no deeper tier
_FORESIGHT = 4  # rows of the pool that show how many pass, for each one expanded
_DEEPER = np.float32(1.5)  # a walk misses mostly among its last ranks, so a tier must reach further

_RULE = StructType(
    "StopRule",
    k=INT,
    beam=INT,
    tiers=INT,
    series=INT,
    bands=INT,
    usual_bands=INT,
    classes=INT,
    depths=INT32S,
    band_cuts=FLOATS,
    class_cuts=FLOATS,
    ratios=FLOATS,
    work=FLOATS,
    margins=FLOATS,
    widest_ratios=FLOATS,
    widest_ratio=FLOAT,
    widest_margin=FLOAT,
    tier_work=FLOATS,
    capacity=INT,
    seen_bits=INT,
    most_seen_bits=INT,
    budget=INT,
    budgets=INT64S,
)
rule_at = _RULE.view


def stop_rule(k: int, effort: Effort, budget: int = NO_LIMIT, beam: int = 0) -> Struct:
    """After `budget` estimates, a walk answers with what it has."""
    beam, vouched = max(k, beam, SETTLED), np.isfinite(effort.work)
    ratios = np.where(vouched[:, :, None], effort.ratios, 0).astype(np.float32)
    by_series = ratios.reshape(-1, len(effort.depths), *ratios.shape[1:])
    margins = effort.margins.reshape(len(by_series), -1)
    most_work = max(float(effort.work[vouched].max(initial=0)), effort.typical_work)
    budgets = np.full(ratios.shape[1], np.inf) if effort.budgets is None else effort.budgets
    return _RULE(
        k=k,
        beam=beam,
        tiers=len(effort.depths),
        series=len(by_series),
        bands=ratios.shape[1],
        usual_bands=effort.usual_bands,
        classes=ratios.shape[2],
        depths=effort.depths.astype(np.int32),
        band_cuts=effort.band_cuts.astype(np.float32),
        class_cuts=effort.class_cuts.astype(np.float32),
        ratios=ratios,
        work=effort.work.astype(np.float32),
        margins=margins.astype(np.float32),
        widest_ratios=by_series.max(axis=1),
        widest_ratio=ratios.max(),
        widest_margin=margins[vouched[:: len(effort.depths)]].max(initial=0),
        tier_work=_typical_work_by_tier(effort),
        capacity=4096 + 8 * beam + int(most_work) // 4,
        seen_bits=_bits_for(max(effort.typical_work, 30 * k)),
        most_seen_bits=_bits_for(max(most_work, 30 * k)),
        budget=budget,
        budgets=np.minimum(budgets, budget).astype(np.int64),
    )


def _typical_work_by_tier(effort: Effort) -> Floats:
    """In the last series of tiers, and in the band whose work is the typical one."""
    work = effort.work[-len(effort.depths) :]
    return work[:, np.abs(work[0] - effort.typical_work).argmin()].astype(np.float32)


def _bits_for(work: float) -> int:
    return int(np.clip(np.log2(_SLOTS_PER_ESTIMATE * work), _LEAST_BITS, _MOST_BITS))


@inline
def start_widely(rule: Record, lane: Record) -> None:
    """Until a walk has settled, it keeps all that any ratio could need."""
    lane.ratio = lane.kept_ratio = rule.widest_ratio
    lane.margin, lane.budget = rule.widest_margin, rule.budget


@inline
def reason_to_stop(rule: Record, lane: Record, scope: Record, affordable: int) -> int:
    """Trim the pool, and give a reason or GO_ON. A scan costs `affordable` estimates."""
    if lane.hardness < 0 and not _try_to_settle(rule, lane, scope, affordable):
        return GAVE_UP
    pool, settled, place = lane.pool, lane.hardness >= 0, place_of(lane, rule.beam)
    anchor = estimate_of(pool[place])
    if settled:
        anchor = min(anchor, max(lane.ceiling, estimate_of(pool[0])))
    lane.reach = min(max(anchor * lane.kept_ratio, anchor + lane.margin * np.sqrt(anchor)), MOST)
    reachable = lane.steps + (lane.budget - lane.work) // _ESTIMATES_PER_STEP + _SPARE_STEPS
    if reachable < lane.size:  # the budget ends before the later rows are expanded
        last = estimate_of(pool[max(reachable, place)])
        lane.reach = min(lane.reach, max(last, anchor + lane.margin * np.sqrt(anchor)))
    lane.size = trim(pool, lane.size, lane.reach)
    frontier = estimate_of(pool[min(lane.cursor, lane.size)])
    passed = frontier > MOST or (settled and frontier > anchor * lane.ratio)
    if (
        (passed or lane.work > lane.budget) and settled and lane.filtered
    ):  # only now is the depth known
        if not _choose_ratio(rule, lane, rule.beam, affordable):
            return GAVE_UP
        passed = frontier > MOST or frontier > anchor * lane.ratio
    if passed:
        # A walk that never settled is caught on an island, unless the graph is tiny.
        return RATIO if settled and anchor < MOST else EXHAUSTED if rule.bands == 1 else GAVE_UP
    if is_full(lane) or lane.work > 2 * affordable:  # by now, little of it should be left
        return GAVE_UP
    return BUDGET if lane.work > lane.budget else GO_ON


@inline
def _try_to_settle(rule: Record, lane: Record, scope: Record, affordable: int) -> bool:
    """False if a scan should answer."""
    graph = graph_at(scope.graph)
    if not has_settled(lane):
        if rule.bands > 1:
            prefetch_best(lane, graph)
        if not lane.filtered:
            return True
        # Judge the filter by the rows around the query, with the benefit of the doubt.
        near = min(_FORESIGHT * lane.cursor, lane.size)
        tier = _tier_for(rule, rule.beam * near // (eligible_before(lane.pool, near) + 1))
        return tier < rule.tiers and rule.tier_work[tier] <= affordable + lane.work
    lane.is_mixed = lane.filtered and rule.series > 1 and _is_mixed(lane)
    settle(lane, graph, rule.bands > 1)
    lane.band = _cuts_below(rule.band_cuts, rule.bands - 1, lane.radius_ratio)
    if lane.band >= rule.usual_bands:  # its neighbours may lie in any cluster
        look_everywhere(lane, graph)
        admit(lane, scope, within_reach(lane))
    lane.kind = _cuts_below(rule.class_cuts, rule.classes - 1, lane.hardness)
    band = lane.is_mixed * rule.bands + lane.band
    lane.margin, lane.ratio = rule.margins[band], 0
    lane.kept_ratio = rule.widest_ratios[band * rule.classes + lane.kind]
    return _choose_ratio(rule, lane, SETTLED, affordable)


@inline
def _is_mixed(lane: Record) -> bool:
    """Whether rows that pass lie around the query, and not only beyond a region that fails."""
    return 2 * place_of(lane, 1) <= place_of(lane, SETTLED)


@inline
def _even_depth(lane: Record, count: int) -> Any:
    """The k at which a plain walk misses as much of its results as of the first `count` that pass.

    Misses grow about as the square of the rank.
    """
    squares = found = place = 0
    while found < count and place < lane.size:
        passes, place = (lane.pool[place] & ELIGIBLE) // ELIGIBLE, place + 1
        squares, found = squares + passes * place * place, found + passes
    return max(place, np.int64(np.sqrt(3 * squares / max(found, 1))))


@inline
def _choose_ratio(rule: Record, lane: Record, count: int, affordable: int) -> bool:
    """For the first `count` rows that pass. False if no walk is vouched for, or pays."""
    last, stretch = min(place_of(lane, count), lane.size - 1), np.float32(1)
    if lane.is_mixed:
        depth = _even_depth(lane, count)
        tier = _tier_for(rule, depth * rule.beam // count)
        stretch = estimate_of(lane.pool[min(depth, lane.size) - 1]) / estimate_of(lane.pool[last])
    else:
        tier = _tier_for(rule, _depth_of_tail(rule, (last + 1) * rule.beam // count))
    cell = (tier + lane.is_mixed * rule.tiers) * rule.bands + lane.band
    if tier == rule.tiers or not rule.work[cell] <= affordable + lane.work:
        return False
    lane.ratio = stretch * rule.ratios[cell * rule.classes + lane.kind]
    lane.budget = rule.budget if tier else rule.budgets[lane.band]
    bits = lane.seen_bits
    while bits < rule.most_seen_bits and rule.work[cell] * _SLOTS_PER_ESTIMATE > 2 << bits:
        bits += 1
    if bits > lane.seen_bits + 1 and lane.work < rule.work[cell] / 2:
        forget_visits(lane, bits)
    return True


@inline
def _depth_of_tail(rule: Record, depth: int) -> Any:
    return depth if depth <= rule.beam * _SHALLOW else np.int64(np.ceil(depth * _DEEPER))


@inline
def _tier_for(rule: Record, depth: int) -> int:
    if depth <= rule.beam * _SHALLOW:
        return 0
    tier = 0
    while tier < rule.tiers and rule.depths[tier] < depth:
        tier += 1
    return tier


@inline
def _cuts_below(cuts: Pointer, count: int, value: float) -> int:
    found = 0
    for at in range(count):
        found += value >= cuts[at]
    return found
