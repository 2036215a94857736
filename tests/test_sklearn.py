import pytest
from dimension.shapes import gaussian
from sklearn.utils.estimator_checks import parametrize_with_checks

from sid_index import estimate
from sid_index.sklearn import LocalDimension


@parametrize_with_checks([LocalDimension(), LocalDimension("ged", k=10)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_gives_what_estimate_gives():
    points, queries = gaussian(300, 5), gaussian(20, 5, seed=1)
    model = LocalDimension(options={"strength": 2})
    assert (model.fit_transform(points)[:, 0] == estimate(points, strength=2)).all()
    expected = estimate(points, queries=queries, strength=2)
    assert model.transform(queries)[:, 0] == pytest.approx(expected)
