"""Where walks start: a shallow tree of typical rows, whose codes lie side by side in cache."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.memory import aligned_copy
from sid_index.search.kmeans import kmeans, nearest_centroid
from sid_index.search.vectors import Vectors

FAN = 32  # block b's entry e leads to block b·FAN + e + 1

_BLOCKS = (1, 1 + FAN, 1 + FAN + FAN**2)  # in a tree of each depth
_LLOYD_ROWS, _LLOYD_STEPS = 32 * FAN, 5


@dataclass(frozen=True, eq=False)
class Entries:
    rows: NDArray[np.int32]  # (blocks, FAN), level by level
    codes: NDArray[np.uint8]  # (blocks·FAN, width)

    @classmethod
    def of(cls, rows: NDArray[np.int32], codes: NDArray[np.uint8]) -> Self:
        return cls(rows, aligned_copy(codes[rows.ravel()]))

    @property
    def depth(self) -> int:
        return sum(len(self.rows) >= blocks for blocks in _BLOCKS)

    def within(self, linked: NDArray[np.bool_]) -> Self:
        """The top levels, as far down as all of their rows are linked."""
        blocks = max(count for count in _BLOCKS if linked[self.rows[:count]].all())
        return type(self)(self.rows[:blocks], self.codes[: blocks * FAN])


def entry_tree(vectors: Vectors, rows: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int32]:
    """Blocks of rows (blocks, FAN), level by level."""
    depth = 1 + sum(len(rows) >= least for least in (4 * FAN**2, 8 * FAN**3))
    groups = [rng.choice(rows, min(len(rows), max(8 * FAN**2, FAN**depth)), replace=False)]
    blocks = []
    for level in range(depth):
        children = []
        for group in groups:
            leaders, owner = _split(vectors, group, rng)
            blocks.append(leaders)
            if level + 1 < depth:
                children += [np.append(group[owner == e], leaders[e]) for e in range(FAN)]
        groups = children
    return np.array(blocks, np.int32)


def _split(
    vectors: Vectors, group: NDArray[Any], rng: np.random.Generator
) -> tuple[NDArray[Any], NDArray[Any]]:
    """FAN leaders among rows in random order, and which of them is nearest to each row."""
    if len(group) <= 3 * FAN:
        return np.resize(group, FAN), np.arange(len(group)) % FAN
    points = vectors.take(group[:_LLOYD_ROWS])
    chosen = nearest_centroid(kmeans(points, FAN, rng, _LLOYD_STEPS), points)
    parts = np.array_split(group, len(group) // _LLOYD_ROWS + 1)
    owner = [nearest_centroid(vectors.take(part), points[chosen]) for part in parts]
    return group[chosen], np.concatenate(owner)
