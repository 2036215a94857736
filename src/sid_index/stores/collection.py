"""Documents with text ids and any metadata, beside an index of their vectors."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.api.augment import build
from sid_index.checks import as_count, as_floats, as_metric
from sid_index.filters.selectors import selection_of_function
from sid_index.stores.filters import Filter, Where
from sid_index.stores.metadata import column_name, columns_of

_LABEL = "label"  # the column that holds each row's own label
_FIRST_PAGE = 256


class Entry(NamedTuple):
    id: str
    content: str
    metadata: dict[str, Any]


class Hit(NamedTuple):
    entry: Entry
    score: float  # a squared distance for "l2", and otherwise a similarity
    vector: NDArray[np.float32] | None = None


class Collection:
    """Writes take turns, and searches run beside them.

    Each version of a document gets a new label. So a search never returns a version other than the
    one that passed its filter.
    """

    def __init__(self, metric: str = "cosine", normalize: bool = False, **options: Any) -> None:
        """`options` are those of `build`, which the first add calls."""
        inspect.signature(build).bind(None, ids=None, **options)
        self.metric, self.normalize, self.options = as_metric(metric), normalize, options
        self.index: Any = None
        self.entries: dict[int, Entry] = {}  # by label
        self.fields: dict[str, frozenset[str]] = {}  # the kinds of column of each filtered field
        self.notes: dict[str, Any] = {}  # what a store wants saved besides
        self.lock = threading.RLock()
        self._labels: dict[str, int] = {}
        self._keys: set[str] = set()  # that any metadata has had at its top
        self._next_label = 0

    def __len__(self) -> int:
        return len(self._labels)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    def adopt(self, index: Any, entries: Mapping[int, Entry]) -> None:
        """Fill an empty collection with an index that holds just these labels."""
        self._enter(entries)
        self._labels = {entry.id: label for label, entry in entries.items()}
        if index is not None and entries:
            index.set_attributes(list(entries), **{_LABEL: np.array(list(entries))})
        self.index = index

    def upsert(self, entries: Sequence[Entry], embeddings: Any) -> None:
        """Add, or replace whole by id. Of an id that is given twice, the last counts."""
        if len(entries) != len(embeddings):
            raise ValueError(f"There are {len(embeddings)} vectors for {len(entries)} documents.")
        if not entries:
            return
        last = list({entry.id: place for place, entry in enumerate(entries)}.values())
        entries, vectors = [entries[place] for place in last], self._vectors(embeddings)[last]
        with self.lock:
            labels = self._next_label + np.arange(len(entries))
            added = dict(zip(labels.tolist(), entries, strict=True))
            if self.index is None:
                self.adopt(build(vectors, metric=self.metric, ids=labels, **self.options), added)
                return
            columns, fields = self._columns(self.fields, entries)
            self._enter(added)
            try:
                self.index.upsert(labels, vectors, attributes=columns | {_LABEL: labels})
            except BaseException:
                self._remove(list(added))
                raise
            self.fields |= fields
            replaced = self._labels_of(entry.id for entry in entries)
            self._labels |= {entry.id: label for label, entry in added.items()}
            self._remove(replaced)

    def delete(self, ids: Iterable[str]) -> None:
        """Unknown ids are ignored."""
        with self.lock:
            labels = {id: self._labels[id] for id in ids if id in self._labels}
            self._remove(list(labels.values()))
            for id in labels:
                del self._labels[id]

    def delete_where(self, filter: Filter | None) -> None:
        with self.lock:
            self.delete([entry.id for entry in self.select(filter)])

    def get(self, ids: Iterable[str]) -> list[Entry]:
        with self.lock:
            return [self.entries[label] for label in self._labels_of(ids)]

    def select(self, filter: Filter | None) -> list[Entry]:
        """All that pass, oldest first."""
        with self.lock:
            if filter is None or not self.entries:
                return list(self.entries.values())
            where, query, k = filter(self), np.ones((1, self.index.d), np.float32), _FIRST_PAGE
            while (labels := self.index.search(query, k, recall=1, where=where)[1][0])[-1] >= 0:
                k = min(8 * k, len(self.entries) + 1)
            return [self.entries[label] for label in sorted(labels[labels >= 0].tolist())]

    def search(
        self,
        embedding: Any,
        k: int,
        filter: Filter | None = None,
        admits: Callable[[Entry], Any] | None = None,
        recall: float | None = None,
        with_vectors: bool = False,
    ) -> list[Hit]:
        """The k nearest among those that pass `filter` and `admits`, best first."""
        k = min(as_count(k, "k", 0, 2**63), len(self))
        if k == 0 or self.index is None:
            return []
        query = self._vectors([embedding])
        if (
            not with_vectors
            and (hits := self._search(query, k, filter, admits, recall)) is not None
        ):
            return hits
        with self.lock:
            hits = self._search(query, k, filter, admits, recall) or []
            vectors = self.index.reconstruct_batch(self._labels_of(hit.entry.id for hit in hits))
        return [hit._replace(vector=vector) for hit, vector in zip(hits, vectors, strict=True)]

    def kinds_of(self, field: str) -> frozenset[str]:
        if field in self.fields:
            return self.fields[field]
        parts = field.split(".")
        if self._keys.isdisjoint(".".join(parts[: end + 1]) for end in range(len(parts))):
            return frozenset()
        with self.lock:
            if field not in self.fields:
                columns, fields = self._columns([field], list(self.entries.values()))
                self.index.set_attributes(list(self.entries), **columns)
                self.fields |= fields
            return self.fields[field]

    def having_ids(self, ids: Iterable[str]) -> Where:
        return {_LABEL: {"$in": self._labels_of(ids)}}

    def passing(self, test: Callable[[Mapping[str, Any]], bool]) -> Where:
        entries = self.entries.copy()
        return {_LABEL: {"$in": [label for label in entries if test(entries[label].metadata)]}}

    def _search(
        self,
        query: NDArray[np.float32],
        k: int,
        filter: Filter | None,
        admits: Callable[[Entry], Any] | None,
        recall: float | None,
    ) -> list[Hit] | None:
        """None if a write came in between, and may have changed what the filter should find."""
        next_label, entries = self._next_label, self.entries
        is_settled = len(entries) == len(self._labels)
        only = admits and selection_of_function(
            lambda label: (entry := entries.get(label)) is not None and bool(admits(entry))
        )
        labels, costs = self.index._search(query, k, recall, only, filter and filter(self))
        sign = 1 if self.metric == "l2" else -1
        found = zip(labels[0].tolist(), costs[0].tolist(), strict=True)
        pairs = [(entries.get(label), sign * cost) for label, cost in found if label >= 0]
        hits = [Hit(entry, score) for entry, score in pairs if entry is not None]
        is_whole = is_settled and next_label == self._next_label and len(hits) == len(pairs)
        return hits if is_whole else None

    def _vectors(self, embeddings: Any) -> NDArray[np.float32]:
        vectors = as_floats(embeddings, "the embeddings", self.index.d if self.index else None)
        if self.normalize:
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
            return vectors / np.maximum(lengths, np.finfo(np.float32).tiny)
        return vectors

    def _columns(
        self, fields: Iterable[str], entries: Sequence[Entry]
    ) -> tuple[dict[str, Any], dict[str, frozenset[str]]]:
        """These entries' columns, and the kinds that each field has once they are in the index."""
        columns: dict[str, Any] = {}
        kinds, metadatas = {}, [entry.metadata for entry in entries]
        for field in fields:
            found = columns_of(field, metadatas)
            columns |= {column_name(field, kind): keys for kind, keys in found.items()}
            kinds[field] = self.fields.get(field, frozenset()).union(found)
        return columns, kinds

    def _enter(self, entries: Mapping[int, Entry]) -> None:
        self.entries |= entries
        self._keys.update(str(key) for entry in entries.values() for key in entry.metadata)
        self._next_label = max(self._next_label, max(entries, default=-1) + 1)

    def _labels_of(self, ids: Iterable[str]) -> list[int]:
        return [label for label in map(self._labels.get, ids) if label is not None]

    def _remove(self, labels: list[int]) -> None:
        if labels:
            self.index.remove_ids(np.array(labels))
        for label in labels:
            del self.entries[label]
