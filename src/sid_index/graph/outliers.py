"""Rows to which few links lead. No walk gets from one to another, so a scan must join them."""

from itertools import product

import numpy as np

from sid_index.graph.building import Rows, relink, slices_of
from sid_index.graph.linking import Links
from sid_index.search.graph import Graph
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats

_PER_ROOT = 60  # times the root of the number of rows, so that all pairs take linear time
_FEW_LINKS = 0.4  # of the mean
_PEERS, _SAMPLE = 12, 256
_WORTH_JOINING = 0.6  # near neighbours missed per outlier; easy data misses half as many


def least_linked(nodes: Rows, *graphs: Links) -> Rows:
    counts = np.zeros(len(graphs[0]) + 1, np.int64)  # the first stands for the padding
    for links, part in product(graphs, np.array_split(nodes, 16)):
        counts += np.bincount(links[part].ravel() + 1, minlength=len(counts))
    counts = counts[1:][nodes]
    few = np.argsort(counts, kind="stable")[: int(_PER_ROOT * np.sqrt(len(nodes)))]
    return np.sort(nodes[few[counts[few] < _FEW_LINKS * counts.mean()]])


def join_outliers(graph: Graph, outliers: Rows, neighbours: Links, radii: Floats) -> None:
    """Link them to each other, if a sample shows that their known neighbours lack some."""
    scanner = Scanner(graph.vectors, outliers, keep_codes=True)
    sample = outliers[:: len(outliers) // _SAMPLE + 1]
    found, squares = (each[:, 1:] for each in scanner.search(graph.vectors.take(sample), _PEERS))
    unknown = (found[:, :, None] != neighbours[sample, None]).all(axis=2)
    missed = unknown & (np.sqrt(squares) < radii[sample, _PEERS, None])
    if missed.sum() <= _WORTH_JOINING * len(sample):
        return
    for part in slices_of(outliers, graph.vectors):
        rows = outliers[part]
        relink(graph, rows, scanner.search(graph.vectors.take(rows), _PEERS + 1)[0].astype("i4"))
