"""All that an index holds at one moment. A change makes a new state, so searches need no lock.

Successive states share the large arrays. A change writes to them only where no state that is still
in use has a live row, and to links, which walks may see change. So hold a state, not its arrays.
"""

import math
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.attributes.table import Attributes
from sid_index.calibration.shares import assign
from sid_index.calibration.table import Table
from sid_index.core.journal import Journal, new_journal
from sid_index.core.labels import Directory
from sid_index.core.ledger import Epoch, Ledger, Rows
from sid_index.graph.roles import NODE, UNLINKED, WAYPOINT
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors

LIVE, HIDDEN, REMOVED = range(3)  # a hidden row can come back; a free slot counts as removed
PERCENTILES = 256
_MOST_WEAR = 1.1


@dataclass(frozen=True)
class Settings:
    metric: str
    recall: float = 0.95
    partitions: int = 5
    estimator: str = "structural"
    adapt: bool = True
    seed: int = 0

    @property
    def by_product(self) -> bool:
        """Whether a cost is a negated inner product, and not a squared distance."""
        return self.metric != "l2"


@dataclass(frozen=True, eq=False)
class State:
    settings: Settings
    vectors: Vectors
    labels: NDArray[np.int64]
    status: NDArray[np.uint8]
    representatives: NDArray[
        np.int32
    ]  # per row, the node of its group of copies; -1 if it has left
    structural_id: Floats  # inf until it is measured, if there is no graph to guess it from
    cuts: Floats  # the structural ID at which each later partition starts
    percentiles: Floats  # the same, for PERCENTILES equal shares
    graph: Graph | None  # None if a scan is quicker
    table: Table | None
    fitted: int  # rows at the last fit
    checked: int  # `arrived`, when the table was last checked against new rows
    attributes: Attributes = field(default_factory=Attributes)
    arrivals: NDArray[np.int64] | None = None  # per row, its turn; None if that is its number
    calibrated: int | None = None  # `arrived`, when the table was made; None for the fit's
    first_work: float = 0  # a search's estimates at the first check after the fit
    worn: bool = False  # searches have since come to need far more
    fits: int = 0  # since the index was made or loaded
    epoch: Epoch = field(default_factory=Epoch, repr=False)
    journal: Journal = field(default_factory=new_journal, repr=False)
    plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def evolved(self, **changes: Any) -> Self:
        """As `replace`, but it keeps the `CARRIED` properties, which the caller updates."""
        state = object.__new__(type(self))
        values = vars(state)
        values.update(vars(self))
        if not _KEPT.issuperset(values):
            for name in values.keys() - _KEPT:
                del values[name]
        values.update(changes, plans={})
        return state

    def find(self, labels: NDArray[np.int64]) -> tuple[Rows, Rows]:
        """Every row that has one of the labels and is not removed, after its place among them."""
        return self.directory.find(self.labels, self.status, REMOVED, labels)

    def oldest_first(self, rows: Rows) -> Rows:
        return (
            rows if self.arrivals is None else rows[np.argsort(self.arrivals[rows], kind="stable")]
        )

    @cached_property
    def live(self) -> NDArray[np.bool_] | None:
        """Which rows are live; None if all are."""
        return self.status == LIVE if self.status.any() else None

    @cached_property
    def eligible(self) -> NDArray[np.bool_] | None:
        """Which nodes are live or have a live copy; None if `live` tells."""
        if self.live is None or self.graph is None or self.graph.duplicates is None:
            return None
        eligible = np.zeros(len(self.live), np.bool_)
        eligible[self.representatives[self.live]] = True
        return eligible

    @cached_property
    def live_count(self) -> int:
        return len(self.status) - int(np.count_nonzero(self.status))

    @cached_property
    def held_count(self) -> int:
        """Rows that are live or hidden."""
        return int(np.count_nonzero(self.status != REMOVED))

    @cached_property
    def node_count(self) -> int:
        """Rows that are not free slots: at least as many as walks can meet."""
        return int(np.count_nonzero(self.representatives >= 0))

    @cached_property
    def arrived(self) -> int:
        """The turn of the next row."""
        return len(self.labels) if self.arrivals is None else int(self.arrivals.max(initial=-1)) + 1

    @cached_property
    def labels_are_rows(self) -> bool:
        """If true, it holds for every row that is not removed."""
        return bool(((self.labels == np.arange(len(self.labels))) | (self.status == REMOVED)).all())

    @cached_property
    def directory(self) -> Directory:
        return Directory(self.labels, self.oldest_first(self.held_rows))

    @cached_property
    def ledger(self) -> Ledger:
        roles = np.full(len(self.status), UNLINKED, np.uint8)
        if self.graph is not None:
            roles[self.representatives == np.arange(len(roles))] = WAYPOINT
            roles[self.graph.loose], roles[self.nodes] = UNLINKED, NODE
        removed, hidden = (np.flatnonzero(self.status == each) for each in (REMOVED, HIDDEN))
        return Ledger(self.epoch, roles, removed, hidden)

    # What follows takes a pass over all rows, once for each state.

    @cached_property
    def live_rows(self) -> Rows:
        return np.flatnonzero(self.status == LIVE)

    @cached_property
    def live_in_order(self) -> Rows:
        """The live rows, oldest first."""
        return self.oldest_first(self.live_rows)

    @property
    def held_rows(self) -> Rows:
        return np.flatnonzero(self.status != REMOVED)

    @cached_property
    def nodes(self) -> NDArray[np.int32]:
        """The rows that are linked in the graph and not removed."""
        is_node = (self.representatives == np.arange(len(self.status))) & (self.status != REMOVED)
        if self.graph is not None:
            is_node[self.graph.loose] = False
        return np.flatnonzero(is_node).astype(np.int32)

    @property
    def pending(self) -> int:
        """Rows whose structural ID is not measured yet. They are searched like the others."""
        if self.graph is None:
            return int(np.count_nonzero(np.isinf(self.structural_id) & (self.status != REMOVED)))
        ledger = vars(self).get("ledger")
        if ledger is None or ledger.epoch is not self.epoch:
            return 0
        return int(ledger.unmeasured_count)

    @property
    def wear(self) -> float:
        """How many times as much a walk may miss, for the rows that came and went since the fit.

        A fit chooses all links together. Each later change only mends them where it happens.
        """
        changed = max(2 * self.arrived - self.fitted - self.node_count, 0)
        return 1 + _MOST_WEAR * math.sqrt(min(changed / max(self.fitted, 1), 1))

    @property
    def partitions(self) -> NDArray[np.int64]:
        return assign(self.structural_id, self.cuts)

    @property
    def nbytes(self) -> int:
        """Of the arrays that grow with the rows, mapped ones too."""
        parts = [*vars(self).copy().values(), self.vectors.data]
        parts += vars(self.graph).copy().values() if self.graph else ()
        return sum(getattr(part, "nbytes", 0) for part in parts)

    def scanner_of(self, allowed: NDArray[np.bool_] | None, often: bool) -> Scanner:
        """Exact search over the allowed rows, which are by default the live ones."""
        if allowed is None and often:
            return self._scanner
        rows = self.live_rows if allowed is None else np.flatnonzero(allowed)
        return Scanner(self.vectors, rows, self.settings.by_product)

    @cached_property
    def _scanner(self) -> Scanner:
        # Lasting codes would undo the saving of compressed or mapped vectors.
        plain = self.vectors.codebook is None and self.vectors.data.flags.writeable
        return Scanner(self.vectors, self.live_rows, self.settings.by_product, plain)


CARRIED = (
    *("live", "eligible", "live_count", "held_count", "node_count", "arrived", "labels_are_rows"),
    *("directory", "ledger"),
)
_KEPT = frozenset([*CARRIED, *(each.name for each in fields(State))])
