"""Attributes, filters and upserts across shards, against brute force and a dictionary."""

import threading

import faiss
import numpy as np
import pytest
from sharding.rig import exact_costs, local_index, local_load, mixture, recalls

from sid_index.sharding.store import Store

BASE, QUERIES = mixture(1500, 16), mixture(200, 16, seed=1)
IDS = np.arange(len(BASE))


@pytest.fixture
def small(tmp_path):
    return local_index(tmp_path, BASE, 3)


def passing(index, **options):
    ids = index.search(QUERIES[:1], 2000, **options)[1][0]
    return sorted(ids[ids >= 0].tolist())


@pytest.mark.parametrize("at_random", [False, True])
def test_attributes_follow_their_ids_through_upserts_restarts_and_a_save(tmp_path, at_random):
    index, fleet = local_index(tmp_path, BASE[:300], 3, at_random=at_random)
    rng, held = np.random.default_rng(0), {key: {"row": BASE[key]} for key in range(300)}
    for step in range(18):
        ids, rows = rng.integers(330, size=12), BASE[rng.choice(1500, 12)]
        name = ("year", "name", "tags")[step % 3]
        numbers = rng.integers(3, size=12).tolist()
        values = [{"year": n, "name": str(n), "tags": [n, 7]}[name] for n in numbers]
        if step % 2:
            index.upsert(ids, rows, attributes={name: values})
            for key, row, value in zip(ids.tolist(), rows, values, strict=True):
                held.setdefault(key, {}).update({"row": row, name: value})
        else:
            known = [at for at, key in enumerate(ids) if key in held]
            index.set_attributes(ids[known], **{name: [values[at] for at in known]})
            for at in known:
                held[ids[at]][name] = values[at]
            assert index.remove_ids([step]) == (held.pop(step, None) is not None)
        fleet.restart(step % 3)
    index.save(tmp_path / "saved")
    for each in (index, local_load(tmp_path / "saved", tmp_path / "work")):
        keys = sorted(held)
        assert each.ids.tolist() == keys
        for name, operand, value in (("year", 1, 1), ("name", "2", "2"), ("tags", 0, [0, 7])):
            expected = [key for key in keys if held[key].get(name) == value]
            assert expected and passing(each, where={name: operand}) == expected
        rows = np.stack([held[key]["row"] for key in keys])
        assert each.search(rows, 1, recall=1)[0].max() == 0


def test_filters_that_leave_out_a_query_s_region_keep_the_recall(small):
    index, fleet = small
    own = fleet.stores[0].labels()
    index.set_attributes(own, tenant=own % 2)  # the other shards never hear of this attribute
    selector = faiss.SearchParameters(sel=faiss.IDSelectorRange(100, 900))
    for options, allowed in (
        ({"where": {"tenant": 1}}, own[own % 2 == 1]),
        ({"where": {"tenant": {"$exists": False}}}, np.setdiff1d(IDS, own)),
        ({"params": selector}, IDS[100:900]),
        ({"params": selector, "where": {"tenant": {"$ne": 9}}}, own[(own >= 100) & (own < 900)]),
    ):
        ids = index.search(QUERIES, 10, **options)[1]
        assert np.isin(ids, allowed).all()
        found = recalls(exact_costs(BASE[allowed], QUERIES), np.searchsorted(allowed, ids))
        assert found.mean() >= 0.95
        assert index.audit(QUERIES, **options).recall == pytest.approx(found.mean())
        assert index.audit(**options).recall >= 0.95
    index.add_with_ids(QUERIES[:1], [500])
    assert passing(index, params=selector).count(500) == 2


def test_bad_attributes_and_filters_are_refused_and_change_nothing(small):
    index, fleet = small
    first, other = (store.labels()[:1] for store in fleet.stores[:2])
    index.set_attributes(first, year=[2020])
    with pytest.raises(TypeError, match="holds numbers"):
        index.upsert(other, BASE[other], attributes={"year": ["late"]})
    with pytest.raises(KeyError, match="77777"):
        index.set_attributes([other[0], 77777], year=[1, 2])
    with pytest.raises(ValueError, match="'yeer'"):
        index.search(QUERIES, 1, where={"yeer": 1})
    with pytest.raises(TypeError, match="holds numbers"):
        index.search(QUERIES, 1, where={"year": "late"})
    with pytest.raises(ValueError, match="more rows pass"):
        index.audit(QUERIES, where={"year": 1})
    assert passing(index, where={"year": {"$exists": True}}) == first.tolist()
    assert index.ntotal == len(BASE)


def test_selectors_can_be_reused_and_changed_between_calls(small):
    index, _ = small
    bits = np.zeros(2, np.uint8)
    only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))
    assert passing(index, params=only) == []
    bits[1] = 3
    assert passing(index, params=only) == [8, 9]


def test_a_search_during_a_move_between_shards_sees_the_id_once(small, monkeypatch):
    index, fleet = small
    moved, target = (store.labels()[0] for store in fleet.stores[:2])
    seen, change = [], Store.change
    reader = threading.Thread(target=lambda: seen.append(passing(index).count(moved)))

    def between_the_steps(store, ticket, asked):
        if asked.rows is None:
            reader.start()
            reader.join(0.3)
        return change(store, ticket, asked)

    monkeypatch.setattr(Store, "change", between_the_steps)
    index.upsert([moved], BASE[[target]])
    reader.join()
    assert seen == [1] and moved in fleet.stores[1].labels()
