"""From each node's neighbours, its structural ID and its radius."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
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
_RADIUS_BUDGET = 1500


def measure_rows(
    estimator: str, vectors: Vectors, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each row's ID and its distance to its SETTLED-th neighbour, by a scan."""
    representatives = copy_groups(vectors, rng, least_share=WORTH_GROUPING).representatives
    return measure(estimator, vectors, representatives, None)


def measure(
    estimator: str,
    vectors: Vectors,
    representatives: NDArray[np.int32],
    neighbours: Neighbours | None,
) -> tuple[Floats, Floats]:
    """Each row's ID and its SETTLED-th radius, from the nodes' `neighbours` or else by a scan."""
    nodes = distinct_rows(representatives)
    k = min(NEIGHBOURS, len(nodes) - 1)
    if k < 3:  # too few points to span more than a line or a plane
        return np.full(len(representatives), max(k, 1), np.float32), np.zeros(
            len(representatives), np.float32
        )
    ids, radii = neighbours or knn(vectors, nodes, k)
    repeats = np.flatnonzero(representatives != np.arange(len(representatives)))
    ids[repeats], radii[repeats] = ids[representatives[repeats]], radii[representatives[repeats]]
    release_freed_memory()
    with stage("Estimating structural ID"):
        around = Neighbourhood(vectors=vectors, ids=ids, radii=radii)
        if len(repeats):
            around = replace(around, originals=representatives, distinct=nodes)
        values = run_estimator(estimator, around)
    return values, radii[:, min(SETTLED, k) - 1].copy()


def radii_of(graph: Graph, nodes: NDArray[np.int32]) -> Floats:
    """Per row, the distance to its SETTLED-th neighbour; 0 if it is no node."""
    graph, radii = (
        replace(graph, form=EUCLIDEAN, duplicates=None),
        np.zeros(len(graph.codes), np.float32),
    )
    walk = Walk(graph, SETTLED, Effort.fixed(1.0), budget=_RADIUS_BUDGET)
    radii[nodes] = knn(graph.vectors, nodes, SETTLED, walk=walk)[1][nodes, -1]
    return radii
