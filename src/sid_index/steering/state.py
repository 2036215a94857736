"""All that the host engine holds at one moment. States share a host, whose rows only grow."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.calibration.shares import assign
from sid_index.core.state import Settings
from sid_index.hosts.steered import Mask, SteeredHost
from sid_index.search.vectors import Floats, Rows, Vectors
from sid_index.steering.labels import RowLabels
from sid_index.steering.list_model import ListModel
from sid_index.steering.table import RoundTable

ID_LEVELS = 256


@dataclass(frozen=True, eq=False)
class Fit:
    """What was measured. Rows added since have no entry in the arrays by row."""

    id_codes: NDArray[np.uint8]  # per row, a place in `id_values`
    id_values: Floats  # (ID_LEVELS,) rising
    cuts: Floats  # the structural ID at which each later partition starts
    longest: float  # the largest norm if the metric is an inner product, or else 0
    model: ListModel | None = None  # for a host with lists
    spacings: NDArray[np.int8] | None = None  # otherwise: per row, the log of a squared radius
    table: RoundTable | None = None  # None if every search is a scan

    def structural_id_of(self, rows: Rows) -> Floats:
        """A row that is not measured yet counts as typical."""
        codes, measured = np.full(len(rows), ID_LEVELS // 2), rows < len(self.id_codes)
        codes[measured] = self.id_codes[rows[measured]]
        return self.id_values[codes]

    def partitions_of(self, rows: Rows) -> NDArray[np.int64]:
        """A row that is not measured yet counts under the hardest."""
        measured = (rows >= 0) & (rows < len(self.id_codes))
        values = np.full(len(rows), np.inf, np.float32)
        values[measured] = self.id_values[self.id_codes[rows[measured]]]
        return assign(values, self.cuts)


@dataclass(frozen=True, eq=False)
class SteeredState:
    """A row that is not live stays in the host until the next compaction."""

    settings: Settings
    host: SteeredHost
    row_labels: RowLabels
    originals: Vectors | None
    fit: Fit
    live: Mask | None = None  # None if all rows are
    hidden: Mask | None = None  # rows that are not live, but can come back; it may be shorter
    dead_count: int = 0  # rows that are not live
    hidden_count: int = 0
    changed: int = 0  # rows added or removed since the fit
    attributes: Attributes = field(default_factory=Attributes)
    plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def count(self) -> int:
        return len(self.row_labels)

    @property
    def live_count(self) -> int:
        return self.count - self.dead_count

    @property
    def by_product(self) -> bool:
        return self.settings.by_product

    @property
    def pending(self) -> int:
        return self.count - len(self.fit.id_codes)

    @property
    def nbytes(self) -> int:
        originals = None if self.originals is None else self.originals.data
        arrays = self.fit.id_codes, self.fit.spacings, self.live, self.hidden, originals
        parts = self.host, self.row_labels, self.attributes, *arrays
        return sum(part.nbytes for part in parts if part is not None)

    def live_rows(self) -> NDArray[np.int64]:
        return np.arange(self.count) if self.live is None else np.flatnonzero(self.live)

    def held_rows(self) -> NDArray[np.int64]:
        """Those that are live or hidden."""
        if self.live is None or self.hidden is None:
            return self.live_rows()
        return np.union1d(self.live_rows(), np.flatnonzero(self.hidden))

    def are_hidden(self, rows: Rows) -> Mask:
        if self.hidden is None:
            return np.zeros(len(rows), np.bool_)
        return self.hidden.take(rows, mode="clip") & (rows < len(self.hidden))

    def are_live(self, rows: Rows) -> Mask:
        return np.ones(len(rows), np.bool_) if self.live is None else self.live[rows]

    def take(self, rows: Rows) -> Floats:
        """The vectors that recall refers to."""
        if self.originals is not None:
            return self.originals.take(rows)
        with self.host.lock:
            return self.host.take(rows)
