"""Where a FAISS index keeps its codes: in one array or in inverted lists, plain or in blocks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Labels
from sid_index.hosts.faiss_host import fast_scan
from sid_index.hosts.faiss_host.buffers import at_pointer, resized, view
from sid_index.hosts.faiss_host.parts import is_ivf
from sid_index.hosts.mapped import Release
from sid_index.search.vectors import block_slices

Codes = NDArray[np.uint8]  # (rows, code size)
Cells = NDArray[np.int32]  # the inverted list of each row; zero if the store has none
_DIRECT_MAPS = (faiss.DirectMap.NoMap, faiss.DirectMap.Array, faiss.DirectMap.Hashtable)


def code_blocks(store: Any, release: Release) -> Iterator[tuple[Codes, Cells]]:
    """The codes in the store's own order, in blocks that stay small when decoded."""
    for cell, count, raw in _runs(store):
        for part in block_slices(count, store.d):
            yield _codes_in(store, raw, part), np.full(part.stop - part.start, cell, np.int32)
            release(raw[part.start * store.code_size : part.stop * store.code_size])


def check_store(store: Any) -> None:
    """Refuse a store that has not as many rows as it claims, before room is made for them."""
    if not is_ivf(store):
        view(_array_of(store), _size_of(store, store.ntotal), np.uint8, "bytes of codes")
        return
    require(store.invlists is not None, "it has no inverted lists")
    require(store.direct_map.type in _DIRECT_MAPS, "its direct map is of no known type")
    lists = faiss.downcast_InvertedLists(store.invlists)
    require(lists.nlist == store.nlist == store.quantizer.ntotal, "its lists and centroids differ")
    if _is_fast_scan(store):
        require(isinstance(lists, faiss.BlockInvertedLists), "its lists are not in blocks")
        require(lists.block_size == _size_of(store, 1), "its blocks have the wrong size")
    else:
        require(lists.code_size == store.code_size, "its lists have the wrong code size")
    if hasattr(lists, "filename") and lists.totsize:
        size = Path(lists.filename).stat().st_size
        require(size >= lists.totsize, f"{lists.filename} is shorter than its lists")
    if (listed := lists.compute_ntotal()) != store.ntotal:
        raise ValueError(
            f"The IVF index counts {store.ntotal:,} rows, but lists {listed:,}. Rows with NaN or "
            "infinite values were added to it, or it is damaged: rebuild it from finite rows."
        )


def list_ids(store: Any, release: Release) -> Labels:
    """The ids in the inverted lists, in the order of `code_blocks`."""
    lists, ids, start = store.invlists, np.empty(store.ntotal, np.int64), 0
    for cell in range(store.nlist):
        if count := lists.list_size(cell):
            pointer = lists.get_ids(cell)
            ids[start : start + count] = held = at_pointer(pointer, count, np.int64)
            release(held)
            lists.release_ids(cell, pointer)
            start += count
    return ids


def put_codes(store: Any, codes: Codes, cells: Cells, ids: Labels) -> None:
    """Fill an empty store."""
    if is_ivf(store):
        order = np.argsort(cells, kind="stable")
        used, starts = np.unique(cells[order], return_index=True)
        for cell, rows in zip(used.tolist(), np.split(order, starts[1:]), strict=True):
            _put_list(store, cell, codes[rows], ids[rows])
    else:
        raw = resized(_array_of(store), _size_of(store, len(codes)), np.uint8)
        _put_run(store, codes, raw)
        if _is_fast_scan(store):
            store.ntotal2 = -(-len(codes) // store.bbs) * store.bbs
    store.ntotal = len(codes)


def _put_list(store: Any, cell: int, codes: Codes, ids: Labels) -> None:
    lists = store.invlists
    lists.resize(cell, len(ids))
    at_pointer(lists.get_ids(cell), len(ids), np.int64)[:] = ids
    _put_run(store, codes, at_pointer(lists.get_codes(cell), _size_of(store, len(ids)), np.uint8))


def _codes_in(store: Any, raw: NDArray[np.uint8], part: slice) -> Codes:
    if not _is_fast_scan(store):
        return raw.reshape(-1, store.code_size)[part]
    skipped = part.start % store.bbs
    blocks = raw[_size_of(store, part.start - skipped) : _size_of(store, part.stop)]
    return fast_scan.unpacked(blocks, store.bbs, store.code_size)[skipped:][
        : part.stop - part.start
    ]


def _put_run(store: Any, codes: Codes, raw: NDArray[np.uint8]) -> None:
    if _is_fast_scan(store):
        raw[:] = fast_scan.packed(codes, store.bbs)
    else:
        raw.reshape(codes.shape)[:] = codes


def _runs(store: Any) -> Iterator[tuple[int, int, NDArray[np.uint8]]]:
    """The cell, the number of rows and the bytes of each stretch of codes that is not empty."""
    if not is_ivf(store):
        if store.ntotal:
            array = _array_of(store)
            yield 0, store.ntotal, at_pointer(array.data(), array.size(), np.uint8)
        return
    lists = store.invlists
    for cell in range(store.nlist):
        if count := lists.list_size(cell):
            pointer = lists.get_codes(cell)
            require(pointer is not None, "a list has ids but no codes")
            yield cell, count, at_pointer(pointer, _size_of(store, count), np.uint8)
            lists.release_codes(cell, pointer)


def _is_fast_scan(store: Any) -> bool:
    return isinstance(store, faiss.IndexFastScan | faiss.IndexIVFFastScan)


def _array_of(store: Any) -> Any:
    return store.xb if isinstance(store, faiss.IndexBinary) else store.codes


def _size_of(store: Any, count: int) -> int:
    """The bytes that hold `count` rows."""
    if not _is_fast_scan(store):
        return count * store.code_size
    require(store.bbs > 0 and store.bbs % 32 == 0, f"its blocks have {store.bbs} rows")
    return -(-count // store.bbs) * store.bbs * store.code_size
