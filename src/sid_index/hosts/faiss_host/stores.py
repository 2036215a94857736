"""Where a FAISS index keeps its codes: in one array or in inverted lists, plain or in blocks."""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Labels
from sid_index.hosts.faiss_host import fast_scan
from sid_index.hosts.faiss_host.buffers import at_pointer, resized, view
from sid_index.hosts.faiss_host.parts import is_fast_scan, is_ivf
from sid_index.hosts.mapped import Release
from sid_index.search.vectors import block_slices

Codes = NDArray[np.uint8]  # (rows, code size)
Cells = NDArray[np.int32]  # the inverted list of each row; zero if the store has none
_DIRECT_MAPS = (faiss.DirectMap.NoMap, faiss.DirectMap.Array, faiss.DirectMap.Hashtable)


def code_blocks(store: Any, release: Release) -> Iterator[tuple[Codes, Cells]]:
    """The codes in the store's own order, in blocks that stay small when decoded."""
    for cell, count, raw in _runs(store):
        for part in block_slices(count, store.d):
            codes = _codes_in(store, raw, part)
            if low_bits := _low_bits(store):
                low = _low_codes(store, cell, count)[part]
                codes = fast_scan.joined(codes, low, store.d, low_bits)
            yield codes, np.full(len(codes), cell, np.int32)
            release(raw[part.start * store.code_size : part.stop * store.code_size])


def codes_at(store: Any, cell: int, offsets: NDArray[Any]) -> Codes:
    """Some codes of one list, or of a store without lists. There must be at least one."""
    count = store.invlists.list_size(cell) if is_ivf(store) else store.ntotal
    pointer = store.invlists.get_codes(cell) if is_ivf(store) else _array_of(store).data()
    raw = at_pointer(pointer, _size_of(store, count), np.uint8)
    if not is_fast_scan(store):
        return raw.reshape(-1, store.code_size)[offsets]
    blocks, places = np.unique(offsets // store.bbs, return_inverse=True)
    codes = fast_scan.unpacked(raw.reshape(-1, _size_of(store, 1))[blocks].ravel(), store)
    codes = codes[places * store.bbs + offsets % store.bbs]
    if low_bits := _low_bits(store):
        return fast_scan.joined(codes, _low_codes(store, cell, count)[offsets], store.d, low_bits)
    return codes


def code_size_of(store: Any) -> int:
    """The bytes in each code of `code_blocks`."""
    return store.sq.code_size if _low_bits(store) else store.code_size


def check_store(store: Any) -> None:
    """Refuse a store that has not as many rows as it claims, before room is made for them."""
    if is_fast_scan(store):
        width, factors = store.M2 // 2, hasattr(store, "rabitq")
        fits = 0 < width <= store.code_size if factors else width == store.code_size
        require(fits, "its codes do not fit its blocks")
    if not is_ivf(store):
        view(_array_of(store), _size_of(store, store.ntotal), np.uint8, "bytes of codes")
        return
    require(store.invlists is not None, "it has no inverted lists")
    require(store.direct_map.type in _DIRECT_MAPS, "its direct map is of no known type")
    lists = faiss.downcast_InvertedLists(store.invlists)
    require(lists.nlist == store.nlist == store.quantizer.ntotal, "its lists and centroids differ")
    if is_fast_scan(store):
        require(isinstance(lists, faiss.BlockInvertedLists), "its lists are not in blocks")
        require(lists.block_size == _size_of(store, 1), "its blocks have the wrong size")
    else:
        require(lists.code_size == store.code_size, "its lists have the wrong code size")
    if getattr(lists, "filename", "") and lists.totsize:  # lists mapped from the index have none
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
    for cell, count in _filled_lists(lists):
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
            put_list(store, cell, codes[rows], ids[rows])
    else:
        raw = resized(_array_of(store), _size_of(store, len(codes)), np.uint8)
        _put_run(store, 0, codes, ids, raw)
        if is_fast_scan(store):
            store.ntotal2 = -(-len(codes) // store.bbs) * store.bbs
    store.ntotal = len(codes)


def put_list(store: Any, cell: int, codes: Codes, ids: Labels) -> None:
    lists = store.invlists
    lists.resize(cell, len(ids))
    at_pointer(lists.get_ids(cell), len(ids), np.int64)[:] = ids
    raw = at_pointer(lists.get_codes(cell), _size_of(store, len(ids)), np.uint8)
    _put_run(store, cell, codes, ids, raw)


def _codes_in(store: Any, raw: NDArray[np.uint8], part: slice) -> Codes:
    if not is_fast_scan(store):
        return raw.reshape(-1, store.code_size)[part]
    skipped = part.start % store.bbs
    blocks = raw[_size_of(store, part.start - skipped) : _size_of(store, part.stop)]
    return fast_scan.unpacked(blocks, store)[skipped : skipped + part.stop - part.start]


def _put_run(store: Any, cell: int, codes: Codes, ids: Labels, raw: NDArray[np.uint8]) -> None:
    if low_bits := _low_bits(store):
        codes, low = fast_scan.split(codes, store.d, low_bits)
        _put_low_codes(store, cell, low, ids)
    if is_fast_scan(store):
        raw[:] = fast_scan.packed(codes, store)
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
    for cell, count in _filled_lists(lists):
        pointer = lists.get_codes(cell)
        require(pointer is not None, "a list has ids but no codes")
        yield cell, count, at_pointer(pointer, _size_of(store, count), np.uint8)
        lists.release_codes(cell, pointer)


def _filled_lists(lists: Any) -> Iterator[tuple[int, int]]:
    """The number and the size of each list that is not empty."""
    return filter(itemgetter(1), enumerate(map(lists.list_size, range(lists.nlist))))


def _low_bits(store: Any) -> int:
    """How many bits of each component a FastScan scalar quantiser keeps outside its blocks."""
    return store.sq.bits - 4 if is_fast_scan(store) and hasattr(store, "sq") else 0


def _low_codes(store: Any, cell: int, count: int) -> Codes:
    """Those bits, for all rows of a list or of a store without lists."""
    size = -(-store.d * _low_bits(store) // 8)
    if not is_ivf(store):
        return view(store.lo_codes, count * size, np.uint8, "low bits").reshape(count, size)
    lists = store.lo_codes_invlists
    agree = lists is not None and (lists.nlist, lists.code_size) == (store.nlist, size)
    require(agree and lists.list_size(cell) == count, "its low bits are not those of its rows")
    return at_pointer(lists.get_codes(cell), count * size, np.uint8).reshape(count, size)


def _put_low_codes(store: Any, cell: int, codes: Codes, ids: Labels) -> None:
    if is_ivf(store):
        store.lo_codes_invlists.add_entries(cell, len(ids), *map(faiss.swig_ptr, (ids, codes)))
    else:
        resized(store.lo_codes, codes.size, np.uint8)[:] = codes.ravel()


def _array_of(store: Any) -> Any:
    return store.xb if isinstance(store, faiss.IndexBinary) else store.codes


def _size_of(store: Any, count: int) -> int:
    """The bytes that hold `count` rows."""
    if not is_fast_scan(store):
        return count * store.code_size
    require(store.bbs > 0 and store.bbs % 32 == 0, f"its blocks have {store.bbs} rows")
    return -(-count // store.bbs) * store.bbs * store.code_size
