"""Local embedding: a partition's points in the coordinates of the flat that holds them."""

from dataclasses import dataclass

import numpy as np

from sid_index.search.vectors import Floats, block_slices

_ROUNDING = 1e-10  # of a row's squared length: what float32 cannot tell from zero
_WORTHWHILE = 0.75  # the most dimensions, as a share, for which projecting each query pays
_WIDEST = 4096  # beyond this, finding the flat takes too long


@dataclass(frozen=True, eq=False)
class Embedding:
    centre: Floats  # (dim,); zero for inner products, which a shift would change
    basis: Floats  # (dim, fewer), orthonormal

    def project(self, rows: Floats) -> tuple[Floats, Floats]:
        """Coordinates in the flat, and each row's squared distance from it."""
        shifted = rows - self.centre
        inside = shifted @ self.basis
        return inside, np.maximum(np.vecdot(shifted, shifted) - np.vecdot(inside, inside), 0)


def lossless_embedding(rows: Floats, centred: bool) -> Embedding | None:
    """None unless every row lies in a flat of clearly fewer dimensions. Distances stay exact."""
    count, dim = rows.shape
    if dim > _WIDEST or count <= dim:
        return None
    centre = rows.mean(axis=0, dtype=np.float64) * centred
    parts = list(block_slices(count, dim))
    scatter = sum((block := rows[part] - centre).T @ block for part in parts)
    spreads, axes = np.linalg.eigh(scatter)
    # The scatter along an axis bounds that of any one row, so few rows cannot hide in it.
    noise = _ROUNDING * np.vecdot(rows, rows).mean(dtype=np.float64) * max(1, count / 1000)
    kept = spreads > noise
    if not 0 < kept.sum() <= _WORTHWHILE * dim:
        return None
    return Embedding(centre.astype(np.float32), axes[:, kept][:, ::-1].astype(np.float32))
