"""Attributes through the faces: they follow their ids through every change."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import faiss
import numpy as np
import pytest

import sid_index
from sid_index.attributes.table import Attributes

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


def test_searches_see_each_change_of_attributes_whole():
    index = sid_index.build(ROWS, "Flat", ids=np.arange(900))
    index.set_attributes(range(900), a=[0] * 900, b=["0"] * 900)

    def change():
        for step in range(1, 120):
            ids, columns = np.arange(step % 7, 900, 20), {"a": [step % 2], "b": [str(step % 2)]}
            columns = {name: values * len(ids) for name, values in columns.items()}
            if step % 3:
                index.set_attributes(ids, **columns)
            else:
                index.upsert(ids, ROWS[ids], attributes=columns)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(change)
        while not writing.done():
            whole = passing(index, {"$or": [{"a": 0, "b": "0"}, {"a": 1, "b": "1"}]})
            assert whole == list(range(900))
        writing.result()


def test_a_reused_slot_starts_without_attributes():
    index = sid_index.build(ROWS[:300], "Flat", ids=np.arange(300))
    index.set_attributes(range(300), old=[True] * 300)
    for id_ in range(200):
        index.remove_ids([id_])
        index.add_with_ids(ROWS[300 + id_][None], [1000 + id_])
    assert passing(index, {"old": True}) == list(range(200, 300))


def test_a_file_holds_no_removed_or_replaced_string():
    index = sid_index.build(ROWS[:50], "Flat", ids=np.arange(50))
    index.set_attributes(range(3), name=["removed-name", "replaced-name", "kept-name"])
    index.remove_ids([0])
    index.set_attributes([1], name=["new-name"])
    assert set(re.findall(rb"\w+-name", pickle.dumps(index))) == {b"kept-name", b"new-name"}


@pytest.mark.parametrize(
    "damage",
    [
        {"rows": np.array([0, 1, 50], np.int32)},
        {"rows": np.array([0, 1], np.int32)},
        {"keys": np.array([2, 1, 0])},
        {"keys": np.array([0, 1, 3])},
        {"words": ("z", "a", "b")},
    ],
)
def test_damaged_attributes_are_refused(damage, monkeypatch):
    index = sid_index.build(ROWS[:50], "Flat")
    index.set_attributes(range(3), name=["a", "b", "c"])
    column = index._engine.state.attributes.without(np.arange(0)).columns["name"]
    damaged = Attributes({"name": replace(column, merged=replace(column.merged, **damage))})
    monkeypatch.setattr(Attributes, "without", lambda *_: damaged)
    with pytest.raises(ValueError, match="attributes"):
        pickle.loads(pickle.dumps(index))
