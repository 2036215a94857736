"""What every engine offers. It speaks of labels and costs, and trusts its arguments.

A cost is a squared L2 distance, or else -q·x. Queries and vectors are in the space of the engine's
codec. A label may have several rows. A hidden row is never found, but can come back.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import Audit
from sid_index.core.explanation import Explanation
from sid_index.core.state import Settings
from sid_index.filters.filtering import Selection
from sid_index.hosts.adapter import Codec
from sid_index.hosts.contents import Blueprint, Contents, Labels
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Vectors

Places = NDArray[np.int64]
Columns = Mapping[str, Any]  # checked attributes: for each name, one value per label


class Points(Protocol):
    """The live points at one moment, oldest first. A point's place is its index in these arrays."""

    @property
    def labels(self) -> Labels: ...

    @property
    def structural_id(self) -> Floats: ...

    @property
    def partitions(self) -> NDArray[np.int64]: ...

    def take(self, places: Places) -> Floats:
        """The vectors of some points."""

    def vectors(self) -> Vectors:
        """The vectors of all points, which an engine may have to decode."""

    def search(self, queries: Floats, k: int, recall: float, own: Places | None = None) -> Found:
        """Places and costs. Queries that are stored points are hidden from their `own` search."""


class Matches(NamedTuple):
    """One entry for each row that has one of the wanted labels. A label's rows are oldest first."""

    places: Places  # among the wanted labels
    hidden: NDArray[np.bool_]


class Engine(Protocol):
    """Searches take no lock, and see each change whole or not at all."""

    record_type: ClassVar[type]  # a dataclass whose keys are declared with `storage.records`

    @property
    def settings(self) -> Settings: ...

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Reentrant. While it is held, other threads' changes wait."""

    @property
    def version(self) -> int:
        """Rises whenever rows are added, removed, hidden, shown or relabelled."""

    def codec(self, blueprint: Blueprint) -> Codec: ...

    def search(self, queries: Floats, k: int, recall: float | None) -> Found:
        """Labels and costs (m, k), padded with -1 and inf. It refuses values that are not finite.

        Both arrays are new. If one query has fewer than k results, all have.
        """

    def search_among(self, queries: Floats, k: int, recall: float | None, only: Selection) -> Found:
        """The same, among the rows that pass a filter."""

    def audit(
        self, queries: Floats | None, k: int, recall: float | None, only: Selection | None
    ) -> Audit: ...

    def explain(
        self, queries: Floats, k: int, recall: float | None, only: Selection | None
    ) -> Explanation: ...

    def calibrate(self, queries: Floats) -> None: ...

    def count(self, with_hidden: bool = False) -> int:
        """How many rows there are, in constant time."""

    def labels(self, with_hidden: bool = False) -> Labels:
        """The label of each row, oldest first."""

    def find(self, labels: Labels) -> Matches: ...

    def fetch(self, labels: Labels) -> tuple[Places, Floats]:
        """For each live row that has one of the labels: its place among them, and its vector."""

    def points(self) -> Points: ...

    def add(
        self,
        vectors: Vectors,
        labels: Labels,
        attributes: Columns | None = None,
        replacing: Labels | None = None,
    ) -> None:
        """Add rows, and in the same change remove all earlier rows of the labels `replacing`.

        A label that is both replaced and added keeps the attributes that are not named.
        """

    def remove(self, labels: Labels, renumber: bool = False) -> int:
        """Remove all rows of these labels, and count them. Unknown labels are ignored.

        With `renumber`, the same change labels the rest from 0, in the order of their labels.
        """

    def set_hidden(self, labels: Labels, hidden: bool) -> int:
        """Hide or show all rows of these labels, and count those that were not so already."""

    def some_hidden(self, count: int) -> Labels:
        """The labels of up to `count` hidden rows."""

    def set_attributes(self, labels: Labels, attributes: Columns) -> None:
        """Each label is known, and given once."""

    def maintain(self) -> None:
        """Finish all upkeep."""

    def stats(self) -> dict[str, Any]: ...

    def contents(
        self, blueprint: Blueprint, keep_hidden: bool, with_links: bool = True
    ) -> Contents:
        """All rows as plain arrays, oldest first."""

    def to_host(self, blueprint: Blueprint, keep_hidden: bool) -> Any:
        """A new, plain host with every change."""

    def record(self) -> Any:
        """All that a file must hold, as a `record_type`. The lock is held until it is written."""

    @classmethod
    def restored(cls, record: Any, blueprint: Blueprint, mapped: bool) -> Self:
        """The engine of a record from a file, whose shapes and ranges it must check."""
