import hnswlib
import numpy as np
import pytest
from hosts.samples import hnswlib_host
from index.scenes import DIM, IDS, QUERIES, ROWS, built, found, judged

import sid_index
from sid_index.engines.graph import GraphEngine
from sid_index.kernels.threads import thread_count

FEW = ROWS[:60]


def pair(space="l2"):
    host = hnswlib_host(space, FEW)
    host.set_ef(200)
    return sid_index.augment(host), host


def assert_same(index, host, queries=QUERIES[:20], **options):
    answers = (each.knn_query(queries, 5, **options) for each in (index, host))
    for ours, theirs in zip(*answers, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("space", ["l2", "ip", "cosine"])
def test_changes_and_answers_are_those_of_hnswlib(space):
    index, host = pair(space)
    for each in (index, host):
        each.add_items(ROWS[100:110])
        each.add_items(ROWS[110:113], [3, 2**64 - 1, 3], 1)
        each.add_items(ROWS[113], 500)
        each.mark_deleted(7)
        each.mark_deleted(8)
        each.unmark_deleted(8)
        each.resize_index(300)
    for name in ("space", "dim", "M", "ef", "ef_construction", "max_elements", "element_count"):
        assert getattr(index, name) == getattr(host, name)
    assert sorted(index.get_ids_list()) == sorted(host.get_ids_list())
    wanted = [3, 2**64 - 1, 500]
    np.testing.assert_allclose(index.get_items(wanted), host.get_items(wanted), atol=1e-6)
    assert isinstance(index.get_items([3], return_type="list")[0], list)
    for queries in (QUERIES[:20], QUERIES[0], QUERIES[:0], QUERIES[:2].tolist()):
        assert_same(index, host, queries)
    assert_same(index, host, filter=lambda label: label % 2 == 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda each: each.mark_deleted(7),
        lambda each: each.mark_deleted(999),
        lambda each: each.unmark_deleted(8),
        lambda each: each.get_items([7]),
        lambda each: each.get_items([999]),
        lambda each: each.knn_query(QUERIES[0], 60),
        lambda each: each.knn_query(QUERIES[0], 3, filter=lambda label: label < 2),
        lambda each: each.resize_index(10),
        lambda each: each.add_items(ROWS[100:200]),
    ],
)
def test_what_hnswlib_refuses_is_refused_and_changes_nothing(call):
    index, host = pair()
    for each in (index, host):
        each.mark_deleted(7)
        with pytest.raises(RuntimeError):
            call(each)
    assert (index.element_count, len(index.ids), index.max_elements) == (60, 59, 110)


def test_deleted_places_are_reused():
    index, _ = pair()
    index.resize_index(60)
    for label in (1, 2, 3):
        index.mark_deleted(label)
    index.add_items(ROWS[100:103], [1, 70, 9], replace_deleted=True)
    assert index.get_current_count() == 60
    assert found(index, ROWS[100:103], 1)[0].tolist() == [[1], [70], [9]]
    assert len({2, 3} & set(index.get_ids_list())) == 1
    with pytest.raises(RuntimeError, match="allow_replace_deleted"):
        built("hnswlib").add_items(ROWS[0], 1, replace_deleted=True)


def test_default_ids_never_overwrite():
    index = sid_index.augment(hnswlib_host(rows=FEW, labels=np.arange(1, 61)))
    with pytest.raises(RuntimeError, match="overwrite the item 60"):
        index.add_items(ROWS[100])


def test_save_index_keeps_marks_and_to_host_drops_them(tmp_path):
    index = built("hnswlib")
    for label in IDS[:1500].tolist():
        index.mark_deleted(label)
    index.save_index(tmp_path / "index")
    assert index.index_file_size() == (tmp_path / "index").stat().st_size
    loaded = hnswlib.Index("l2", DIM)
    loaded.load_index(str(tmp_path / "index"))
    loaded.unmark_deleted(IDS[0])

    back, rows, ids = index.to_host(), ROWS[1500:], IDS[1500:]
    assert back.element_count == 1500
    fresh = hnswlib_host(rows=rows, labels=ids, m=16)
    ours, theirs = (judged(found(h, QUERIES, 10), QUERIES, rows, ids) for h in (back, fresh))
    assert ours >= theirs - 0.01


def test_ef_is_told_once_and_kept_for_the_host():
    index, _ = pair()
    with pytest.warns(UserWarning, match="recall target") as told:
        index.ef = 3
        index.set_ef(4)
    assert [warning.filename for warning in told] == [__file__]
    assert index.ef == index.to_host().ef == 4


def test_thread_settings_reach_the_engine(monkeypatch):
    (index, _), seen, search = pair(), [], GraphEngine.search
    monkeypatch.setattr(GraphEngine, "search", lambda *a: seen.append(thread_count()) or search(*a))
    index.knn_query(QUERIES)
    index.knn_query(QUERIES, num_threads=5)
    index.num_threads = 3
    index.knn_query(QUERIES)
    assert seen == [1, 5, 3]
    assert index.to_host().num_threads == 3


def test_a_brute_force_index_deletes_for_good(tmp_path):
    host = hnswlib.BFIndex("l2", DIM)
    host.init_index(100)
    host.add_items(FEW)
    index = sid_index.augment(host)
    for each in (index, host):
        each.delete_vector(5)
        each.add_items(ROWS[100:102], [200, 6])
    assert index.get_current_count() == host.get_current_count()
    assert_same(index, host)
    index.save_index(tmp_path / "index")
    assert_same(sid_index.augment(tmp_path / "index", metric="l2"), host)
