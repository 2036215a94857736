import numpy as np
import pytest
from dimension.shapes import gaussian, nearest, sphere
from scipy.stats import chi2
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score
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


def anomaly_precisions(plant, seed):
    points, planted = plant(seed)
    scores = (
        sid_index.anomaly_scores(points),
        -LocalOutlierFactor(30).fit(points).negative_outlier_factor_,
        -IsolationForest(random_state=0).fit(points).score_samples(points),
    )
    return [average_precision_score(planted, each) for each in scores]


@pytest.mark.parametrize("plant", [in_the_tails, off_the_surface])
def test_anomalies_are_found_better_than_by_the_baselines(plant):
    ours, *baselines = anomaly_precisions(plant, 5)
    assert ours > 0.7 and ours > max(baselines)


def test_a_new_point_off_the_surface_outscores_those_on_it():
    points, queries = sphere(2000, 3), sphere(100, 3, seed=1)
    queries[:10] *= 1.5
    scores = sid_index.anomaly_scores(points, queries=queries)
    assert scores[:10].min() > scores[10:].max() and abs(np.median(scores[10:])) < 0.2
