import asyncio
import copy
import inspect
import subprocess
import sys

import faiss
import numpy as np
import pytest
from index.scenes import DIM, QUERIES, ROWS
from langchain_community.docstore.in_memory import InMemoryDocstore
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests
from scipy.spatial.distance import cdist

import sid_index
from sid_index.langchain import SidVectorStore


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return SidVectorStore(self.get_embeddings())


for _, method in inspect.getmembers(TestStandardSuite, inspect.iscoroutinefunction):
    pytest.mark.asyncio(method)


class RowNumbers(Embeddings):
    """A text is the number of its row."""

    def embed_documents(self, texts):
        return ROWS[[int(text) for text in texts]].tolist()

    def embed_query(self, text):
        return ROWS[int(text)].tolist()


def filled(store, numbers):
    texts = [str(number) for number in numbers]
    store.add_texts(texts, [{"group": number % 20} for number in numbers], ids=texts)
    return store


def faiss_store(factory, numbers, **options):
    host = faiss.index_factory(DIM, factory)
    host.train(ROWS[:300])
    return filled(FAISS(RowNumbers(), host, InMemoryDocstore(), {}, **options), numbers)


def assert_same_results(store, oracle, ours=None, theirs=None):
    for query in QUERIES[:5].tolist():
        found = store.similarity_search_with_score_by_vector(query, 4, ours, recall=1)
        wanted = oracle.similarity_search_with_score_by_vector(query, 4, theirs, fetch_k=999)
        assert [pair[0] for pair in found] == [pair[0] for pair in wanted] != []
        assert [pair[1] for pair in found] == pytest.approx([p[1] for p in wanted], abs=1e-4)


@pytest.mark.parametrize("filter", [{"group": 3}, lambda metadata: metadata["group"] == 3])
def test_a_rare_filter_gives_k_documents_at_the_recall(filter):
    store = SidVectorStore(RowNumbers())
    for start in range(0, 3000, 500):
        filled(store, range(start, start + 500))
    truth = cdist(QUERIES[:50], ROWS[3::20], "cosine").argsort()[:, :10] * 20 + 3
    found = [store.similarity_search_by_vector(query, 10, filter) for query in QUERIES[:50]]
    found = np.array([[int(document.id) for document in documents] for documents in found])
    assert (found % 20 == 3).all()
    assert np.mean([np.isin(*pair).mean() for pair in zip(found, truth, strict=True)]) >= 0.95


def test_scores_and_mmr_are_those_of_the_reference_store():
    store = filled(SidVectorStore(RowNumbers()), range(200))
    oracle = filled(InMemoryVectorStore(RowNumbers()), range(200))
    ours, theirs = {"group": [1, 2, 3]}, lambda document: document.metadata["group"] in (1, 2, 3)
    assert_same_results(store, oracle, ours, theirs)
    wanted = oracle.max_marginal_relevance_search("500", 5, filter=theirs)
    retriever = store.as_retriever(search_type="mmr", search_kwargs={"k": 5, "filter": ours})
    assert retriever.invoke("500") == asyncio.run(retriever.ainvoke("500")) == wanted
    assert store.max_marginal_relevance_search("500", filter={"unknown": 1}) == []
    close = store.similarity_search_with_relevance_scores("7", 9, score_threshold=0.9999)
    assert [document.id for document, _ in close] == ["7"]


@pytest.mark.parametrize(
    ("normalize", "engine"), [(False, "auto"), (True, "graph"), (False, "host")]
)
@pytest.mark.parametrize("factory", ["Flat", "HNSW16,Flat", "IVF4,Flat"])
def test_a_store_taken_from_faiss_changes_as_a_flat_one_does(factory, normalize, engine, tmp_path):
    old = faiss_store(factory, range(200), normalize_L2=normalize)
    oracle = faiss_store("Flat", range(200), normalize_L2=normalize)
    before = faiss.serialize_index(old.index)
    store = SidVectorStore.from_faiss(old, engine=engine)
    for each in store, oracle:
        each.delete([str(number) for number in range(0, 200, 3)])
        filled(each, range(200, 260)).delete(["1", "210"])
    filter = {"$or": [{"$not": {"group": {"$gt": 3}}}, {"group": {"$neq": 9, "$gte": 8}}]}
    assert_same_results(store, oracle)
    store.save_local(tmp_path / "new")
    for each in store, copy.deepcopy(store), store.load_local(tmp_path / "new", RowNumbers()):
        assert_same_results(each, oracle, filter, filter)
    assert (
        np.array_equal(faiss.serialize_index(old.index), before) and len(old.docstore._dict) == 200
    )


def test_a_store_around_an_augmented_index_is_taken_over():
    old = faiss_store("IVF4,Flat", range(200))
    old.index = sid_index.augment(old.index)
    assert_same_results(SidVectorStore.from_faiss(old), faiss_store("Flat", range(200)))


def test_an_ivf_store_that_a_delete_has_broken_is_embedded_again():
    old, oracle = faiss_store("IVF4,Flat", range(200)), faiss_store("Flat", range(200))
    for each in old, oracle:
        each.delete(["5"])
        each.delete(["50"])
    with pytest.raises(ValueError, match="embed_again=True"):
        SidVectorStore.from_faiss(old)
    assert_same_results(SidVectorStore.from_faiss(old, embed_again=True), oracle)


def test_delete_takes_ids_a_filter_or_both():
    store = filled(SidVectorStore(RowNumbers()), range(600))
    store.delete(["1", "2"], filter={"group": 2})
    store.delete(filter={"group": {"$gte": 3}})
    kept = {int(document.id) for document in store.similarity_search("0", 999)}
    assert kept == {number for number in range(600) if number % 20 < 3} - {2}


def test_edits_of_callers_do_not_reach_the_store():
    metadata = {"tags": ["a"]}
    store = SidVectorStore.from_embeddings([("1", ROWS[1])], RowNumbers(), [metadata])
    metadata["tags"].append("b")
    store.similarity_search("1")[0].metadata["tags"].append("c")
    assert store.similarity_search("1")[0].metadata == {"tags": ["a"]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.delete(), "ids or a filter"),
        (lambda store: store.delete("12"), "must be a list"),
        (lambda store: store.add_texts(["1", "2"], ids=["1"]), "one of each"),
        (lambda store: store.similarity_search("1", where={"group": 2}), "filter="),
        (lambda store: store.similarity_search_by_vector([1.0]), "dimension"),
        (lambda store: SidVectorStore(store.embeddings, recal=0.9), "recal"),
    ],
)
def test_a_faulty_call_is_named_and_changes_nothing(call, message):
    store = filled(SidVectorStore(RowNumbers()), range(3))
    with pytest.raises((TypeError, ValueError), match=message):
        call(store)
    assert len(store.similarity_search("1")) == 3


def test_only_langchain_core_is_imported():
    script = "import sys, sid_index.langchain; sys.exit('langchain_community' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
