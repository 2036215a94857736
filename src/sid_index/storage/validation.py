"""Checks of what kernels take on trust in a loaded array. Checksums alone would pass a forgery."""

from typing import Any

from numpy.typing import NDArray

from sid_index.hosts.adapter import require


def check_shapes(shape: tuple[int, ...], **arrays: NDArray[Any] | None) -> None:
    for name, array in arrays.items():
        require(array is not None and array.shape == shape, f"its {name} lack the shape {shape}")


def check_range(least: int, limit: int, **arrays: NDArray[Any]) -> None:
    for name, array in arrays.items():
        in_range = array.size == 0 or (array.min() >= least and array.max() < limit)
        require(in_range, f"its {name} are not all from {least} to {limit - 1:,}")
