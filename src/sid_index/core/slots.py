"""Slots for new rows: those of removed rows once they have left the graph, or else new ones."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.growth import renew
from sid_index.core.ledger import Epoch
from sid_index.core.nearest import NEAREST, nearest_nodes
from sid_index.core.state import CARRIED, REMOVED, State
from sid_index.graph.deleting import mend, redirected
from sid_index.graph.roles import NODE
from sid_index.kernels.memory import aligned, aligned_copy, extended
from sid_index.search.entries import FAN, Entries
from sid_index.search.graph import Graph
from sid_index.search.vectors import ROOM, Vectors
from sid_index.versions import rewritten

_PACE = 64  # rows swept for each one added, so at most 2 in 64 are waypoints
_LEAST_GROWTH = 128  # slots added at once
_SWEEP_STEP = 1 << 14
_GRAPH_FILLS = {"codes": 0, "links": -1, "traits": 0}
_CARRIED = frozenset(CARRIED)


def prepared(state: State) -> State:
    """With room to grow in its arrays, and `primed`."""
    graph = state.graph
    if graph is not None:
        assert graph.traits is not None
        arrays: dict[str, Any] = {name: _roomy(getattr(graph, name)) for name in _GRAPH_FILLS}
        graph = replace(graph, **arrays)
    state = state.evolved(
        graph=graph, labels=_roomy(state.labels), structural_id=_roomy(state.structural_id)
    )
    return primed(state)


def primed(state: State) -> State:
    """With all that a change would otherwise derive from a pass over the rows."""
    for name in CARRIED:
        getattr(state, name)
    return state


def with_ledger(state: State) -> State:
    """A change that was cut short has left the ledger ahead of the state, so it is derived anew."""
    return state if state.ledger.epoch is state.epoch else replace(state)


def opened(state: State) -> State:
    """The start of every change to rows. The ledger now serves only the states that follow."""
    state = with_ledger(state)
    if not vars(state).keys() >= _CARRIED:
        primed(state)
    state.ledger.epoch = state.epoch.next = epoch = Epoch()
    return state.evolved(epoch=epoch)


def with_room(state: State, more: Vectors) -> State:
    """With free slots for these rows, in vectors that can hold them."""
    ledger, count = state.ledger, len(more)
    if len(released := ledger.release(4 * count)):
        state.directory.drop(released)
    if state.graph is not None and (len(ledger.leaving) or ledger.waypoint_count):
        state = _swept(state, _PACE * count)
    data = state.vectors.data
    if not ledger.owns_vectors or more.data.itemsize > data.itemsize:
        state, ledger.owns_vectors = _with_own_vectors(state, more), True
    if count > ledger.free_count:
        state = _lengthened(state, max(count - ledger.free_count, _LEAST_GROWTH))
    return state


def without_waypoints(state: State) -> State:
    """With every removed row out of the graph."""
    if state.graph is None or state.node_count == state.held_count:
        return state
    state = opened(state)
    state.ledger.start_sweep(watched_too=True)
    return _swept(_with_new_entries(state), len(state.labels), watched_too=True)


def _swept(state: State, count: int, watched_too: bool = False) -> State:
    ledger = state.ledger
    if len(ledger.leaving) == 0 and not watched_too:
        if ledger.waypoint_count * 2 * _PACE < len(state.labels):
            return state
        ledger.start_sweep()
        state = _with_new_entries(state)
    assert state.graph is not None
    stop = min(ledger.swept + count, len(state.labels))
    for start in range(ledger.swept, stop, _SWEEP_STEP):
        end = min(start + _SWEEP_STEP, stop)
        if len(worn := mend(state.graph, ledger.roles, ledger.wear, start, end)):
            renew(state, worn)
    ledger.swept = stop
    if stop < len(state.labels):
        return state
    gone = ledger.end_sweep(watched_too)
    representatives = rewritten(state.representatives, gone, -1)
    return state.evolved(representatives=representatives, node_count=state.node_count - len(gone))


def _with_new_entries(state: State) -> State:
    """Upper entries go to the very nearest nodes, which may be all that is left of a region."""
    graph, roles = state.graph, state.ledger.roles
    assert graph is not None
    rows = graph.entries.rows.copy()
    upper = rows[: 1 + FAN]
    if (lost := roles[upper] != NODE).any() and state.ledger.nodes > NEAREST.k:
        upper[lost] = nearest_nodes(state, NEAREST, state.vectors.take(upper[lost]))[0][:, 0]
        graph = replace(graph, entries=Entries.of(rows, graph.codes))
    return state.evolved(graph=replace(graph, entries=redirected(graph, roles)))


def _with_own_vectors(state: State, more: Vectors) -> State:
    """Mapped vectors are copied, and so are bytes when the first row of other numbers comes."""
    data = state.vectors.data
    wide = np.promote_types(data.dtype, more.data.dtype)
    if wide == data.dtype and data.flags.writeable:
        return _with_vectors(state, extended(data, data[:0]))  # a copy only if they are a user's
    copy = aligned(data.shape, wide, ROOM * len(data))
    copy[:] = data
    return prepared(_with_vectors(state, copy))


def _with_vectors(state: State, data: NDArray[Any], **graph_arrays: Any) -> State:
    vectors = replace(state.vectors, data=data)
    graph = state.graph and replace(state.graph, vectors=vectors, **graph_arrays)
    return state.evolved(vectors=vectors, graph=graph)


def _lengthened(state: State, count: int) -> State:
    length = len(state.labels) + count
    rows = np.arange(len(state.labels), length)
    state.ledger.lengthen(rows)
    arrays = {} if state.graph is None else _longer_arrays(state.graph, rows)
    live = np.ones(len(state.labels), np.bool_) if state.live is None else state.live
    eligible = state.eligible
    if eligible is None and "duplicates" in arrays:
        eligible = state.representatives == np.arange(len(state.labels))
    arrivals = _roomy(np.arange(len(state.labels))) if state.arrivals is None else state.arrivals
    return _with_vectors(state, _padded(state.vectors.data, count, 0), **arrays).evolved(
        labels=_padded(state.labels, count, -1),
        structural_id=_padded(state.structural_id, count, 1),
        arrivals=_padded(arrivals, count, -1),
        status=rewritten(state.status, rows, REMOVED, length),
        live=rewritten(live, rows, False, length),
        eligible=None if eligible is None else rewritten(eligible, rows, False, length),
        representatives=rewritten(state.representatives, rows, -1, length),
    )


def _longer_arrays(graph: Graph, rows: NDArray[np.int64]) -> dict[str, Any]:
    arrays = {
        name: _padded(getattr(graph, name), len(rows), fill) for name, fill in _GRAPH_FILLS.items()
    }
    if graph.spreads is not None:
        arrays["spreads"] = _padded(graph.spreads, len(rows), 0)
    if graph.duplicates is not None:
        arrays["duplicates"] = rewritten(graph.duplicates, rows, -1, rows[-1] + 1)
    return arrays


def _padded(array: NDArray[Any], count: int, fill: int) -> NDArray[Any]:
    return extended(array, np.full((count, *array.shape[1:]), fill, array.dtype))


def _roomy(array: NDArray[Any]) -> NDArray[Any]:
    return aligned_copy(array, ROOM * len(array))
