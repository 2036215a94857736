"""From any `data` and metric to the points that estimators work on."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sid_index.checks import as_count, as_matrix
from sid_index.dimension.given import checked_neighbourhood
from sid_index.dimension.matrix import DistanceMatrix
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.point_set import PointSet
from sid_index.dimension.points import Source, euclidean_points
from sid_index.hosts.contents import Blueprint
from sid_index.hosts.reading import codec_for, read_host
from sid_index.index.base import Index
from sid_index.search.vectors import Vectors

METRICS = ("l2", "ip", "cosine", "angle", "hamming", "precomputed")


def as_points(data: Any, metric: str | None = None) -> PointSet:
    """Read vectors, a host or its file, an augmented index, or a matrix of distances."""
    if metric not in (None, *METRICS):
        raise ValueError(f"The metric {metric!r} is not supported. Choose from {METRICS}.")
    if isinstance(data, str | Path) and Path(data).suffix == ".npy":
        data = np.load(data, mmap_mode="r")
    if isinstance(data, Neighbourhood):
        return _points_in(checked_neighbourhood(data, None, None), metric)
    if metric == "precomputed":
        return DistanceMatrix.checked(data)
    return euclidean_points(_read(data, metric), metric)


def _points_in(near: Neighbourhood, metric: str | None) -> PointSet:
    """Its stored points: as vectors or a matrix, or else by their neighbours' distances."""
    if near.vectors is not None:
        return euclidean_points(Source(near.vectors), metric or near.metric)
    return DistanceMatrix(near.spanner("knn") if near.distances is None else near.distances)


def as_seed(seed: Any) -> int:
    return as_count(seed, "seed", least=0, most=2**63)


def _read(data: Any, metric: str | None) -> Source:
    if isinstance(data, Vectors):
        return Source(data)
    if isinstance(data, Index):
        return _indexed(data.live_vectors(), data._blueprint)
    if sparse.issparse(data):
        raise TypeError(
            "The data is a sparse matrix. If it holds distances, pass metric='precomputed'; "
            "if vectors, convert it with .toarray()."
        )
    if hasattr(data, "__array__") or isinstance(data, list | tuple):
        return Source(as_matrix(data, "data"))
    host_metric = "cosine" if metric == "angle" else None if metric == "hamming" else metric
    contents = read_host(data, metric=host_metric)
    vectors = contents.vectors
    if contents.live is not None:
        vectors = vectors.subset(np.flatnonzero(contents.live))
    return _indexed(vectors, contents.blueprint)


def _indexed(vectors: Vectors, blueprint: Blueprint) -> Source:
    return Source(vectors, blueprint.distance, codec_for(blueprint).to_stored)
