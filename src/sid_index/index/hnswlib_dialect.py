"""An augmented index with hnswlib's methods and conventions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count
from sid_index.filters.filtering import Selection
from sid_index.filters.selectors import selection_of_function
from sid_index.hosts.contents import Labels
from sid_index.hosts.hnswlib_host import files
from sid_index.hosts.ids import as_labels
from sid_index.index.base import Index, Where
from sid_index.kernels.threads import thread_count, using_threads
from sid_index.search.vectors import Floats
from sid_index.storage.atomic import AnyPath, replacing

_UINT64, _ONE = np.dtype(np.uint64), np.array(1, np.float32)
_MOST = 2**32 - 1  # hnswlib numbers rows in 32 bits


def _setting(name: str) -> property:
    def get(index: Index) -> Any:
        if name not in index._blueprint.settings:
            raise AttributeError(f"{index._blueprint.description} has no {name}.")
        return index._blueprint.settings[name]

    return property(get)


class HnswlibIndex(Index):
    M = _setting("M")
    ef_construction = _setting("ef_construction")
    max_elements = _setting("max_elements")

    def knn_query(
        self,
        data: Any,
        k: int = 1,
        num_threads: int = -1,
        filter: Callable[[int], Any] | None = None,
        *,
        recall: float | None = None,
        where: Where | None = None,
    ) -> tuple[NDArray[np.uint64], Floats]:
        """Labels and distances (n, k): squared L2, or one minus the inner product."""
        only = None if filter is None else selection_of_function(filter)
        threads = None if num_threads == -1 else _as_threads(num_threads)
        labels, costs = self._search(data, k, recall, only, where, threads)
        if len(costs) and costs.item(-1) == inf:  # all queries run short together
            raise RuntimeError(
                "Cannot return the results in a contiguous 2D array: "
                f"only {np.isfinite(costs[0]).sum():,} items can be found, but k is {k:,}."
            )
        if self._by_product:
            np.add(costs, _ONE, costs)
            # Rounding can put a row below 0 from itself. A lone query's first cost is its least.
            if (len(costs) != 1 or costs.item(0) < 0) and self.metric == "cosine":
                np.maximum(costs, 0, out=costs)
        return labels.view(_UINT64), costs

    def add_items(
        self,
        data: Any,
        ids: Any = None,
        num_threads: int = -1,
        replace_deleted: bool = False,
        *,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Add vectors, or update those whose ids exist. Ids count on from `element_count`."""
        if replace_deleted and not self._blueprint.settings.get("allow_replace_deleted"):
            raise RuntimeError(
                "Replacement of deleted elements is disabled. Make the host with "
                "allow_replace_deleted=True."
            )
        vectors = self._encoded(data)
        labels = None if ids is None else as_labels(ids, len(vectors))
        with self._unchanging, using_threads(_as_threads(num_threads) or self._blueprint.threads):
            labels = self._next_labels(len(vectors)) if labels is None else labels
            self._replace(vectors, labels, attributes, replace_deleted)

    def mark_deleted(self, label: int) -> None:
        self._mark(label, True, "is already deleted")

    def unmark_deleted(self, label: int) -> None:
        self._mark(label, False, "is not deleted")

    def delete_vector(self, label: int) -> None:
        """Remove a vector for good, as a BFIndex does. An unknown label is ignored."""
        self._remove(as_labels(label, 1))

    def get_items(self, ids: Any = None, return_type: str = "numpy") -> Any:
        if return_type not in ("numpy", "list"):
            raise ValueError(f'return_type must be "numpy" or "list", but is {return_type!r}.')
        if ids is not None and np.ndim(ids) == 0:
            raise ValueError(f"get_items takes a list of ids, such as [{ids}].")
        is_column = np.shape(ids)[1:] == (1,)  # as knn_query gives for k = 1
        labels = as_labels([] if ids is None else np.ravel(ids) if is_column else ids)
        vectors, missing = self._latest_vectors(labels)
        if len(missing):
            raise _not_found(missing)
        vectors = vectors if len(labels) else np.empty(0, np.float32)
        return vectors if return_type == "numpy" else vectors.tolist()

    def get_ids_list(self) -> list[int]:
        """As in hnswlib, with those that are marked as deleted. `ids` has only the live ones."""
        return self._engine.labels(with_hidden=True).view(_UINT64).tolist()

    @property
    def ids(self) -> NDArray[Any]:
        return super().ids.view(_UINT64)

    @property
    def space(self) -> str:
        return self.metric

    @property
    def dim(self) -> int:
        return self._blueprint.dim

    @property
    def element_count(self) -> int:
        return self._engine.count(with_hidden=True)

    def get_current_count(self) -> int:
        return self.element_count

    def get_max_elements(self) -> int:
        return int(self.max_elements)

    def resize_index(self, new_size: int) -> None:
        """Set the most items that may be held. Memory is taken only as they come."""
        with self._unchanging:
            if as_count(new_size, "new_size", 0, _MOST) < self.element_count:
                raise RuntimeError(
                    f"Cannot resize to {new_size:,}: the index holds {self.element_count:,} items."
                )
            self._configure(max_elements=int(new_size))

    def set_ef(self, ef: int) -> None:
        """Only for `to_host`: the recall target rules."""
        self._configure(ef=as_count(ef, "ef", 0, _MOST))
        self._tell_of_effort("ef")

    ef = _setting("ef").setter(set_ef)

    def set_num_threads(self, num_threads: int) -> None:
        with self._unchanging:
            self._blueprint = replace(self._blueprint, threads=_as_threads(num_threads))

    num_threads = property(lambda self: self._blueprint.threads or thread_count(), set_num_threads)

    def save_index(self, path_to_index: AnyPath) -> None:
        """Write a plain hnswlib file, atomically. `save` keeps the augmentation too."""
        host = self._host(keep_hidden=True)
        with replacing(path_to_index) as draft:
            host.save_index(str(draft))
            files.check_written(draft, host)

    def index_file_size(self) -> int:
        """The bytes that `save_index` would write."""
        return int(self._host(keep_hidden=True).index_file_size())

    def _next_labels(self, count: int) -> Labels:
        labels = self.element_count + np.arange(count)
        if len(taken := self._engine.find(labels).places):
            raise RuntimeError(
                f"Ids count on from element_count, which would overwrite the item "
                f"{labels[taken[0]]}. Pass ids."
            )
        return labels

    def _displaced(self, labels: Labels, replace_deleted: bool) -> Labels:
        """The labels that make way for these, if there is then room for them."""
        leaving = labels[self._engine.find(labels).places]
        if replace_deleted and len(leaving) < len(labels):
            spare = self._engine.some_hidden(len(labels))
            spare = np.setdiff1d(spare, leaving) if len(leaving) else spare
            leaving = np.concatenate([leaving, spare[: len(labels) - len(leaving)]])
        if (count := self.element_count + len(labels) - len(leaving)) > self.max_elements:
            raise RuntimeError(
                f"The number of elements exceeds the specified limit: {count:,} is more than "
                f"{self.max_elements:,}. Nothing was added. Call resize_index first."
            )
        return leaving

    def _mark(self, label: int, hidden: bool, otherwise: str) -> None:
        labels = as_labels(label, 1)
        if not self._engine.set_hidden(labels, hidden):
            if len(self._engine.find(labels).places):
                raise RuntimeError(f"The element {label} {otherwise}.")
            raise _not_found(labels)

    def _filter(self, params: Any, filter: Any) -> Selection | None:
        if params is not None:
            raise TypeError("params= is for FAISS hosts. For an hnswlib host, pass filter=.")
        return None if filter is None else selection_of_function(filter)


def _as_threads(count: Any) -> int | None:
    """As in hnswlib, a number below 1 asks for the default."""
    return max(as_count(count, "num_threads", -_MOST, _MOST), 0) or None


def _not_found(labels: Labels) -> RuntimeError:
    return RuntimeError(f"Label not found: {labels.view(_UINT64)[0]}.")
