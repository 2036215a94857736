"""From users' labels to rows."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import aligned, extended

Places = NDArray[np.int64]
Table = NDArray[np.int32]

_NEXT, _BEFORE = range(2)  # the columns of a row's entry in its bucket's list
_UNLISTED = -1  # as `_BEFORE`; the first row of bucket b has -2 - b there


class Directory:
    """A hash table of rows by label, in 12 to 16 bytes a row. Successive states share it.

    It lists every row that some state may still hold, so a look-up is checked against one state.
    """

    def __init__(self, labels: NDArray[np.int64], rows: Places) -> None:
        """`rows` are listed, oldest first."""
        self._lock = threading.Lock()
        self._heads = np.full(1 << max(len(labels), 4096).bit_length(), -1, np.int32)
        self._lists: Table = aligned((len(labels), 2), np.int32, spare_rows=2 * len(labels))
        self._lists.fill(_UNLISTED)
        self.add(labels, rows)

    @property
    def nbytes(self) -> int:
        return self._heads.nbytes + self._lists.nbytes

    @property
    def is_in_use(self) -> bool:
        return self._lock.locked()

    def add(self, labels: NDArray[np.int64], rows: Places) -> None:
        """List rows under their labels. `labels` is for all rows."""
        with self._lock:
            if (more := len(labels) - len(self._lists)) > 0:
                self._lists = extended(self._lists, np.full((more, 2), _UNLISTED, np.int32))
            _add(self._heads, self._lists, labels, rows)

    def drop(self, rows: Places) -> None:
        with self._lock:
            _drop(self._heads, self._lists, rows)

    def find(
        self, labels: NDArray[np.int64], status: NDArray[np.uint8], limit: int, wanted: Any
    ) -> tuple[Places, Places]:
        """Each row whose status is below `limit` and whose label is wanted, after its place.

        The places rise, and a label's rows come oldest first.
        """
        count = len(wanted)
        with self._lock:
            while True:
                out = np.empty((2, count), np.int64)
                count = _find(self._heads, self._lists, labels, status, limit, wanted, out)
                if (first := out.shape[1] - count) >= 0:
                    return out[0, first:], out[1, first:]


@inline
def _bucket(label: int, count: int) -> Any:
    """Fibonacci hashing, after folding the high bits in."""
    mixed = np.uint64(label ^ (label >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mixed >> np.uint64(32)) & (count - 1)


@kernel
def _add(heads: Table, lists: Table, labels: NDArray[np.int64], rows: Places) -> None:
    for place in range(len(rows)):
        row = rows[place]
        bucket = _bucket(labels[row], len(heads))
        lists[row, _NEXT], lists[row, _BEFORE] = heads[bucket], -2 - bucket
        if heads[bucket] >= 0:
            lists[heads[bucket], _BEFORE] = row
        heads[bucket] = row


@kernel
def _drop(heads: Table, lists: Table, rows: Places) -> None:
    for place in range(len(rows)):
        row = rows[place]
        if row >= len(lists) or lists[row, _BEFORE] == _UNLISTED:
            continue
        following, before = lists[row, _NEXT], lists[row, _BEFORE]
        if following >= 0:
            lists[following, _BEFORE] = before
        if before >= 0:
            lists[before, _NEXT] = following
        else:
            heads[-2 - before] = following
        lists[row, _BEFORE] = _UNLISTED


@kernel
def _find(
    heads: Table,
    lists: Table,
    labels: NDArray[np.int64],
    status: NDArray[np.uint8],
    limit: int,
    wanted: NDArray[np.int64],
    out: Places,
) -> int:
    """Fill out (2, any) from its end, since lists are newest first. Counts all the matches."""
    count, room = 0, out.shape[1]
    for place in range(len(wanted) - 1, -1, -1):
        row = heads[_bucket(wanted[place], len(heads))]
        while row >= 0:
            if row < len(status) and labels[row] == wanted[place] and status[row] < limit:
                count += 1
                if count <= room:
                    out[0, room - count], out[1, room - count] = place, row
            row = lists[row, _NEXT]
    return count
