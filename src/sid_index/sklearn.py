"""Local intrinsic dimension and neighbour graphs, as scikit-learn transformers."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sid_index.api.estimate import estimate
from sid_index.api.neighbourhood import find_neighbourhood
from sid_index.api.points import as_seed
from sid_index.checks import as_count, as_recall
from sid_index.dimension.degenerate import LEAST_NEIGHBOURS
from sid_index.dimension.estimation import measure
from sid_index.dimension.point_set import EXACT_UP_TO
from sid_index.dimension.points import Source, euclidean_points
from sid_index.kernels.threads import using_threads
from sid_index.neighbours.knn import Neighbours, knn

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "sid_index.sklearn needs scikit-learn 1.6 or later: pip install 'sid-index[sklearn]'"
    ) from error

_FLOATS = [np.float64, np.float32]
_MODES = ("distance", "connectivity")
_METRICS = ("euclidean", "sqeuclidean", "cosine", "l2", "minkowski")


class LocalDimension(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps each row to its local intrinsic dimension among the rows that were fitted.

    `method` names the estimator and `options` are its own; the rest are those of
    `sid_index.estimate`. After `fit`, `dimensions_` holds the fitted rows' values and `dimension_`
    their median.
    """

    def __init__(
        self,
        method: str = "structural",
        *,
        k: int = 30,
        metric: str = "l2",
        exact: bool | None = None,
        recall: float = 0.95,
        seed: int = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.method, self.k, self.metric, self.exact = method, k, metric, exact
        self.recall, self.seed, self.options = recall, seed, options

    def fit(self, X: Any, y: Any = None) -> Self:
        self.points_ = validate_data(
            self, X, dtype=_FLOATS, order="C", copy=True, ensure_min_samples=LEAST_NEIGHBOURS + 1
        )
        options = self.options or {}
        self.dimensions_ = estimate(
            self.points_, self.method, k=self.k, progress=False, **self._search(), **options
        )
        self.dimension_ = float(np.median(self.dimensions_))
        self._n_features_out = 1
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=_FLOATS, reset=False)
        near = find_neighbourhood(self.points_, self.k, queries=queries, **self._search())
        near = replace(near, stored_values=self.dimensions_)
        return measure(self.method, near, **(self.options or {})).astype(queries.dtype)[:, None]

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[Any]:
        return self.fit(X).dimensions_.astype(self.points_.dtype)[:, None]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _search(self) -> dict[str, Any]:
        names = ("metric", "exact", "recall", "seed")
        return {name: getattr(self, name) for name in names}


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps rows to a sparse graph of their nearest fitted rows, as scikit-learn's does.

    Up to 25,000 fitted rows it is exact, and beyond that it holds a mean `recall`.

    mode: "distance" gives distances, to one more than `n_neighbors`, since a fitted row finds
        itself; "connectivity" gives ones.
    metric: "euclidean", "sqeuclidean" or "cosine". "l2" and "minkowski" mean "euclidean".
    n_jobs: the number of threads. None and -1 follow OpenMP.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = None,
        seed: int = 0,
    ) -> None:
        self.mode, self.n_neighbors, self.metric = mode, n_neighbors, metric
        self.recall, self.n_jobs, self.seed = recall, n_jobs, seed

    def fit(self, X: Any, y: Any = None) -> Self:
        _check_choice("mode", self.mode, _MODES)
        _check_choice("metric", self.metric, _METRICS)
        as_count(self.n_neighbors, "n_neighbors")
        as_recall(self.recall)
        as_seed(self.seed)
        self._rows = validate_data(self, X, dtype=_FLOATS, order="C")
        metric = "cosine" if self.metric == "cosine" else "l2"
        self._points = euclidean_points(Source(self._rows), metric)
        self.n_samples_fit_ = self._n_features_out = len(self._rows)
        return self

    def transform(self, X: Any) -> Any:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and row numbers (rows, n_neighbors), the nearest first.

        Without `X`, they are of the fitted rows, and no row is its own neighbour.
        """
        check_is_fitted(self)
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        queries = None if X is None else validate_data(self, X, dtype=_FLOATS, reset=False)
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"{k} neighbours were asked for, but n_samples = {self.n_samples_fit_} were "
                "fitted. Lower n_neighbors, or fit more rows."
            )
        with using_threads(max(self.n_jobs or 0, 0)):
            ids, radii = self._nearest(queries, k)
        distances = radii.astype(np.float64) / self._points.scale
        if self.metric in ("cosine", "sqeuclidean"):
            distances = distances**2 / (2 if self.metric == "cosine" else 1)
        return (distances, ids.astype(np.intp)) if return_distance else ids.astype(np.intp)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        _check_choice("mode", mode, _MODES)
        distances, ids = self.kneighbors(X, n_neighbors)
        entries = distances.ravel() if mode == "distance" else np.ones(ids.size)
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        as_arrays = get_config().get("sparse_interface") == "sparray"
        kind = sparse.csr_array if as_arrays else sparse.csr_matrix
        return kind((entries, ids.ravel(), starts), shape=(len(ids), self.n_samples_fit_))

    def _nearest(self, queries: Any, k: int) -> Neighbours:
        points, rows = self._points, np.arange(self.n_samples_fit_, dtype=np.int32)
        recall = self.recall if len(rows) > EXACT_UP_TO else 1
        search = partial(knn, points.vectors, rows, recall=recall, seed=self.seed)
        if queries is None:
            return search(k)
        if k == 1 or not np.array_equal(queries, self._rows):
            return search(k, points.place(queries))
        # Rows find their own neighbours quicker than others' do.
        ids, radii = search(k - 1)
        return np.column_stack([rows, ids]), np.pad(radii, ((0, 0), (1, 0)))


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but is {value!r}.")
