"""What lets an augmented index pass for a FAISS object: its attributes and its pointer."""

import sys
from typing import Any

import faiss

from sid_index.checks import as_count
from sid_index.index.base import Index

_EFFORTS = ("efSearch", "nprobe", "max_codes", "k_factor")


class _Setting:
    """A setting of the host, which exists only if the host has it, and is kept for `to_host`."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        if owner is None:
            return self
        blueprint = owner._index._blueprint
        if self._name not in blueprint.settings:
            raise AttributeError(f"{blueprint.description} has no {self._name}.")
        return blueprint.settings[self._name]

    def __set__(self, owner: Any, value: Any) -> None:
        kind = type(self.__get__(owner))
        value = as_count(value, self._name, 0, 2**31 - 1) if kind is int else kind(value)
        owner._index._configure(**{self._name: value})
        if self._name in _EFFORTS:
            owner._index._tell_of_effort(self._name)


class _Hnsw:
    __slots__ = ("_index",)

    def __init__(self, index: Index) -> None:
        self._index = index

    efSearch = _Setting()
    efConstruction = _Setting()
    check_relative_distance = _Setting()
    search_bounded_queue = _Setting()


def _part_of_copy(name: str) -> property:
    return property(lambda index: getattr(index._lent_host(), name), doc="Of a plain copy.")


def calling_module() -> str:
    """The module that called a method. A framework's call looks like any other but for this."""
    return str(sys._getframe(2).f_globals.get("__name__"))


class FaissLike(Index):
    is_trained = True
    verbose = False
    _next_id = 0  # beyond every id that was removed

    nprobe = _Setting()
    max_codes = _Setting()
    parallel_mode = _Setting()
    k_factor = _Setting()

    index = _part_of_copy("index")
    base_index = _part_of_copy("base_index")
    id_map = _part_of_copy("id_map")
    quantizer = _part_of_copy("quantizer")
    storage = _part_of_copy("storage")

    @property
    def _index(self) -> Index:
        return self

    @property
    def d(self) -> int:
        return self._blueprint.dim

    @property
    def ntotal(self) -> int:
        # LlamaIndex takes this for the next free id, which after a deletion it would not be.
        if self._blueprint.requires_ids and calling_module().startswith("llama_index"):
            return max(int(self._engine.labels().max(initial=-1)) + 1, self._next_id)
        return self._engine.count()

    @property
    def metric_type(self) -> int:
        return faiss.METRIC_INNER_PRODUCT if self._by_product else faiss.METRIC_L2

    @property
    def nlist(self) -> int:
        if "nlist" not in self._blueprint.settings:
            raise AttributeError(f"{self._blueprint.description} has no nlist.")
        return int(self._blueprint.settings["nlist"])

    @property
    def hnsw(self) -> _Hnsw:
        if "efSearch" not in self._blueprint.settings:
            raise AttributeError(f"{self._blueprint.description} has no hnsw.")
        return _Hnsw(self)

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        """Only for `to_host`: here, `reconstruct` always works."""
        self.set_direct_map_type(int(new_maintain_direct_map))

    def set_direct_map_type(self, kind: int) -> None:
        self._configure(direct_map=as_count(kind, "The type of direct map", 0, 2))

    @property
    def this(self) -> Any:
        """A pointer to a plain copy, so that FAISS's functions, such as write_index, accept us."""
        return self._lent_host().this

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """LlamaIndex insists on `isinstance(index, faiss.IndexIDMap)`."""
        name = self._blueprint.settings.get("class")
        return getattr(faiss, name) if name in ("IndexIDMap", "IndexIDMap2") else type(self)

    def _lent_host(self) -> Any:
        """FAISS uses a pointer without the GIL, so only the thread that got it may replace it."""
        lent = self._lent
        with self._unchanging:
            current = hasattr(lent, "host") and lent.version == self._engine.version
            # Another index's merge_from empties the copy.
            if not (current and lent.of is self._blueprint and lent.host.ntotal == self.ntotal):
                lent.host = self.to_host()
                lent.version, lent.of = self._engine.version, self._blueprint
        return lent.host
