"""Each node's neighbours, and from them its structural ID, its radius and better links."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.fitting import fitted_effort
from sid_index.calibration.sampling import Sample
from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.graph import building
from sid_index.graph.outliers import join_outliers, least_linked
from sid_index.kernels.memory import release_freed_memory
from sid_index.neighbours.knn import Neighbours, knn
from sid_index.progress import stage
from sid_index.search.duplicates import distinct_rows
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.graph import Graph
from sid_index.search.near_duplicates import copy_groups
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Floats, Vectors
from sid_index.search.walk import Effort, Walk

NEIGHBOURS = 24  # from which a point's ID is estimated; they set the peak of a fit's memory
WORTH_GROUPING = 0.02  # the share of rows with a near copy
_NEIGHBOUR_RECALL, _NEIGHBOUR_BUDGET = 0.9, 1500


def measure_rows(
    estimator: str, vectors: Vectors, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each row's ID and its distance to its SETTLED-th neighbour, by a scan."""
    representatives = copy_groups(vectors, rng, least_share=WORTH_GROUPING).representatives
    return measure(estimator, vectors, representatives, distinct_rows(representatives), None, rng)


def measure(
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
        return knn(vectors, nodes, k)
    sample = Sample.stored(vectors, nodes, 300, rng)
    effort = fitted_effort(graph, nodes, sample, k, _NEIGHBOUR_RECALL) or Effort.fixed(1.5)
    effort = replace(effort, typical_work=min(effort.typical_work, _NEIGHBOUR_BUDGET))
    walk = Walk(graph, k, effort, from_own_row=True, budget=_NEIGHBOUR_BUDGET)
    return knn(vectors, nodes, k, walk=walk)


def radii_of(graph: Graph, nodes: NDArray[np.int32]) -> Floats:
    """Per row, the distance to its SETTLED-th neighbour; 0 if it is no node."""
    graph, radii = (
        replace(graph, form=EUCLIDEAN, duplicates=None),
        np.zeros(len(graph.codes), np.float32),
    )
    walk = Walk(graph, SETTLED, Effort.fixed(1.0), from_own_row=True, budget=_NEIGHBOUR_BUDGET)
    radii[nodes] = knn(graph.vectors, nodes, SETTLED, walk=walk)[1][nodes, -1]
    return radii
