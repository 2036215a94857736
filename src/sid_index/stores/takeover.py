"""A collection from the index of a FAISS store. Nothing is embedded, decoded or trained again."""

from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np

from sid_index.api.augment import augment
from sid_index.hosts.reading import read_host
from sid_index.index.base import Index
from sid_index.stores.collection import Collection, Entry


class FaissRows:
    """The rows of a plain or augmented FAISS index, which is left as it is."""

    def __init__(self, index: Any) -> None:
        self._host = index.to_host() if isinstance(index, Index) else index
        self._is_mapped = isinstance(self._host, faiss.IndexIDMap)
        contents = read_host(self._host)
        labels, self.metric = contents.labels, contents.metric
        # An ID map's rows are in order. Other ids are row numbers, unless a removal left gaps.
        self.ids: list[int] = (labels if self._is_mapped else np.sort(labels)).tolist()

    @property
    def are_whole(self) -> bool:
        """False once an IVF index without an ID map has lost rows."""
        return self._is_mapped or self.ids == list(range(len(self.ids)))

    def collection(
        self, entries: Mapping[int, Entry], normalize: bool = False, **options: Any
    ) -> Collection:
        """`entries` go by place in `ids`, and other rows are dropped. `options` go to `augment`."""
        index = augment(self._numbered(), **options)
        if unused := [row for row in range(len(self.ids)) if row not in entries]:
            index.remove_ids(np.array(unused))
        collection = Collection(index.metric, normalize)
        collection.adopt(index, dict(sorted(entries.items())))
        return collection

    def _numbered(self) -> Any:
        """The same rows under ids that last, equal to their places."""
        inner = self._host.index if self._is_mapped else self._host
        # FAISS wraps only an empty index, so the full one is put in afterwards.
        numbered = faiss.IndexIDMap2(faiss.IndexFlat(inner.d, inner.metric_type))
        numbered.own_fields = False
        numbered.index, numbered.ntotal = inner, inner.ntotal
        faiss.copy_array_to_vector(np.arange(inner.ntotal, dtype=np.int64), numbered.id_map)
        numbered.construct_rev_map()
        return numbered
