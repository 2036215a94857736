import faiss
import numpy as np
import pytest
from index.scenes import IDS, QUERIES, ROWS, built, found, judged

from sid_index.filters.selectors import selection_in


def bitmap_of(ids):
    return np.packbits(np.bincount(ids).astype(bool), bitorder="little")


def selectors():
    some, low = IDS[::3].copy(), faiss.IDSelectorRange(100, 4000)
    batch, bitmap = faiss.IDSelectorBatch(some), faiss.IDSelectorBitmap(bitmap_of(IDS[IDS < 5000]))
    return [
        *(low, batch, bitmap, faiss.IDSelectorArray(some), faiss.IDSelectorAll()),
        *(faiss.IDSelectorArray(some[:0]), faiss.IDSelectorNot(bitmap)),
        *(faiss.IDSelectorAnd(low, faiss.IDSelectorNot(batch)), faiss.IDSelectorOr(low, batch)),
        faiss.IDSelectorXOr(bitmap, faiss.PyCallbackIDSelector(lambda label: label % 2 == 0)),
    ]


@pytest.mark.parametrize("selector", selectors(), ids=lambda each: type(each).__name__)
def test_selectors_admit_what_faiss_admits(selector):
    selection = selection_in(faiss.SearchParameters(sel=selector))
    beyond = [] if isinstance(selector, faiss.IDSelectorXOr) else [-1, -(2**63), 2**40]
    for labels in (np.array([*IDS, *beyond]), IDS[:9], IDS[:0]):
        assert selection.admits(labels).tolist() == [selector.is_member(int(n)) for n in labels]
    assert (selection.key is None) == isinstance(
        selector, faiss.IDSelectorAll | faiss.IDSelectorXOr
    )


@pytest.mark.parametrize("share", [0.9, 0.5, 0.1, 0.01])
@pytest.mark.parametrize("pattern", ["random", "far side"])
@pytest.mark.parametrize("kind", ["batch", "callback", "hnswlib"])
def test_filters_keep_the_recall(kind, pattern, share):
    order = np.arange(len(ROWS)) if pattern == "random" else np.argsort(ROWS[:, 0])
    rows = order[: int(share * len(ROWS))]
    passes, index = set(IDS[rows].tolist()).__contains__, built(*["hnswlib"] * (kind == "hnswlib"))
    selector = (
        faiss.IDSelectorBatch(IDS[rows]) if kind == "batch" else faiss.PyCallbackIDSelector(passes)
    )
    options = {"params": faiss.SearchParametersHNSW(sel=selector)}
    options = {"filter": passes} if kind == "hnswlib" else options
    singly = [found(index, query[None], 10, **options) for query in QUERIES[:60]]
    answers = [*singly, found(index, QUERIES[60:], 10, **options)]
    answer = map(np.vstack, zip(*answers, strict=True))
    assert judged(answer, QUERIES, ROWS[rows], IDS[rows]) >= 0.94


def test_an_unselective_function_is_called_on_few_labels():
    calls = []
    built("hnswlib").knn_query(QUERIES[0], 10, filter=lambda label: calls.append(1) or label % 2)
    assert len(calls) < 200


def test_a_remembered_filter_follows_the_index_and_the_selector():
    index, bitmap, span = built(), bitmap_of(IDS[:3]), faiss.IDSelectorRange(0, 11)

    def passing(selector):
        labels = index.search(QUERIES[:1], 5, params=faiss.SearchParameters(sel=selector))[1]
        return sorted(labels[labels >= 0])

    selector = faiss.IDSelectorBitmap(bitmap)
    assert passing(selector) == passing(selector) == sorted(IDS[:3])
    bitmap[IDS[0] // 8] = 0
    assert passing(selector) == sorted(IDS[1:3])
    assert passing(span) == [7, 10]
    span.imax = 14
    assert passing(span) == [7, 10, 13]
    index.remove_ids([10])
    index.add_with_ids(ROWS[:1], [2])
    assert passing(span) == [2, 7, 13]


def test_a_nested_selector_counts_in_searches_and_ranges():
    index, inner = built(), faiss.SearchParametersIVF(sel=faiss.IDSelectorRange(0, 11))
    for params in (
        faiss.SearchParametersPreTransform(index_params=inner),
        faiss.IndexRefineSearchParameters(base_index_params=inner),
    ):
        assert sorted(index.search(QUERIES[:1], 3, params=params)[1][0]) == [-1, 7, 10]
        assert sorted(index.range_search(QUERIES[:1], np.inf, params=params)[2]) == [7, 10]


def test_an_error_in_a_filter_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        built("hnswlib").knn_query(QUERIES, 3, filter=lambda label: label / 0)
