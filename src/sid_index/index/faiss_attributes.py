"""What lets an augmented index pass for a FAISS object: its attributes and its pointer."""

import threading
from functools import cached_property
from typing import Any
from weakref import WeakSet

import faiss
import numpy as np

from sid_index.checks import as_count
from sid_index.engines.protocol import Engine
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.faiss_host.codecs import code_size_for
from sid_index.hosts.faiss_host.loans import Loan
from sid_index.index.base import Index

_EFFORTS = ("efSearch", "nprobe", "max_codes", "k_factor", "search_L")
_WATCHED_SEARCHES = 1000  # after a loan, these look for settings made on the copy


class _Setting:
    """A setting of the host, which exists only if the host has it, and is kept for `to_host`."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        if owner is None:
            return self
        owner._index._adopt_lent_settings()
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


class _Graph:
    """Stands for the `hnsw` or the `nsg` of a host."""

    __slots__ = ("_index",)

    def __init__(self, index: Index) -> None:
        self._index = index

    efSearch = _Setting()
    efConstruction = _Setting()
    check_relative_distance = _Setting()
    search_bounded_queue = _Setting()
    search_L = _Setting()


def _part_of_copy(name: str) -> property:
    return property(lambda index: index._loan().part(name), doc="Of a plain copy.")


class FaissLike(Index):
    is_trained = True
    verbose = False

    nprobe = _Setting()
    max_codes = _Setting()
    parallel_mode = _Setting()
    k_factor = _Setting()
    qb = _Setting()
    rerank_factor = _Setting()

    index = _part_of_copy("index")
    base_index = _part_of_copy("base_index")
    refine_index = _part_of_copy("refine_index")
    invlists = _part_of_copy("invlists")
    id_map = _part_of_copy("id_map")
    quantizer = _part_of_copy("quantizer")
    storage = _part_of_copy("storage")

    def __init__(self, engine: Engine, blueprint: Blueprint) -> None:
        super().__init__(engine, blueprint)
        self._lent = threading.local()  # each thread's plain copy
        self._loans: WeakSet[Loan] = WeakSet()
        self._searches_to_watch = 0
        self._quick_type: type | None = np.ndarray  # of queries that need no second look

    @property
    def _index(self) -> Index:
        return self

    @property
    def d(self) -> int:
        return self._blueprint.dim

    @property
    def ntotal(self) -> int:
        return self._engine.count()

    @property
    def metric_type(self) -> int:
        return faiss.METRIC_INNER_PRODUCT if self._by_product else faiss.METRIC_L2

    @property
    def metric_arg(self) -> float:
        return float(self._blueprint.settings.get("metric_arg", 0))

    @cached_property
    def code_size(self) -> int:
        """The bytes of a vector in the host."""
        return code_size_for(self._blueprint)

    @property
    def nlist(self) -> int:
        if "nlist" not in self._blueprint.settings:
            raise AttributeError(f"{self._blueprint.description} has no nlist.")
        return int(self._blueprint.settings["nlist"])

    @property
    def hnsw(self) -> _Graph:
        return self._graph("hnsw", "efSearch")

    @property
    def nsg(self) -> _Graph:
        return self._graph("nsg", "search_L")

    def make_direct_map(self, new_maintain_direct_map: bool = True) -> None:
        """Only for `to_host`: here, `reconstruct` always works."""
        self.set_direct_map_type(int(new_maintain_direct_map))

    def set_direct_map_type(self, kind: int) -> None:
        self._configure(direct_map=as_count(kind, "The type of direct map", 0, 2))

    @property
    def this(self) -> Any:
        """A pointer to a plain copy, so that FAISS's functions, such as write_index, accept us."""
        return self._loan().host.this

    def _graph(self, name: str, setting: str) -> _Graph:
        if setting not in self._blueprint.settings:
            raise AttributeError(f"{self._blueprint.description} has no {name}.")
        return _Graph(self)

    def _loan(self) -> Loan:
        """FAISS uses a pointer without the GIL, so only the thread that got it may renew it."""
        if not self._blueprint.adapter.startswith("faiss"):
            raise AttributeError(f"{self._blueprint.description} is no FAISS index.")
        lent = self._lent
        with self._unchanging:
            settings = self._current_blueprint().settings
            state = self._engine.version, settings.get("direct_map")
            if not hasattr(lent, "loan"):
                lent.loan = Loan(self.to_host())
            elif lent.state != state or lent.loan.host.ntotal != self._engine.count():
                lent.loan = lent.loan.renewed(self.to_host())  # merge_from may have emptied it
            lent.state = state
            lent.loan.tune(settings)
            self._loans.add(lent.loan)
            self._searches_to_watch, self._quick_type = _WATCHED_SEARCHES, None
        return lent.loan

    def _current_blueprint(self) -> Blueprint:
        self._adopt_lent_settings()
        return super()._current_blueprint()

    def _watch_loans(self) -> None:
        """Called by searches, which take no lock unless there is news."""
        if self._quick_type is None:
            self._searches_to_watch -= 1
            if self._searches_to_watch <= 0:
                self._quick_type = np.ndarray
            if (loan := getattr(self._lent, "loan", None)) is not None and loan.was_tuned():
                self._adopt_lent_settings()

    def _adopt_lent_settings(self) -> None:
        """ParameterSpace and extract_index_ivf set the copy's, where users mean ours."""
        if not self._loans:
            return
        with self._unchanging:
            for changed in [loan.changed_settings() for loan in self._loans]:
                if changed:
                    self._configure(**changed)
                for name in changed.keys() & _EFFORTS:
                    self._tell_of_effort(name, depth=5)
