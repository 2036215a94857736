"""An augmented index with USearch's methods and conventions."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from usearch.index import BatchMatches, Matches, MetricKind, ScalarKind

from sid_index.checks import as_count
from sid_index.hosts.ids import as_labels
from sid_index.index.base import Index, Where
from sid_index.kernels.threads import using_threads
from sid_index_usearch.layout import REMOVED


def _setting(name: str) -> property:
    return property(lambda index: index._blueprint.settings[name])


class UsearchIndex(Index):
    """Arguments that only say how USearch works, such as `copy` and `log`, are accepted."""

    multi = _setting("multi")
    connectivity = _setting("connectivity")
    expansion_add = _setting("expansion_add")

    def search(
        self,
        vectors: Any,
        count: int = 10,
        radius: float = math.inf,
        *,
        threads: int = 0,
        exact: bool = False,
        log: Any = False,
        progress: Any = None,
        recall: float | None = None,
        where: Where | None = None,
    ) -> Matches | BatchMatches:
        """Distances are squared L2, one minus the product or the cosine, or Hamming distances."""
        keys, costs = self._search(vectors, count, 1 if exact else recall, None, where, threads)
        if self._by_product:
            costs += 1
            if self.metric == "cosine":
                np.maximum(costs, 0, out=costs)
        found = (costs < math.inf) & (costs <= radius)
        if len(keys) == 1:
            return Matches(keys[found].view(np.uint64), costs[found])
        keys[~found], costs[~found] = 0, np.nan
        return BatchMatches(keys.view(np.uint64), costs, found.sum(axis=1))

    def add(
        self,
        keys: Any,
        vectors: Any,
        *,
        copy: bool = True,
        threads: int = 0,
        log: Any = False,
        progress: Any = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> NDArray[np.uint64]:
        """Without keys, they count on from `len(index)`. Nothing is added if a key is taken."""
        rows = self._encoded(vectors)
        with self._unchanging, using_threads(threads):
            labels = (
                len(self) + np.arange(len(rows)) if keys is None else as_labels(keys, len(rows))
            )
            if (labels == REMOVED).any():
                raise ValueError("USearch keeps the key 2**64 - 1 for free slots. Choose another.")
            if not self.multi and (
                len(self._engine.find(labels).places) or len(np.unique(labels)) < len(labels)
            ):
                raise RuntimeError(
                    "Duplicate keys are not allowed unless the host has multi=True. "
                    "To replace vectors, use upsert."
                )
            self._add(rows, labels, attributes)
        return labels.view(np.uint64)

    def remove(self, keys: Any, *, compact: bool = False, threads: int = 0) -> int:
        """How many vectors went; for a single key, whether any did."""
        removed = self._remove(as_labels(keys))
        return removed if np.ndim(keys) else bool(removed)

    def clear(self) -> None:
        with self._unchanging:
            self._remove(self._engine.labels())

    def count(self, keys: Any) -> Any:
        labels = as_labels(keys)
        counts = np.bincount(self._engine.find(labels).places, minlength=len(labels))
        return counts if np.ndim(keys) else int(counts[0])

    def contains(self, keys: Any) -> Any:
        return self.count(keys) > 0

    def get(self, keys: Any, dtype: Any = None) -> Any:
        """For each key its vector, or all of its vectors if `multi`; None if it is unknown."""
        labels = as_labels(keys)
        places, points = self._engine.fetch(labels)
        rows = self._codec.to_outside(points[np.argsort(places, kind="stable")])
        rows = rows if dtype is None else rows.astype(dtype)
        groups = np.split(rows, np.bincount(places, minlength=len(labels)).cumsum())[:-1]
        found = tuple((each if self.multi else each[0]) if len(each) else None for each in groups)
        return found if np.ndim(keys) else found[0]

    __contains__, __getitem__, __delitem__, reset = contains, get, remove, clear

    def __len__(self) -> int:
        return self._engine.count()

    size = property(__len__)

    @property
    def ids(self) -> NDArray[Any]:
        return super().ids.view(np.uint64)

    keys = ids

    @property
    def vectors(self) -> NDArray[Any]:
        """Aligned with `keys`."""
        return self._codec.to_outside(self.live_vectors().take(slice(None))).copy()

    @property
    def ndim(self) -> int:
        return self._blueprint.dim

    @property
    def dtype(self) -> ScalarKind:
        return getattr(ScalarKind, self._blueprint.settings["dtype"])

    @property
    def metric_kind(self) -> MetricKind:
        return getattr(MetricKind, self._blueprint.settings["metric_kind"])

    @property
    def expansion_search(self) -> int:
        return int(self._blueprint.settings["expansion_search"])

    @expansion_search.setter
    def expansion_search(self, value: int) -> None:
        self._configure(expansion_search=as_count(value, "expansion_search", 0, 2**31 - 1))
        self._tell_of_effort("expansion_search")

    def _filter(self, params: Any, filter: Any) -> None:
        if params is not None or filter is not None:
            raise TypeError("USearch has no filter of its own. Set attributes, and pass where=.")
