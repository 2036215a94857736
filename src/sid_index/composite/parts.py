"""The parts of a composite index, and how work is sent to them.

Outside a part, a row is named by its place among the live rows, oldest first. Unlike its slot,
that lasts through a refit and a restart.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sid_index.core.state import State
from sid_index.engines.graph import GraphEngine
from sid_index.hosts.adapter import Codec
from sid_index.partitioning.embedding import Embedding
from sid_index.search.vectors import Floats

Job = Callable[..., Any]
Calls = Mapping[int, tuple[Any, ...]]  # the arguments for each part that is asked
Places = NDArray[np.int64]


class Part(Protocol):
    @property
    def engine(self) -> GraphEngine: ...

    def projected(self, queries: Floats) -> tuple[Floats, Floats | None]:
        """Queries in the coordinates of the stored rows, and what their squared L2 then lacks."""

    def unprojected(self, rows: Floats) -> Floats:
        """Stored rows in the coordinates that all parts share."""

    def hardness(self, state: State, places: Places) -> Floats:
        """Of some rows: the value that files them under a partition."""


class Parts(ABC):
    clock = staticmethod(time.thread_time)  # measures what the parts spend on a caller's job

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def ask(self, job: Job, calls: Calls) -> dict[int, Any]:
        """Run `job(part, *arguments)` in some parts. All answer, or this raises."""

    def ask_all(self, job: Job, *arguments: Any) -> list[Any]:
        return list(self.ask(job, dict.fromkeys(range(len(self)), arguments)).values())


@dataclass(frozen=True, eq=False)
class LocalPart:
    """An index in this process, which is a partition of its own."""

    engine: GraphEngine
    codec: Codec
    embedding: Embedding | None
    number: int

    def projected(self, queries: Floats) -> tuple[Floats, Floats | None]:
        offsets = None
        if self.embedding is not None:
            queries, outside = self.embedding.project(queries)
            offsets = None if self.engine.settings.by_product else outside
        return self.codec.to_queries(queries), offsets

    def unprojected(self, rows: Floats) -> Floats:
        rows, flat = self.codec.to_outside(rows), self.embedding
        return rows if flat is None else rows @ flat.basis.T + flat.centre

    def hardness(self, state: State, places: Places) -> Floats:
        return np.full(len(places), self.number, np.float32)


class LocalParts(Parts):
    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return len(self._parts)

    def ask(self, job: Job, calls: Calls) -> dict[int, Any]:
        return {at: job(self._parts[at], *arguments) for at, arguments in calls.items()}


def places_of(state: State, rows: NDArray[Any]) -> Places:
    """Of live rows. A row of -1 keeps that value."""
    places = np.full(len(state.labels) + 1, -1)
    places[state.live_in_order] = np.arange(state.live_count)
    return places[rows]


def rows_at(state: State, places: Places) -> NDArray[np.int32]:
    """The reverse."""
    rows = np.full(len(places), -1, np.int32)
    if (real := places >= 0).any():
        rows[real] = state.live_in_order[places[real]]
    return rows
