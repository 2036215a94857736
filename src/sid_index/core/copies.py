"""Groups of copies as rows come and go. Only a group's node is linked; the rest hang on a chain."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.core.ledger import NO_ROWS, Rows
from sid_index.core.state import LIVE, REMOVED, State
from sid_index.graph.roles import HAS_HEIR, LEAVING, NODE
from sid_index.kernels.compiler import kernel
from sid_index.kernels.memory import aligned_copy
from sid_index.search.graph import Graph
from sid_index.search.vectors import Floats, Vectors, block_slices
from sid_index.versions import rewritten


def regrouped(state: State, rows: Rows, joining: Rows = NO_ROWS) -> State:
    """Bring chains and `eligible` up to date, once the status of these rows has changed.

    Those of them that are `joining` a group have its node as their representative already.
    """
    graph = state.graph
    if graph is None or (graph.duplicates is None and len(joining) == 0):
        return state
    count, nodes = len(state.labels), state.representatives[rows]
    chain = np.full(count, -1, np.int32) if graph.duplicates is None else graph.duplicates
    if (eligible := state.eligible) is None:  # so far, all rows were live or none had a copy
        eligible = (state.representatives == np.arange(count)) & (state.status == LIVE)
    eligible = rewritten(eligible, rows, (state.status[rows] == LIVE) & (nodes == rows))
    if not (grouped := (nodes != rows) | (chain[rows] >= 0)).any() and len(joining) == 0:
        return state.evolved(eligible=eligible)
    members = np.append(_members(chain, np.unique(nodes[grouped])), joining)
    members = members[np.argsort(state.representatives[members], kind="stable")]
    return _rechained(state.evolved(eligible=eligible), chain, members, joining)


def _rechained(state: State, chain: NDArray[np.int32], members: Rows, joining: Rows) -> State:
    """`members` are whole groups, each after its node. A removed node hands on to its newest."""
    graph, old_nodes = state.graph, state.representatives[members]
    assert graph is not None and state.eligible is not None
    stays = state.status[members] != REMOVED
    rows, nodes = members[stays], old_nodes[stays]
    starts = np.flatnonzero(np.diff(nodes, prepend=-1))
    ends = np.append(starts[1:], len(rows))[: len(starts)] - 1
    bereft = rows[starts] != nodes[starts]
    rows[starts[bereft]], rows[ends[bereft]] = rows[ends[bereft]], rows[starts[bereft]]
    _hand_on(state, graph, nodes[starts[bereft]], rows[starts[bereft]])
    sizes = ends - starts + 1
    nodes, following = rows[starts].repeat(sizes), np.roll(rows, -1)
    moved = bereft.repeat(sizes) if graph.spreads is not None else np.zeros(len(rows), np.bool_)
    moved |= np.isin(rows, joining)
    following[ends] = -1
    gone = members[~stays]
    copies_gone = gone[old_nodes[~stays] != gone]
    chain = rewritten(chain, np.append(rows, gone), np.append(following, np.full(len(gone), -1)))
    return state.evolved(
        graph=replace(graph, duplicates=chain, spreads=_spreads(graph, rows[moved], nodes[moved])),
        representatives=rewritten(
            state.representatives,
            np.append(rows, copies_gone),
            np.append(nodes, np.full(len(copies_gone), -1)),
        ),
        eligible=rewritten(
            state.eligible, members, np.isin(members, nodes[state.status[rows] == LIVE])
        ),
        node_count=state.node_count - len(copies_gone),
    )


def _hand_on(state: State, graph: Graph, removed: NDArray[Any], heirs: Rows) -> None:
    """An heir takes its node's links. Walks reach it through that node, until a sweep has run."""
    ledger, links = state.ledger, graph.links[removed]
    links[(links >= len(ledger.roles)) | (ledger.roles.take(links, mode="clip") & LEAVING > 0)] = -1
    graph.links[heirs] = np.take_along_axis(links, np.argsort(links < 0, 1, kind="stable"), 1)
    graph.links[removed] = np.hstack([heirs[:, None], graph.links[removed, :-1]])
    assert graph.traits is not None
    graph.traits[heirs] = graph.traits[removed]
    ledger.assign(heirs, NODE)
    ledger.roles[removed] |= HAS_HEIR


def _spreads(graph: Graph, rows: Rows, nodes: Rows) -> Floats | None:
    """They only grow, in place, so that they stay bounds for the groups of earlier states too."""
    gaps, spreads = _gaps(graph.vectors, rows, nodes), graph.spreads
    if gaps.any():
        if spreads is None:
            spreads = aligned_copy(np.zeros(len(graph.codes), np.float32))
        np.maximum.at(spreads, nodes, gaps)
    return spreads


def _gaps(vectors: Vectors, rows: Rows, others: Rows) -> Floats:
    gaps = np.empty(len(rows), np.float32)
    for part in block_slices(len(rows), vectors.dim):
        gaps[part] = np.linalg.norm(vectors.take(rows[part]) - vectors.take(others[part]), axis=1)
    return gaps


def _members(chain: NDArray[np.int32], nodes: NDArray[np.int32]) -> Rows:
    members = np.empty(_list_members(chain, nodes, NO_ROWS), np.int64)
    _list_members(chain, nodes, members)
    return members


@kernel
def _list_members(chain: NDArray[np.int32], nodes: NDArray[np.int32], out: Rows) -> int:
    count = 0
    for place in range(len(nodes)):
        row = nodes[place]
        while row >= 0:
            if count < len(out):
                out[count] = row
            row, count = chain[row], count + 1
    return count
