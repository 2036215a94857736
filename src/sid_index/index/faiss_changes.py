"""FAISS's methods that change an index."""

import warnings
from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

from sid_index.filters.selectors import selection_of
from sid_index.hosts.contents import Labels
from sid_index.hosts.ids import as_labels
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.faiss_attributes import FaissLike


class FaissChanges(FaissLike):
    def train(self, x: Any, *, numeric_type: int = 0) -> None:
        """Checks the vectors and does nothing more, as the host was trained already."""
        self._codec.to_stored(x)

    def add(
        self, x: Any, numeric_type: int = 0, *, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Add vectors, with ids that count on from `ntotal`."""
        if self._blueprint.requires_ids:
            raise RuntimeError("An index with an ID map needs ids. Use add_with_ids.")
        vectors = self._encoded(x)
        with self._unchanging:
            self._add(vectors, self._next_labels(len(vectors)), attributes)

    def add_with_ids(
        self,
        x: Any,
        ids: Any,
        numeric_type: int = 0,
        *,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """As in FAISS, an id that is repeated keeps all of its vectors."""
        if self._blueprint.renumbers:
            raise RuntimeError(
                f"add_with_ids is not implemented for {self._blueprint.description}, whose ids "
                "are row numbers. Use add. To choose ids, pass ids= to sid_index.build, or wrap an "
                "empty host in faiss.IndexIDMap2."
            )
        vectors = self._encoded(x)
        self._add(vectors, as_labels(ids, len(vectors)), attributes)

    def remove_ids(self, x: Any) -> int:
        """Remove by an array of ids or a selector, and return how many vectors went."""
        with self._unchanging:
            if isinstance(x, faiss.IDSelector):
                labels = self._engine.labels()
                labels = labels[selection_of(x).admits(labels)]
            else:
                labels = as_labels(x)
            return self._remove(labels, self._blueprint.renumbers)

    def reset(self) -> None:
        """Remove every vector."""
        with self._unchanging:
            self._remove(self._engine.labels())

    def merge_from(self, other: Any, add_id: int | None = None) -> None:
        """Move the vectors of a plain or augmented index here, and leave it empty.

        `add_id` is added to their ids: by default 0 from an ID map, or else `ntotal`.
        """
        self.check_compatible_for_merge(other)
        if self._blueprint.renumbers and add_id:
            raise RuntimeError("add_id cannot be set where ids are row numbers. Leave it out.")
        if isinstance(other, FaissChanges):
            theirs = other._engine.contents(other._blueprint, False, with_links=False)
        else:
            theirs = read_host(other)
        outside = codec_for(theirs.blueprint).to_outside(theirs.vectors.take(slice(None)))
        vectors = self._encoded(outside)
        with self._unchanging:
            if self._blueprint.renumbers:
                labels = self._next_labels(len(vectors))
            else:
                usual = 0 if theirs.blueprint.requires_ids else self._engine.count()
                labels = theirs.labels + (usual if add_id is None else as_labels(add_id, 1))
            self._add(vectors, labels, None)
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

    def _next_labels(self, count: int) -> Labels:
        labels = self._engine.count() + np.arange(count)
        if not self._blueprint.renumbers and len(self._engine.find(labels).places):
            warnings.warn(
                "add numbers vectors from ntotal, as FAISS does, and so repeats ids that this "
                "index still holds. Use add_with_ids once ids are chosen or removed.",
                stacklevel=1,
            )
        return labels
