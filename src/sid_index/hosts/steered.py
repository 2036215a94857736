"""What an adapter provides so that the host engine can steer its host's own search.

Beside the functions of every adapter, it offers those of `SteeringAdapter`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Arrays, Blueprint, Labels
from sid_index.hosts.read_write_lock import ReadWriteLock
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows, Vectors

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Lists:
    """The inverted lists of a host that lets us choose them. Times are rough nanoseconds."""

    centroids: Floats  # in the space that `SteeredHost.mapped` leads to
    longest: float  # of their norms
    sign: int  # of the host's coarse distances: -1 if they are inner products
    sizes: NDArray[np.int64]
    row_time: float
    list_time: float  # to prepare the scan of one list
    pads_freely: bool  # whether the list -1 costs nothing


class Errors(NamedTuple):
    """Two parts of what encoding may have taken from each of some rows."""

    noise: Floats  # in any direction
    drift: Floats  # in the directions of nearby centroids
    doubt: float  # how many times as many neighbours real queries may miss as rows so moved


def widest_beam(count: int) -> int:
    """The `most_effort` for a graph of so many rows, beyond which a scan is as quick."""
    return min(max(count // 60, 128), 4096, count // 8)


class SteeredHost(ABC):
    """A private copy of a host, whose ids are its row numbers. Rows are only ever appended.

    Queries and rows are in the codec's space. Results are rows and costs (squared L2, or else
    -q·x), best first, and padded with the row -1. Any number of threads may read at once, each
    inside `with self.lock`.
    """

    most_effort = 0  # the highest setting worth trying; 0 if every search is exhaustive
    effort_is_depth = True  # whether a search for k rows makes an effort of at least k
    costs_vary = False  # whether a row's cost depends on how it was searched for
    lists: Lists | None = None

    def __init__(self) -> None:
        self.lock = ReadWriteLock()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def search(self, queries: Floats, k: int, effort: int) -> Found:
        """With the host's effort setting, such as efSearch, at `effort`."""

    @abstractmethod
    def appended(self, rows: Floats) -> "SteeredHost":
        """A new host with these rows too, or this one, changed inside `self.lock.writing()`."""

    @abstractmethod
    def subset(self, rows: Rows, originals: Vectors | None) -> "SteeredHost":
        """A new host of these ascending rows, numbered from 0. `originals` are theirs alone."""

    @abstractmethod
    def arrays(self) -> Arrays:
        """What the adapter's `restore` needs."""

    @abstractmethod
    def export(
        self, blueprint: Blueprint, labels: Labels, live: Mask | None, originals: Vectors | None
    ) -> Any:
        """A new, plain host with these labels, as the user would have built it."""

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    def as_queries(self, points: Floats) -> Floats:
        """The nearest points that the codec could give, for stand-in queries."""
        return points

    # Needed only where there are no originals.

    def take(self, rows: Rows) -> Floats:
        """Decoded rows."""
        raise NotImplementedError

    def scan(self, queries: Floats, k: int, allowed: Mask | None) -> Found:
        """The exhaustive answer. Rows beyond the end of `allowed` are not allowed."""
        raise NotImplementedError

    def takes_masks(self) -> bool:
        """Whether `scan` and `probe` take `allowed`. If not, a `subset` is scanned in its place."""
        return True

    def code_errors(self, rows: Rows, rng: np.random.Generator) -> Errors | None:
        """A guess at what encoding took from some rows, if anything. It takes the lock itself."""
        return None

    # Needed only by hosts with `lists`.

    def mapped(self, rows: Floats) -> Floats:
        """Rows or queries in the space of the centroids."""
        return rows

    def rows_in(self, cell: int) -> NDArray[np.int64]:
        raise NotImplementedError

    def probe(
        self,
        queries: Floats,
        k: int,
        cells: NDArray[np.int64],
        coarse: Floats,
        width: int,
        allowed: Mask | None = None,
    ) -> Found:
        """Search `width` given lists for each `mapped` query.

        `cells` and `coarse`, their squared distances or inner products, are flat, and may be
        longer than needed. The list -1 is skipped.
        """
        raise NotImplementedError

    def release(self) -> None:  # noqa: B027
        """Drop whatever was cached to speed up `take`."""


@dataclass(frozen=True, eq=False)
class Steering:
    """A host taken over. With `originals`, its results are reranked, and recall refers to them."""

    host: SteeredHost
    metric: str
    labels: Labels
    live: Mask | None  # None if no row is marked as deleted
    originals: Vectors | None
    blueprint: Blueprint


@runtime_checkable
class SteeringAdapter(Protocol):
    def prefers_steering(self, source: Any, has_originals: bool, graph_bytes: float) -> bool:
        """Whether engine="auto" should steer it. Our graph would add so many bytes to each row."""

    def steer(self, source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Steering:
        """As `read`. The source must stay as it is."""

    def restore(
        self, blueprint: Blueprint, arrays: Arrays, originals: Vectors | None, mapped: bool
    ) -> SteeredHost:
        """The host whose `arrays` were saved. If `mapped`, they are best used in place."""
