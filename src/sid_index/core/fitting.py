"""From rows to a whole state: codes, neighbours, structural ID, partitions, links and table."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost
from sid_index.calibration.sampling import guests_among
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.calibration.tabulation import calibrate
from sid_index.core.measuring import NEIGHBOURS, WORTH_GROUPING, measure, radii_of
from sid_index.core.state import PERCENTILES, Settings, State
from sid_index.graph import building
from sid_index.graph.linking import NO_GUESTS, Links
from sid_index.graph.outwards import link_outwards
from sid_index.kernels.memory import release_freed_memory
from sid_index.kernels.threads import serial_blas
from sid_index.neighbours.knn import Neighbours
from sid_index.neighbours.survey import survey
from sid_index.progress import stage
from sid_index.search.duplicates import distinct_rows, duplicate_chain
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import RADIUS_ONE, RADIUS_STEPS, Graph
from sid_index.search.near_duplicates import copy_groups, spreads_of
from sid_index.search.scope import Mask
from sid_index.search.vectors import Floats, Vectors, block_slices

EVEN_NORMS = 1e-3  # how far norms may differ for the rows to count as lying on a sphere
_HEADROOM = 1.1  # lets somewhat longer rows be added without a refit
_FEWEST_NODES = 2000  # too few to calibrate on
_FEWEST_GROUPS = 500  # the same, where near copies make a scan that much dearer
_WIDEST = 8192  # beyond this, principal components cost more than they save
_CHEAPEST_WALK = 6000  # nanoseconds, as `scan_cost` counts them


def fit(
    settings: Settings,
    vectors: Vectors,
    labels: NDArray[np.int64],
    status: NDArray[np.uint8],
    links: Links | None = None,
) -> State:
    """`links` is a graph whose links are candidates for ours. It may be overwritten."""
    rng = np.random.default_rng(settings.seed)
    representatives, copy_radius = copy_groups(vectors, rng, least_share=WORTH_GROUPING)
    nodes, norms = distinct_rows(representatives), norms_of(vectors)
    spreads = spreads_of(vectors, representatives)
    form = _form_for(settings.metric, norms)
    with serial_blas():
        graph, neighbours, ordered = None, None, nodes
        scanned = len(nodes) if spreads is None else len(vectors)
        if wants_graph(scanned, vectors.dim) and len(nodes) >= min(_FEWEST_GROUPS, scanned):
            if links is not None:
                links = _between_representatives(links, representatives, nodes)
            euclidean, guests = links, guests_among(nodes, len(vectors), settings.seed)
            if form == LIFTED:  # the host's links are by product, and join ours later
                euclidean, guests = None, NO_GUESTS
            graph, neighbours, ordered = _linked(vectors, nodes, euclidean, guests, rng)
        values, radii = measure(settings.estimator, vectors, representatives, neighbours)
        del neighbours
        cuts, percentiles = (equal_cuts(values, n) for n in (settings.partitions, PERCENTILES))
        if graph is not None:
            radius = float(norms.max()) * (_HEADROOM if form == LIFTED else 1)
            graph = replace(
                graph, form=form, radius=radius, duplicates=duplicate_chain(representatives)
            )
            traits = traits_of(graph, values, percentiles, radii)
            graph = replace(graph, traits=traits, spreads=spreads, copy_radius=copy_radius)
            _finish_links(graph, ordered, links)
    count = len(vectors)
    parts = representatives, values, cuts, percentiles, graph, None, count, count
    return calibrated(State(settings, vectors, labels, status, *parts))


def _linked(
    vectors: Vectors,
    nodes: NDArray[np.int32],
    given: Links | None,
    guests: Mask,
    rng: np.random.Generator,
) -> tuple[Graph, Neighbours, NDArray[np.int32]]:
    """A graph, the nodes' neighbours, and the nodes in an order that keeps near ones together."""
    release_freed_memory()
    ids, radii, ordered, leaders = survey(vectors, nodes, NEIGHBOURS, rng)
    release_freed_memory()
    links = building.new_links(vectors, ordered, ids, leaders, given, guests, rng)
    return building.new_graph(vectors, nodes, links, rng), (ids, radii), ordered


def calibrated(state: State) -> State:
    """With a new table."""
    nodes, eligible = state.nodes, state.live if state.eligible is None else state.eligible
    if eligible is not None and eligible[nodes].sum() >= max(len(nodes) // 2, _FEWEST_GROUPS):
        nodes = nodes[eligible[nodes]]
    else:  # hidden rows may come back
        eligible = None
    if state.graph is None:
        return state
    settings = state.settings
    promise = state.partitions, settings.partitions, settings.recall
    with serial_blas():
        table = calibrate(state.graph, nodes, *promise, settings.seed, eligible)
    release_freed_memory()
    return state.evolved(table=replace(table, wear=state.wear))


def remeasured(state: State) -> State:
    """With exact radii and a table, which a file of format version 1 lacks."""
    assert state.graph is not None
    radii = radii_of(state.graph, state.nodes)[state.representatives]
    traits = traits_of(state.graph, state.structural_id, state.percentiles, radii)
    return calibrated(state.evolved(graph=replace(state.graph, traits=traits)))


def wants_graph(count: int, dim: int) -> bool:
    return count >= _FEWEST_NODES and dim <= _WIDEST and scan_cost(count, dim) > _CHEAPEST_WALK


def norms_of(vectors: Vectors) -> Floats:
    blocks = (np.sqrt(np.vecdot(block, block)) for block in vectors.blocks())
    return np.concatenate([np.empty(0, np.float32), *blocks])


def traits_of(
    graph: Graph, values: Floats, percentiles: Floats, radii: Floats
) -> NDArray[np.uint8]:
    """What a walk reads of each row, given its ID and the distance to its SETTLED-th neighbour."""
    squares = np.square(radii * np.float32(graph.coder.unit)) + np.float32(1e-30)
    steps = RADIUS_STEPS * np.log2(squares) if graph.form != LIFTED else np.zeros_like(radii)
    radius = np.rint(RADIUS_ONE + steps).clip(0, 255)
    return np.stack([assign(values, percentiles), radius], axis=1).astype(np.uint8)


def _form_for(metric: str, norms: Floats) -> int:
    if metric == "l2" or len(norms) == 0:
        return EUCLIDEAN
    return SPHERE if norms.min() >= (1 - EVEN_NORMS) * norms.max() else LIFTED


def _between_representatives(
    links: Links, representatives: NDArray[np.int32], nodes: NDArray[Any]
) -> Links | None:
    """Links to copies go to their representatives. Many copies will have crowded out others."""
    if len(nodes) < 0.9 * len(representatives):
        return None
    if len(nodes) < len(representatives):
        for part in block_slices(*links.shape):
            links[part] = np.where(links[part] < 0, -1, representatives[links[part]])
        links[representatives != np.arange(len(representatives))] = -1
    return links


def _finish_links(graph: Graph, nodes: NDArray[np.int32], given: Links | None) -> None:
    if graph.form == LIFTED:
        link_outwards(graph, nodes, given)
    else:
        with stage("Checking that every point can be found"):
            building.repair(graph, nodes)
