import faiss
import numpy as np
import pytest
from hosts.samples import DIM, IDS, QUERIES, ROWS, assert_same_answers, scores, through_json
from numpy.testing import assert_allclose, assert_array_equal

import sid_index
from sid_index.hosts.reading import read_host, write_host

PARTS = np.split(np.arange(len(ROWS)), [200, 380])


def sharded(factory, ids=None, trained_apart=False, mapped=False):
    host = faiss.IndexShards(DIM, False, ids is None)
    root = faiss.IndexIDMap2(host) if mapped else host
    for part in PARTS:
        shard = faiss.index_factory(DIM, factory)
        shard.train(ROWS[part] if trained_apart else ROWS)
        if not mapped:
            shard.add(ROWS[part]) if ids is None else shard.add_with_ids(ROWS[part], ids[part])
        host.add_shard(shard)
    if mapped:
        root.add_with_ids(ROWS, IDS)
    return root


SHUFFLED = np.random.default_rng(0).permutation(IDS)
HOSTS = {
    "flat": lambda: (sharded("Flat"), np.arange(len(ROWS))),
    "graphs": lambda: (sharded("IDMap,HNSW8", SHUFFLED), SHUFFLED),
    "lists": lambda: (sharded("IVF4,Flat", SHUFFLED, trained_apart=True), SHUFFLED),
    "successive lists": lambda: (sharded("IVF4,SQ8"), np.arange(len(ROWS))),
    "trained apart": lambda: (sharded("SQ8", trained_apart=True), np.arange(len(ROWS))),
    "id map": lambda: (sharded("Flat", mapped=True), IDS),
}


@pytest.mark.parametrize("kind", HOSTS)
def test_shards_are_read_as_one_and_come_back_the_same(kind):
    host, ids = HOSTS[kind]()
    contents = through_json(read_host(host))
    order = np.argsort(ids)[np.argsort(np.argsort(contents.labels))]

    assert_array_equal(contents.labels, ids[order])
    assert_allclose(contents.vectors.take(slice(None)), ROWS[order], atol=0.05)
    assert_same_answers(host, write_host(contents))
    assert_same_answers(host, write_host(read_host(host, vectors=ROWS[order])))


@pytest.mark.parametrize("kind", HOSTS)
def test_augmented_shards_change_and_are_written_back(kind, tmp_path):
    host, ids = HOSTS[kind]()
    sid_index.augment(host).save(tmp_path / "index")
    index = sid_index.load(tmp_path / "index")
    nearest = scores(QUERIES, ROWS, "l2").argmin(axis=1)
    assert (index.search(QUERIES, 1)[1][:, 0] == ids[nearest]).mean() > 0.9

    assert index.remove_ids(ids[-100:]) == 100
    again = index.to_host()
    assert (type(again), again.ntotal) == (type(host), 600)
    assert (again.search(ROWS[:600], 1)[1][:, 0] == ids[:600]).mean() > 0.98


def test_shards_that_cannot_answer_as_one_are_refused():
    ambiguous = sharded("Flat")
    ambiguous.successive_ids = False
    with pytest.raises(ValueError, match="successive_ids"):
        read_host(ambiguous)
    with pytest.raises(ValueError, match="transform their vectors differently"):
        read_host(sharded("PCA8,Flat", trained_apart=True))
    with pytest.raises(ValueError, match="no shards"):
        read_host(faiss.IndexShards(DIM))
