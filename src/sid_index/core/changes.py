"""Changes to a state, each at the cost of the rows that it touches.

Each returns a new state, and leaves the old one good for searches.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.attributes.values import Values
from sid_index.checks import check_size
from sid_index.core.copies import regrouped
from sid_index.core.growth import MOST_UNMEASURED, measure, take_in
from sid_index.core.journal import new_journal
from sid_index.core.labels import Directory
from sid_index.core.ledger import NO_ROWS, Rows
from sid_index.core.nearest import AROUND
from sid_index.core.refitting import refitted
from sid_index.core.slots import opened, with_room
from sid_index.core.state import HIDDEN, LIVE, REMOVED, State
from sid_index.graph.roles import WAYPOINT
from sid_index.kernels.threads import serial_blas
from sid_index.search.vectors import Vectors
from sid_index.versions import rewritten

Labels = NDArray[np.int64]

_GROUP = 1024  # rows that are added together see each other, in groups of this size
_FEW_ROWS = 16  # for which BLAS uses one thread anyway


def added(
    state: State,
    vectors: Vectors,
    labels: Labels,
    values: Mapping[str, Values] | None = None,
    replacing: Labels | None = None,
) -> State:
    """With checked rows, in place of all that have the labels `replacing`."""
    check_size(state.held_count + len(labels), vectors.dim)
    sources = None  # per new row, the row whose attributes it starts with
    if state.attributes:
        sources = np.full(len(labels), -1)
        if replacing is not None:
            places, rows = state.find(labels)
            sources[places] = rows
    earlier = NO_ROWS if replacing is None else _rows_of(state, replacing)
    state = _without(state, earlier)
    state.epoch.replaced = earlier
    if len(labels) > state.held_count or _is_too_sparse(state):
        rows = len(state.labels) + np.arange(len(labels))
        state = state.evolved(attributes=_attributes_with(state, rows, sources, values))
        return refitted(state, vectors, labels)
    state = with_room(state, vectors)
    rows = state.ledger.take(len(labels))
    state = state.evolved(attributes=_attributes_with(state, rows, sources, values))
    if len(rows) <= _FEW_ROWS:
        return _filled(state, rows, vectors, labels)
    with serial_blas():
        for start in range(0, len(rows), _GROUP):
            part = slice(start, start + _GROUP)
            state = _filled(
                state, rows[part], replace(vectors, data=vectors.data[part]), labels[part]
            )
    return state


def removed(state: State, labels: Labels, renumber: bool = False) -> State:
    """With `renumber`, the rest are labelled from 0, in the order of their labels."""
    if len(rows := _rows_of(state, labels)) == 0:
        return state
    state = _without(state, rows)
    if renumber:
        state = _renumbered(state)
    return refitted(state) if len(rows) > state.held_count or _is_too_sparse(state) else state


def with_hidden(state: State, labels: Labels, hidden: bool) -> State:
    rows, status = _rows_of(state, labels), HIDDEN if hidden else LIVE
    if len(rows := rows[state.status[rows] != status]) == 0:
        return state
    state = opened(state)
    for row in rows.tolist():
        if hidden:
            state.ledger.hidden[row] = None
        else:
            del state.ledger.hidden[row]
    count = state.live_count + (-len(rows) if hidden else len(rows))
    return regrouped(_with_status(state, rows, status, live_count=count), rows)


def with_attributes(state: State, labels: Labels, values: Mapping[str, Values]) -> State:
    places, rows = state.find(labels)
    return state.evolved(attributes=state.attributes.with_values(rows, values, places))


def settled(state: State) -> State:
    """With every row's structural ID measured."""
    if (pending := state.pending) == 0:
        return state
    if state.graph is None and 2 * pending >= len(state.nodes):
        return refitted(state)
    measure(state)
    return state.evolved()


def upgraded(state: State) -> State:
    """From format version 1, where rows may be unlinked, and removed ones may lead groups."""
    linked = len(state.representatives)
    gone = np.flatnonzero((state.status[:linked] == REMOVED) & (state.representatives >= 0))
    tail = linked + np.flatnonzero(state.status[linked:] != REMOVED)
    if len(gone) == 0 and linked == len(state.labels):
        return state
    status = state.status[:linked].copy()
    status[gone] = LIVE
    head = replace(
        state,
        vectors=state.vectors.first(linked),
        labels=state.labels[:linked].copy(),
        status=status,
    )
    head = _without(head, gone)
    if _is_too_sparse(head):
        head = refitted(head)
    if len(tail):
        head = added(head, state.vectors.subset(tail), state.labels[tail])
    return with_hidden(head, state.labels[tail[state.status[tail] == HIDDEN]], True)


