"""Estimators that read how the neighbours lie around a point, and not only how far."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.degenerate import TIE, dimensions
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.spectrum import count_large_eigenvalues
from sid_index.hooks import gives_dimension
from sid_index.search.vectors import Floats


@gives_dimension
def abid(near: Neighbourhood, *, diagonal: bool = True) -> Floats:
    """The angles between neighbours (Thordsen and Schubert, 2020).

    With the `diagonal`, each neighbour is also paired with itself, and values stay below k.
    Without, this is RABID, which has no such ceiling and is noisier.
    """

    def formula(gram: Floats) -> Floats:
        squares = _diagonal(gram)
        inverse = np.where(squares > 0, 1 / squares, 0)
        count = (squares > 0).sum(axis=1)
        total = np.einsum("rij,ri,rj->r", np.square(gram), inverse, inverse)
        return count**2 / total if diagonal else count * (count - 1) / (total - count)

    return _from_gram(near, formula)


@gives_dimension
def tle(near: Neighbourhood) -> Floats:
    """Tight local estimation (Amsaleg et al., 2019), from all pairs of neighbours."""
    return _from_gram(near, _tight_estimate)


@gives_dimension
def lpca(near: Neighbourhood, *, alpha: float = 0.05) -> Floats:
    """Local PCA (Fukunaga and Olsen, 1971): the variances above `alpha` times the largest."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must be between 0 and 1, but is {alpha}.")

    def formula(rows: slice) -> NDArray[np.int64]:
        return np.maximum(count_large_eigenvalues(near.centred_gram(rows), alpha), 1)

    return dimensions(near, formula, near.gram_width)


def _from_gram(near: Neighbourhood, formula: Callable[[Floats], Floats]) -> Floats:
    return dimensions(near, lambda rows: formula(near.gram(rows)), near.gram_width)


def _diagonal(gram: Floats) -> Floats:
    return np.diagonal(gram, axis1=1, axis2=2).copy()


def _tight_estimate(gram: Floats) -> Floats:
    """Maximum likelihood over the radii, and each neighbour's distance to the others.

    Neighbours are measured as they are and mirrored in the centre. A pair that coincides either
    way has no distance, and is left out.
    """
    squares = _diagonal(gram)
    direct, mirrored = _scaled_distances(gram, squares), _scaled_distances(-gram, squares)
    apart = squares > 0
    usable = (direct > 0) & (mirrored > 0) & apart[:, :, None] & apart[:, None, :]
    pair_logs = np.log(np.where(usable, direct * mirrored, 1)).sum(axis=(1, 2))
    radius_logs = np.log(np.where(apart, squares, 1)).sum(axis=1)
    return -2 * (usable.sum(axis=(1, 2)) + apart.sum(axis=1)) / (pair_logs + radius_logs)


def _scaled_distances(gram: Floats, squares: Floats) -> Floats:
    """From neighbour i to j, as a share of the way from i to the unit ball's edge."""
    own = squares[:, :, None]
    inward = own - gram
    gaps = inward + inward.transpose(0, 2, 1)
    gaps[gaps < TIE * own] = 0
    return gaps / (np.sqrt(inward * inward + gaps * np.maximum(1 - own, 0)) + inward)
