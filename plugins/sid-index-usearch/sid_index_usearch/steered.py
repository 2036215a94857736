"""Steering USearch by expansion_search, for sid-index's host engine."""

import threading
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels
from sid_index.hosts.steered_copy import CopiedHost
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats
from sid_index_usearch.scalars import bytes_of, codec


class SteeredUsearch(CopiedHost):
    @cached_property
    def _alone(self) -> threading.Lock:
        return threading.Lock()

    def __len__(self) -> int:
        return len(self.index)

    @property
    def nbytes(self) -> int:
        return int(self.index.memory_usage)

    def search(self, queries: Floats, k: int, effort: int) -> Found:
        """It searches at least k deep, so asking for more spares a setting that threads share."""
        with self._alone:  # a search takes the scratch memory of USearch's first thread
            self.index.expansion_search = 1
            found = self.index.search(self._given(queries), max(k, effort), threads=1)
        keys, distances = np.atleast_2d(found.keys.view(np.int64), found.distances)
        rows, costs = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf, np.float32)
        offset, width = np.float32(self._blueprint.metric != "l2"), min(k, keys.shape[1])
        rows[:, :width] = np.where(np.isnan(distances), -1, keys)[:, :k]
        costs[:, :width] = distances[:, :k] - offset  # it gives 1 - q·x
        return rows, costs

    def as_queries(self, points: Floats) -> Floats:
        if self._blueprint.is_binary:
            return (points > 0.5).astype(np.float32)
        return codec(self._blueprint).mapped(points)

    def add(self, rows: Floats, numbers: Labels) -> None:
        self.index.add(numbers, self._given(rows), threads=1)

    def _given(self, rows: Floats) -> NDArray[Any]:
        """As the index holds them, or USearch would scale them again."""
        scalar = self._blueprint.settings["dtype"]
        if scalar not in ("I8", "B1"):
            return rows
        held = bytes_of(rows, scalar, self._blueprint.metric)
        return held.view(np.int8) if scalar == "I8" else held
