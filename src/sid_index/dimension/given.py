"""Checks of a `Neighbourhood` that the caller made, from another library's neighbours."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import without_own
from sid_index.checks import as_floats, as_matrix, check_finite
from sid_index.dimension.neighbourhood import RADIUS_METRICS, Neighbourhood
from sid_index.search.vectors import Vectors

_CHECKED_ROWS = 64


def checked_neighbourhood(near: Neighbourhood, k: int | None, exact: bool | None) -> Neighbourhood:
    """The same neighbours in the types that estimators expect, cut to the nearest k."""
    if near.metric not in RADIUS_METRICS:
        raise ValueError(
            f"A Neighbourhood's metric is one of {RADIUS_METRICS}, not {near.metric!r}."
        )
    near = _with_stores(near)
    ids, radii = _checked_arrays(near)
    if near.queries is None and (ids == np.arange(len(ids))[:, None]).any():
        ids, radii = without_own((ids, radii), np.arange(len(ids)))
    if not 1 <= (k or ids.shape[1]) <= ids.shape[1]:
        raise ValueError(
            f"k is {k}, but the neighbourhood has {ids.shape[1]} neighbours for each row. "
            "Lower k, or find more neighbours."
        )
    checked = replace(
        near,
        ids=np.ascontiguousarray(ids[:, :k], np.int32),
        radii=np.ascontiguousarray(radii[:, :k], np.float32),
        find_stored=near.find_stored
        and cache(lambda: checked_neighbourhood(near.stored, k, exact)),
        exact=near.exact if exact is None else bool(exact),
    )
    if near.vectors is not None:
        _check_distances(checked)
    return checked


def _with_stores(near: Neighbourhood) -> Neighbourhood:
    vectors: Any = near.vectors
    if vectors is not None and not isinstance(vectors, Vectors):
        vectors = Vectors.view_of(as_matrix(vectors, "vectors"))
    if near.queries is None or near.distances is not None:
        return replace(near, vectors=vectors)
    near = replace(near, vectors=vectors)
    return replace(near, queries=as_floats(near.queries, "queries", near.points.dim))


def _checked_arrays(near: Neighbourhood) -> tuple[NDArray[Any], NDArray[Any]]:
    ids, radii = as_matrix(near.ids, "ids"), as_matrix(near.radii, "radii")
    if ids.dtype.kind not in "iu" or ids.shape != radii.shape:
        raise ValueError(
            f"ids must be whole numbers in the shape of radii, {radii.shape}, "
            f"but are {ids.dtype} in shape {ids.shape}. Are the two swapped?"
        )
    rows = near.stored_count if near.queries is None else len(near.queries)
    if len(ids) != rows:
        raise ValueError(
            f"There are neighbours for {len(ids):,} rows, but {rows:,} points. "
            "If the rows are outside points, pass those as `queries`."
        )
    if ids.size and not 0 <= ids.min() <= ids.max() < near.stored_count:
        raise ValueError(
            f"ids must be row numbers from 0 to {near.stored_count - 1}, but run from {ids.min()} "
            f"to {ids.max()}. An id of -1 is a neighbour that was not found: search deeper."
        )
    check_finite(radii, "radii")
    if (radii[:, 0] < 0).any() or (radii[:, 1:] < radii[:, :-1]).any():
        raise ValueError("radii must be distances that rise along each row, not similarities.")
    return ids, radii


def _check_distances(near: Neighbourhood) -> None:
    """Squared distances, which FAISS and hnswlib return, would silently halve every estimate."""
    rows = np.arange(0, len(near), len(near) // _CHECKED_ROWS + 1)
    offsets = near.points.take(near.ids[rows, -1]) - near.centres(rows)
    true, given = np.linalg.norm(offsets, axis=1), near.chords(rows)[:, -1]
    if np.count_nonzero(np.abs(given - true) > 0.01 * true) > len(true) / 2:
        raise ValueError(
            "The radii are not the distances between these vectors. If they are squared, as from "
            "FAISS or hnswlib, pass their square roots; for cosine, normalise the vectors and "
            "pass Euclidean distances."
        )
