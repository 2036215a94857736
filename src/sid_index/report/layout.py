"""A flat map on which neighbours lie together, after UMAP (McInnes, Healy and Melville, 2018)."""

import numpy as np
from numpy.typing import NDArray

from sid_index.neighbours.knn import knn
from sid_index.search.vectors import Floats, Vectors

Places = NDArray[np.complex64]  # x + iy

_PULLS, _PUSHES, _ROUNDS = 10, 12, 250
_START_SPREAD = 4.0


def flat_map(points: Floats) -> Places:
    rng, count = np.random.default_rng(0), len(points)
    rows = np.arange(count, dtype=np.int32)
    near, _ = knn(Vectors.view_of(points), rows, min(_PULLS, count - 1))
    places = _principal_plane(points, rng)
    for rate in np.linspace(0.5, 0.005, _ROUNDS, dtype=np.float32):
        gaps = places[near] - places[:, None]
        pulls = gaps / (1 + np.abs(gaps) ** 2)
        moves = pulls.sum(axis=1)
        np.subtract.at(moves, near.ravel(), pulls.ravel())
        gaps = places[:, None] - places[rng.integers(count, size=(count, _PUSHES))]
        squares = np.abs(gaps) ** 2
        moves += 8 * (gaps / ((0.2 + squares) * (1 + squares))).sum(axis=1)
        places += rate * moves / np.maximum(np.abs(moves) / 2, 1)
    return places


def _principal_plane(points: Floats, rng: np.random.Generator) -> Places:
    """Starting from the two main components keeps the broad arrangement."""
    centred = points - points.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    plane = rng.standard_normal((len(points), 2), np.float32)
    for _ in range(8):
        plane, _ = np.linalg.qr(centred @ (centred.T @ plane))
    return (_START_SPREAD * np.sqrt(len(points)) * plane @ [1, 1j]).astype(np.complex64)
