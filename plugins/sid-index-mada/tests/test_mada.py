"""These run against the installed plugin, which sid-index must find by its entry point."""

import numpy as np
import pytest

import sid_index


def test_it_is_listed_as_a_dimension():
    info = sid_index.estimators()["mada"]
    assert (info.kind, info.plugin) == ("dimension", "mada")


@pytest.mark.parametrize("k", [10, 31])
def test_it_reads_the_exponent_of_a_power_law(k):
    radii = np.tile(np.arange(1, k + 1) ** (1 / 7), (k + 1, 1))
    ids = (np.arange(k + 1)[:, None] + np.arange(1, k + 1)) % (k + 1)
    near = sid_index.Neighbourhood(ids=ids, radii=radii)
    assert sid_index.estimate(near, "mada") == pytest.approx(7, rel=1e-4)


def test_it_recovers_the_dimension_of_a_sphere():
    points = np.random.default_rng(0).standard_normal((3000, 5))
    values = sid_index.estimate(points, "mada", metric="cosine")
    assert np.median(values) == pytest.approx(4, rel=0.08)


def test_equal_distances_give_a_finite_value():
    assert (sid_index.estimate(np.eye(40), "mada") == 30).all()
