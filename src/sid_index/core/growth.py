"""Taking new rows into the graph: their codes, neighbours, links and structural ID."""

from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from sid_index.core.fitting import EVEN_NORMS, traits_of
from sid_index.core.ledger import Rows
from sid_index.core.measuring import NEIGHBOURS
from sid_index.core.nearest import AROUND, BY_PRODUCT, NEAREST, Neighbours, nearest_nodes, scanned
from sid_index.core.state import REMOVED, State
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.graph import building
from sid_index.graph.deleting import MOST_WEAR, keep_reachable
from sid_index.graph.inserting import insert
from sid_index.graph.linking import FORWARD, Links
from sid_index.graph.outwards import insert_outwards
from sid_index.graph.roles import NODE, Roles
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Floats, Vectors

_PEERS = 12  # candidates among the rows that come together
_RARE = 0.01  # the share of rows that may be near copies of others, and yet be nodes
MOST_UNMEASURED = 24  # an estimator's call costs as much as many rows do


class _NeedsEveryPoint(BaseException):
    """An estimator asked for the stored points' own neighbours. Plugins must not catch this."""


def take_in(
    state: State, rows: Rows, group: Vectors
) -> tuple[NDArray[np.int32], NDArray[np.bool_] | None]:
    """Link rows that lie in free slots. Returns their representatives, and which are loose."""
    graph, points = state.graph, group.take(slice(None))
    assert graph is not None and graph.traits is not None
    graph.codes[rows] = graph.coder.encode(group)
    if graph.spreads is not None:
        graph.spreads[rows] = 0
    loose = _misfits(graph, points)
    around = nearest_nodes(state, AROUND, points)
    candidates, radii = around[0][:, :NEIGHBOURS], around[1][:, :NEIGHBOURS]
    own = rows.astype(np.int32)
    radius = _grouping_radius(state, graph)
    representatives = np.where(radii[:, 0] <= radius, candidates[:, 0], own)
    for guessed in (state.structural_id, graph.traits):  # until `measure`
        guessed[rows] = guessed[candidates[:, 0]]
    ids = candidates
    if loose is not None:
        representatives[loose] = own[loose]
    if len(rows) > 1:
        fitting = np.arange(len(rows)) if loose is None else np.flatnonzero(~loose)
        representatives, peers = _among_peers(radius, group, own, representatives, fitting)
        candidates = np.hstack([candidates, peers[0][:, :_PEERS]])
        ids, radii = _merged((ids, radii), peers)
    if radius < graph.copy_radius:
        near_copies = int(np.count_nonzero(radii[:, 0] <= graph.copy_radius))
        excess = state.ledger.near_copies + near_copies - _RARE * len(rows)
        state.ledger.near_copies = max(excess, 0)
    state.ledger.unmeasured.append((own, ids, radii))
    state.ledger.unmeasured_count += len(rows)
    is_node = representatives == own if loose is None else (representatives == own) & ~loose
    if not is_node.all():
        graph.links[own[~is_node]] = -1
        own, candidates, points = own[is_node], candidates[is_node], points[is_node]
        around = around[0][is_node], around[1][is_node]
    if len(own):
        _link(state, own, candidates, points, FORWARD * 2 // 3, around)
    return representatives, loose


def renew(state: State, rows: NDArray[np.int32]) -> None:
    """Choose anew the links and the radii of nodes whose neighbours have changed."""
    graph, ledger = state.graph, state.ledger
    assert graph is not None and graph.traits is not None
    points, old = state.vectors.take(rows), _as_nodes(graph, ledger.roles, graph.links[rows])
    ids, radii = nearest_nodes(state, NEAREST, points, rows)
    graph.traits[rows] = traits_of(
        graph, state.structural_id[rows], state.percentiles, radii[:, SETTLED - 1]
    )
    _link(state, rows, np.hstack([ids, old]), points, FORWARD)
    if graph.form != LIFTED:  # some of them have just lost a link
        keep_reachable(graph.links, ledger.roles, np.unique(old[old >= 0]))


def _as_nodes(graph: Graph, roles: Roles, links: Links) -> Links:
    """A removed row would shadow its successor, so its own first link stands in for it."""
    links = np.where(links < len(roles), links, -1)
    links = np.where((links < 0) | (roles[links] == NODE), links, graph.links[links, 0])
    is_node = (links < len(roles)) & (roles.take(links, mode="clip") == NODE)
    return np.where(is_node, links, np.int32(-1))


def measure(state: State) -> None:
    """Replace guesses of structural ID by the estimator's values, and renew worn neighbours."""
    if state.graph is None:
        return _measure_by_scan(state)
    assert state.graph.traits is not None
    ledger = state.ledger
    parts, ledger.unmeasured, ledger.unmeasured_count = ledger.unmeasured, [], 0
    rows, ids, radii = map(np.concatenate, zip(*parts, strict=True))
    state.structural_id[rows] = dimension_of(state, state.vectors.take(rows), (ids, radii))
    values = state.structural_id[rows] = state.structural_id[state.representatives[rows]]
    state.graph.traits[rows] = traits_of(
        state.graph, values, state.percentiles, radii[:, SETTLED - 1]
    )
    if state.graph.form != LIFTED:
        named, times = np.unique(ids, return_counts=True)
        ledger.wear[named] = np.minimum(ledger.wear[named] + times, MOST_WEAR)
        ledger.wear[rows] = 0
        if len(worn := named[(ledger.wear[named] == MOST_WEAR) & ledger.is_node[named]]):
            renew(state, worn)
    return None


def dimension_of(state: State, queries: Floats, neighbours: Neighbours) -> Floats:
    """The estimator at outside points, or their neighbours' mean if it needs every point."""

    def refuse() -> NoReturn:
        raise _NeedsEveryPoint

    ids, radii = neighbours
    if ids.shape[1] < 3:
        return np.ones(len(queries), np.float32)
    around = Neighbourhood(
        vectors=state.vectors,
        ids=ids,
        radii=radii,
        queries=queries,
        stored_values=state.structural_id,
        find_stored=refuse,
    )
    try:
        return run_estimator(state.settings.estimator, around)
    except _NeedsEveryPoint:
        return state.structural_id[ids].mean(axis=1)


def _measure_by_scan(state: State) -> None:
    is_new = np.isinf(state.structural_id)
    known, rows = (
        state.nodes[~is_new[state.nodes]],
        np.flatnonzero(is_new & (state.status != REMOVED)),
    )
    for part in building.slices_of(rows, state.vectors):
        points = state.vectors.take(rows[part])
        near = scanned(state, known, points, min(NEIGHBOURS, len(known)))
        state.structural_id[rows[part]] = dimension_of(state, points, near)


def _grouping_radius(state: State, graph: Graph) -> float:
    """Groups slow every search by a twentieth, so as in a fit, rare near copies form none."""
    are_common = graph.duplicates is not None or state.ledger.near_copies > _RARE * state.held_count
    return graph.copy_radius if are_common else 0.0


def _misfits(graph: Graph, points: Floats) -> NDArray[np.bool_] | None:
    """Rows whose norm breaks the graph's geometry. Every search scores them, until a refit."""
    if graph.form == EUCLIDEAN:
        return None
    excess = np.sqrt(np.vecdot(points, points)) - graph.radius
    loose = np.abs(excess) > 2 * EVEN_NORMS * graph.radius if graph.form == SPHERE else excess > 0
    return loose if loose.any() else None


def _among_peers(
    radius: float,
    group: Vectors,
    rows: NDArray[np.int32],
    representatives: NDArray[np.int32],
    places: Rows,
) -> tuple[NDArray[np.int32], Neighbours]:
    """Group copies that come together, and find each row's nearest among the other new nodes."""
    points, everyone = group.take(slice(None)), np.arange(len(rows))
    places = places[representatives[places] == rows[places]]
    found, squares = Scanner(group, places).search(points, NEIGHBOURS + 1)
    leaders = everyone.copy()
    near = np.where(squares[places] <= radius**2, found[places], len(rows))
    leaders[places] = np.minimum(near.min(axis=1, initial=len(rows)), places)
    if (leaders != everyone).any():
        while (leaders[leaders] != leaders).any():
            leaders = leaders[leaders]
        representatives, places = representatives[leaders], places[leaders[places] == places]
        found, squares = Scanner(group, places).search(points, NEIGHBOURS + 1)
    squares[found == leaders[:, None]] = np.inf
    ids, radii = _merged((np.where(np.isinf(squares), -1, rows[found]), np.sqrt(squares)))
    return representatives, (ids, radii)


def _merged(*lists: Neighbours) -> Neighbours:
    ids, radii = (np.hstack(each) for each in zip(*lists, strict=True))
    order = np.argsort(radii, axis=1, kind="stable")[:, :NEIGHBOURS]
    order += np.arange(len(ids))[:, None] * ids.shape[1]
    return ids.take(order), radii.take(order)


def _link(
    state: State,
    rows: NDArray[np.int32],
    near: Links,
    points: Floats,
    most: int,
    around: Neighbours | None = None,
) -> None:
    graph, ledger = state.graph, state.ledger
    assert graph is not None
    ledger.wear[rows] = 0
    if graph.form == LIFTED:
        far = nearest_nodes(state, BY_PRODUCT, points)[0]
        insert_outwards(graph, rows, near, np.where(far == rows[:, None], far[:, -1:], far))
        ledger.assign(rows, NODE)
    else:
        ledger.assign(rows, NODE)
        insert(graph, ledger.roles, rows, near, most, around)
