import numpy as np
import pytest
from dimension.shapes import gaussian, nearest, sphere
from matplotlib.figure import Figure
from scipy import optimize, stats

from sid_index import dimension_by_scale


@pytest.mark.parametrize("method", ["gride", "decimation"])
def test_noise_raises_the_small_scales_and_leaves_a_plateau(method):
    points = np.pad(sphere(4000, 1), ((0, 0), (0, 8))) + 0.002 * gaussian(4000, 10, 1)
    found = dimension_by_scale(points, method, sample=1000)
    assert (np.diff(found.radii) > 0).all() and found.values[0] > 5
    assert found.values[found.counts >= 256] == pytest.approx(1, abs=0.25)


def test_gride_is_the_most_likely_dimension():
    points = gaussian(300, 4)
    radii, found = nearest(points, 128)[1], dimension_by_scale(points)
    for rank, value, radius in zip(2 ** np.arange(7), found.values, found.radii, strict=True):
        ratios = radii[:, rank - 1] / radii[:, 2 * rank - 1]

        def cost(d, ratios=ratios, rank=rank):  # a ratio of volumes follows a beta distribution
            return -np.sum(stats.beta.logpdf(ratios**d, rank, rank) + np.log(d * ratios ** (d - 1)))

        assert value == pytest.approx(optimize.minimize_scalar(cost, bounds=(1, 9)).x, rel=1e-3)
        assert radius == pytest.approx(radii[:, [rank - 1, 2 * rank - 1]].mean(), rel=1e-4)


def test_errors_are_about_the_spread_between_draws():
    draws = [dimension_by_scale(sphere(400, 2, seed)) for seed in range(25)]
    spread = np.std([each.values for each in draws], axis=0)
    assert ((spread / draws[0].errors)[:4] > 0.3).all() and (spread < 1.6 * draws[0].errors).all()


def test_it_draws_and_prints():
    found = dimension_by_scale(gaussian(200, 3))
    assert (found.plot(Figure().add_subplot()).lines[0].get_ydata() == found.values).all()
    assert found._repr_html_().startswith("<img") and f"{found.values[0]:.2f}" in repr(found)
