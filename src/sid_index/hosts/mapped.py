"""Reading a file through a memory map, without keeping what has been read in memory."""

import mmap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from sid_index.search.vectors import block_slices

Release = Callable[[NDArray[Any]], None]  # told of each part of a host once it has been copied
_MAPPED_AROUND = 1 << 21  # a page fault also maps the cached pages nearby, up to this far


def keep(part: NDArray[Any]) -> None:
    """The `Release` for a host in memory, whose pages are not ours to drop."""


class MappedFile:
    """The bytes of a file. The map closes with the last array that refers to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.data = np.frombuffer(self._map, np.uint8)

    def release(self, part: NDArray[Any]) -> None:
        """Drop the pages of a view of `data` from memory. They return if it is read again."""
        low, high = (bound - self.data.ctypes.data for bound in byte_bounds(part))
        if 0 <= low < high <= len(self.data) and hasattr(mmap, "MADV_DONTNEED"):
            start = max(0, low // _MAPPED_AROUND * _MAPPED_AROUND - _MAPPED_AROUND)
            self._map.madvise(mmap.MADV_DONTNEED, start, high + _MAPPED_AROUND - start)


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def streamed(rows: NDArray[Any], release: Release) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Blocks of rows, each with its place, and each released when the next is asked for."""
    for part in block_slices(len(rows), max(1, rows.shape[1] * rows.itemsize // 4)):
        yield part, rows[part]
        release(rows[part])
