"""How far a walk goes. Ratios are of squared distances, and all concern estimates."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Floats

ANY_DEPTH = 1 << 30


def _no_cuts() -> Floats:
    return np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Effort:
    """A walk stops once its frontier is `ratio` times its k-th best estimate.

    Three things about a query pick its ratio:
    - its class, by the stored ID of its first neighbours;
    - its band, by the log of its exact distance to the best of them over their own radius;
    - its tier, by the rank among all rows of the k-th row that it may return.

    Under a filter, a second series of tiers follows. It serves where the rows that pass are mixed
    in with the others, so that the walk is an ordinary one for a larger k.
    """

    ratios: Floats  # (tiers, bands, classes)
    work: Floats  # (tiers, bands) the estimates to expect; inf where no ratio keeps the recall
    margins: Floats  # (series, bands) rerank to the k-th estimate plus this many times its root
    typical_work: float = 0.0
    class_cuts: Floats = field(default_factory=_no_cuts)  # where each later class starts
    band_cuts: Floats = field(default_factory=_no_cuts)
    depths: NDArray[Any] = field(default_factory=lambda: np.array([ANY_DEPTH]))  # of each tier
    budgets: Floats | None = None  # (bands,) the most estimates, in the first tier
    usual_bands: int = 1  # in later ones, a query lies further from the rows than they do

    @classmethod
    def fixed(cls, ratio: float, margin: float = 0.0, work: float = 0.0) -> Self:
        """The same for every query."""
        cells = (
            np.full((1,) * (3 - at), v, np.float32) for at, v in enumerate((ratio, work, margin))
        )
        return cls(*cells, work)  # type: ignore[arg-type, call-arg]
