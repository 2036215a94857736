"""How the graph engine finds out whether some queries can do with the trusting effort."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import recalls_of
from sid_index.calibration.learner import judged
from sid_index.calibration.levels import STEPS, recall_at
from sid_index.calibration.traffic import HIGHEST_RECALL, TYPICAL_KS
from sid_index.core.planning import Plan
from sid_index.core.state import State
from sid_index.search.vectors import Floats
from sid_index.search.walk import SIGNALS


def compare_efforts(state: State, k: int, queries: Floats) -> tuple[NDArray[Any], Floats]:
    """See `traffic.Comparison`. Later searches may have another k, so typical ones are added."""
    assert state.table is not None
    recall, most = min(state.settings.recall, HIGHEST_RECALL), int(state.table.ks[-1])
    ks = [min(each, most, state.live_count) for each in (*TYPICAL_KS, k)]
    best = deep_plan(state, max(ks), recall).run(queries).costs
    plans = {each: Plan(state, each, (recall, recall), trusted=True) for each in ks}
    # A search that is a scan anyway misses nothing.
    found = {each: plan.run(queries) for each, plan in plans.items() if plan.walks}
    misses = np.zeros((len(queries), len(ks)))
    for column, each in enumerate(ks):
        if each in found:
            misses[:, column] = 1 - recalls_of(found[each].costs, best)
    walked = next(iter(found.values()), None) or plans[ks[0]].run(queries)
    return misses / (1 - recall), walked.notes[:, SIGNALS]


def are_easy(state: State, queries: Floats) -> bool:
    """Whether the trusting effort serves such queries, or there are no efforts."""
    if state.table is None:
        return True
    traffic = judged(partial(compare_efforts, state, TYPICAL_KS[-1]), queries)
    return traffic is not None and traffic.trusted


def deep_plan(state: State, k: int, recall: float) -> Plan:
    """The careful effort at a quarter of the misses, or else a scan. Less would hide misses."""
    return Plan(state, k, (recall_at(recall, 2 * STEPS),) * 2)
