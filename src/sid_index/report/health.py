"""Faults in the data and in the host's graph: copies, rows of zeros and unreachable points."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from sid_index.dimension.near_copies import find_near_copies
from sid_index.dimension.point_set import DEFAULT_K
from sid_index.hosts.contents import Contents
from sid_index.hosts.graphs import graph_in
from sid_index.index.names import Name
from sid_index.progress import stage
from sid_index.report.records import Group, Health, Listed
from sid_index.search.duplicates import first_copies
from sid_index.search.vectors import Rows, Vectors

RowNamer = Callable[[Rows], list[Name]]

_LISTED, _NAMED_IN_GROUP = 8, 3


def health_of(vectors: Vectors, lost: Rows | None, names: RowNamer) -> Health:
    with stage("Looking for duplicates"):
        originals = first_copies(vectors)
        near, copies = find_near_copies(vectors, originals, DEFAULT_K, 0), np.bincount(originals)
        groups = [rows for rows in near.groups if (originals[rows] != rows[0]).any()]
        return Health(
            duplicates=len(vectors) - int(np.count_nonzero(copies)),
            most_copied=highest(np.where(copies > 1, copies, np.nan), names),
            near_duplicates=int(np.count_nonzero(copies) - near.keep.sum()),
            near_groups=tuple(
                Group(tuple(names(rows[:_NAMED_IN_GROUP])), len(rows)) for rows in groups[:_LISTED]
            ),
            zero_rows=int(sum((~block.any(axis=1)).sum() for block in vectors.blocks())),
            unreachable=None if lost is None else len(lost),
            some_unreachable=() if lost is None else tuple(names(lost[:_LISTED])),
        )


def live_vectors_of(host: Contents) -> Vectors:
    return host.vectors if host.live is None else host.vectors.subset(np.flatnonzero(host.live))


def unreachable_in(host: Contents) -> Rows | None:
    """Of the live rows, those to which no path leads from any upper level of the host's graph."""
    if (graph := graph_in(host.blueprint)) is None:
        return None
    starts = np.union1d(np.flatnonzero(graph.levels), graph.entry)
    used = graph.base >= 0
    edges = np.ones(used.sum()), graph.base[used], np.append(0, used.sum(axis=1).cumsum())
    links = sparse.csr_array(edges, shape=(len(used), len(used)))
    lost = np.isinf(dijkstra(links, indices=starts, min_only=True))
    return np.flatnonzero(lost if host.live is None else lost[host.live])


def highest(values: NDArray[Any], names: RowNamer) -> tuple[Listed, ...]:
    """NaN is never listed."""
    rows = np.argsort(-values, kind="stable")[:_LISTED]
    rows = rows[~np.isnan(values[rows])]
    return tuple(map(Listed, names(rows), values[rows].tolist()))
