"""Searches that changes overtook.

Links change in place, and a row's successor pushes out the links to it. So a walk can miss a row
that has been replaced since its state was made, and return neither of the two.
"""

import numpy as np
from numpy.typing import NDArray

from sid_index.core.ledger import NO_ROWS, Epoch
from sid_index.core.state import LIVE, State
from sid_index.search.scan import Found
from sid_index.search.vectors import Floats, block_slices


def overtaken_queries(state: State, queries: Floats, found: Found) -> NDArray[np.int64]:
    """Those whose results lack the label of a replaced row that is near enough to be among them."""
    if not (parts := _replaced_since(state.epoch)):
        return NO_ROWS
    rows, (labels, costs) = np.concatenate(parts), found
    rows = rows[rows < len(state.status)]
    rows = rows[state.status[rows] == LIVE]
    lacking = np.zeros(len(queries), np.bool_)
    for part in block_slices(len(rows), max(len(queries), state.vectors.dim)):
        near, replaced = np.nonzero(_costs(state, queries, rows[part]) < costs[:, -1:])
        is_there = (labels[near] == state.labels[rows[part][replaced], None]).any(axis=1)
        lacking[near[~is_there]] = True
    return np.flatnonzero(lacking)


def _replaced_since(epoch: Epoch) -> list[NDArray[np.int64]]:
    parts = []
    while (following := epoch.next) is not None:
        if len(following.replaced):
            parts.append(following.replaced)
        epoch = following
    return parts


def _costs(state: State, queries: Floats, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    points, asked = state.vectors.take(rows).astype(np.float64), queries.astype(np.float64)
    products = asked @ points.T
    if state.settings.by_product:
        return -products
    return np.vecdot(asked, asked)[:, None] + np.vecdot(points, points) - 2 * products
