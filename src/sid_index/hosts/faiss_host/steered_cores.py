"""The core of a FAISS index: the part that searches, below its ID map, transforms and refiner."""

from collections.abc import Mapping
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Arrays, Blueprint, Labels
from sid_index.hosts.faiss_host.codecs import empty_parts, transformed
from sid_index.hosts.faiss_host.coding import coding_of
from sid_index.hosts.faiss_host.empty import deserialised, mend, serialised_empty
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import Parts, downcast, is_ivf, take_apart
from sid_index.hosts.faiss_host.quantised import Bits, Coding
from sid_index.hosts.faiss_host.steered_calls import RELEASE, searched
from sid_index.hosts.faiss_host.steered_errors import likely_errors
from sid_index.hosts.faiss_host.stores import codes_at
from sid_index.hosts.faiss_host.trial import SKIP_SEARCH_TABLES, read_in_place
from sid_index.hosts.faiss_host.tuning import write_tuning
from sid_index.hosts.faiss_host.writer import fill_store, put_labels
from sid_index.hosts.steered import Errors, Mask, SteeredHost
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows, Vectors

_UNSAVED = ("qb", "centered")  # settings that change distances, and that a copy may lose


class FaissCore(SteeredHost):
    """`lender` owns the memory that the core only views, which therefore cannot be changed."""

    def __init__(self, core: Any, blueprint: Blueprint, lender: Any = None) -> None:
        super().__init__()
        self._core, self._blueprint, self._lender = core, blueprint, lender
        parts = empty_parts(blueprint, SKIP_SEARCH_TABLES)
        self._later = parts.transforms[blueprint.settings["transforms_applied"] :]
        self._transforms = self._later + parts.base_transforms
        self._owner, self._dim = parts, self._transforms[0].d_in if self._transforms else core.d
        self._bits = Bits(core.d) if parts.is_binary else None
        self._by_product = not self._bits and core.metric_type == faiss.METRIC_INNER_PRODUCT
        _set_unsaved(core, blueprint.settings)
        self._store = downcast(core.storage) if hasattr(core, "storage") else core
        self._coding: Coding | None = None
        self._takes_masks: bool | None = None
        mend(self._store)

    def __len__(self) -> int:
        return int(self._core.ntotal)

    def mapped(self, rows: Floats) -> Floats:
        return transformed(rows, self._transforms) if self._transforms else rows

    def takes_masks(self) -> bool:
        """Which classes take a selector differs between releases, so one is tried."""
        if RELEASE < (1, 14) and hasattr(self._store, "aq"):  # trying would end the process
            return False
        if self._takes_masks is None:
            try:
                with self.lock:
                    self.scan(np.zeros((1, self._dim), np.float32), 1, np.zeros(1, np.bool_))
                self._takes_masks = True
            except RuntimeError:
                self._takes_masks = False
        return self._takes_masks

    def release(self) -> None:
        self._coding = None

    @fork_safe
    def code_errors(self, rows: Rows, rng: np.random.Generator) -> Errors | None:
        if (coding := coding_of(self._store)).is_lossless:
            return None
        with self.lock:
            points, cells = self.take(rows), self._cells_of(rows)
        quantiser = self._store.quantizer if is_ivf(self._store) else None
        return likely_errors(coding, points, cells, quantiser, rng)

    def _cells_of(self, rows: Rows) -> NDArray[np.int32]:
        return np.zeros(len(rows), np.int32)

    def arrays(self) -> Arrays:
        return {"core": serialised(self._core)}

    @fork_safe
    def export(
        self, blueprint: Blueprint, labels: Labels, live: Mask | None, originals: Vectors | None
    ) -> Any:
        if live is not None:
            raise ValueError("FAISS cannot mark rows as deleted. Write only the live rows.")
        wrappers, settings = empty_parts(blueprint), blueprint.settings
        if wrappers.refine_store is not None and originals is not None and len(labels):
            rows = np.arange(len(labels))
            fill_store(wrappers.refine_store, originals, settings["holds_codes"], self._later, rows)
        is_bare = wrappers.id_map is None and wrappers.refine_store is None
        core = self._exported_core(labels if is_bare else None)
        _set_unsaved(core, settings)
        root = _grafted(wrappers, core)
        for layer in wrappers.layers[:-1]:
            layer.ntotal = len(labels)
        parts = take_apart(root)
        write_tuning(parts, settings)
        put_labels(parts, labels, settings)
        return root

    def _exported_core(self, labels: Labels | None) -> Any:
        """A copy. It gets the labels, if they are given and it has a place for them."""
        return self._read(serialised(self._core))

    def _read(self, data: NDArray[np.uint8]) -> Any:
        core = deserialised(data, reading_flags(self._blueprint))
        _set_unsaved(core, self._blueprint.settings)
        return core

    def _input(self, rows: Floats) -> NDArray[Any]:
        """Rows as the core's own methods take them."""
        return self._bits.compute_codes(rows) if self._bits else self.mapped(rows)

    def _decoded(self, cell: int, offsets: Rows) -> Floats:
        coding = self._coding = self._coding or coding_of(self._store)
        return coding.decode(
            codes_at(self._store, cell, offsets), np.full(len(offsets), cell, "i4")
        )

    def _search(self, index: Any, queries: Floats, k: int, params: Any) -> Found:
        rows, distances = searched(index, self._input(queries), k, params)
        costs = distances.astype(np.float32, copy=False)
        return rows, np.negative(costs, costs) if self._by_product else costs


