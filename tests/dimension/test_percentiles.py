import numpy as np
import pytest
from dimension.shapes import gaussian

from sid_index import estimate, neighbourhood, percentiles

POINTS = gaussian(3000, 6)


@pytest.mark.parametrize("estimator", ["mle", "structural"])
def test_sampled_rows_get_the_values_of_a_full_estimate(estimator):
    found, full = percentiles(POINTS, estimator=estimator, sample=200), estimate(POINTS, estimator)
    assert found.sample == pytest.approx(full[found.rows], rel=1e-4)
    assert found.values == pytest.approx(np.percentile(found.sample, found.q))


def test_intervals_cover_the_truth_as_often_as_they_say():
    near = neighbourhood(POINTS)
    truth = np.percentile(estimate(near, "mle"), [10, 50, 90])
    draws = [
        percentiles(near, [10, 50, 90], sample=150, confidence=0.8, seed=s) for s in range(300)
    ]
    covered = np.mean([(each.low <= truth) & (truth <= each.high) for each in draws], axis=0)
    assert ((covered > 0.76) & (covered < 0.92)).all()


def test_all_rows_leave_no_doubt_and_too_few_leave_an_open_end():
    whole = percentiles(POINTS[:100], 50)
    assert whole.low == whole.high == pytest.approx(np.median(estimate(POINTS[:100], "mle")))
    assert percentiles(POINTS, 99, sample=20).high == np.inf
    assert "from 100 rows" in repr(whole)
