"""What lies around every row: its neighbours, and the nearest row of each cell nearby.

Those leaders lie in all directions. Links to them join the senses of a word or the topics of a
question, which the nearest neighbours alone do not.
"""

from typing import Any, NamedTuple

import numpy as np

from sid_index.calibration.sampling import without_own
from sid_index.neighbours.approximate import ApproximateSearch
from sid_index.neighbours.descent import mirror
from sid_index.neighbours.knn import knn
from sid_index.neighbours.shortlists import Ids
from sid_index.progress import stage
from sid_index.search.vectors import Floats, Vectors

_LEADERS = 24
_RECALL, _SAMPLE = 0.85, 300  # nearer neighbours than these make no better a graph
_BUDGET = 2 * _LEADERS  # further probes, so that data without structure is not scanned


class Survey(NamedTuple):
    ids: Ids  # (all rows, k), nearest first; -1 for rows that were not surveyed
    radii: Floats  # their true distances
    order: Ids  # the surveyed rows, cell by cell: an order in which their neighbours stay in cache
    leaders: Ids  # (cells, in that order), nearest cell first; -1 where there is none


def survey(vectors: Vectors, rows: Ids, k: int, rng: np.random.Generator) -> Survey:
    """Of `rows`, which must be more than k."""
    with stage("Finding neighbours", _LEADERS + 1) as advance:
        search = ApproximateSearch(vectors, rows, k, None, rng)
        order, leaders = search.asked, np.full((_LEADERS, len(rows)), -1, np.int32)
        for each in leaders:
            search.probe(each)
            advance(1)
        mirror(search.lists.keys)
        places = rng.choice(len(rows), _SAMPLE).astype(np.int32)
        exact = _scanned(vectors, rows, order[places], k)[1] ** 2
        for _ in search.reach(_RECALL, places, exact, _BUDGET):
            pass
        ids, radii = np.empty((len(vectors), k), np.int32), np.zeros((len(vectors), k), np.float32)
        search.finish(ids, radii)
        ids[np.isin(np.arange(len(vectors)), rows, invert=True)] = -1
        if len(short := order[ids[order, -1] < 0]):
            ids[short], radii[short] = _scanned(vectors, rows, short, k)
        advance(1)
    return Survey(ids, radii, order, leaders)


def _scanned(vectors: Vectors, rows: Ids, asked: Ids, k: int) -> tuple[Ids, Floats]:
    found: Any = knn(vectors, rows, k + 1, vectors.take(asked))
    ids, radii = without_own(found, asked)
    return ids.astype(np.int32), radii