def core_of(parts: Parts) -> Any:
    return parts.store if parts.graph_index is None else parts.graph_index


def core_settings(core: Any) -> dict[str, Any]:
    return {name: getattr(core, name) for name in _UNSAVED if hasattr(core, name)}


def reading_flags(blueprint: Blueprint) -> int:
    """A user who did without the precomputed table did so to save its memory."""
    return 0 if blueprint.settings["precomputes"] else int(faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE)


def serialised_wrappers(blueprint: Blueprint) -> NDArray[np.uint8]:
    """The empty index with a Flat core, so that centroids and codebooks are held only once."""
    parts = empty_parts(blueprint, SKIP_SEARCH_TABLES)
    core = core_of(parts)
    if parts.is_binary:
        return serialised_empty(_grafted(parts, faiss.IndexBinaryFlat(core.d)))
    return serialised_empty(_grafted(parts, faiss.IndexFlat(core.d, core.metric_type)))


def serialised(index: Any) -> NDArray[np.uint8]:
    """As `faiss.serialize_index`, which would hold the bytes two or three times over."""
    data = bytearray()

    def write(chunk: bytes) -> int:
        data.extend(chunk)
        return len(chunk)

    binary = isinstance(index, faiss.IndexBinary)
    (faiss.write_index_binary if binary else faiss.write_index)(
        index, faiss.PyCallbackIOWriter(write)
    )
    return np.frombuffer(data, np.uint8)


def viewed(data: NDArray[np.uint8], blueprint: Blueprint) -> Any:
    """A core whose large arrays stay in `data`."""
    read = faiss.read_index_binary if data[:2].tobytes() == b"IB" else faiss.read_index
    return read_in_place(read, data, reading_flags(blueprint) | faiss.IO_FLAG_READ_ONLY)


def _set_unsaved(core: Any, settings: Mapping[str, Any]) -> None:
    for name in _UNSAVED:
        if name in settings and hasattr(core, name):
            setattr(core, name, settings[name])


def _grafted(parts: Parts, core: Any) -> Any:
    """The root of a deserialised index, which owns its parts, with another core."""
    place = next(at for at, layer in enumerate(parts.layers) if layer is core_of(parts))
    if place == 0:
        return core
    parent = parts.layers[place - 1]
    field = "base_index" if isinstance(parent, faiss.IndexRefine) else "index"
    replaced = getattr(parent, field)
    setattr(parent, field, core)
    core.this.disown()
    replaced.this.acquire()
    return parts.root
