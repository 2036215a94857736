import numpy as np
import pytest

from sid_index.core.labels import Directory


@pytest.mark.parametrize("labels_in_use", [3, 500, 2**63 - 1])
def test_look_ups_equal_a_search_of_the_labels(labels_in_use):
    rng = np.random.default_rng(0)
    labels, status = rng.integers(-labels_in_use, labels_in_use, 20_000), np.ones(20_000, np.uint8)
    directory, order = Directory(labels[:100], np.arange(0)), []
    for _ in range(30):
        gone = rng.permutation(order)[: len(order) // 5].astype(np.int64)
        directory.drop(gone)
        status[gone] = 1
        new = rng.permutation(np.flatnonzero(status))[:2000]
        labels[new], status[new] = rng.integers(-labels_in_use, labels_in_use, len(new)), 0
        directory.add(labels, new)
        order = np.append(np.array(order, np.int64)[~np.isin(order, gone)], new)
        wanted = np.append(rng.choice(labels, 8), [7, 7])
        places, at = np.nonzero(wanted[:, None] == labels[order])
        np.testing.assert_array_equal(
            directory.find(labels, status, 1, wanted), (places, order[at])
        )
