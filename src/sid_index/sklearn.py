"""Local intrinsic dimension as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sid_index.api.estimate import estimate, measure
from sid_index.api.neighbourhood import neighbourhood
from sid_index.dimension.degenerate import LEAST_NEIGHBOURS

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "sid_index.sklearn needs scikit-learn 1.6 or later: pip install 'sid-index[sklearn]'"
    ) from error

_FLOATS = [np.float64, np.float32]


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
        self.dimensions_ = estimate(self.points_, self.method, **self._search(), **options)
        self.dimension_ = float(np.median(self.dimensions_))
        self._n_features_out = 1
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        queries = validate_data(self, X, dtype=_FLOATS, reset=False)
        near = neighbourhood(self.points_, queries=queries, **self._search())
        near = replace(near, stored_values=self.dimensions_)
        return measure(self.method, near, **(self.options or {})).astype(queries.dtype)[:, None]

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[Any]:
        return self.fit(X).dimensions_.astype(self.points_.dtype)[:, None]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _search(self) -> dict[str, Any]:
        names = ("k", "metric", "exact", "recall", "seed")
        return {name: getattr(self, name) for name in names} | {"progress": False}
