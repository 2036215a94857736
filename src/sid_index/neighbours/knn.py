"""The nearest neighbours of many rows: by a scan, by a given walk, or at a stated recall."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost
from sid_index.calibration.sampling import Sample, without_own
from sid_index.graph.building import slices_of
from sid_index.neighbours.approximate import SAMPLE, ApproximateSearch, can_vouch_for
from sid_index.neighbours.shortlists import Ids
from sid_index.progress import stage
from sid_index.search.scan import Found, Scanner
from sid_index.search.stopping import GAVE_UP
from sid_index.search.vectors import Floats, Vectors
from sid_index.search.walk import REASON, Walk

Neighbours = tuple[Ids, Floats]  # rows and true distances (m, k), nearest first

_FEW_QUERIES = 5000  # making cells and checking them would cost as much as these scans
_LIST_COST = 2  # nanoseconds, times k², to keep a query's shortlist in order


def knn(
    vectors: Vectors,
    rows: Ids,
    k: int,
    queries: Floats | None = None,
    *,
    recall: float = 1,
    seed: int = 0,
    walk: Walk | None = None,
) -> Neighbours:
    """Euclidean neighbours among `rows`, for `queries` or else for those rows, at a mean recall.

    A row is not its own neighbour. Its results lie at its number in `vectors`, and those of other
    rows are left unset. With `walk`, on a graph of the rows, the recall is the walk's.
    """
    search = _Search(vectors, rows, k, queries, walk)
    left = rows if queries is None else np.arange(len(queries), dtype=np.int32)
    if walk is None and len(left) >= _FEW_QUERIES and _cells_pay(len(rows), vectors.dim, k, recall):
        left = search.approximate(left, recall, np.random.default_rng(seed))
    with stage("Finding neighbours", len(left)) as advance:
        for part in slices_of(left, vectors):
            search.keep(left[part], search.one_by_one(left[part]))
            advance(len(left[part]))
    return search.ids, search.radii


def _cells_pay(count: int, dim: int, k: int, recall: float) -> bool:
    quicker = 20 * k <= count and _LIST_COST * k * k < scan_cost(count, dim)
    return quicker and can_vouch_for(recall, k)


class _Search:
    def __init__(
        self, vectors: Vectors, rows: Ids, k: int, queries: Floats | None, walk: Walk | None
    ) -> None:
        self._vectors, self._rows, self._k, self._queries = vectors, rows, k, queries
        self._walk, self._scanner = walk, Scanner(vectors, rows, keep_codes=walk is None)
        shape = (len(vectors if queries is None else queries), k)
        self.ids, self.radii = np.empty(shape, np.int32), np.empty(shape, np.float32)

    def keep(self, asked: Ids, found: tuple[NDArray[Any], Floats]) -> None:
        self.ids[asked], self.radii[asked] = found[0], np.sqrt(found[1])

    def one_by_one(self, asked: Ids) -> Found:
        """By the walk, or by a scan where there is none or it gives up."""
        if self._walk is None:
            return self._scan(asked)
        sample = self._sample(asked)
        walked = self._walk.run(sample.queries, sample.own_rows)
        if walked.gave_up:
            again = walked.notes[:, REASON] == GAVE_UP
            walked.rows[again], walked.costs[again] = self._scan(asked[again])
        return walked.rows, walked.costs

    def approximate(self, asked: Ids, recall: float, rng: np.random.Generator) -> Ids:
        """Answer the queries at this recall, and return those that are left for a scan."""
        with stage("Finding neighbours", 100) as advance:
            sample = np.sort(rng.choice(asked, SAMPLE, replace=False))
            exact = self._scan(sample)[1]
            search = ApproximateSearch(self._vectors, self._rows, self._k, self._queries, rng)
            asked, reached = search.asked, 0.0
            places = np.flatnonzero(np.isin(asked, sample)).astype(np.int32)
            for now in search.reach(recall, places, exact[np.searchsorted(sample, asked[places])]):
                advance(int(100 * now) - int(100 * reached))
                reached = now
        if reached < recall:
            return asked
        search.finish(self.ids, self.radii)
        return asked[self.ids[asked, -1] < 0]

    def _sample(self, asked: Ids) -> Sample:
        if self._queries is None:
            return Sample(self._vectors.take(asked), asked)
        return Sample.outside(self._queries[asked])

    def _scan(self, asked: Ids) -> Found:
        sample = self._sample(asked)
        if self._queries is not None:
            return self._scanner.search(sample.queries, self._k)
        return without_own(self._scanner.search(sample.queries, self._k + 1), asked)
