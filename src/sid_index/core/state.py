"""All that an index holds at one moment. A change makes a new state, so searches need no lock."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.calibration.shares import assign
from sid_index.calibration.table import Table
from sid_index.search.duplicates import distinct_rows
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors

LIVE, HIDDEN, REMOVED = range(3)  # a hidden row can come back; a removed one goes at the next refit
PERCENTILES = 256


@dataclass(frozen=True)
class Settings:
    metric: str
    recall: float = 0.95
    partitions: int = 5
    estimator: str = "structural"
    adapt: bool = True
    seed: int = 0


@dataclass(frozen=True, eq=False)
class State:
    """Rows without a representative are pending: searched, but not measured or linked."""

    settings: Settings
    vectors: Vectors
    labels: NDArray[np.int64]
    status: NDArray[np.uint8]
    representatives: NDArray[np.int32]  # per row, the first row with the same vector
    structural_id: Floats
    cuts: Floats  # the structural ID at which each later partition starts
    percentiles: Floats  # the same, for PERCENTILES equal shares
    graph: Graph | None  # None if a scan is quicker
    table: Table | None
    fitted: int  # rows at the last fit
    checked: int  # rows when the table was last checked against new ones
    queries: Floats | None = None  # real queries to calibrate on; never saved
    attributes: Attributes = field(default_factory=Attributes)
    plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def live(self) -> NDArray[np.bool_] | None:
        """Which rows are live; None if all are."""
        return self.status == LIVE if self.status.any() else None

    @cached_property
    def live_rows(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.status == LIVE)

    @cached_property
    def live_count(self) -> int:
        return len(self.status) - int(np.count_nonzero(self.status))

    @cached_property
    def nodes(self) -> NDArray[np.int32]:
        """The rows that are linked in the graph."""
        return distinct_rows(self.representatives)

    @property
    def pending(self) -> int:
        return len(self.labels) - len(self.representatives)

    @property
    def partitions(self) -> NDArray[np.int64]:
        return assign(self.structural_id, self.cuts)

    @cached_property
    def labels_are_rows(self) -> bool:
        """Only a short cut, so it is not worth a pass over the labels after every added row."""
        if self.pending:
            return False
        return bool((self.labels == np.arange(len(self.labels))).all())

    def scanner_of(self, allowed: NDArray[np.bool_] | None, often: bool) -> Scanner:
        """Exact search over the allowed rows, which are by default the live ones."""
        if allowed is None and often:
            return self._scanner
        rows = self.live_rows if allowed is None else np.flatnonzero(allowed)
        return Scanner(self.vectors, rows, self.settings.metric != "l2")

    @cached_property
    def _scanner(self) -> Scanner:
        # Lasting codes would undo the saving of compressed or mapped vectors.
        plain = self.vectors.codebook is None and self.vectors.data.flags.writeable
        return Scanner(self.vectors, self.live_rows, self.settings.metric != "l2", plain)
