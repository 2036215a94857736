"""A plain copy of an augmented index, lent to FAISS's own functions.

They hand out bare pointers into it, as `extract_index_ivf` does. So when the index has changed,
the copy stays where it is and takes the new rows.
"""

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import faiss

from sid_index.hosts.faiss_host.empty import copy_fields
from sid_index.hosts.faiss_host.parts import downcast, is_ivf
from sid_index.hosts.faiss_host.tuning import TUNING

_INNER = ("index", "base_index", "refine_index", "storage")
_ROWS = (
    *("ntotal", "ntotal2", "codes", "xb", "lo_codes", "cached_l2norms"),
    *("id_map", "rev_map", "direct_map", "hnsw", "nsg", "is_built"),
)
_LISTS = ("invlists", "lo_codes_invlists")


class Loan:
    def __init__(self, host: Any) -> None:
        self.host, self._layers = host, list(_layers_in(host))
        self._parts: list[weakref.ref[Any]] = []
        owners = [getattr(each, "hnsw", getattr(each, "nsg", each)) for each in self._layers]
        self._settings = [(each, name) for each in owners for name in TUNING if hasattr(each, name)]
        self._values = self._current_values()

    def part(self, name: str) -> Any:
        """An attribute of the copy, which keeps the copy alive and as it is."""
        part = getattr(self.host, name)
        part.referenced_objects = [self.host]
        self._parts = [each for each in self._parts if each() is not None] + [weakref.ref(part)]
        return part

    def renewed(self, fresh: Any) -> "Loan":
        """A loan of the rows of `fresh`: in this copy, unless one of its parts is still held."""
        layers = list(_layers_in(fresh))
        if any(part() for part in self._parts) or _kinds(layers) != _kinds(self._layers):
            return Loan(fresh)
        for source, target in zip(layers, self._layers, strict=True):
            copy_fields(source, target, _ROWS)
            for lists, own_lists in zip(_lists_of(source), _lists_of(target), strict=True):
                copy_fields(lists, own_lists, ("ids", "codes"))
        return self

    def tune(self, settings: Mapping[str, Any]) -> None:
        for owner, name in self._settings:
            if name in settings:
                setattr(owner, name, settings[name])
        self._values = self._current_values()

    def was_tuned(self) -> bool:
        return self._values != self._current_values()

    def changed_settings(self) -> dict[str, Any]:
        """Those that the borrower has set since the last call."""
        before, self._values = self._values, self._current_values()
        changes = zip(self._settings, before, self._values, strict=True)
        return {name: new for (_, name), old, new in changes if new != old}

    def _current_values(self) -> list[Any]:
        return [getattr(owner, name) for owner, name in self._settings]


def _layers_in(index: Any) -> Iterator[Any]:
    yield (index := downcast(index))
    inner = [getattr(index, name) for name in _INNER if hasattr(index, name)]
    if hasattr(index, "add_shard"):
        inner += map(index.at, range(index.count()))
    for each in inner:
        yield from _layers_in(each)


def _lists_of(index: Any) -> list[Any]:
    lists = (getattr(index, name, None) for name in _LISTS) if is_ivf(index) else ()
    return [faiss.downcast_InvertedLists(each) for each in lists if each is not None]


def _kinds(layers: list[Any]) -> list[type]:
    return [type(each) for layer in layers for each in (layer, *_lists_of(layer))]
