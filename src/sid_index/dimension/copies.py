"""Finding the rows that repeat an earlier one."""

import numpy as np

from sid_index.dimension.neighbourhood import Ids
from sid_index.search.vectors import Floats, Vectors, block_slices


def find_originals(vectors: Vectors) -> Ids | None:
    """For each row, the first row equal to it. None if all rows differ."""
    factors = np.random.default_rng(0).integers(2**64, size=vectors.dim, dtype=np.uint64) | 1
    digests = np.concatenate([_bits(block) @ factors for block in vectors.blocks()])
    _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
    if len(firsts) == len(vectors):
        return None
    originals = firsts.astype(np.int32)[groups]
    copies = np.flatnonzero(originals != np.arange(len(vectors)))
    for part in block_slices(len(copies), vectors.dim):
        rows = copies[part]
        collided = rows[(vectors.take(rows) != vectors.take(originals[rows])).any(axis=1)]
        originals[collided] = collided
    return originals


def _bits(block: Floats) -> Ids:
    return (block + np.float32(0)).view(np.uint32)  # adding zero turns -0.0 into 0.0
