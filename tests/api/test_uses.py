"""Anomaly scores and feature ranking, on planted data and beside scikit-learn."""

import numpy as np
import pytest
from dimension.shapes import gaussian, nearest, sphere
from scipy.stats import chi2
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

import sid_index


def in_the_tails(seed):
    """Gaussian clusters of dimension 2, 8 and 32. A point beyond its 95% ellipsoid is anomalous."""
    points, planted = [], []
    for place, dimension in enumerate((2, 8, 32)):
        rows = gaussian(1000, dimension, 10 * seed + place)
        planted.append((rows**2).sum(axis=1) > chi2.ppf(0.95, dimension))
        points.append(np.pad(rows, ((0, 0), (0, 32 - dimension))) + 10 * place)
    return np.vstack(points), np.concatenate(planted)


def off_the_surface(seed):
    """Spheres of dimension 2, 6 and 16. Ten points of each are lifted by under a usual radius."""
    points = []
    for place, dimension in enumerate((2, 6, 16)):
        rows = np.pad(sphere(1000, dimension, 10 * seed + place), ((0, 0), (0, 31 - dimension)))
        height = 0.7 * np.median(nearest(rows, 30)[1][:, -1])
        rows[:10, dimension + 1 :] = height * sphere(10, 30 - dimension, seed)
        points.append(rows + 10 * place)
    return np.vstack(points), np.arange(3000) % 1000 < 10


def with_noise_columns(seed):
    """Twelve curved functions of two hidden values, among twelve columns of noise."""
    hidden = np.random.default_rng(seed).uniform(-1, 1, (1500, 2))
    signal = np.sin(hidden @ (4 * gaussian(2, 12, seed)) + gaussian(1, 12, seed + 1))
    noise = gaussian(1500, 12, seed + 2) * np.geomspace(0.1, 10, 12)
    return np.hstack([signal, noise]), np.arange(24) < 12


def anomaly_precisions(plant, seed):
    points, planted = plant(seed)
    scores = (
        sid_index.anomaly_scores(points),
        -LocalOutlierFactor(30).fit(points).negative_outlier_factor_,
        -IsolationForest(random_state=0).fit(points).score_samples(points),
    )
    return [average_precision_score(planted, each) for each in scores]


def feature_aucs(seed):
    table, structured = with_noise_columns(seed)
    loadings = PCA(2).fit(table / table.std(axis=0)).components_
    scores = -sid_index.rank_features(table, sample=500).effects, (loadings**2).sum(axis=0)
    return [roc_auc_score(structured, each) for each in scores]


@pytest.mark.parametrize("plant", [in_the_tails, off_the_surface])
def test_anomalies_are_found_better_than_by_the_baselines(plant):
    ours, *baselines = anomaly_precisions(plant, 5)
    assert ours > 0.7 and ours > max(baselines)


def test_a_new_point_off_the_surface_outscores_those_on_it():
    points, queries = sphere(2000, 3), sphere(100, 3, seed=1)
    queries[:10] *= 1.5
    scores = sid_index.anomaly_scores(points, queries=queries)
    assert scores[:10].min() > scores[10:].max() and abs(np.median(scores[10:])) < 0.2


def test_structured_columns_rank_first():
    ours, by_loadings = feature_aucs(0)
    assert ours >= 0.98 and ours >= by_loadings


def test_an_effect_is_the_fall_in_dimension_when_neighbours_are_found_anew():
    def pooled(points):
        radii = nearest(points, 30)[1]
        return 1 / np.log(radii[:, -1:] / radii[:, :-1]).mean()

    points = gaussian(600, 6)
    expected = [pooled(points) - pooled(np.delete(points, column, axis=1)) for column in range(6)]
    effects = sid_index.rank_features(points, standardise=False).effects
    np.testing.assert_allclose(effects, expected, rtol=0.1)


def test_a_constant_column_comes_last_and_the_input_is_untouched():
    points = gaussian(200, 4)
    points[:, 1] = 7
    before, ranking = points.copy(), sid_index.rank_features(points)
    assert ranking.order[-1] == 1 and np.isnan(ranking.effects[1])
    np.testing.assert_array_equal(points, before)


@pytest.mark.parametrize("points", [gaussian(100, 1), gaussian(20, 3)])
def test_too_little_to_rank_is_refused(points):
    with pytest.raises(ValueError, match="needs"):
        sid_index.rank_features(points)
