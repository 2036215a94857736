"""USearch's file: a matrix of vectors, a header, the level of each row, and then its nodes.

A node is a key, a level, and a list of links for each level. A list is its length and its slots.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sid_index.hosts.adapter import require
from sid_index.hosts.contents import Labels
from sid_index.hosts.graphs import MAX_LEVEL, HostGraph, counted, padded, upper_lists
from sid_index.hosts.mapped import MappedFile

Bytes = NDArray[np.uint8]
REMOVED = -1  # the key of a free slot

_MAGIC = b"usearch"
_MATRIX = struct.Struct("<2I")  # rows, and bytes in each
_HEADER = struct.Struct("<7s3H4B3Q?22x")
_GRAPH = struct.Struct("<3QqQ")  # rows, the two widths of lists, the top level, the entry
_NODE_HEAD = 10
_KEY_AND_SLOT_TYPES = (14, 15)  # uint64 and uint32


@dataclass(frozen=True, eq=False)
class Stored:
    matrix: Bytes  # (n, bytes in a vector)
    keys: Labels
    graph: HostGraph
    metric: int  # a MetricKind
    scalar: int  # a ScalarKind
    dim: int
    multi: bool


def is_index_file(path: Path) -> bool:
    with path.open("rb") as file:
        rows, size = _MATRIX.unpack(file.read(_MATRIX.size).ljust(_MATRIX.size))
        file.seek(min(_MATRIX.size + rows * size, path.stat().st_size))
        return file.read(len(_MAGIC)) == _MAGIC


def parse(file: MappedFile) -> Stored:
    count, size = _MATRIX.unpack_from(file.data.data)
    matrix, rest = np.split(file.data[_MATRIX.size :], [count * size])
    start = _HEADER.size + _GRAPH.size
    require(len(rest) >= start + 2 * count, "it ends in its header")
    *_, metric, scalar, key_type, slot_type, _, _, dim, multi = _HEADER.unpack_from(rest.data)
    require((key_type, slot_type) == _KEY_AND_SLOT_TYPES, "its keys or links are of unusual types")
    nodes, upper_width, base_width, _, entry = _GRAPH.unpack_from(rest.data, _HEADER.size)
    require(nodes == count and 0 < upper_width <= base_width < 2**16, "its sizes disagree")
    levels = rest[start : start + 2 * count].view(np.int16).astype(np.int32)
    require(((levels >= 0) & (levels <= MAX_LEVEL)).all(), "a row is on no level")
    tape = rest[start + 2 * count :]
    ends, fields = _places(levels, base_width, upper_width)
    require(len(tape) == ends, "its nodes do not fill the rest of the file")
    keys, _, base, upper = (_gathered(tape, *field) for field in fields)
    lists = (padded(each.view(np.int32)) for each in (base, upper))
    graph = HostGraph(levels, *lists, entry if count else -1)
    graph.check()
    keys = keys.view(np.int64).ravel()
    return Stored(matrix.reshape(count, size), keys, graph, metric, scalar, dim, multi)


def serialised(stored: Stored, version: tuple[int, ...]) -> bytes:
    graph, count = stored.graph, len(stored.keys)
    widths = graph.base.shape[1], graph.upper.shape[1]
    size, fields = _places(graph.levels, *widths)
    tape, levels = np.empty(size, np.uint8), graph.levels.astype(np.int16)
    values = stored.keys[:, None], levels[:, None], counted(graph.base), counted(graph.upper)
    for (starts, width), value in zip(fields, values, strict=True):
        if len(starts):
            windows = sliding_window_view(tape, width, writeable=True)
            windows[starts] = np.ascontiguousarray(value).view(np.uint8)
    kinds = stored.metric, stored.scalar, *_KEY_AND_SLOT_TYPES
    parts: list[Any] = [
        _MATRIX.pack(*stored.matrix.shape),
        stored.matrix,
        _HEADER.pack(_MAGIC, *version, *kinds, count, 0, stored.dim, stored.multi),
        _GRAPH.pack(count, *widths[::-1], graph.top_level, graph.entry),
    ]
    return b"".join([*parts, levels, tape])


def _places(
    levels: NDArray[Any], base_width: int, upper_width: int
) -> tuple[int, list[tuple[NDArray[Any], int]]]:
    """The nodes' bytes; and the starts and size of the keys, levels, base lists and upper lists."""
    base, upper = 4 + 4 * base_width, 4 + 4 * upper_width
    sizes = _NODE_HEAD + base + upper * levels.astype(np.int64)
    starts = sizes.cumsum() - sizes
    owner, level = upper_lists(levels)
    uppers = starts[owner] + _NODE_HEAD + base + upper * (level - 1)
    fields = [(starts, 8), (starts + 8, 2), (starts + _NODE_HEAD, base), (uppers, upper)]
    return int(sizes.sum()), fields


def _gathered(tape: Bytes, starts: NDArray[Any], size: int) -> Bytes:
    return sliding_window_view(tape, size)[starts] if len(starts) else np.empty((0, size), np.uint8)
