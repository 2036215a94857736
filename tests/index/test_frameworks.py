"""LangChain's and LlamaIndex's own FAISS stores, around an augmented index."""

import faiss
import pytest
from index.scenes import DIM, QUERIES, ROWS
from langchain_community.docstore.in_memory import InMemoryDocstore
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import Embeddings
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores.types import VectorStoreQuery
from llama_index.vector_stores.faiss import FaissVectorStore

import sid_index


class RowNumbers(Embeddings):
    """A text is the number of its row."""

    def embed_documents(self, texts):
        return ROWS[[int(text) for text in texts]].tolist()

    def embed_query(self, text):
        return ROWS[int(text)].tolist()


def add_texts(store, numbers):
    texts = [str(number) for number in numbers]
    store.add_texts(texts, [{"odd": number % 2} for number in numbers], ids=texts)
    return store


def langchain_store(factory, numbers, augmented=True):
    host = faiss.index_factory(DIM, factory)
    host.train(ROWS[:300])
    store = add_texts(FAISS(RowNumbers(), host, InMemoryDocstore(), {}), numbers)
    if augmented:
        store.index = sid_index.augment(store.index)
    return store


def texts_found(store):
    results = [
        documents
        for query in QUERIES[:10].tolist()
        for documents in (
            store.similarity_search_by_vector(query, 4),
            store.similarity_search_by_vector(query, 2, filter={"odd": 1}),
            store.max_marginal_relevance_search_by_vector(query, 3),
        )
    ]
    return [[document.page_content for document in documents] for documents in results]


@pytest.mark.parametrize("factory", ["Flat", "HNSW16,Flat"])
def test_langchain_finds_what_it_finds_on_a_flat_index(factory, tmp_path):
    store, plain = langchain_store(factory, range(200)), langchain_store("Flat", range(200), False)
    for each, other in (
        (store, (factory, range(300, 350))),
        (plain, ("Flat", range(300, 350), False)),
    ):
        each.delete([str(number) for number in range(0, 200, 7)])
        add_texts(each, range(200, 260))
        each.merge_from(langchain_store(*other))
        each.delete(["1", "210", "349"])
    wanted = texts_found(plain)
    assert texts_found(store) == wanted

    trust = {"allow_dangerous_deserialization": True}
    store.save_local(tmp_path)
    loaded = FAISS.load_local(tmp_path, RowNumbers(), **trust)
    loaded.index = sid_index.augment(loaded.index)
    assert texts_found(loaded) == wanted
    unpickled = FAISS.deserialize_from_bytes(store.serialize_to_bytes(), RowNumbers(), **trust)
    assert texts_found(unpickled) == wanted


def test_langchain_deletes_from_a_walked_index():
    store = langchain_store("HNSW16,Flat", range(3000))
    store.delete([str(number) for number in range(0, 3000, 10)])
    for number in range(1, 3000, 50):
        assert store.similarity_search(str(number), 1)[0].page_content == str(number)


def nodes(numbers):
    return [TextNode(id_=f"n{number}", embedding=ROWS[number].tolist()) for number in numbers]


def nearest(store, number):
    return store.query(VectorStoreQuery(ROWS[number].tolist(), similarity_top_k=1)).ids[0]


def test_llama_index_adds_queries_and_persists(tmp_path):
    store = FaissVectorStore(sid_index.augment(faiss.IndexHNSWFlat(DIM, 16)))
    assert store.add(nodes(range(150))) == [str(number) for number in range(150)]
    store.persist(str(tmp_path / "store"))
    loaded = FaissVectorStore.from_persist_path(str(tmp_path / "store"))
    for each in (store, loaded, FaissVectorStore(sid_index.augment(loaded.client))):
        assert nearest(each, 77) == "77"


@pytest.mark.parametrize("module", ["app", "langchain_helpers", "llama_index_utils"])
def test_the_callers_name_does_not_matter(module):
    index = sid_index.build(ROWS[:4], "IDMap2,Flat", ids=[100, 200, 300, 400])
    scope = {"__name__": module, "index": index}
    exec("index.remove_ids([200]); count = index.ntotal", scope)
    assert index.ids.tolist() == [100, 300, 400] and scope["count"] == 3


def test_an_index_does_not_claim_to_be_of_a_faiss_class():
    index = sid_index.build(ROWS[:4], "IDMap2,Flat")
    assert index.__class__ is type(index) and not isinstance(index, faiss.Index)
