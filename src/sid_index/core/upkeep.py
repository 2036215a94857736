"""What upkeep a changed state needs, and doing it on a snapshot while the index goes on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sid_index.calibration.sampling import Sample, audit_rows
from sid_index.core.fitting import wants_graph
from sid_index.core.refitting import caught_up, recalibrated, refitted
from sid_index.core.searching import Searcher
from sid_index.core.slots import with_ledger
from sid_index.core.state import State
from sid_index.graph.deleting import redirected
from sid_index.kernels.memory import aligned_copy
from sid_index.search.estimates import LIFTED
from sid_index.search.stopping import GAVE_UP
from sid_index.search.walk import ESTIMATES, REASON

_MOST_UNUSED = 1 / 3  # the share of slots that may be without a row
_SLACK = 256  # rows, so that small indexes are not refitted at every change
_MOST_LOOSE = 32  # rows that every search may score exactly
_CHECK_EVERY, _CALIBRATE_EVERY = 1 / 8, 1 / 2  # new rows, as a share of all
_CHECK_K, _CHECK_QUERIES = 10, 400
_MOST_SLOWDOWN = 2.5  # in a walk's estimates since the fit; drift alone can double them


@dataclass(frozen=True)
class Review:
    """What was found out about a snapshot. `merged` brings it into any later state of its fit."""

    snapshot: State  # held, so that the slots of the new entries keep their rows
    recalibrated: State | None
    reason: str
    work: float  # estimates for each query
    coded: int | None = None  # `arrived`, up to which rows have new codes

    def following(self, state: State) -> "Review":
        """With new codes for the rows of a later state too."""
        new = self.recalibrated
        if new is None or new.graph is None or not state.settings.adapt:
            return self
        codes = caught_up(new.graph.coder, new.graph.codes, state, self.coded or new.arrived)
        new = new.evolved(graph=replace(new.graph, codes=codes))
        return replace(self, recalibrated=new, coded=state.arrived)

    def merged(self, state: State) -> State:
        state, first_work = with_ledger(state), state.first_work or self.work
        state = state.evolved(checked=self.snapshot.arrived, first_work=first_work)
        if (new := self.following(state).recalibrated) is None:
            return state
        assert state.graph is not None and new.graph is not None
        graph = replace(state.graph, entries=new.graph.entries)
        if state.settings.adapt:
            graph = replace(graph, coder=new.graph.coder, codes=new.graph.codes)
        graph = replace(graph, entries=redirected(graph, state.ledger.roles))
        return state.evolved(
            graph=graph,
            table=new.table,
            calibrated=state.checked,
            worn=self.work > _MOST_SLOWDOWN * first_work,
        )


def reason_to_refit(state: State) -> str | None:
    held, graph = state.held_count, state.graph
    if len(state.labels) - held > _MOST_UNUSED * len(state.labels) + _SLACK:
        return "a third of the rows were removed"
    if graph is None:
        has_grown = state.arrived - state.checked > _CHECK_EVERY * state.fitted
        return "a graph now pays" if has_grown and wants_graph(held, state.vectors.dim) else None
    if len(graph.loose) > _MOST_LOOSE:
        return "the norms of new rows differ from the others'"
    if state.worn:
        return "searches have slowed down"
    return "the rows have doubled" if held > 2 * state.fitted + _SLACK else None


def wants_review(state: State) -> bool:
    if state.graph is None or state.live_count <= _CHECK_K:
        return False
    # Where norms are uneven, added rows are harder to find than fitted ones.
    share = _CHECK_EVERY / 2 if state.graph.form == LIFTED else _CHECK_EVERY
    return state.arrived - state.checked > share * state.held_count


def reviewed(state: State) -> Review:
    """Recalibrate if many rows are new, or if stored points, as queries, come near the target."""
    last = state.fitted if state.calibrated is None else state.calibrated
    if state.arrived - last > _CALIBRATE_EVERY * state.held_count:
        reason = "half of the rows are new"
    elif not _table_holds(state):
        reason = "recall was falling"
    else:
        return Review(state, None, "", state.first_work or _work(state))
    new = recalibrated(state)
    return Review(state, new, reason, _work(new))


def isolated(state: State) -> State:
    """With its own copy of what later changes write in place, so that upkeep is repeatable."""
    graph = state.graph
    if graph is None:
        return state
    arrays = {name: getattr(graph, name) for name in ("links", "codes", "traits", "spreads")}
    copies: dict[str, Any] = {
        name: aligned_copy(each) for name, each in arrays.items() if each is not None
    }
    return state.evolved(graph=replace(graph, **copies), structural_id=state.structural_id.copy())


def maintained(state: State) -> State:
    """With the upkeep that is due, done here and now."""
    if reason_to_refit(state):
        return refitted(state)
    return reviewed(state).merged(state) if wants_review(state) else state


def _table_holds(state: State) -> bool:
    recall = min(state.settings.recall, 0.99)
    audit = Searcher(state.settings).audit(state, None, _CHECK_K, recall)
    error = audit.by_query.std() / np.sqrt(len(audit.by_query))
    is_short = audit.by_partition + audit.errors < recall
    return bool(audit.recall - error >= recall and not is_short.any())


def _work(state: State) -> float:
    """The estimates of a search for a stored point. A scan counts as the longest walk."""
    rows = audit_rows(state.live_rows, state.settings.seed)[:_CHECK_QUERIES]
    sample = Sample.stored(state.vectors, rows)
    plan = Searcher(state.settings).plan(
        state, _CHECK_K, min(state.settings.recall, 0.99), trusted=True
    )
    notes = plan.run(sample.queries, sample.own_rows).notes
    return float(np.where(notes[:, REASON] >= GAVE_UP, plan.affordable, notes[:, ESTIMATES]).mean())
