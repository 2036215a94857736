"""Attributes through the faces: they follow their ids through every change."""

import pickle

import faiss
import numpy as np
import pytest

import sid_index

ROWS = np.random.default_rng(0).standard_normal((900, 8), np.float32)


def passing(index, where):
    labels = index.search(ROWS[:1], 1000, where=where)[1]
    return sorted(labels[labels >= 0])


def test_attributes_follow_their_ids_through_changes_and_saving(tmp_path):
    ids = np.arange(900) * 3
    index = sid_index.build(ROWS[:100], "Flat", ids=ids[:100])
    index.set_attributes(ids[:100], tenant=ids[:100] % 5)
    index.add_with_ids(ROWS[100:], ids[100:], attributes={"tenant": ids[100:] % 5})
    index.remove_ids(ids[:400:2])
    index.upsert([3, 1], ROWS[:2], attributes={"tags": [["a", "b"], ["b"]]})
    index.remove_ids(ids[600:])
    index.maintain()
    index.add_with_ids(ROWS[:50], 10_000 + np.arange(50))
    index.save(tmp_path / "index")
    kept = np.setdiff1d(ids[:600], ids[:400:2])
    for each in (index, sid_index.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        assert passing(each, {"tenant": 3}) == kept[kept % 5 == 3].tolist()
        assert passing(each, {"tenant": {"$ne": 3}}) == kept[kept % 5 != 3].tolist()
        assert passing(each, {"tags": "b"}) == [1, 3]
        assert passing(each, {"tags": "b", "tenant": {"$gte": 0}}) == [3]


def test_attributes_follow_rows_that_are_renumbered():
    index = sid_index.build(ROWS[:10], "Flat")
    index.set_attributes(range(10), old=range(10))
    index.remove_ids(np.array([0, 4]))
    assert passing(index, {"old": {"$in": [3, 4, 5]}}) == [2, 3]


def test_a_refused_attribute_changes_nothing():
    index = sid_index.build(ROWS[:10], "Flat", ids=np.arange(10))
    index.set_attributes([0], year=[2020])
    with pytest.raises(TypeError, match="'year'"):
        index.upsert([0, 50], ROWS[:2], attributes={"new": [1, 2], "year": ["x", "y"]})
    assert index.ntotal == 10 and passing(index, {"year": 2020}) == [0]
    with pytest.raises(ValueError, match="'new'"):
        passing(index, {"new": 1})


def test_where_and_a_selector_both_apply():
    index = sid_index.build(ROWS, "Flat")
    index.set_attributes(range(900), odd=np.arange(900) % 2 == 1)
    options = {"where": {"odd": True}}
    options["params"] = faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 6))
    assert sorted(index.search(ROWS[:1], 4, **options)[1][0]) == [-1, 1, 3, 5]
    assert sorted(index.range_search(ROWS[:1], np.inf, **options)[2]) == [1, 3, 5]
    assert index.audit(ROWS[:20], 3, **options).recall == 1