def _rows_of(state: State, labels: Labels) -> Rows:
    rows = state.find(labels)[1]
    if len(labels) == 1:
        return rows
    rows = np.sort(rows)
    return rows[np.diff(rows, prepend=-1) > 0] if (rows[1:] == rows[:-1]).any() else rows


def _is_too_sparse(state: State) -> bool:
    return state.graph is not None and state.ledger.nodes <= 2 * AROUND.k


def _with_status(state: State, rows: Rows, status: int, **counts: Any) -> State:
    live = np.ones(len(state.status), np.bool_) if state.live is None else state.live
    return state.evolved(
        status=rewritten(state.status, rows, status),
        live=rewritten(live, rows, status == LIVE),
        **counts,
    )


def _without(state: State, rows: Rows) -> State:
    last_seen, state = state.epoch, opened(state)
    if len(rows) == 0:
        return state
    ledger, hidden = state.ledger, 0
    if ledger.hidden:
        for row in rows.tolist():
            hidden += ledger.hidden.pop(row, 0) is None
    ledger.retire(rows, last_seen)
    nodes = rows[ledger.is_node[rows]]
    ledger.assign(nodes, WAYPOINT)
    live, held = state.live_count - len(rows) + hidden, state.held_count - len(rows)
    state = regrouped(_with_status(state, rows, REMOVED, live_count=live, held_count=held), rows)
    return state if len(nodes) == len(rows) else _without_unlinked(state, rows)


def _without_unlinked(state: State, rows: Rows) -> State:
    """Loose rows, and all rows where there is no graph, need no sweep."""
    graph, representatives = state.graph, state.representatives
    if graph is None:
        orphans = np.flatnonzero(np.isin(representatives, rows))
        representatives = rewritten(representatives, orphans, orphans)
    else:
        leaving = np.isin(graph.loose, rows)
        if not leaving.any():
            return state
        rows, graph = (
            graph.loose[leaving].astype(np.int64),
            replace(graph, loose=graph.loose[~leaving]),
        )
    representatives, count = rewritten(representatives, rows, -1), state.node_count - len(rows)
    return state.evolved(graph=graph, representatives=representatives, node_count=count)


def _filled(state: State, rows: Rows, group: Vectors, labels: Labels) -> State:
    """With up to _GROUP rows in these free slots."""
    count, graph, joining = len(rows), state.graph, NO_ROWS
    if state.arrivals is None:
        state = state.evolved(arrivals=np.arange(len(state.labels)))
    assert state.arrivals is not None
    state.vectors.data[rows], state.labels[rows] = group.data, labels
    state.arrivals[rows] = np.arange(state.arrived, state.arrived + count)
    state.directory.add(state.labels, rows)
    if graph is None:
        representatives: NDArray[Any] = rows
        state.structural_id[rows] = np.inf
    else:
        representatives, loose = take_in(state, rows, group)
        joining = rows[representatives != rows]
        if loose is not None:
            graph = replace(graph, loose=np.append(graph.loose, rows[loose]).astype(np.int32))
    state = _with_status(
        state,
        rows,
        LIVE,
        graph=graph,
        representatives=rewritten(state.representatives, rows, representatives),
        live_count=state.live_count + count,
        held_count=state.held_count + count,
        node_count=state.node_count + count,
        arrived=state.arrived + count,
        journal=state.journal.noting(rows),
        labels_are_rows=state.labels_are_rows and bool((labels == rows).all()),
    )
    state = regrouped(state, rows, joining)
    if graph is not None and state.pending >= MOST_UNMEASURED:
        measure(state)
    return state


def _attributes_with(
    state: State, rows: Rows, sources: Rows | None, values: Mapping[str, Values] | None
) -> Attributes:
    table = state.attributes if sources is None else state.attributes.with_copies(sources, rows)
    return table.with_values(rows, values) if values else table


def _renumbered(state: State) -> State:
    labels, rows = np.full(len(state.labels), -1), state.held_rows
    rows = rows[np.argsort(state.labels[rows], kind="stable")]
    labels[rows] = np.arange(len(rows))
    return state.evolved(
        labels=labels,
        labels_are_rows=False,
        directory=Directory(labels, rows),
        journal=new_journal(),
    )
