"""Folders that the first release wrote open whole. See storage/released/write_sharded.py."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from sharding.rig import exact_costs, local_load, recalls

ARCHIVE = Path(__file__).parents[1] / "storage/released/version-1/sharded.tar.xz"


@pytest.mark.parametrize(("name", "metric"), [("as-built", "ip"), ("changed", "l2")])
def test_a_folder_opens_whole_and_can_be_changed_and_saved_again(tmp_path, name, metric):
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(tmp_path, filter="data")
    held, first = np.load(tmp_path / f"{name}.npz"), local_load(tmp_path / name, tmp_path / "a")
    first.save(tmp_path / name)
    queries = np.random.default_rng(1).integers(0, 256, (300, 8)).astype("f4")
    costs = exact_costs(held["rows"], queries, metric)
    for index in (first, local_load(tmp_path / name, tmp_path / "b")):
        assert (index.metric, index.recall) == (metric, 0.9)
        np.testing.assert_array_equal(index.ids, held["ids"])
        measured = index.structural_id[np.isin(index.ids, held["measured"])]
        np.testing.assert_array_equal(measured, held["structural_id"])
        for recall in (1, 0.9):
            found = np.searchsorted(held["ids"], index.search(queries, 10, recall=recall)[1])
            assert recalls(costs, found).mean() >= recall
        index.add(queries[:1] * 100)
        assert index.search(queries[:1] * 100, 1)[1].item() == held["ids"].max() + 1
