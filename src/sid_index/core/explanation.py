"""What each query did."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.core.growth import dimension_of
from sid_index.core.nearest import neighbours_among_settled
from sid_index.core.state import State
from sid_index.search.stopping import GAVE_UP
from sid_index.search.vectors import Floats
from sid_index.search.walk import CONFIRMED, ESTIMATES, REASON, Walked

# In the order of the walk's reasons.
_REASONS = np.array(["expansion test", "graph exhausted", "budget", "walk, then scan", "scan"])
_SHOWN = 20


class QueryExplanation(NamedTuple):
    partition: int
    intrinsic_dimension: float
    estimates: int
    exact_distances: int
    reason: str


@dataclass(frozen=True, eq=False)
class Explanation:
    """One entry per query in each array. Indexing and iteration give whole queries."""

    partition: NDArray[np.int64]  # of the nearest neighbour that was found
    intrinsic_dimension: Floats  # the index's estimator, at the query itself
    estimates: NDArray[np.int64]  # distances estimated from codes; a scan counts every row
    exact_distances: NDArray[np.int64]  # after the walk; a scan's are not counted
    reason: NDArray[np.str_]  # why the search stopped

    @classmethod
    def of(cls, state: State, queries: Floats, walked: Walked, scanned: int) -> "Explanation":
        """A scan reads `scanned` rows."""
        reasons, estimates, confirmed = walked.notes[:, [REASON, ESTIMATES, CONFIRMED]].T.astype(
            int
        )
        return cls(
            state.partitions[walked.rows[:, 0]],
            dimension_of(state, queries, neighbours_among_settled(state, queries)),
            estimates + np.where(reasons >= GAVE_UP, scanned, 0),
            confirmed,
            _REASONS[reasons],
        )

    def __len__(self) -> int:
        return len(self.reason)

    def __getitem__(self, query: int) -> QueryExplanation:
        values: list[Any] = [getattr(self, column.name)[query].item() for column in fields(self)]
        return QueryExplanation(*values)

    def __iter__(self) -> Iterator[QueryExplanation]:
        return (self[query] for query in range(len(self)))

    def __repr__(self) -> str:
        lines = ["query  partition  own ID  estimates  exact  stopped by"]
        for query in range(min(len(self), _SHOWN)):
            lines.append("{:5}  {:9}  {:6.1f}  {:9}  {:5}  {}".format(query, *self[query]))
        return "\n".join(lines + [f"... {len(self) - _SHOWN:,} more"] * (len(self) > _SHOWN))
