"""A plan that follows the watch on the stream of queries."""

import weakref
from functools import partial

from sid_index.calibration.sampling import Sample
from sid_index.calibration.watch import Watch
from sid_index.core.planning import Mask, Plan, usual_effort
from sid_index.core.state import State
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import Walked

Request = tuple[int, float]  # k and recall


class Watches:
    """What was learnt about the stream holds as long as the table does."""

    _MOST = 256

    def __init__(self) -> None:
        self._known: tuple[object, dict[Request, Watch]] = None, {}

    def route(self, state: State, request: Request, allowed: Mask | None) -> "Plan | Route":
        """A scan needs no watch, since it is exact whatever the queries are like."""
        effort = usual_effort(state, *request)
        usual = Plan(state, request[0], effort, allowed)
        if not (usual.walks and state.settings.adapt and effort and state.table):
            return usual
        table, watches = self._known
        if table is not state.table or len(watches) > self._MOST:
            _, watches = self._known = state.table, {}
        if request not in watches:
            watches[request] = Watch(effort, state.table.usual, *request)
        return Route(state, usual, watches[request])


class Route:
    def __init__(self, state: State, usual: Plan, watch: Watch) -> None:
        self._usual = self.plan = usual
        self._watch, self._tracer = watch, partial(_traced, weakref.proxy(state))
        self._effort: object = watch.usual_effort

    def run(self, queries: Floats) -> Walked:
        watch = self._watch
        plan = self.plan if watch.effort is self._effort else self._replanned()
        # If the watch has switched to scans, walks must still show when queries are usual again.
        walking = plan if plan.walks else self._usual
        walked = walking.run(queries)
        if watch.observe(queries, walked.notes, self._tracer):
            plan = self._replanned()
        return walked if plan is walking else plan.run(queries)

    def _replanned(self) -> Plan:
        effort = self._watch.effort
        plan = self._usual if effort is self._watch.usual_effort else self._usual.at(effort)
        self.plan, self._effort = plan, effort
        return plan


def _traced(state: State, queries: Floats, k: int) -> Trace:
    assert state.graph is not None
    return Sample.outside(queries).traced(state.graph, state.nodes, (k,))
