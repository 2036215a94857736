"""The groups of near copies that estimates count as one point each, and that users are shown."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.neighbourhood import Ids
from sid_index.neighbours.knn import knn
from sid_index.search.duplicates import distinct_rows
from sid_index.search.near_duplicates import Groups, copy_groups, spreads_of
from sid_index.search.vectors import Vectors

_TIGHT = 25  # of the radius: a clump narrower than this is no cluster, however large
_APART, _PIECES = 3, 4  # a group's spreads to the others, past the pieces that it may be split in
_CHANCE_PAIRS, _CHANCE_SHARE = 2, 1e-3  # near copies that a smooth density can have
_UNLIKELY = 0.01  # the chance that any two points of one lie so close
_SAMPLE, _SAMPLE_K = 128, 16


@dataclass(frozen=True, eq=False)
class NearDuplicates:
    """Rows that are equal, or far closer to each other than to the rest.

    representatives: for each row, the first row of its group, which may be itself.
    radius: the distance within which rows were taken as near copies; 0 if only equal ones were.
    """

    representatives: Ids
    radius: float

    @property
    def keep(self) -> NDArray[np.bool_]:
        """Which rows to keep, so that each group has one."""
        return self.representatives == np.arange(len(self.representatives))

    @property
    def groups(self) -> list[NDArray[np.int64]]:
        """The rows of each group of two or more, the largest group first."""
        firsts = self.representatives
        sizes = np.bincount(firsts)[firsts]
        rows = np.lexsort((firsts, -sizes))[: np.count_nonzero(sizes > 1)]
        return np.split(rows, np.flatnonzero(np.diff(firsts[rows])) + 1) if len(rows) else []

    def __repr__(self) -> str:
        return (
            f"NearDuplicates({np.count_nonzero(~self.keep):,} of {len(self.keep):,} rows repeat "
            f"another, in {len(self.groups):,} groups, within {self.radius:.3g})"
        )


def find_near_copies(vectors: Vectors, originals: Ids, k: int, seed: int) -> NearDuplicates:
    """`originals` group the equal rows. A loose clump of over k rows counts as a cluster."""
    rng, distinct = np.random.default_rng(seed), distinct_rows(originals)
    groups = copy_groups(vectors, rng)
    if _holds_clusters(vectors, groups, distinct, k):
        groups = copy_groups(vectors, rng, largest=k)
    firsts = groups.representatives
    firsts = np.where(_are_copies(vectors, firsts, rng)[firsts], firsts, originals)
    return NearDuplicates(firsts, groups.radius if (firsts != originals).any() else 0.0)


def _holds_clusters(vectors: Vectors, groups: Groups, distinct: Ids, k: int) -> bool:
    """A clump with room for a whole neighbourhood has a dimension of its own."""
    large = np.flatnonzero(np.bincount(groups.representatives[distinct]) > k)
    spreads = spreads_of(vectors, groups.representatives) if len(large) else None
    return spreads is not None and bool(np.median(spreads[large]) > groups.radius / _TIGHT)


def _are_copies(vectors: Vectors, firsts: Ids, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Per first row: whether its group is neither a cluster's core, nor there by chance."""
    copies, spreads = np.ones(len(vectors), np.bool_), spreads_of(vectors, firsts)
    if spreads is None:
        return copies
    loose, others = np.flatnonzero(spreads), distinct_rows(firsts)
    outside = knn(vectors, others, _PIECES + 1, vectors.take(loose), recall=0.8)[1][:, -1]
    ratios = spreads[loose] / outside.astype(np.float64)
    copies[loose] = ratios < 1 / _APART
    if np.count_nonzero(copies[loose]) <= _CHANCE_PAIRS + _CHANCE_SHARE * len(others):
        dimension = _typical_dimension(vectors, others, rng)
        copies[loose] &= _PIECES * len(others) * ratios.clip(max=1) ** dimension < _UNLIKELY
    return copies


def _typical_dimension(vectors: Vectors, rows: Ids, rng: np.random.Generator) -> float:
    sample = vectors.take(rng.choice(rows, _SAMPLE))
    radii = knn(vectors, rows, min(_SAMPLE_K + 1, len(rows)), sample)[1][:, 1:]
    return float(1 / np.log(radii[:, -1:] / radii).mean())
