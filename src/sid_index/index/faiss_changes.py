"""FAISS's methods that change an index."""

import warnings
from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from sid_index.core.changes import with_rows, with_status
from sid_index.core.exporting import contents_of
from sid_index.core.labels import Places, renumbered
from sid_index.core.state import REMOVED, State
from sid_index.filters.selectors import selection_of
from sid_index.hosts.contents import Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.faiss_attributes import FaissLike, calling_module
from sid_index.search.vectors import Vectors


class FaissChanges(FaissLike):
    def train(self, x: Any) -> None:
        """Checks the vectors and does nothing more, as the host was trained already."""
        self._codec.to_stored(x)

    def add(self, x: Any) -> None:
        """Add vectors, with ids that count on from `ntotal`."""
        if self._blueprint.requires_ids:
            raise RuntimeError("An index with an ID map needs ids. Use add_with_ids.")
        vectors = self._encoded(x)
        self._append(vectors, lambda state: self._next_labels(state, len(vectors)))

    def add_with_ids(self, x: Any, ids: Any) -> None:
        """As in FAISS, an id that is repeated keeps all of its vectors."""
        if self._blueprint.renumbers:
            raise RuntimeError(
                f"add_with_ids is not implemented for {self._blueprint.description}, whose ids "
                "are row numbers. Use add, or wrap the host in faiss.IndexIDMap2."
            )
        vectors = self._encoded(x)
        labels = as_labels(ids, len(vectors))
        self._append(vectors, lambda _: labels)

    def remove_ids(self, x: Any) -> int:
        """Remove by an array of ids or a selector, and return how many vectors went."""
        # LangChain renumbers its documents after a removal, whatever the index does with its ids.
        for_langchain = calling_module().startswith("langchain")
        removed = 0

        def change(state: State) -> State:
            nonlocal removed
            rows = self._selected_rows(state, x)
            if (removed := len(rows)) == 0:
                return state
            state = with_status(state, rows, REMOVED)
            if self._blueprint.renumbers:
                return renumbered(state)
            return renumbered(state, by_label=True) if for_langchain else state

        self._change(change)
        return removed

    def reset(self) -> None:
        """Remove every vector."""
        self._change(lambda state: with_status(state, state.live_rows, REMOVED))

    def merge_from(self, other: Any, add_id: int | None = None) -> None:
        """Move the vectors of a plain or augmented index here, and leave it empty.

        `add_id` is added to their ids: by default 0 from an ID map, or else `ntotal`.
        """
        self.check_compatible_for_merge(other)
        if self._blueprint.renumbers and add_id:
            raise RuntimeError("add_id cannot be set where ids are row numbers. Leave it out.")
        if isinstance(other, FaissChanges):
            theirs = contents_of(other._core.settled(), other._blueprint, False, with_links=False)
        else:
            theirs = read_host(other)
        outside = codec_for(theirs.blueprint).to_outside(theirs.vectors.take(slice(None)))
        vectors = self._encoded(outside)

        def labels(state: State) -> Labels:
            if self._blueprint.renumbers:
                return self._next_labels(state, len(vectors))
            usual = 0 if theirs.blueprint.requires_ids else state.live_count
            return theirs.labels + (usual if add_id is None else as_labels(add_id, 1))

        self._append(vectors, labels)
        other.reset()

    def check_compatible_for_merge(self, other: Any) -> None:
        if other is self:
            raise RuntimeError("An index cannot be merged into itself.")
        if not isinstance(other, FaissChanges | faiss.Index | faiss.IndexBinary):
            raise TypeError(f"Only a FAISS index can be merged, not a {type(other).__name__}.")
        if (other.d, other.metric_type) != (self.d, self.metric_type):
            raise RuntimeError(
                f"An index of dimension {other.d} and metric_type {other.metric_type} cannot be "
                f"merged into one of dimension {self.d} and metric_type {self.metric_type}."
            )

    def _encoded(self, x: Any) -> Vectors:
        return self._codec.encode(self._codec.to_stored(x))

    def _append(self, vectors: Vectors, labels: Callable[[State], Labels]) -> None:
        if len(vectors):
            self._change(lambda state: with_rows(state, vectors, labels(state)))

    def _next_labels(self, state: State, count: int) -> Labels:
        labels = np.arange(state.live_count, state.live_count + count)
        if not self._blueprint.renumbers and len(self._find(state, labels)[0]):
            warnings.warn(
                "add numbers vectors from ntotal, as FAISS does, and so repeats ids that this "
                "index still holds. Use add_with_ids once ids are chosen or removed.",
                stacklevel=1,
            )
        return labels

    def _selected_rows(self, state: State, x: Any) -> Places:
        if isinstance(x, faiss.IDSelector):
            return state.live_rows[selection_of(x).admits(state.labels[state.live_rows])]
        return np.unique(self._find(state, as_labels(x))[1])
