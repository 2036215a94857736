"""Rows with equal vectors. Only the first of them is linked, since copies clog a graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Vectors, block_slices


def first_copies(vectors: Vectors) -> NDArray[np.int32]:
    """For each row, the first row that holds the same values."""
    data = vectors.data
    salt = np.random.default_rng(0).integers(1 << 63, size=2 * data.shape[1], dtype=np.uint64) | 1
    hashes = np.empty(len(data), np.uint64)
    for part in block_slices(*data.shape):
        words = _words(data[part])
        hashes[part] = words @ salt[: words.shape[1]]
    _, first, group = np.unique(hashes, return_index=True, return_inverse=True)
    representatives = first[group].astype(np.int32)
    repeats = np.flatnonzero(representatives != np.arange(len(representatives)))
    for part in block_slices(len(repeats), data.shape[1]):
        rows = repeats[part]
        collided = rows[(data[rows] != data[representatives[rows]]).any(axis=1)]
        representatives[collided] = collided
    return representatives


def _words(rows: NDArray[Any]) -> NDArray[Any]:
    plain = (rows + 0).view(np.uint8)  # adding zero turns -0.0 into 0.0
    return plain.view(np.uint32) if plain.shape[1] % 4 == 0 else plain


def distinct_rows(representatives: NDArray[Any]) -> NDArray[np.int32]:
    return np.flatnonzero(representatives == np.arange(len(representatives))).astype(np.int32)


def duplicate_chain(representatives: NDArray[Any]) -> NDArray[np.int32] | None:
    """For each row, the next one with the same representative, or -1. None if no row repeats."""
    repeats = np.flatnonzero(representatives != np.arange(len(representatives)))
    if len(repeats) == 0:
        return None
    repeats = repeats[np.argsort(representatives[repeats], kind="stable")]
    starts_group = np.diff(representatives[repeats], prepend=-1) != 0
    chain = np.full(len(representatives), -1, np.int32)
    chain[np.where(starts_group, representatives[repeats], np.roll(repeats, 1))] = repeats
    return chain
