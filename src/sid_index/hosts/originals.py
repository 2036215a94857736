"""The original vectors that a user gives beside a host."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Floats, Rows, Vectors, block_slices

_ORDER = (
    "Pass the vectors that the index holds, in the order in which they were added; "
    "for hnswlib, and for IVF without an ID map, in ascending order of id."
)


def check_shape(originals: NDArray[Any], count: int, dim: int) -> None:
    if originals.shape != (count, dim):
        raise ValueError(
            f"vectors= has shape {originals.shape}, but the index holds {count:,} rows of "
            f"dimension {dim}. {_ORDER}"
        )


def check_rows(
    rows: Rows,
    given: Floats,
    held: Floats,
    best: Floats,
    dtype: np.dtype[Any],
    repeatable: bool = True,
) -> None:
    """Refuse rows that the host holds less faithfully than `best`, its encoding of those given.

    An encoder that is not `repeatable` searches for a code, and may have found a worse one before.
    """
    # Allow for rounding, in the host's transforms and in originals kept at half precision.
    precision = 2e-3 if dtype == np.float16 else 1e-5
    slack = precision * _lengths(given) + 0.01 * np.median(_lengths(given - given[0]))
    errors = _lengths(best - given)
    allowed = 1.02 * errors if repeatable else 1.6 * np.maximum(errors, np.median(errors))
    wrong = ~(_lengths(held - given) <= allowed + slack)
    if wrong.any():
        raise ValueError(
            f"Row {rows[wrong.argmax()]} of vectors= is not the vector that the index holds in "
            f"that place. {_ORDER}"
        )


def adopted(
    originals: NDArray[Any], to_stored: Callable[[Any], Floats], may_share: bool = True
) -> Vectors:
    """The originals in the stored space: in place if they are mapped and already in it."""
    parts = list(block_slices(*originals.shape))
    stored = (_is_stored(originals[part], to_stored) for part in parts)
    if may_share and is_mapped(originals) and all(stored):
        return Vectors.view_of(originals)
    blocks = (to_stored(originals[part]) for part in parts)
    return Vectors.from_blocks(blocks, len(originals), to_stored(originals[:0]).shape[1])


def _is_stored(block: NDArray[Any], to_stored: Callable[[Any], Floats]) -> bool:
    stored = to_stored(block)
    return stored is block or (
        stored.shape == block.shape and np.allclose(stored, block, rtol=1e-6, atol=0)
    )


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return isinstance(array, mmap.mmap)


def _lengths(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))
