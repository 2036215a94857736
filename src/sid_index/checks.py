"""Checks of user input, made once at the public boundary. Kernels trust what passes."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_POINTS = 2**28 - 1  # the walk's table of visits tells this many rows apart
MAX_DIM = 65_536
MAX_K = 10_000_000
MAX_SHARDS = 256
MAX_VALUE = 1e16  # beyond this, a squared distance can overflow float32
METRICS = ("l2", "ip", "cosine")


def as_matrix(data: Any, name: str, dim: int | None = None) -> NDArray[Any]:
    """A 2-D numeric array, not copied if it is one. With `dim`, a lone vector becomes one row."""
    if hasattr(data, "requires_grad"):  # a torch tensor, perhaps straight from a model
        data = data.detach().cpu()
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length.") from error
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"{name} must be an array of real numbers, but is a {type(data).__name__} "
            f"of {array.dtype}. Convert it to a dense float32 array."
        )
    if array.ndim == 1 and dim is not None:
        array = array.reshape(1, -1) if array.size else array.reshape(0, dim)
    if array.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, dimension), but has shape {array.shape}.")
    if dim is not None and array.shape[1] != dim:
        raise ValueError(
            f"{name} have dimension {array.shape[1]}, but the index has dimension {dim}. "
            "Pass vectors from the same model as the stored ones."
        )
    check_size(*array.shape)
    return array


def check_size(count: int, dim: int) -> None:
    if not 1 <= dim <= MAX_DIM:
        raise ValueError(f"The dimension must be from 1 to {MAX_DIM:,}, but is {dim:,}.")
    if count > MAX_POINTS:
        raise ValueError(
            f"{count:,} rows are more than the limit of {MAX_POINTS:,}. Split them into shards."
        )


def check_finite(rows: NDArray[Any], name: str, first_row: int = 0) -> None:
    """Refuse NaN, infinite and absurdly large values, naming the first row that has one."""
    if rows.size == 0 or (float(rows.min()) >= -MAX_VALUE and float(rows.max()) <= MAX_VALUE):
        return
    row, column = np.argwhere(~(np.abs(rows, dtype=np.float64) <= MAX_VALUE))[0]
    raise ValueError(
        f"Row {first_row + row} of {name} holds {rows[row, column]} in column {column}. Values "
        f"must be finite (not NaN or infinite) and within ±{MAX_VALUE:g}: fix or drop that row."
    )


def as_floats(data: Any, name: str, dim: int | None = None) -> NDArray[np.float32]:
    """A contiguous, finite float32 matrix."""
    array = as_matrix(data, name, dim)
    check_finite(array, name)
    return np.ascontiguousarray(array, np.float32)


def as_bytes(rows: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() > 255):
        raise TypeError(
            f"A binary index takes bytes, but {name} hold other values ({rows.dtype}). "
            "Pack the bits with numpy.packbits."
        )
    return np.asarray(rows, np.uint8)


def as_count(value: Any, name: str, least: int = 1, most: int = MAX_K) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if not least <= value <= most:
        raise ValueError(f"{name} must be at least {least} and at most {most:,}, but is {value}.")
    return int(value)


def as_recall(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"recall must be a number in (0, 1], such as 0.95, but is {value!r}.")
    if not 0 < float(value) <= 1:
        raise ValueError(f"recall must be in (0, 1], such as 0.95, but is {value}.")
    return float(value)


def as_metric(value: Any) -> str:
    if value not in METRICS:
        raise ValueError(f"The metric {value!r} is not supported. Choose from {METRICS}.")
    return str(value)
