"""The vectors to shard, as pieces that any actor can read without the driver's help."""

import mmap
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from sid_index.checks import as_matrix, check_size

_PIECE_VALUES = 1 << 23


@dataclass(frozen=True)
class FileRows:
    """Consecutive rows in a file."""

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> tuple[NDArray[Any], None]:
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape), None


@dataclass(frozen=True)
class ObjectRows:
    """An array, or a block of a Dataset, in Ray's object store."""

    reference: Any
    column: str | None = None
    id_column: str | None = None

    def read(self) -> tuple[NDArray[Any], NDArray[Any] | None]:
        block = ray.get(self.reference)
        if self.column is None:
            return block, None
        rows = block.get(self.column, [])
        if len(rows) == 0:
            return np.empty((0, 0)), None
        rows = as_matrix(list(rows) if rows.dtype == object else rows, f"column {self.column!r}")
        return rows, None if self.id_column is None else block[self.id_column]


Piece = FileRows | ObjectRows


def is_dataset(source: Any) -> bool:
    return "ray.data" in sys.modules and isinstance(source, ray.data.Dataset)


def paths_in(source: Any) -> list[Path]:
    """The files that a source names, if it is a path or a list of them."""
    items = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    return [Path(item).resolve(strict=True) for item in items]


def is_numpy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def arrays_in(source: Any) -> list[NDArray[Any]]:
    """Checked matrices, mapped if they are files. Together they may pass one index's limit."""
    arrays = [np.load(path, mmap_mode="r") for path in paths_in(source)] or [source]
    arrays = [
        each if isinstance(each, np.ndarray) else as_matrix(each, "vectors") for each in arrays
    ]
    for array in arrays:
        check_size(0, as_matrix(array[:1] if array.ndim == 2 else array, "vectors").shape[1])
    return arrays


def pieces_of_arrays(arrays: list[NDArray[Any]]) -> list[Piece]:
    pieces = []
    for array in arrays:
        size = max(_PIECE_VALUES // array.shape[1], 1)
        pieces += [_piece_of(array[start : start + size]) for start in range(0, len(array), size)]
    return pieces


def pieces_of_dataset(dataset: Any, column: str | None, id_column: str | None) -> list[Piece]:
    names = dataset.columns() or []
    others = [name for name in names if name != id_column]
    column = others[0] if column is None and len(others) == 1 else column
    if column not in others or id_column not in (None, *names):
        raise ValueError(
            f"The Dataset has the columns {names}. Name the one that holds the vectors with "
            "column=, and any that holds their ids with ids=."
        )
    chosen = dataset.select_columns([name for name in (column, id_column) if name])
    chosen.context.execution_options.preserve_order = True  # rows without ids are numbered
    return [ObjectRows(block, column, id_column) for block in chosen.to_numpy_refs()]


def _piece_of(rows: NDArray[Any]) -> Piece:
    whole: Any = rows
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
    if is_mapped and rows.flags.c_contiguous and whole.mode != "c" and whole.filename:
        offset = whole.offset + rows.ctypes.data - whole.ctypes.data  # a slice keeps a stale offset
        return FileRows(str(whole.filename), offset, rows.shape, rows.dtype.str)
    return ObjectRows(ray.put(np.ascontiguousarray(rows)))
