"""What kernels take on trust, checked in a loaded state. Checksums alone would pass a forgery."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.table import Table
from sid_index.checks import METRICS, check_size
from sid_index.core.state import PERCENTILES, REMOVED, State
from sid_index.hosts.adapter import require
from sid_index.search.code_design import GRID_STEP, TAIL
from sid_index.search.entries import FAN
from sid_index.search.estimates import EUCLIDEAN, LIFTED, SPHERE
from sid_index.search.graph import DEGREE, Graph
from sid_index.search.vectors import Vectors

_TREE_BLOCKS = (1, 1 + FAN, 1 + FAN + FAN**2)


def validate(state: State) -> None:
    settings, count, linked = state.settings, len(state.vectors), len(state.representatives)
    sane = settings.metric in METRICS and 0 < settings.recall <= 1 and settings.partitions > 0
    require(sane and settings.seed >= 0, "its settings are out of range")
    _check_vectors(state.vectors)
    _check_shapes((count,), labels=state.labels, status=state.status)
    _check_shapes(
        (min(linked, count),),
        representatives=state.representatives,
        structural_id=state.structural_id,
    )
    _check_range(0, REMOVED + 1, status=state.status)
    _check_range(0, linked, representatives=state.representatives)
    require(max(len(state.cuts), len(state.percentiles)) <= PERCENTILES, "it has too many cuts")
    require((state.graph is None) == (state.table is None), "it lacks its graph or its table")
    if state.graph is not None and state.table is not None:
        _check_graph(state.graph, linked)
        _check_codes(state.graph, linked, state.vectors.dim)
        _check_table(state.table)


def _check_vectors(vectors: Vectors) -> None:
    data, codebook, centroids = vectors.data, vectors.codebook, vectors.centroids
    dtypes = ("float32", "float16", "uint8") if codebook is None else ("uint8",)
    require(data.ndim == 2 and data.dtype.name in dtypes, "its vectors are no rows of numbers")
    check_size(len(data), vectors.dim)
    if codebook is None:
        require(centroids is None, "it has centroids but no codebook")
        return
    pieces = data.shape[1] - 4 * (centroids is not None)
    _check_shapes((pieces, 256, codebook.shape[-1]), codebook=codebook)
    if centroids is not None:
        _check_shapes((len(centroids), vectors.dim), centroids=centroids)
        _check_range(0, len(centroids), cells=data[:, pieces:].view(np.int32))


def _check_graph(graph: Graph, count: int) -> None:
    require(graph.form in (EUCLIDEAN, SPHERE, LIFTED), "its graph has an unknown form")
    _check_shapes((count, DEGREE), links=graph.links)
    _check_range(-1, count, links=graph.links)
    _check_shapes((count, 2), traits=graph.traits)
    rows = graph.entries.rows
    require(len(rows) in _TREE_BLOCKS and rows.shape[1:] == (FAN,), "its entries are no tree")
    _check_range(0, count, entries=rows)
    if graph.duplicates is not None:
        _check_shapes((count,), duplicates=graph.duplicates)
        _check_range(-1, count, duplicates=graph.duplicates)
        require(
            ((graph.duplicates < 0) | (graph.duplicates > np.arange(count))).all(),
            "its duplicates loop",
        )


def _check_codes(graph: Graph, count: int, dim: int) -> None:
    coder = graph.coder
    known = coder.bits in GRID_STEP and coder.width > 0 and coder.width % 64 == 0
    require(known, "its codes have an unknown shape")
    slots = 8 // coder.bits * (coder.width - TAIL)
    _check_shapes((dim,), centre=coder.centre)
    _check_shapes((dim, slots), rotations=coder.for_points, duals=coder.for_queries)
    _check_shapes((count, coder.width), codes=graph.codes)
    _check_shapes((graph.entries.rows.size, coder.width), entry_codes=graph.entries.codes)


def _check_table(table: Table) -> None:
    cells = table.ks.size, table.recalls.size
    _check_shapes((*cells, table.cuts.size + 1), ratios=table.ratios)
    _check_shapes((3,), leaning=table.leaning)
    _check_shapes(cells, gates=table.gates, work=table.work)
    require((table.work >= 0).all(), "its table expects negative work")


def _check_shapes(shape: tuple[int, ...], **arrays: NDArray[Any] | None) -> None:
    for name, array in arrays.items():
        require(array is not None and array.shape == shape, f"its {name} lack the shape {shape}")


def _check_range(least: int, limit: int, **arrays: NDArray[Any]) -> None:
    for name, array in arrays.items():
        in_range = array.size == 0 or (array.min() >= least and array.max() < limit)
        require(in_range, f"its {name} are not all from {least} to {limit - 1:,}")
