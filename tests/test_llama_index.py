import asyncio

import faiss
import fsspec
import pytest
from index.scenes import DIM, QUERIES, ROWS
from llama_index.core import MockEmbedding, QueryBundle, StorageContext, VectorStoreIndex
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import SimpleVectorStore
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.vector_stores.faiss import FaissMapVectorStore, FaissVectorStore

from sid_index.llama_index import SidVectorStore

MODEL = MockEmbedding(DIM)


def nodes(numbers):
    return [
        TextNode(
            id_=f"n{n}",
            text=f"text {n}",
            embedding=ROWS[n].tolist(),
            metadata={"year": n % 9, "tags": ["a", "b", "c"][: n % 4]}
            | ({"title": f"Part {n % 13}"} if n % 5 else {}),
            relationships={NodeRelationship.SOURCE: RelatedNodeInfo(node_id=f"d{n // 10}")},
        )
        for n in numbers
    ]


def where(*filters, condition="and"):
    made = [MetadataFilter(key=key, operator=op, value=value) for key, op, value in filters]
    return MetadataFilters(filters=made, condition=condition)


@pytest.fixture
def pair():
    stores = SidVectorStore(), SimpleVectorStore()
    for store in stores:
        store.add(nodes(range(120)))
    return stores


def assert_same_results(store, oracle, **options):
    query = VectorStoreQuery(QUERIES[0].tolist(), **{"similarity_top_k": 200} | options)
    found, wanted = asyncio.run(store.aquery(query, mmr_prefetch_k=200)), oracle.query(query)
    assert found.ids == wanted.ids != []
    assert found.similarities == pytest.approx(wanted.similarities, abs=1e-5)
    assert [node.text for node in found.nodes] == [f"text {id[1:]}" for id in found.ids]


@pytest.mark.parametrize(
    "filters",
    [
        where(),
        *(where(("year", op, 4)) for op in ("==", "!=", ">", ">=", "<", "<=")),
        *(where(("title", op, ["Part 1", "Part 2"])) for op in ("in", "nin")),
        *(where(("tags", op, ["b", "c"])) for op in ("any", "all")),
        *(where((key, "is_empty", None)) for key in ("tags", "title", "unknown")),
        where(("tags", "contains", "b"), ("title", "!=", "Part 3")),
        where(("title", "text_match", "t 1")),
        where(("title", "text_match_insensitive", "PART 2"), ("year", "<", 1), condition="or"),
        where(("ref_doc_id", "==", "d3"), ("title", ">", "Part 5"), condition="not"),
    ],
)
def test_filters_pass_what_the_reference_store_passes(pair, filters):
    assert_same_results(*pair, filters=filters)


def test_filters_nest_and_meet_ids(pair):
    inner = where(("year", "==", 1), ("year", "==", 2), condition="or")
    filters = MetadataFilters(filters=[inner, *where(("tags", "is_empty", None)).filters])
    assert [node.node_id for node in pair[0].get_nodes(None, filters)] == [
        f"n{n}" for n in range(120) if n % 9 in (1, 2) and n % 4 == 0
    ]
    query = VectorStoreQuery(ROWS[0].tolist(), 9, doc_ids=["d2"], node_ids=["n5", "n25"])
    assert pair[0].query(query).ids == ["n25"]


def test_mmr_is_that_of_the_reference_store(pair):
    assert_same_results(*pair, mode="mmr", similarity_top_k=5, filters=where(("year", ">", 2)))


def test_changes_survive_saving(pair, tmp_path):
    (changed,) = nodes([30])
    changed.embedding, changed.metadata = ROWS[500].tolist(), {"year": 99}
    for store in pair:
        store.delete("d1")
        store.delete_nodes(["n2", "n3", "none"])
        store.delete_nodes(filters=where(("year", "==", 7)))
        store.add([changed])
    StorageContext.from_defaults(vector_store=pair[0]).persist(tmp_path)
    memory = fsspec.filesystem("memory")
    pair[0].persist(str(tmp_path / "a"), memory)
    for loaded in (
        SidVectorStore.from_persist_dir(tmp_path),
        SidVectorStore.from_persist_path(tmp_path / "a", memory),
    ):
        assert_same_results(loaded, pair[1], filters=where(("year", ">", 2)))
    loaded.clear()
    assert loaded.get_nodes() == loaded.query(VectorStoreQuery(ROWS[0].tolist())).ids == []


def index_over(store, numbers):
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex(nodes(numbers), storage_context=context, embed_model=MODEL)


def nearest(index, number, **options):
    retriever = index.as_retriever(similarity_top_k=1, **options)
    return retriever.retrieve(QueryBundle("", embedding=ROWS[number].tolist()))[0].text


def test_a_plain_faiss_store_is_taken_over_with_its_nodes():
    old = index_over(FaissVectorStore(faiss.IndexFlatL2(DIM)), range(50, 100))
    store = SidVectorStore.from_faiss(old)
    kept = StorageContext.from_defaults(old.docstore, vector_store=store)
    for number, index in enumerate(
        [
            VectorStoreIndex.from_vector_store(store, MODEL),
            VectorStoreIndex(
                index_struct=old.index_struct, storage_context=kept, embed_model=MODEL
            ),
        ]
    ):
        index.insert_nodes(nodes([number]))
        assert [nearest(index, n) for n in (77, number)] == ["text 77", f"text {number}"]
        assert (
            nearest(index, 77, filters=where(("year", "==", 0), ("doc_id", "==", "d8")))
            == "text 81"
        )


def test_a_map_store_is_taken_over_though_it_gave_out_ids_twice():
    old = index_over(FaissMapVectorStore(faiss.index_factory(DIM, "IDMap2,Flat")), range(50))
    old.delete_nodes(["n5", "n6"], delete_from_docstore=True)
    old.insert_nodes(nodes([60, 61, 7]))
    old.delete_ref_doc("d2", delete_from_docstore=True)
    assert nearest(old, 49) != "text 49"
    index = VectorStoreIndex.from_vector_store(store := SidVectorStore.from_faiss(old), MODEL)
    index.delete_ref_doc("d3")
    index.insert_nodes(nodes([70]))
    kept = [n for n in (*range(20), *range(40, 50), 60, 61, 70) if n not in (5, 6)]
    assert len(store.get_nodes()) == len(kept)
    assert [nearest(index, n) for n in kept] == [f"text {n}" for n in kept]

    old.delete_nodes(["n61"], delete_from_docstore=True)  # which takes the vector of n49 along
    with pytest.raises(ValueError, match="lost the vector of the node 'n49'"):
        SidVectorStore.from_faiss(old)


def test_what_the_store_cannot_do_is_named(pair, tmp_path):
    with pytest.raises(ValueError, match="'hybrid'"):
        pair[0].query(VectorStoreQuery(ROWS[0].tolist(), mode="hybrid"))
    (old := FaissVectorStore(faiss.IndexFlatL2(DIM))).persist(str(tmp_path / "a"))
    with pytest.raises(TypeError, match="VectorStoreIndex"):
        SidVectorStore.from_faiss(old)
    with pytest.raises(ValueError, match="from_faiss"):
        SidVectorStore.from_persist_path(tmp_path / "a")
