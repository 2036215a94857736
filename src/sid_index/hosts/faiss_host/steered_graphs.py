"""Steering FAISS's indexes without lists: HNSW by efSearch, NSG by search_L, and plain codes."""

from typing import Any

import faiss
import numpy as np

from sid_index.hosts.contents import Blueprint
from sid_index.hosts.faiss_host.buffers import at_pointer
from sid_index.hosts.faiss_host.empty import serialised_empty
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.steered_calls import selector_of
from sid_index.hosts.faiss_host.steered_cores import FaissCore, serialised
from sid_index.hosts.faiss_host.stores import codes_at, put_codes
from sid_index.hosts.steered import Mask, widest_beam
from sid_index.search.scan import Found, Scanner
from sid_index.search.vectors import Floats, Rows, Vectors

_ROWS_PER_WRITE = 64  # searches wait for so many to be added


class FaissRows(FaissCore):
    def __init__(self, core: Any, blueprint: Blueprint, lender: Any = None) -> None:
        super().__init__(core, blueprint, lender)
        self._is_nsg, self._is_graph = hasattr(core, "nsg"), hasattr(core, "storage")
        if self._is_nsg:
            core.nsg.search_L = 1  # it searches at least k deep, and takes no parameters
        # A graph and a scan sum in different orders, as do a lone query and a batch.
        self.costs_vary = self._bits is None

    @property
    def most_effort(self) -> int:  # type: ignore[override]
        return widest_beam(len(self)) if self._is_graph else 0

    @property
    def nbytes(self) -> int:
        core = self._core
        if self._is_nsg:
            return int(len(self) * (self._store.code_size + 4 * core.nsg.R))
        links = 4 * core.hnsw.neighbors.size() + 12 * len(self) if self._is_graph else 0
        return int(len(self) * self._store.code_size + links)

    def search(self, queries: Floats, k: int, effort: int) -> Found:
        if not self._is_graph:
            return self.scan(queries, k, None)
        if not self._is_nsg:
            params = faiss.SearchParametersHNSW(efSearch=max(effort, k))
            return self._search(self._core, queries, k, params)
        rows, costs = self._search(self._core, queries, min(max(k, effort), len(self)), None)
        return np.ascontiguousarray(rows[:, :k]), np.ascontiguousarray(costs[:, :k])

    def scan(self, queries: Floats, k: int, allowed: Mask | None) -> Found:
        store = self._store
        if isinstance(store, faiss.IndexFlat):  # FAISS's own loses precision in a batch
            floats = at_pointer(store.codes.data(), store.codes.size(), np.float32)
            rows = None if allowed is None else np.flatnonzero(allowed)
            scanner = Scanner(Vectors(floats.reshape(-1, store.d)), rows, self._by_product)
            return scanner.search(self.mapped(queries), k)
        if allowed is None:
            return self._search(store, queries, k, None)
        if hasattr(store, "qb"):
            params = faiss.RaBitQSearchParameters(qb=store.qb, centered=store.centered)
        else:
            params = (
                faiss.SearchParametersPQ() if hasattr(store, "pq") else faiss.SearchParameters()
            )
        params.sel = selector_of(allowed)
        return self._search(store, queries, k, params)

    @fork_safe
    def take(self, rows: Rows) -> Floats:
        return self._decoded(0, rows) if len(rows) else np.empty((0, self._core.d), np.float32)

    @fork_safe
    def appended(self, rows: Floats) -> "FaissRows":
        if self._is_nsg:  # it is built once, from all of its rows
            with self.lock:
                earlier = self.take(np.arange(len(self)))
            return self._built(np.vstack([earlier, self.mapped(rows)]))
        host, given = self, self._input(rows)
        if self._lender is not None:
            host = FaissRows(self._read(serialised(self._core)), self._blueprint)
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            with host.lock.writing():
                host._core.add(given[start : start + _ROWS_PER_WRITE])
        return host

    @fork_safe
    def subset(self, rows: Rows, originals: Vectors | None) -> "FaissRows":
        with self.lock:
            core = self._read(serialised_empty(self._core))
            if len(rows) and not self._is_graph:
                put_codes(
                    core,
                    codes_at(self._core, 0, rows),
                    np.zeros(len(rows), "i4"),
                    rows.astype("i8"),
                )
            if not self._is_graph:
                return FaissRows(core, self._blueprint)
            kept = self.take(rows)
        return self._built(self._bits.compute_codes(kept) if self._bits else kept)

    def _built(self, rows: Any) -> "FaissRows":
        core = self._read(serialised_empty(self._core))
        if len(rows):
            core.add(rows)
        return FaissRows(core, self._blueprint)
