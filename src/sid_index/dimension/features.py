"""`rank_features`: which columns carry structure, and which only add dimensions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count, as_floats
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.point_set import DEFAULT_K
from sid_index.dimension.points import Source, euclidean_points
from sid_index.progress import showing_progress, stage
from sid_index.search.vectors import block_slices

_CANDIDATES = 8  # per neighbour: without one column, a point's neighbours are among these


class FeatureRanking(NamedTuple):
    order: NDArray[np.int64]  # the columns, from the most structured to the least
    effects: NDArray[np.float64]  # by how much each column raises the ID; NaN if it is constant


def rank_features(
    vectors: Any,
    *,
    k: int = DEFAULT_K,
    sample: int = 2000,
    standardise: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> FeatureRanking:
    """Rank the columns of `vectors` by how much local ID falls without each.

    A column that follows from the others adds nothing, and an unrelated one adds up to a dimension.
    `sample` rows are measured. `standardise` gives all columns one spread, so units do not count.
    """
    rows, k = as_floats(vectors, "vectors"), as_count(k, "k", least=3)
    varies = (rows != rows[:1]).any(axis=0)
    if varies.sum() < 2:
        raise ValueError(f"Ranking needs 2 columns that vary, but there are {varies.sum()}.")
    rows = rows[:, varies]
    if standardise:
        rows -= rows.mean(axis=0, dtype=np.float64)
        rows /= rows.std(axis=0, dtype=np.float64)
    chosen = np.random.default_rng(seed).permutation(len(rows))[: as_count(sample, "sample")]
    effects = np.full(len(varies), np.nan)
    with showing_progress(progress):
        points = euclidean_points(Source(rows)).with_near_copies_merged(k, seed)
        near = points.neighbourhood(_CANDIDATES * k, points.as_queries(chosen), seed=seed)
        if near.k <= k:
            raise ValueError(f"k={k} needs more than {k + 1} distinct rows. Lower k, or pass more.")
        effects[varies] = _effects(near, k)
    return FeatureRanking(np.argsort(effects, kind="stable"), effects)


def _effects(near: Neighbourhood, k: int) -> NDArray[np.float64]:
    """Maximum likelihood, pooled over the rows: with all columns, less that without each."""
    whole, without = np.zeros(2), np.zeros((2, near.points.dim))
    with stage("Leaving out each column", len(near)) as advance:
        for part in block_slices(len(near), near.k * near.points.dim):
            terms = np.square(near.offsets(part), dtype=np.float64).transpose(2, 0, 1)
            squares = terms.sum(axis=0)
            whole += _evidence(squares, k)
            without += _evidence(squares - terms, k)
            advance(part.stop - part.start)
    return whole[0] / (whole[1] or np.inf) - without[0] / np.where(without[1], without[1], np.inf)


def _evidence(squares: NDArray[np.float64], k: int) -> NDArray[np.float64]:
    """From squared distances (..., rows, candidates): how many log ratios count, and their sum."""
    nearest = np.partition(squares, k - 1, axis=-1)
    inner, outer = nearest[..., : k - 1], nearest[..., k - 1 : k]
    apart = inner > 1e-12 * outer  # points that differ only in the missing column are copies now
    logs = np.log(np.divide(outer, inner, out=np.ones_like(inner), where=apart)) / 2
    return np.stack([apart.sum(axis=(-2, -1)), logs.sum(axis=(-2, -1))])
