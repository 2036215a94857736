"""The saved form of vectors, codes and links."""

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import check_size
from sid_index.hosts.adapter import require
from sid_index.search.code_design import GRID_STEP, TAIL
from sid_index.search.codes import Coder
from sid_index.search.entries import FAN, Entries
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import DEGREE, Graph
from sid_index.search.vectors import Vectors
from sid_index.storage.records import declare
from sid_index.storage.validation import check_range, check_shapes

_TREE_BLOCKS = (1, 1 + FAN, 1 + FAN + FAN**2)

declare(
    Vectors, data="data", codebook="codebook", centroids="centroids", terms="terms", scaled="scaled"
)
declare(
    Graph,
    coder="coder",
    codes="codes",
    links="links",
    entries="entries",
    form="form",
    radius="radius",
    traits="traits",
    twins="duplicates",
    spreads="spreads",
    copy_radius="copy_radius",
    exact="exact",
    loose="loose",
)
declare(
    Coder,
    bits="bits",
    width="width",
    centre="centre",
    unit="unit",
    floor="floor",
    dropped_weight="dropped_weight",
    for_points="for_points",
    for_queries="for_queries",
)
declare(Entries, rows="rows", codes="codes")


def check_vectors(vectors: Vectors) -> None:
    data, codebook, centroids = vectors.data, vectors.codebook, vectors.centroids
    dtypes = ("float32", "float16", "uint8") if codebook is None else ("uint8",)
    require(data.ndim == 2 and data.dtype.name in dtypes, "its vectors are no rows of numbers")
    require(vectors.terms >= 1, "its codes have no terms")
    check_size(len(data), vectors.dim)
    if codebook is None:
        require(centroids is None, "it has centroids but no codebook")
        return
    pieces = len(codebook)
    needed = pieces + 4 * vectors.scaled + 4 * (centroids is not None)
    require(needed <= data.shape[1] and pieces % vectors.terms == 0, "its codes are too short")
    check_shapes((pieces, 256, codebook.shape[-1]), codebook=codebook)
    if centroids is not None:
        check_shapes((len(centroids), vectors.dim), centroids=centroids)
        check_range(0, len(centroids), cells=data[:, -4:].view(np.int32))


def check_graph(graph: Graph, count: int) -> None:
    require(graph.form in (EUCLIDEAN, SPHERE, LIFTED), "its graph has an unknown form")
    check_shapes((count, DEGREE), links=graph.links)
    check_range(-1, count, links=graph.links)
    check_shapes((count, 2), traits=graph.traits)
    rows = graph.entries.rows
    require(len(rows) in _TREE_BLOCKS and rows.shape[1:] == (FAN,), "its entries are no tree")
    check_range(0, count, entries=rows, loose=graph.loose)
    require(graph.loose.ndim == 1, "its loose rows are no list")
    if graph.spreads is not None:
        check_shapes((count,), spreads=graph.spreads)
    if graph.duplicates is not None:
        check_shapes((count,), duplicates=graph.duplicates)
        check_range(-1, count, duplicates=graph.duplicates)
        require(_chains_end(graph.duplicates), "its duplicates loop")


def _chains_end(following: NDArray[np.int32]) -> bool:
    """By pointer doubling."""
    following, rows = following.copy(), np.flatnonzero(following >= 0)
    for _ in range(len(following).bit_length()):
        following[rows] = following[following[rows]]
        rows = rows[following[rows] >= 0]
    return len(rows) == 0


def check_codes(graph: Graph, count: int, dim: int) -> None:
    coder = graph.coder
    known = coder.bits in GRID_STEP and coder.width > 0 and coder.width % 64 == 0
    require(known, "its codes have an unknown shape")
    slots = 8 // coder.bits * (coder.width - TAIL)
    check_shapes((dim,), centre=coder.centre)
    check_shapes((dim, slots), rotations=coder.for_points, duals=coder.for_queries)
    check_shapes((count, coder.width), codes=graph.codes)
    check_shapes((graph.entries.rows.size, coder.width), entry_codes=graph.entries.codes)
