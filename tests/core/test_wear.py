"""The promise between calibrations, on enough rows that calibration leaves little to spare."""

import pickle
from functools import cache

import numpy as np
import pytest
from core.test_promise import recalls, true_costs

import sid_index

COUNT = 39_000
_RNG = np.random.default_rng(0)
_SPAN = _RNG.standard_normal((24, 96), np.float32)
ROWS, QUERIES = (_RNG.standard_normal((n, 24), np.float32) @ _SPAN for n in (COUNT + 4500, 4000))
IDS = np.arange(len(ROWS))


@cache
def _saved():
    index = sid_index.build(ROWS[:COUNT], "IDMap,Flat", ids=IDS[:COUNT])
    index.search(QUERIES, 10)
    return pickle.dumps(index)


def by_partition(index):
    ids, found = index.ids, index.search(QUERIES, 10)[1]
    order = np.argsort(ids)
    places = order[np.searchsorted(ids, found, sorter=order)]
    parts = [true_costs(part, ROWS[ids]) for part in np.split(QUERIES, 10)]
    each = np.hstack(list(map(recalls, np.split(places, 10), parts)))
    partitions = index.partitions[np.hstack([part.argmin(axis=1) for part in parts])]
    return np.bincount(partitions, each) / np.bincount(partitions)


def test_real_queries_get_little_more_than_the_target_and_what_the_audit_says():
    index = pickle.loads(_saved())
    found = by_partition(index)
    assert 0.945 < found.min() < 0.968
    assert index.audit().recall == pytest.approx(found.mean(), abs=0.008)


@pytest.mark.parametrize(("removed", "added"), [(12_000, 0), (0, 4500), (4500, 4500)])
def test_every_partition_keeps_the_target_as_rows_come_and_go(removed, added):
    index = pickle.loads(_saved())
    index.remove_ids(IDS[:removed])
    for start in range(COUNT, COUNT + added, 100):
        index.add_with_ids(ROWS[start : start + 100], IDS[start : start + 100])
    index.maintain()
    assert index.stats()["refits"] == index.stats()["recalibrations"] == 0
    assert by_partition(index).min() >= 0.95


@pytest.mark.parametrize("seed", [0, 3, 6])
def test_queries_on_a_removed_topic_find_the_little_that_is_left_of_it(seed):
    rng, topics = np.random.default_rng(seed), np.arange(12_400) % 10
    offsets = rng.standard_normal((len(topics), 4)) @ rng.standard_normal((4, 256)) * 0.3
    points = np.float32(rng.standard_normal((10, 256))[topics] + offsets)
    rows, queries = points[:12_000], points[12_000:][topics[12_000:] < 3]
    gone = (topics[:12_000] < 3) & (offsets[:12_000, 0] < np.quantile(offsets[:, 0], 0.99))
    index = sid_index.build(rows, "IDMap,Flat", ids=np.arange(len(rows)), adapt=False)
    index.remove_ids(np.flatnonzero(gone))
    index.maintain()
    costs = np.where(gone, np.inf, true_costs(queries, rows))
    assert recalls(index.search(queries, 1)[1], costs).mean() >= 0.95
