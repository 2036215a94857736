"""What encoding took from a host's rows, guessed from its quantiser and the decoded rows alone.

Decoded rows are poor stand-ins for real queries. Short codes bring them closer to each other, and
blur the very directions that tell the lists apart.
"""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from sid_index.hosts.faiss_host.quantised import Coding
from sid_index.hosts.faiss_host.steered_calls import searched
from sid_index.hosts.faiss_host.stores import Cells
from sid_index.hosts.steered import Errors
from sid_index.search.vectors import Floats, block_slices

_TRIED_ROWS = 256
_MOST_NOISE, _HALVINGS = 4.0, 5
_MOST_SHRINKAGE, _CENTROIDS = 6, 8
# For codes that keep nothing. Residual codes also hide how alike the rows of different lists are.
_DOUBT, _RESIDUAL_DOUBT = 1.0, 3.0


def likely_errors(
    coding: Coding, points: Floats, cells: Cells, quantiser: Any, rng: np.random.Generator
) -> Errors:
    """For a sample of decoded rows. `quantiser` has the centroids of their lists, if any."""
    is_residual = getattr(coding, "is_residual", False)
    base = coding.centroids[cells] if is_residual else np.tile(points.mean(axis=0), (len(cells), 1))  # type: ignore[attr-defined]
    offsets = points - base
    # Draws with the rows' covariance, which unlike the rows do not sit on the quantiser's grid.
    draws: Any = sum(sign * rng.permutation(offsets) for sign in (0.5, 0.5, -0.5, -0.5))
    noise = rng.standard_normal(points.shape, np.float32) * offsets.std(axis=0)

    def decoded(moves: Floats) -> Floats:
        own, origins = cells[: len(moves)], base[: len(moves)]
        return coding.decode(coding.compress(origins + moves, own), own) - origins

    level = _noise_level(decoded, draws[:_TRIED_ROWS], noise[:_TRIED_ROWS])
    draws = draws + level * noise
    held = decoded(draws)
    lost = np.zeros_like(points)
    if quantiser is not None:
        kept = _among_centroids(quantiser, points, base, offsets)
        passed = np.vdot(decoded(draws + kept) - held, kept) / (np.vdot(kept, kept) + 1e-30)
        lost = kept * np.float32(1 / np.clip(passed, 1 / _MOST_SHRINKAGE, 1) - 1)
    error = np.square(draws - held, dtype=np.float64).sum() if level else 0
    guessed = error / (error + np.square(offsets, dtype=np.float64).sum() + 1e-60)
    return Errors(draws - held, lost, 1 + guessed * (_RESIDUAL_DOUBT if is_residual else _DOUBT))


def _noise_level(decoded: Callable[[Floats], Floats], draws: Floats, noise: Floats) -> float:
    """A trained codeword is the mean of its rows, so their errors are orthogonal to it.

    That holds only for draws as wide as the originals. Untrained codes have no such level.
    """

    def is_too_wide(level: float) -> bool:
        held = decoded(moves := draws + np.float32(level) * noise)
        return bool(np.vecdot(moves - held, held).mean() > 0)

    narrow, wide = 0.0, _MOST_NOISE
    if is_too_wide(narrow) or not is_too_wide(wide):
        return 0
    for _ in range(_HALVINGS):
        middle = (narrow + wide) / 2
        narrow, wide = (narrow, middle) if is_too_wide(middle) else (middle, wide)
    return (narrow + wide) / 2


def _among_centroids(quantiser: Any, points: Floats, base: Floats, offsets: Floats) -> Floats:
    """The part of each offset that lies in the directions of the row's nearest centroids."""
    count, kept = min(_CENTROIDS, quantiser.ntotal), np.empty_like(offsets)
    for part in block_slices(len(points), count * points.shape[1]):
        nearest = searched(quantiser, points[part], count)[0].clip(min=0)
        centroids = np.empty((nearest.size, quantiser.d), np.float32)
        quantiser.reconstruct_batch_c(nearest.size, *map(faiss.swig_ptr, (nearest, centroids)))
        axes = centroids.reshape(*nearest.shape, -1).astype(np.float64) - base[part, None]
        gram = axes @ axes.mT
        gram += np.eye(count) * (1e-3 * gram.trace(axis1=1, axis2=2)[:, None, None] / count + 1e-60)
        kept[part] = (axes.mT @ np.linalg.solve(gram, axes @ offsets[part, :, None]))[..., 0]
    return kept
