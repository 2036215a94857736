"""Steering any graph whose adapter can read and write it, with its vectors kept beside it."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import damaged
from sid_index.hosts.contents import Arrays, Blueprint, Contents, Labels
from sid_index.hosts.reading import read_host, write_host
from sid_index.hosts.steered import Mask, SteeredHost, Steering, widest_beam
from sid_index.search.vectors import Floats, Rows, Vectors

_ROWS_PER_WRITE = 64  # searches wait for so many to be added


class CopiedHost(SteeredHost):
    """A subclass gives `__len__`, `nbytes`, `search` and `add` for `self.index`.

    Its results are scored again from the vectors. The adapter takes over the three class methods.
    """

    def __init__(self, blueprint: Blueprint, vectors: Vectors) -> None:
        super().__init__()
        self._blueprint, rows = blueprint.without_graph(), np.arange(len(vectors))
        self.index = write_host(Contents(vectors, blueprint.metric, rows, None, None, blueprint))

    @staticmethod
    def prefers_steering(source: Any, has_originals: bool, graph_bytes: float) -> bool:
        """Our own graph is quicker, and smaller than this one with its vectors."""
        return False

    @classmethod
    def steer(cls, source: Any, metric: str | None, vectors: NDArray[Any] | None) -> Steering:
        read = read_host(source, metric=metric, vectors=vectors)
        host, blueprint = cls(read.blueprint, read.vectors), read.blueprint.without_graph()
        return Steering(host, read.metric, read.labels, read.live, read.vectors, blueprint)

    @classmethod
    def restore(
        cls, blueprint: Blueprint, arrays: Arrays, originals: Vectors | None, mapped: bool
    ) -> Self:
        if originals is None:
            raise damaged("it lacks its vectors")
        return cls(replace(blueprint, graph=arrays), originals)

    @abstractmethod
    def add(self, rows: Floats, numbers: Labels) -> None: ...

    @property
    def most_effort(self) -> int:  # type: ignore[override]
        return widest_beam(len(self))

    def appended(self, rows: Floats) -> Self:
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            part = rows[start : start + _ROWS_PER_WRITE]
            with self.lock.writing():
                self.add(part, np.arange(len(self), len(self) + len(part)))
        return self

    def subset(self, rows: Rows, originals: Vectors | None) -> Self:
        assert originals is not None
        return type(self)(self._blueprint, originals)

    def arrays(self) -> Arrays:
        with self.lock:
            return read_host(self.index).blueprint.graph

    def export(
        self, blueprint: Blueprint, labels: Labels, live: Mask | None, originals: Vectors | None
    ) -> Any:
        assert originals is not None
        blueprint = replace(blueprint, graph=self.arrays())
        return write_host(Contents(originals, blueprint.metric, labels, live, None, blueprint))
