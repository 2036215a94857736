import numpy as np
import pytest
from dimension.shapes import gaussian, nearest
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import sid_index


def with_noise_columns(seed):
    """Twelve curved functions of two hidden values, among twelve columns of noise."""
    hidden = np.random.default_rng(seed).uniform(-1, 1, (1500, 2))
    signal = np.sin(hidden @ (4 * gaussian(2, 12, seed)) + gaussian(1, 12, seed + 1))
    noise = gaussian(1500, 12, seed + 2) * np.geomspace(0.1, 10, 12)
    return np.hstack([signal, noise]), np.arange(24) < 12


def feature_aucs(seed):
    table, structured = with_noise_columns(seed)
    loadings = PCA(2).fit(table / table.std(axis=0)).components_
    scores = -sid_index.rank_features(table, sample=500).effects, (loadings**2).sum(axis=0)
    return [roc_auc_score(structured, each) for each in scores]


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
