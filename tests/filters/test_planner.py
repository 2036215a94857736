"""Filtered answers against brute force, on an index large enough for every way of searching."""

import copy
from functools import cache

import faiss
import numpy as np
import pytest
from index.scenes import judged

import sid_index
from sid_index.search.code_design import GRID_STEP

COUNT = 30_000
_rng = np.random.default_rng(0)
_SPAN = _rng.standard_normal((8, 96), np.float32) / 10
ROWS, QUERIES = (
    _rng.standard_normal((n, 8), np.float32) @ _SPAN + _rng.normal(0, 0.02, (n, 96)).astype("f4")
    for n in (COUNT, 200)
)
IDS = _rng.permutation(COUNT) * 3 + 7
RANKS = {"random": _rng.permutation(COUNT), "topic": ROWS[:, 0].argsort().argsort()}
NEAR, FAR = np.split(QUERIES[QUERIES[:, 0].argsort()], 2)


@cache
def built(metric="l2"):
    index = sid_index.build(ROWS, "HNSW16,Flat", metric=metric, ids=IDS, adapt=False)
    index.set_attributes(IDS, **RANKS)
    return index


def options_for(kind, name, share):
    limit = int(share * COUNT)
    ids = IDS[RANKS[name] < limit]
    if kind == "where":
        return {"where": {name: {"$lt": limit}}}
    selector = faiss.IDSelectorBatch(ids)
    if kind == "function":
        selector = faiss.PyCallbackIDSelector(set(ids.tolist()).__contains__)
    return {"params": faiss.SearchParameters(sel=selector)}


def search(index, queries, k, **options):
    distances, labels = index.search(queries, k, **options)
    return labels, distances if index.metric == "l2" else -distances


def one_by_one(index, queries, k, **options):
    answers = [search(index, query[None], k, **options) for query in queries]
    return [np.vstack(each) for each in zip(*answers, strict=True)]


@pytest.mark.parametrize("share", [0.9, 0.5, 0.05, 0.001])
@pytest.mark.parametrize("name", RANKS)
@pytest.mark.parametrize("kind", ["where", "batch", "function"])
def test_recall_holds_and_answers_are_the_same_alone_and_in_a_batch(kind, name, share):
    options, passing = options_for(kind, name, share), RANKS[name] < int(share * COUNT)
    for k, queries in ((1, QUERIES), (10, NEAR), (10, FAR)):
        alone = one_by_one(built(), queries[:12], k, **options)
        answer = search(built(), queries, k, **options)
        np.testing.assert_array_equal(answer[0][:12], alone[0])
        assert judged(answer, queries, ROWS[passing], IDS[passing]) >= 0.93


@pytest.mark.parametrize("share", [0.8, 0.1, 0.001])
@pytest.mark.parametrize("kind", ["where", "function"])
def test_a_recall_of_one_is_exact(kind, share):
    options, passing = options_for(kind, "topic", share), RANKS["topic"] < int(share * COUNT)
    for run in (search, one_by_one):
        answer = run(built(), QUERIES[:20], 10, recall=1, **options)
        assert judged(answer, QUERIES[:20], ROWS[passing], IDS[passing]) == 1


@pytest.mark.parametrize("share", [0.8, 0.1])
def test_products_keep_the_recall_also_of_rows_with_new_norms(share):
    index, limit = copy.deepcopy(built("ip")), int(share * COUNT)
    new, new_ids = 3 * QUERIES[:20], np.arange(20) * 3
    index.add_with_ids(new, new_ids, attributes={"topic": [0, COUNT] * 10})
    passing = RANKS["topic"] < limit
    rows, ids = np.vstack([ROWS[passing], new[::2]]), np.append(IDS[passing], new_ids[::2])
    answer = search(index, QUERIES, 10, where={"topic": {"$lt": limit}})
    assert judged(answer, QUERIES, rows, ids, "ip") >= 0.94


