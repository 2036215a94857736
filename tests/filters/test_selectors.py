"""FAISS's selectors and hnswlib's filter, against the hosts' own answers."""

import ctypes
import mmap
import sys
import threading

import faiss
import numpy as np
import pytest
from index.scenes import COUNT, DIM, IDS, QUERIES, ROWS, built

import sid_index
from sid_index.filters.selectors import selection_of


def bitmap_of(ids):
    return np.packbits(np.bincount(ids).astype(bool), bitorder="little")


def selectors():
    some, low = IDS[::3].copy(), faiss.IDSelectorRange(100, 2000)
    batch, bitmap = faiss.IDSelectorBatch(some), faiss.IDSelectorBitmap(bitmap_of(IDS[IDS < 2500]))
    return [
        *(low, batch, bitmap, faiss.IDSelectorArray(some), faiss.IDSelectorAll()),
        *(faiss.IDSelectorArray(some[:0]), faiss.IDSelectorNot(bitmap)),
        *(faiss.IDSelectorRange(5, 5), faiss.IDSelectorRange(-(2**63), 2**63 - 1)),
        *(faiss.IDSelectorAnd(low, faiss.IDSelectorNot(batch)), faiss.IDSelectorOr(low, batch)),
        faiss.IDSelectorXOr(bitmap, faiss.PyCallbackIDSelector(lambda label: label % 2 == 0)),
    ]


def passing(index, selector, k=COUNT):
    labels = index.search(QUERIES[:1, : index.d], k, params=faiss.SearchParameters(sel=selector))[1]
    return sorted(labels[labels >= 0])


@pytest.mark.parametrize("selector", selectors(), ids=lambda each: type(each).__name__)
def test_selectors_admit_what_faiss_admits(selector):
    beyond = [] if isinstance(selector, faiss.IDSelectorXOr) else [-1, -(2**63), 2**40]
    for labels in (np.array([*IDS, *beyond]), IDS[:9], IDS[:0]):
        expected = [selector.is_member(int(label)) for label in labels]
        assert selection_of(selector).admits(labels).tolist() == expected
    with_gaps = built()
    with_gaps.remove_ids(IDS[::7])
    for index in (with_gaps, built("HNSW16,Flat")):
        expected = sorted(label for label in index.ids if selector.is_member(int(label)))
        assert passing(index, selector) == passing(index, selector) == expected


