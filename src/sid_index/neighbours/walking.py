"""Each row's nearest neighbours at a stated recall, by a calibrated walk or by a scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import Sample, without_own
from sid_index.graph.building import slices_of
from sid_index.progress import stage
from sid_index.search.scan import Found, Scanner
from sid_index.search.stopping import GAVE_UP
from sid_index.search.vectors import Floats, Vectors
from sid_index.search.walk import REASON, Walk

Neighbours = tuple[NDArray[np.int32], Floats]  # rows and true distances (m, k), nearest first


def neighbours_of(
    vectors: Vectors,
    nodes: NDArray[np.int32],
    k: int,
    walk: Walk | None,
    queries: Floats | None = None,
) -> Neighbours:
    """Neighbours among `nodes`, for `queries` or else for every row (left unset if no node)."""
    scanner = Scanner(vectors, nodes, keep_codes=walk is None)
    asked: NDArray[Any] = nodes if queries is None else np.arange(len(queries))
    shape = (len(vectors if queries is None else queries), k)
    ids, radii = np.empty(shape, np.int32), np.empty(shape, np.float32)
    with stage("Finding neighbours", len(asked)) as advance:
        for part in slices_of(asked, vectors):
            rows = asked[part]
            stored = queries is None
            sample = (
                Sample(vectors.take(rows), rows)
                if queries is None
                else Sample.outside(queries[rows])
            )
            ids[rows], squares = _search(scanner, walk, sample, k, stored)
            radii[rows] = np.sqrt(squares)
            advance(len(rows))
    return ids, radii


def _search(scanner: Scanner, walk: Walk | None, sample: Sample, k: int, stored: bool) -> Found:
    if walk is None:
        found = scanner.search(sample.queries, k + stored)
        return without_own(found, sample.own_rows) if stored else found
    rows, costs, notes, gave_up = walk.run(sample.queries, sample.own_rows)
    if gave_up:
        again = notes[:, REASON] == GAVE_UP
        rest = Sample(sample.queries[again], sample.own_rows[again])
        rows[again], costs[again] = _search(scanner, None, rest, k, stored)
    return rows, costs
