"""What vectors and distance matrices have in common: a search that gives a `Neighbourhood`."""

from abc import ABC, abstractmethod
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np

from sid_index.calibration.sampling import without_own
from sid_index.dimension.neighbourhood import Ids, Neighbourhood
from sid_index.neighbours.knn import Neighbours
from sid_index.search.duplicates import distinct_rows
from sid_index.search.vectors import Rows

DEFAULT_K = 30
EXACT_UP_TO = 25_000
_MOST_NEIGHBOURS = 2**31  # rows times k: 16 GB of ids and radii


class PointSet(ABC):
    """The stored points. The copies of a point count as one, which is no neighbour of itself."""

    scale = 1.0  # by which the data's own distances were multiplied

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def originals(self) -> Ids:
        """For each point, the first of its copies."""

    @abstractmethod
    def place(self, queries: Any) -> Any:
        """Check users' queries, and put them in the form that `neighbourhood` takes."""

    @abstractmethod
    def as_queries(self, rows: Rows) -> Any:
        """Some of the stored points in that form."""

    @abstractmethod
    def subset(self, rows: Rows) -> Self: ...

    @abstractmethod
    def _nearest(self, k: int, queries: Any, recall: float, seed: int) -> Neighbours:
        """Among the distinct points. Without queries, it need not fill the rows of copies."""

    @abstractmethod
    def _described(self, found: Neighbours, k: int | None, queries: Any) -> dict[str, Any]:
        """The fields of a `Neighbourhood` that say what was found, and among what."""

    @property
    def copy_radius(self) -> float:
        """A query this near to a point is a copy of it."""
        return 0

    @property
    def known_neighbours(self) -> int:
        """The largest k that every point has."""
        return len(self.distinct) - 1

    def with_near_copies_merged(self, k: int | None, seed: int) -> Self:
        """For estimates from k neighbours, which near copies would drag down."""
        return self

    @cached_property
    def distinct(self) -> Ids:
        return distinct_rows(self.originals)

    def neighbourhood(
        self,
        k: int | None,
        queries: Any = None,
        *,
        exact: bool | None = None,
        recall: float = 0.95,
        seed: int = 0,
    ) -> Neighbourhood:
        """Of the stored points, or of queries from `place` or `as_queries`."""
        depth = self._possible_k(k or DEFAULT_K, len(self) if queries is None else queries.shape[0])
        if exact or (exact is None and len(self.distinct) <= EXACT_UP_TO):
            recall = 1
        found: Any = self._nearest(depth + (queries is not None), queries, recall, seed)
        if queries is None:
            originals = self.originals
            copies = np.flatnonzero(originals != np.arange(len(self)))
            for each in found:
                each[copies] = each[originals[copies]]
        else:
            originals = np.where(found[1][:, 0] <= self.copy_radius, found[0][:, 0], -1)
            found = without_own(found, originals)
        find_stored = partial(self.neighbourhood, k, exact=exact, recall=recall, seed=seed)
        near = Neighbourhood(
            **self._described(found, k, queries),
            find_stored=None if queries is None else cache(find_stored),
            originals=originals,
            distinct=self.distinct,
            exact=bool(exact),
        )
        near.ids.flags.writeable = near.radii.flags.writeable = False  # estimators share them
        return near

    def _possible_k(self, k: int, rows: int) -> int:
        if len(self.distinct) < 2:
            raise ValueError(
                f"The data's {len(self):,} rows hold only one distinct point, so no row has "
                "a neighbour. Pass rows that differ."
            )
        k = min(k, len(self.distinct) - 1)
        if rows * k > _MOST_NEIGHBOURS:
            raise ValueError(
                f"{rows:,} rows with k={k:,} are more than the limit of {_MOST_NEIGHBOURS:,} "
                "neighbours. Lower k, or pass a part of the rows as `queries`."
            )
        return k