def test_a_changed_selector_is_read_again():
    index, bitmap, ids = built(), bitmap_of(IDS[:3]), IDS[:2].copy()
    bits, array = faiss.IDSelectorBitmap(bitmap), faiss.IDSelectorArray(ids)
    span = faiss.IDSelectorRange(0, 11)
    assert passing(index, bits) == sorted(IDS[:3])
    assert passing(index, array) == sorted(IDS[:2])
    assert passing(index, span) == [7, 10]
    bitmap[IDS[0] // 8], ids[0], span.imax = 0, IDS[2], 14
    assert passing(index, bits) == passing(index, array) == sorted(IDS[1:3])
    assert passing(index, span) == [7, 10, 13]


@pytest.mark.parametrize("factory", ["IDMap2,Flat", "Flat"])
def test_a_remembered_selector_follows_every_change(factory):
    rng, index = np.random.default_rng(0), built(factory, count=300)
    chosen = np.arange(0, 10_000, 2)
    batch = faiss.IDSelectorBatch(chosen)
    for step in range(60):
        if step % 3 == 0:
            index.remove_ids(rng.choice(index.ids, 9))
        elif factory == "Flat":
            index.add(ROWS[300 + 4 * step :][:4])
        else:
            index.upsert(rng.integers(0, 200, 4), ROWS[300 + 4 * step :][:4])
        if step % 10 == 9:
            index.maintain()
        assert passing(index, batch, 600) == sorted(np.intersect1d(index.ids, chosen))


def test_a_write_makes_a_selector_look_at_the_new_ids_alone(monkeypatch):
    index, batch, asked = built(), faiss.IDSelectorBatch(IDS[::2].copy()), []
    assert passing(index, batch) == passing(index, batch)
    monkeypatch.setattr(
        "sid_index.filters.selectors._ask", lambda _, ids: asked.extend(ids) or ids > 0
    )
    index.add_with_ids(ROWS[:1] + 1, [2])
    passing(index, batch)
    assert asked == [2]


@pytest.mark.parametrize("offset", [0, 2**40])
def test_a_translated_selector_gives_what_faiss_gives(offset):
    host = faiss.index_factory(DIM, "IDMap2,Flat")
    host.add_with_ids(ROWS[:300], IDS[:300] + offset)
    inner, odd = faiss.IDSelectorRange(offset, offset + 2000), faiss.IDSelectorRange(1, 2)
    other = faiss.index_factory(1, "IDMap,Flat")
    other.add_with_ids(np.zeros((300, 1), np.float32), np.arange(300) % 2)
    translated = [faiss.IDSelectorTranslated(each, inner) for each in (host, host.id_map)]
    for plain in (host, faiss.downcast_index(host.index)):
        index = sid_index.augment(plain)
        for selector in (*translated, faiss.IDSelectorTranslated(other.id_map, odd)):
            assert passing(index, selector) == passing(plain, selector) != []


def test_a_translated_selector_follows_changes_and_reads_nothing_past_its_map():
    host = faiss.index_factory(DIM, "IDMap2,Flat")
    host.add_with_ids(ROWS[:3], np.array([2**40, 5, 6]))
    index = sid_index.augment(host)
    selector = faiss.IDSelectorTranslated(host, faiss.IDSelectorRange(0, 10))
    index.remove_ids([5])
    index.add_with_ids(ROWS[3:6], [7, 8, 11])
    assert passing(index, selector) == [6, 7, 8]
    with pytest.raises(ValueError, match="no place in the map"):
        passing(index, faiss.IDSelectorNot(selector))


@pytest.mark.skipif(sys.platform != "linux", reason="it guards a page with mprotect")
@pytest.mark.parametrize("ids", [IDS, np.arange(COUNT)])
def test_a_bitmap_whose_size_is_given_in_bits_is_read_only_where_ids_point(ids):
    index = sid_index.build(ROWS[:, :4], "Flat", ids=ids)
    index.remove_ids(ids[ids >= 2000])
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    bitmap = pages[mmap.PAGESIZE - 250 : mmap.PAGESIZE]
    bitmap[:] = 0b01010101
    selector = faiss.IDSelectorBitmap(20_000_000, faiss.swig_ptr(bitmap))
    kept = np.sort(index.ids)
    assert passing(index, selector) == kept[kept % 2 == 0].tolist()
    assert passing(index, faiss.IDSelectorNot(selector)) == kept[kept % 2 == 1].tolist()
    assert index.remove_ids(selector) == (kept % 2 == 0).sum()


def test_a_nested_selector_counts_in_searches_and_ranges():
    index, inner = built(), faiss.SearchParametersIVF(sel=faiss.IDSelectorRange(0, 11))
    for params in (
        faiss.SearchParametersPreTransform(index_params=inner),
        faiss.IndexRefineSearchParameters(base_index_params=inner),
    ):
        assert sorted(index.search(QUERIES[:1], 3, params=params)[1][0]) == [-1, 7, 10]
        assert sorted(index.range_search(QUERIES[:1], np.inf, params=params)[2]) == [7, 10]


def test_a_function_is_called_on_few_labels_and_never_on_a_deleted_one():
    index, calls = built("hnswlib"), []
    index.resize_index(COUNT + 1)
    index.add_items(QUERIES[:1], [2**64 - 2])
    index.mark_deleted(deleted := index.knn_query(QUERIES[0], 2)[0][0, 1])
    index.knn_query(QUERIES[0], 10, filter=lambda label: calls.append(label) or label % 2)
    assert len(calls) < 200 and 2**64 - 2 in calls and deleted not in calls


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("after", [0, 30])
def test_an_error_in_a_function_reaches_the_caller(after, error, count):
    calls = iter(range(after))

    def admits(label):
        if next(calls, None) is None:
            raise error("mine")
        return True

    with pytest.raises(error, match="mine") as caught:
        built("hnswlib").knn_query(QUERIES[:count], 30, filter=admits)
    assert caught.traceback[-1].name == "admits"


def test_an_answer_with_no_truth_value_is_an_error():
    with pytest.raises(ValueError, match="ambiguous"):
        built("hnswlib").knn_query(QUERIES[0], 3, filter=lambda label: label == IDS)


def test_functions_may_search_the_index_and_run_in_many_threads():
    index, answers = built("hnswlib"), []

    def admits(label):
        return label % 2 and index.knn_query(QUERIES[1], 1)[0].size

    def search():
        answers.append(index.knn_query(QUERIES[0], 5, filter=admits)[0].tolist())

    threads = [threading.Thread(target=search) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert answers == [index.knn_query(QUERIES[0], 5, filter=lambda n: n % 2)[0].tolist()] * 3
