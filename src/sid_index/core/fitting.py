"""From rows to a whole state: codes, neighbours, structural ID, partitions, links and table."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost
from sid_index.calibration.sampling import Sample
from sid_index.calibration.shares import assign, equal_cuts
from sid_index.calibration.table import calibrate
from sid_index.core.state import PERCENTILES, Settings, State
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.graph import building
from sid_index.graph.linking import Links, link_back
from sid_index.graph.outliers import join_outliers, least_linked
from sid_index.graph.outwards import link_outwards
from sid_index.kernels.memory import release_freed_memory
from sid_index.kernels.threads import serial_blas
from sid_index.neighbours.walking import Neighbours, fitted_effort, neighbours_of
from sid_index.progress import stage
from sid_index.search.duplicates import distinct_rows, duplicate_chain, first_copies
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import RADIUS_ONE, RADIUS_STEPS, Graph
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Floats, Vectors, block_slices
from sid_index.search.walk import Effort, Walk

NEIGHBOURS = 24  # from which a point's ID is estimated; they set the peak of a fit's memory
EVEN_NORMS = 1e-3  # how far norms may differ for the rows to count as lying on a sphere
_HEADROOM = 1.1  # lets somewhat longer rows be added without a refit
_FEWEST_NODES = 2000  # too few to calibrate on
_WIDEST = 8192  # beyond this, principal components cost more than they save
_CHEAPEST_WALK = 6000  # nanoseconds, as `scan_cost` counts them
_NEIGHBOUR_RECALL, _NEIGHBOUR_BUDGET = 0.9, 1500


def fit(
    settings: Settings,
    vectors: Vectors,
    labels: NDArray[np.int64],
    status: NDArray[np.uint8],
    links: Links | None = None,
    queries: Floats | None = None,
) -> State:
    """`links` is a graph to start from, which may be overwritten."""
    rng, representatives = np.random.default_rng(settings.seed), first_copies(vectors)
    nodes, norms = distinct_rows(representatives), norms_of(vectors)
    form = _form_for(settings.metric, norms)
    with serial_blas():
        graph = None
        if wants_graph(len(nodes), vectors.dim):
            if links is not None:
                links = _between_representatives(links, representatives, nodes)
            graph = building.new_graph(vectors, nodes, None if form == LIFTED else links, rng)
        values, radii = _measure(settings.estimator, vectors, representatives, nodes, graph, rng)
        cuts, percentiles = (equal_cuts(values, n) for n in (settings.partitions, PERCENTILES))
        if graph is not None:
            radius = float(norms.max()) * (_HEADROOM if form == LIFTED else 1)
            graph = replace(
                graph, form=form, radius=radius, duplicates=duplicate_chain(representatives)
            )
            graph = replace(graph, traits=traits_of(graph, values, percentiles, radii))
            _finish_links(graph, nodes, links)
    count = len(vectors)
    parts = representatives, values, cuts, percentiles, graph, None, count, count
    return calibrated(State(settings, vectors, labels, status, *parts), queries)


def calibrated(state: State, queries: Floats | None) -> State:
    """With a new table, fitted on stored points and on any real queries."""
    if state.graph is None:
        return replace(state, queries=queries)
    settings, rng = state.settings, np.random.default_rng(state.settings.seed)
    promise = state.partitions, settings.partitions, settings.recall
    with serial_blas():
        table = calibrate(state.graph, state.nodes, *promise, queries, rng)
    release_freed_memory()
    return replace(state, table=table, queries=queries)


def wants_graph(count: int, dim: int) -> bool:
    return count >= _FEWEST_NODES and dim <= _WIDEST and scan_cost(count, dim) > _CHEAPEST_WALK


def norms_of(vectors: Vectors) -> Floats:
    blocks = (np.sqrt(np.vecdot(block, block)) for block in vectors.blocks())
    return np.concatenate([np.empty(0, np.float32), *blocks])


def traits_of(
    graph: Graph, values: Floats, percentiles: Floats, radii: Floats
) -> NDArray[np.uint8]:
    """What a walk reads of each row, given its ID and the distance to its SETTLED-th neighbour."""
    squares = np.square(radii * np.float32(graph.coder.unit)) + graph.coder.floor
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


def _measure(
    estimator: str,
    vectors: Vectors,
    representatives: NDArray[np.int32],
    nodes: NDArray[np.int32],
    graph: Graph | None,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Each row's ID and its SETTLED-th radius. The same neighbours also rewire the graph."""
    k = min(NEIGHBOURS, len(nodes) - 1)
    if k < 3:  # too few points to span more than a line or a plane
        return np.full(len(representatives), max(k, 1), np.float32), np.zeros(
            len(representatives), np.float32
        )
    release_freed_memory()
    ids, radii = _self_search(vectors, nodes, k, graph, rng)
    repeats = np.flatnonzero(representatives != np.arange(len(representatives)))
    ids[repeats], radii[repeats] = ids[representatives[repeats]], radii[representatives[repeats]]
    if graph is not None:
        outliers = least_linked(nodes, graph.links, ids)
        building.rewire(graph, nodes, ids)
        join_outliers(graph, outliers, ids, radii)
    release_freed_memory()
    with stage("Estimating structural ID"):
        around = Neighbourhood(vectors=vectors, ids=ids, radii=radii)
        if len(repeats):
            around = replace(around, originals=representatives, distinct=nodes)
        values = run_estimator(estimator, around)
    return values, radii[:, min(SETTLED, k) - 1].copy()


def _self_search(
    vectors: Vectors,
    nodes: NDArray[np.int32],
    k: int,
    graph: Graph | None,
    rng: np.random.Generator,
) -> Neighbours:
    if graph is None:
        return neighbours_of(vectors, nodes, k, None)
    sample = Sample.stored(vectors, nodes, 300, rng)
    effort = fitted_effort(graph, nodes, sample, k, _NEIGHBOUR_RECALL) or Effort((1.5,), gate=0)
    effort = replace(effort, work=min(effort.work, _NEIGHBOUR_BUDGET))
    walk = Walk(graph, k, effort, from_own_row=True, budget=_NEIGHBOUR_BUDGET)
    return neighbours_of(vectors, nodes, k, walk)


def _finish_links(graph: Graph, nodes: NDArray[np.int32], given: Links | None) -> None:
    with stage("Checking that every point can be found"):
        link_back(graph.vectors, graph.links, nodes)
        if graph.form != LIFTED:
            building.repair(graph, nodes)
    if graph.form == LIFTED:
        link_outwards(graph, nodes, given)
