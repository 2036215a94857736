import numpy as np
import pytest

from sid_index.calibration.bounds import lowest_bound, merged


@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (1, 0.99), (10, 0.95), (100, 0.99)])
def test_the_bound_is_below_the_true_recall_nearly_always_but_not_by_much(k, recall):
    rng, groups = np.random.default_rng(0), np.zeros(1000, np.int64)
    chances = rng.beta(8 * recall, 8 * (1 - recall), (500, 1000))  # misses come in clumps
    bounds = np.array([lowest_bound(each / k, groups, k) for each in rng.binomial(k, chances)])
    assert (bounds <= recall).mean() > 0.98
    assert recall - bounds.mean() < 5 * np.sqrt(recall * (1 - recall) / 1000)


def test_small_partitions_join_their_neighbours():
    partitions = np.repeat(np.arange(5), [10, 35, 50, 40, 5])
    assert np.bincount(merged(partitions)).tolist() == [45, 50, 45]