@pytest.mark.parametrize("share", [0.8, 0.1, 0.002])
def test_changes_count_at_once_and_a_load_changes_no_answer(share, tmp_path):
    index, limit = copy.deepcopy(built()), int(share * COUNT)
    options, ranks = {"where": {"random": {"$lt": limit}}}, RANKS["random"].copy()
    nearest = np.isin(IDS, search(index, QUERIES, 1, **options)[0])
    gone, moved = np.array_split(np.flatnonzero(nearest), 2)
    index.remove_ids(IDS[gone])
    index.set_attributes(IDS[moved], random=[None] * len(moved))
    ranks[nearest] = COUNT
    index.add_with_ids(QUERIES[:9], np.arange(9) * 3, attributes={"random": [0] * 9})
    rows = np.vstack([ROWS[ranks < limit], QUERIES[:9]])
    ids = np.append(IDS[ranks < limit], np.arange(9) * 3)
    answer = search(index, QUERIES, 5, **options)
    assert judged(answer, QUERIES, rows, ids) >= 0.94
    index.save(tmp_path / "index")
    loaded = search(sid_index.load(tmp_path / "index"), QUERIES, 5, **options)
    np.testing.assert_array_equal(loaded[0], search(index, QUERIES, 5, **options)[0])


@pytest.mark.parametrize("k", [1, 10])
def test_rows_whose_codes_err_alike_keep_the_recall(k):
    rng = np.random.default_rng(1)
    centres = rng.standard_normal((400, 128))
    rows = (centres.repeat(30, 0) + rng.normal(0, 0.003, (12_000, 128))).astype(np.float32)
    queries = rng.standard_normal((300, 128), np.float32)
    index = sid_index.build(rows, "Flat", adapt=False)
    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 900))
    answer = search(index, queries, k, params=params)
    assert judged(answer, queries, rows[:900], np.arange(900)) >= 0.95


@pytest.mark.parametrize("share", [0.9, 0.05, 0.001, 0])
def test_bad_and_empty_queries_on_every_path(share):
    options = options_for("where", "random", share)
    assert built().search(QUERIES[:0], 3, **options)[1].shape == (0, 3)
    for count in (1, 50):
        with pytest.raises(ValueError, match="queries"):
            built().search(np.full((count, 96), np.nan, np.float32), 3, **options)


def test_filtered_searches_are_checked_under_their_own_filters():
    index = sid_index.build(ROWS[:8000], "Flat")
    index.set_attributes(range(8000), tenant=np.arange(8000) % 7)
    for tenant, query in enumerate(QUERIES):
        index.search(query[None], 10, where={"tenant": tenant % 7})
    index.maintain()
    stats = index.stats()
    assert stats["queries"] == 200 and stats["checks"] > 0 and stats["recall"] > 0.97


def test_the_work_follows_the_rows_that_pass():
    def explained(queries, **where):
        return built().explain(queries, 10, where=where)

    few = explained(QUERIES, random={"$lt": 300})
    assert set(few.reason) == {"scan"} and set(few.estimates) == {300}
    assert np.median(explained(QUERIES, random={"$lt": 27_000}).estimates) < 2000
    half = {"$lt": COUNT // 2}
    assert np.median(explained(NEAR[:50], topic=half).estimates) < 2000
    # A walk whose region is excluded gives up long before it costs as much as the scan.
    assert np.median(explained(FAR[-20:], topic=half).estimates) < 1.1 * COUNT / 2


@pytest.mark.parametrize("bits", [2, 4, 7])
def test_codes_of_every_size_give_the_same_answers_in_a_batch(bits, monkeypatch):
    monkeypatch.setattr("sid_index.search.code_design.GRID_STEP", {bits: GRID_STEP[bits]})
    rows = np.hstack([ROWS[:6000], ROWS[6000:12_000]])
    index, queries = sid_index.build(rows, "Flat", adapt=False), np.hstack([NEAR, FAR])[:41]
    assert index._engine.state.graph.coder.bits == bits
    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 701))
    answer = search(index, queries, 10, params=params)
    np.testing.assert_array_equal(answer[0], one_by_one(index, queries, 10, params=params)[0])
    assert judged(answer, queries, rows[:701], np.arange(701)) >= 0.95


def test_lone_filtered_queries_earn_the_cheaper_effort():
    index = sid_index.build(ROWS[1100:], "Flat")
    index.set_attributes(range(COUNT - 1100), random=RANKS["random"][1100:])
    where = {"random": {"$lt": 27_000}}
    before = index.explain(QUERIES, 10, where=where).estimates.mean()
    for query in ROWS[:1100]:
        index.search(query[None], 10, where=where)
    index.maintain()
    assert index._engine.searcher.check.levels.trusts
    assert index.explain(QUERIES, 10, where=where).estimates.mean() <= before
