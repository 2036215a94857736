"""The neighbours of many rows at a stated recall, by the quickest of a scan, cells and a walk."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.calibration.fitting import fitted_effort
from sid_index.calibration.sampling import Sample, without_own
from sid_index.graph.building import new_graph
from sid_index.kernels.threads import serial_blas
from sid_index.neighbours.cells import Cells, Ids
from sid_index.neighbours.walking import Neighbours, neighbours_of
from sid_index.search.vectors import Floats, Vectors, block_slices
from sid_index.search.walk import Walk

_FEW_QUERIES = 5000  # making cells and choosing their probes would cost as much as these scans
_SAMPLE = 500
_BATCH_GAIN = 2.5  # how much quicker than `scan_cost` a scan is in a large batch


def find_neighbours(
    vectors: Vectors,
    rows: Ids,
    k: int,
    *,
    queries: Floats | None = None,
    recall: float = 0.95,
    seed: int = 0,
) -> Neighbours:
    """Euclidean neighbours among `rows`, which hold no copies, for `queries` or else for `rows`.

    A row is not its own neighbour. Without queries, results lie at their row's place in `vectors`.
    """
    rng, stored = np.random.default_rng(seed), queries is None
    centres = vectors if queries is None else Vectors(queries)
    asked = rows if stored else np.arange(len(centres))
    if recall >= 1 or len(asked) < _FEW_QUERIES or 20 * k > len(rows):
        return neighbours_of(vectors, rows, k, None, queries)
    with serial_blas():
        cells = Cells(vectors, rows, rng)
        plan = cells.plan(centres, asked, k + stored, recall, rng)
        each = scan_cost(int(plan.scanned), vectors.dim) / _BATCH_GAIN
        if len(asked) * each > len(rows) * _graph_cost(vectors.dim):
            walk = _walk_within(each, vectors, rows, k, queries, recall, rng)
            if walk is not None:
                return neighbours_of(vectors, rows, k, walk, queries)
        found = cells.probe(centres, asked, k + stored, plan.probes)
    return _without_own_rows(*found) if stored else found


def _graph_cost(dim: int) -> float:
    """Roughly the nanoseconds per row that building a graph and walking on it take."""
    return 100_000 + 100 * dim


def _walk_within(
    cost: float,
    vectors: Vectors,
    rows: Ids,
    k: int,
    queries: Floats | None,
    recall: float,
    rng: np.random.Generator,
) -> Walk | None:
    """A walk on a new graph that holds the recall, unless a query would take more than `cost`."""
    graph = new_graph(vectors, rows, None, rng)
    if queries is None:
        sample = Sample.stored(vectors, rows, _SAMPLE, rng)
    else:
        sample = Sample.outside(queries[rng.permutation(len(queries))[:_SAMPLE]])
    effort = fitted_effort(graph, rows, sample, k, recall)
    if effort is None or walk_cost(graph, effort.work) > cost:
        return None
    return Walk(graph, k, effort, from_own_row=queries is None)


def _without_own_rows(ids: NDArray[Any], radii: Floats) -> Neighbours:
    """One column fewer, in the same memory: each block moves only towards the front."""
    count, k = len(ids), ids.shape[1] - 1
    kept_ids = ids.ravel()[: count * k].reshape(count, k)
    kept_radii = radii.ravel()[: count * k].reshape(count, k)
    for part in block_slices(count, k):
        own = np.arange(part.start, part.stop)
        kept_ids[part], kept_radii[part] = without_own((ids[part], radii[part]), own)
    return kept_ids, kept_radii
