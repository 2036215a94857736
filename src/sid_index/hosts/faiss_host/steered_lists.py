"""Steering FAISS's IVF indexes: list by list where the centroids can be scanned, else by nprobe."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Arrays, Blueprint, Labels
from sid_index.hosts.faiss_host.buffers import at_pointer
from sid_index.hosts.faiss_host.empty import serialised_empty
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.parts import downcast, name_of
from sid_index.hosts.faiss_host.steered_calls import searched, selector_of
from sid_index.hosts.faiss_host.steered_cores import FaissCore, serialised
from sid_index.hosts.faiss_host.stores import codes_at, list_ids, put_list
from sid_index.hosts.mapped import keep
from sid_index.hosts.steered import Lists, Mask
from sid_index.kernels.memory import extended, release_freed_memory
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, Rows, Vectors

_FLAT = ("IndexFlat", "IndexFlatL2", "IndexFlatIP")
_SCANNED_VALUES = 1 << 20  # of centroids, up to which a scan of them beats their own HNSW graph
_ROWS_PER_WRITE = 256  # searches wait for so many to be added
_get_threads, _set_threads, _pointer = (
    faiss.omp_get_max_threads,
    faiss.omp_set_num_threads,
    faiss.swig_ptr,
)


class FaissLists(FaissCore):
    """Borrowed lists keep the user's ids. `ids`, ascending, then gives that of each row."""

    effort_is_depth = False

    def __init__(
        self, core: Any, blueprint: Blueprint, lender: Any = None, ids: Labels | None = None
    ) -> None:
        super().__init__(core, blueprint, lender)
        self._ids = ids
        self._cells: NDArray[Any] | None = None  # the list of each row
        self._params: dict[int, Any] = {}
        self.most_effort = core.nlist
        self._is_packed = isinstance(core, faiss.IndexIVFFastScan)
        # FastScan rounds its tables to bytes, on a scale that suits all the lists of a query.
        self._has_list_tables = self._is_packed and core.lookup_table_is_3d()
        self.costs_vary = self._is_packed and core.by_residual
        self._sizes = _sizes_of(core)
        # It keeps the low bits of its codes apart, and reranks with them only in `search`.
        if getattr(core, "lo_codes_invlists", None) is not None:
            self.costs_vary = True
            if lender is None:
                core.set_direct_map_type(faiss.DirectMap.NoMap)
                core.set_direct_map_type(faiss.DirectMap.Hashtable)
        elif (centroids := self._centroids()) is not None:
            longest = float(np.sqrt(np.vecdot(centroids, centroids).max()))
            shape = centroids, longest, -1 if self._by_product else 1, self._sizes
            self.lists = Lists(*shape, *self._times(), not self._has_list_tables)

    @property
    def nbytes(self) -> int:
        core = self._core
        tables = core.precomputed_table.size() if hasattr(core, "precomputed_table") else 0
        rows = 0 if self._lender is not None else core.ntotal * (core.code_size + 8)
        return int(rows + 4 * (core.nlist * core.d + tables))

    def probe(
        self,
        queries: Floats,
        k: int,
        cells: NDArray[np.int64],
        coarse: Floats,
        width: int,
        allowed: Mask | None = None,
    ) -> Found:
        params = self._params.get(width) if allowed is None else None
        if params is None:
            params = self._parameters(width, allowed)
            if allowed is None and len(self._params) < 512:
                self._params[width] = params
        count = len(queries)
        rows, costs = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
        threads = _get_threads()
        _set_threads(1)
        try:
            self._core.search_preassigned_c(
                count,
                _pointer(queries),
                k,
                _pointer(cells),
                _pointer(coarse),
                _pointer(costs),
                _pointer(rows),
                False,
                params,
            )
        finally:
            _set_threads(threads)
        if self._by_product:
            np.negative(costs, costs)
        return rows if self._ids is None else self._rows_of(rows), costs

    def search(self, queries: Floats, k: int, effort: int) -> Found:
        return self._search_nearest(queries, k, effort, None)

    def scan(self, queries: Floats, k: int, allowed: Mask | None) -> Found:
        return self._search_nearest(queries, k, self._core.nlist, allowed)

    def rows_in(self, cell: int) -> NDArray[np.int64]:
        lists = self._core.invlists
        ids = at_pointer(lists.get_ids(cell), lists.list_size(cell), np.int64)
        return ids.copy() if self._ids is None else self._rows_of(ids)

    @fork_safe
    def take(self, rows: Rows) -> Floats:
        cells, out = self._cells_of(rows), np.empty((len(rows), self._core.d), np.float32)
        order = np.argsort(cells, kind="stable")
        used, starts = np.unique(cells[order], return_index=True)
        for cell, places in zip(used.tolist(), np.split(order, starts[1:]), strict=False):
            held = self.rows_in(cell)
            sorter = held.argsort(kind="stable")
            out[places] = self._decoded(
                cell, sorter[held.searchsorted(rows[places], sorter=sorter)]
            )
        return out

    def release(self) -> None:
        super().release()
        self._cells = None

    @fork_safe
    def appended(self, rows: Floats) -> "FaissLists":
        host = self if self._lender is None else self.in_memory()
        core, given = host._core, host._input(rows)
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            part = given[start : start + _ROWS_PER_WRITE]
            cells = searched(core.quantizer, part, 1)[0][:, 0]
            with host.lock.writing():
                core.add_with_ids(part, np.arange(core.ntotal, core.ntotal + len(part)))
                host._note_rows(cells)
        return host

    @fork_safe
    def subset(self, rows: Rows, originals: Vectors | None) -> "FaissLists":
        numbers = np.full(int(rows.max(initial=-1)) + 2, -1, np.int32)  # the last is for later rows
        numbers[rows] = np.arange(len(rows), dtype=np.int32)
        core = self._copy(lambda cell, _: numbers.take(self.rows_in(cell), mode="clip"))
        return FaissLists(core, self._blueprint)

    def arrays(self) -> Arrays:
        return {"core": serialised((self if self._lender is None else self.in_memory())._core)}

    def in_memory(self, rows: Rows | None = None) -> "FaissLists":
        """A copy that owns its lists. `rows` replace the ids, in the order of the lists."""
        core = self._copy(lambda cell, part: self.rows_in(cell) if rows is None else rows[part])
        return FaissLists(core, self._blueprint)

    def _exported_core(self, labels: Labels | None) -> Any:
        return self._copy(lambda cell, _: self.rows_in(cell), labels)

    def _copy(self, rows_for: Callable[[int, slice], Rows], labels: Labels | None = None) -> Any:
        """A new core. Each list's entries get these rows, or their labels; -1 drops an entry."""

        def entries() -> Iterator[tuple[int, Rows, Rows]]:
            start = 0
            for cell in range(core.nlist):
                with self.lock:
                    size = self._core.invlists.list_size(cell)
                    rows = rows_for(cell, slice(start, start := start + size))
                if len(kept := np.flatnonzero(rows >= 0)):
                    yield cell, kept, rows[kept]

        with self.lock:
            core = self._read(serialised_empty(self._core))
        sizes = [(cell, len(kept)) for cell, kept, _ in entries()]
        # FastScan reserves up to twice a list's size, which costs nothing only in unused pages.
        release_freed_memory()
        for cell, size in sizes:
            core.invlists.resize(cell, size)
        for cell, kept, rows in entries():
            with self.lock:
                codes = codes_at(self._core, cell, kept)
            put_list(core, cell, codes, rows.astype(np.int64) if labels is None else labels[rows])
        core.ntotal = core.invlists.compute_ntotal()
        return core

    def _search_nearest(self, queries: Floats, k: int, width: int, allowed: Mask | None) -> Found:
        params = self._parameters(width, allowed)
        if hasattr(downcast(self._core.quantizer), "hnsw"):
            params.quantizer_params = faiss.SearchParametersHNSW(efSearch=max(2 * width, 32))
        rows, costs = self._search(self._core, queries, k, params)
        return rows if self._ids is None else self._rows_of(rows), costs

    def _parameters(self, width: int, allowed: Mask | None) -> Any:
        core = self._core
        if hasattr(core, "qb"):
            params = faiss.IVFRaBitQSearchParameters(qb=core.qb)
            params.centered = getattr(core, "centered", False)
        else:
            params = faiss.SearchParametersIVF()
        params.nprobe = width
        if allowed is not None and self._ids is None:
            params.sel = selector_of(allowed)
        elif allowed is not None and self._ids is not None:
            params.sel = faiss.IDSelectorBatch(self._ids[: len(allowed)][allowed].astype(np.int64))
        return params

    def _rows_of(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        assert self._ids is not None
        return np.where(ids == -1, -1, self._ids.searchsorted(ids))

    def _cells_of(self, rows: Rows) -> NDArray[np.int32]:
        cells = self._cells
        if cells is None or len(cells) < len(self):
            cells = np.empty(len(self), np.min_scalar_type(self._core.nlist - 1))
            for cell in range(self._core.nlist):
                cells[self.rows_in(cell)] = cell
            self._cells = cells
        return cells[rows].astype(np.int32)

    def _note_rows(self, cells: NDArray[np.int64]) -> None:
        """After rows were added, most likely to these lists: a tie may have gone another way."""
        core, known, count = self._core, self._cells, len(self)
        sizes, touched = self._sizes.copy(), np.unique(cells).tolist()
        sizes[touched] = [core.invlists.list_size(cell) for cell in touched]
        is_as_expected = np.array_equal(sizes - self._sizes, np.bincount(cells, None, len(sizes)))
        if not is_as_expected or sizes.sum() != count:
            sizes, self._cells = _sizes_of(core), None
        elif known is not None and len(known) + len(cells) == count:
            self._cells = extended(known, cells.astype(known.dtype))
        self._sizes = sizes
        if self.lists is not None:
            self.lists = replace(self.lists, sizes=sizes)

    def _centroids(self) -> Floats | None:
        """A view of them, if they are plain floats that are ranked by the index's own metric."""
        core = self._core
        flat = downcast(core.quantizer)
        if name_of(flat) == "IndexHNSWFlat" and core.nlist * core.d <= _SCANNED_VALUES:
            flat = downcast(flat.storage)
        if name_of(flat) not in _FLAT or flat.metric_type != core.metric_type:
            return None
        return at_pointer(flat.codes.data(), flat.codes.size(), np.float32).reshape(-1, core.d)

    def _times(self) -> tuple[float, float]:
        """For a row and for a list. Only their ratios to each other and to a rerank matter."""
        core = self._core
        if self._is_packed:
            return core.M2 / 70, 20 * core.M2 if self._has_list_tables else 30
        if hasattr(core, "pq"):
            return 0.4 * core.pq.M, core.pq.M * core.pq.ksub / 16
        if hasattr(core, "qb"):  # it rounds the query anew for each list
            return 3.5 + core.code_size / 25, 3 * core.d
        return core.d / 25, 100


def steered_lists(
    source: Any, blueprint: Blueprint, ids: Labels | None, owner: Any = None
) -> FaissLists:
    """Our own IVF index. `ids` are those in the lists, ascending, unless they count from 0.

    Given their `owner`, the lists stay where they are, as long as their ids tell the rows apart.
    """
    borrowed = FaissLists(source, blueprint, source, ids)
    is_distinct = ids is None or bool((ids[1:] > ids[:-1]).all() and -1 not in ids)
    if owner is not None and is_distinct:
        core = borrowed._read(serialised_empty(source))
        core.replace_invlists(source.invlists, False)
        core.ntotal = source.ntotal
        return FaissLists(core, blueprint, owner, ids)
    if is_distinct:
        return borrowed.in_memory()
    order = np.argsort(list_ids(source, keep), kind="stable")
    rows = np.empty(len(order), np.int32)
    rows[order] = np.arange(len(order), dtype=np.int32)
    return borrowed.in_memory(rows)


def is_on_disk(core: Any, or_mapped: bool) -> bool:
    lists = faiss.downcast_InvertedLists(core.invlists)
    if or_mapped and isinstance(lists, faiss.ArrayInvertedLists):
        return not all(getattr(lists.codes.at(at), "is_owned", True) for at in range(lists.nlist))
    return isinstance(lists, faiss.OnDiskInvertedLists)


def _sizes_of(core: Any) -> NDArray[np.int64]:
    return np.fromiter(map(core.invlists.list_size, range(core.nlist)), np.int64)
