"""`neighbourhood`: the one neighbour search that estimators and spanners share."""

from functools import cache, partial
from typing import Any

import numpy as np

from sid_index.api.points import Points, as_points
from sid_index.api.precomputed import checked_neighbourhood
from sid_index.calibration.sampling import without_own
from sid_index.checks import as_count, as_recall
from sid_index.dimension.neighbourhood import Ids, Neighbourhood, from_chords
from sid_index.neighbours.knn import Neighbours, knn
from sid_index.progress import showing_progress
from sid_index.search.vectors import Floats

DEFAULT_K = 30
EXACT_UP_TO = 25_000
_MOST_NEIGHBOURS = 2**31  # rows times k: 16 GB of ids and radii


def neighbourhood(
    data: Any,
    k: int | None = None,
    *,
    metric: str | None = None,
    queries: Any = None,
    exact: bool | None = None,
    recall: float = 0.95,
    seed: int = 0,
    progress: bool | None = None,
) -> Neighbourhood:
    """The k nearest stored points of each row of `data`, or else of each of `queries`.

    data: vectors (rows, dim) or their .npy file, a host index or its file, an augmented index,
        or a `Neighbourhood`.
    k: 30 by default, or all of a `Neighbourhood`'s. It shrinks if there are too few points.
    metric: "l2", "cosine", "ip", "angle" or "hamming". By default an index's own, or else "l2".
    exact: True forces exact neighbours and the exact HSP. By default, neighbours are exact up to
        25,000 points, and beyond that hold `recall`.

    The copies of a point count as one point, which is no neighbour of itself.
    """
    k = None if k is None else as_count(k, "k")
    recall, seed = as_recall(recall), as_count(seed, "seed", least=0, most=2**63)
    if isinstance(data, Neighbourhood):
        if queries is not None or metric not in (None, data.metric):
            raise ValueError(
                "A Neighbourhood has its rows and its metric already. To choose `queries` or "
                "`metric`, pass the vectors in its place."
            )
        return checked_neighbourhood(data, k, exact)
    with showing_progress(progress):
        points = as_points(data, metric)
        placed = None if queries is None else points.place(queries)
        return search_points(points, k, placed, exact=exact, recall=recall, seed=seed)


def search_points(
    points: Points,
    k: int | None,
    queries: Floats | None = None,
    *,
    exact: bool | None = None,
    recall: float = 0.95,
    seed: int = 0,
) -> Neighbourhood:
    """The neighbourhood of the stored points, or of queries that `points.place` returned."""
    k = _possible_k(points, k or DEFAULT_K, len(points.vectors if queries is None else queries))
    if exact or (exact is None and len(points.distinct) <= EXACT_UP_TO):
        recall = 1
    if queries is None:
        (ids, chords), originals = _among_distinct(points, k, None, recall, seed), points.originals
    else:
        ids, chords, originals = _without_self(
            *_among_distinct(points, k + 1, queries, recall, seed)
        )
    radii = from_chords(chords, points.metric)
    ids.flags.writeable = radii.flags.writeable = False  # several estimators may share them
    find_stored = partial(search_points, points, k, exact=exact, recall=recall, seed=seed)
    return Neighbourhood(
        ids=ids,
        radii=radii,
        vectors=points.vectors,
        queries=queries,
        find_stored=None if queries is None else cache(find_stored),
        originals=originals,
        distinct=points.distinct,
        metric=points.metric,
        exact=bool(exact),
    )


def _possible_k(points: Points, k: int, rows: int) -> int:
    if len(points.distinct) < 2:
        raise ValueError(
            f"The data's {len(points.vectors):,} rows hold only one distinct point, so no row has "
            "a neighbour. Pass rows that differ."
        )
    k = min(k, len(points.distinct) - 1)
    if rows * k > _MOST_NEIGHBOURS:
        raise ValueError(
            f"{rows:,} rows with k={k:,} are more than the limit of {_MOST_NEIGHBOURS:,} "
            "neighbours. Lower k, or pass a part of the rows as `queries`."
        )
    return k


def _among_distinct(
    points: Points, k: int, queries: Floats | None, recall: float, seed: int
) -> Neighbours:
    """Neighbours among the distinct points. Each copy gets those of its original."""
    ids, radii = knn(points.vectors, points.distinct, k, queries, recall=recall, seed=seed)
    if queries is None:
        copies = np.flatnonzero(points.originals != np.arange(len(ids)))
        ids[copies], radii[copies] = ids[points.originals[copies]], radii[points.originals[copies]]
    return ids, radii


def _without_self(ids: Ids, radii: Floats) -> tuple[Any, Floats, Ids]:
    """Of k + 1 neighbours, the k that differ from the query; and the one that equals it, or -1."""
    originals = np.where(radii[:, 0] == 0, ids[:, 0], -1)
    return *without_own((ids, radii), originals), originals
