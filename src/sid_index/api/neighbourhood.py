"""`neighbourhood` and `spanner`: the one neighbour search that all measures share."""

from typing import Any

from sid_index import hooks
from sid_index.api.points import as_points, as_seed
from sid_index.checks import as_count, as_recall
from sid_index.dimension.given import checked_neighbourhood
from sid_index.dimension.neighbourhood import Neighbourhood, Spanner
from sid_index.progress import showing_progress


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
        With "precomputed", `data` and `queries` are dense or sparse matrices of distances.
    exact: True forces exact neighbours and the exact HSP. By default, neighbours are exact up to
        25,000 points, and beyond that hold `recall`.

    The copies of a point count as one point, which is no neighbour of itself.
    """
    search = {"metric": metric, "queries": queries, "exact": exact, "recall": recall, "seed": seed}
    with showing_progress(progress):
        return find_neighbourhood(data, k, False, **search)


def spanner(
    data: Any,
    kind: str = "hsp",
    k: int | None = None,
    *,
    progress: bool | None = None,
    **search: Any,
) -> Spanner:
    """A sparse graph (rows, stored points) whose entry (i, j) is the length of the edge i → j.

    `kind` is "hsp", "knn", "rknn" or a plugin's. The HSP is drawn among the k nearest neighbours,
    or among all points with `exact=True`. For the other arguments, see `neighbourhood`.
    """
    hooks.find("spanners", kind)
    with showing_progress(progress):
        return neighbourhood(data, k, progress=False, **search).spanner(kind)


def find_neighbourhood(
    data: Any,
    k: int | None,
    merges_near_copies: bool = True,
    /,
    *,
    metric: str | None = None,
    queries: Any = None,
    exact: bool | None = None,
    recall: float = 0.95,
    seed: int = 0,
) -> Neighbourhood:
    """As `neighbourhood`, but by default for estimates, in which near copies count as one."""
    k = None if k is None else as_count(k, "k")
    recall, seed = as_recall(recall), as_seed(seed)
    if isinstance(data, Neighbourhood):
        if queries is not None or metric not in (None, data.metric):
            raise ValueError(
                "A Neighbourhood has its rows and its metric already. To choose `queries` or "
                "`metric`, pass the vectors in its place."
            )
        return checked_neighbourhood(data, k, exact)
    points = as_points(data, metric)
    placed = None if queries is None else points.place(queries)
    if merges_near_copies:
        points = points.with_near_copies_merged(k, seed)
    return points.neighbourhood(k, placed, exact=exact, recall=recall, seed=seed)
