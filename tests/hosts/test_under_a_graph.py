"""Hosts whose codes or graphs are unusual, through a whole life under the graph engine."""

import faiss
import numpy as np
import pytest
from hosts.samples import can_make
from index.scenes import QUERIES, ROWS
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import sid_index

FACTORIES = ["NSG16", "IVF8,PRQ4x3x4_Nfloat", "IVF8,RaBitQfs4", "SQ6fs"]


@pytest.mark.parametrize("factory", [*filter(can_make, FACTORIES), "BIVF8"])
def test_recall_holds_through_changes_saving_and_writing_back(factory, tmp_path):
    rows, queries, binary = ROWS, QUERIES, factory == "BIVF8"
    if binary:
        rows, queries = np.packbits(ROWS > 0, axis=1), np.packbits(QUERIES > 0, axis=1)
    host = (faiss.index_binary_factory if binary else faiss.index_factory)(ROWS.shape[1], factory)
    host.train(rows[:700])
    host.add(rows[:2800])
    index = sid_index.augment(host, engine="graph")
    index.add(rows[2800:])
    index.remove_ids(np.arange(100, 200))
    index.save(tmp_path / "index")
    index = sid_index.load(tmp_path / "index")

    held = index.reconstruct_batch(index.ids)
    pair = [np.unpackbits(each, axis=1) if binary else each for each in (queries, held)]
    costs = cdist(*pair, "sqeuclidean")
    distances, labels = index.search(queries, 10)
    true = np.take_along_axis(costs, np.searchsorted(index.ids, labels), axis=1)
    assert_allclose(distances, true, rtol=1e-3, atol=1e-5)
    assert (true <= np.sort(costs)[:, 9:10] * (1 + 1e-5)).mean() >= 0.94

    again = index.to_host()
    assert (type(again), again.ntotal) == (type(host), 2900)
    assert_allclose(sid_index.augment(again, engine="graph").reconstruct_batch(index.ids), held)
    nearest = again.search(queries, 1)[1]
    assert (nearest == index.search(queries, 50)[1]).any(axis=1).mean() > 0.9
