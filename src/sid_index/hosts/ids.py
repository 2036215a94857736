"""The ids that users give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.contents import Labels


def as_labels(ids: Any, count: int | None = None) -> Labels:
    """Whole numbers as a flat int64 array. Unsigned ones keep their bits."""
    labels = np.asarray(ids)
    if labels.dtype.kind in "fO" and isinstance(ids, list | tuple) and _are_unsigned(ids):
        labels = np.array(ids, np.uint64)  # NumPy makes floats of a mix of small and huge numbers
    if labels.size and labels.dtype.kind not in "iu" and not _are_whole_floats(labels):
        raise TypeError(f"ids must be whole numbers of up to 64 bits, but are {labels.dtype}.")
    if labels.ndim > 1 or count not in (None, labels.size):
        wanted = "a flat list" if count is None else f"{count:,} numbers, one for each vector"
        raise ValueError(f"ids must be {wanted}, but have shape {labels.shape}.")
    return labels.astype(np.int64).reshape(-1)


def _are_unsigned(ids: Any) -> bool:
    return all(isinstance(each, int | np.integer) and 0 <= each < 2**64 for each in ids)


def _are_whole_floats(array: NDArray[Any]) -> bool:
    if array.dtype.kind != "f":
        return False
    return bool(((np.abs(array) <= np.float64(2**53)) & (array == np.rint(array))).all())
