"""A LlamaIndex vector store that holds a stated recall, and filters before it searches."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from operator import eq
from pathlib import Path
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

try:
    from fsspec.implementations.local import LocalFileSystem
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings
    from llama_index.core.schema import BaseNode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
        FilterCondition,
        FilterOperator,
        MetadataFilter,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryMode,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
except ImportError as error:
    raise ImportError(
        "This store needs LlamaIndex. Run: pip install 'sid-index[llama-index]'"
    ) from error

from sid_index.storage.atomic import AnyPath
from sid_index.stores import filters as tests
from sid_index.stores import saving
from sid_index.stores.collection import Collection, Entry, Hit
from sid_index.stores.takeover import FaissRows

_FILE = "default__vector_store.json"  # the name that a StorageContext gives, whatever the format
_PARENT, _TYPE = "_ref_doc_id", "_node_type"
_BOUNDS = {
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
}
_LEAST_MMR_CANDIDATES = 20


class SidVectorStore(BasePydanticVectorStore):
    """It holds the nodes too, so `VectorStoreIndex.from_vector_store` needs nothing else."""

    stores_text: bool = True
    _collection: Collection = PrivateAttr()

    def __init__(self, *, metric: str = "cosine", **options: Any) -> None:
        """`options` are those of `sid_index.build`, such as `recall`."""
        super().__init__(stores_text=True)
        self._collection = Collection(metric, **options)

    @classmethod
    def class_name(cls) -> str:
        return "SidVectorStore"

    @property
    def client(self) -> Any:
        """The index, for `stats`, `audit` and `report`. It is None before the first add."""
        return self._collection.index

    @classmethod
    def from_faiss(cls, index: Any, **options: Any) -> Self:
        """The nodes and vectors of a VectorStoreIndex over either FAISS store, left as it is.

        `options` are those of `sid_index.augment`.
        """
        if not hasattr(index, "index_struct"):
            raise TypeError(
                f"from_faiss got a {type(index).__name__}, but a FAISS store holds no text or "
                "metadata. Pass its VectorStoreIndex, which load_index_from_storage opens."
            )
        store, names = index.vector_store, index.index_struct.nodes_dict
        rows = FaissRows(store.client)
        if hasattr(store, "_node_id_to_faiss_id_map"):
            placed = _places_in_map(store, rows.ids, names)
        else:
            placed = {
                place: names[str(id)] for place, id in enumerate(rows.ids) if str(id) in names
            }
        if not rows.are_whole:
            raise _lost_vectors("The FAISS index has lost rows")
        latest = {node_id: place for place, node_id in sorted(placed.items())}
        entries = {place: _entry(index.docstore.get_node(id)) for id, place in latest.items()}
        taken = cls()
        taken._collection = rows.collection(entries, **options)
        taken._collection.notes["inherited"] = [len(names), _digest(list(names.values()))]
        return taken

    def persist(self, persist_path: AnyPath = f"./storage/{_FILE}", fs: Any = None) -> None:
        """Write one file, without pickle."""
        if fs is None or isinstance(fs, LocalFileSystem):
            saving.save(self._collection, Path(persist_path))
        else:
            with fs.transaction, fs.open(str(persist_path), "wb") as file:
                saving.write(self._collection, file)

    @classmethod
    def from_persist_path(cls, persist_path: AnyPath, fs: Any = None) -> Self:
        store = cls()
        with fs.open(str(persist_path), "rb") if fs else Path(persist_path).open("rb") as file:
            store._collection = saving.read(file, persist_path)
        return store

    @classmethod
    def from_persist_dir(cls, persist_dir: AnyPath = "./storage", fs: Any = None) -> Self:
        return cls.from_persist_path(f"{persist_dir}/{_FILE}", fs)

    def add(self, nodes: Sequence[BaseNode], **_: Any) -> list[str]:
        """A node whose id is in the store replaces the earlier one."""
        vectors = [node.get_embedding() for node in nodes]
        self._collection.upsert([_entry(node) for node in nodes], vectors)
        return [node.node_id for node in nodes]

    def delete(self, ref_doc_id: str, **_: Any) -> None:
        """Delete the nodes of a document."""
        self._collection.delete_where(tests.one_of(_PARENT, [ref_doc_id]))

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **_: Any
    ) -> None:
        """Those that meet both. With neither, nothing is deleted; `clear` deletes all."""
        if filters is not None and filters.filters:
            self._collection.delete_where(_filter(node_ids, filters))
        else:
            self._collection.delete(node_ids or ())

    def clear(self) -> None:
        self._collection.delete_where(None)

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        if node_ids is not None and filters is None:
            return [_node(entry) for entry in self._collection.get(node_ids)]
        return [_node(entry) for entry in self._collection.select(_filter(node_ids, filters))]

    def query(
        self,
        query: VectorStoreQuery,
        *,
        recall: float | None = None,
        mmr_threshold: float | None = None,
        mmr_prefetch_k: int | None = None,
        **_: Any,
    ) -> VectorStoreQueryResult:
        """A higher similarity is nearer. For "l2" it is 1 / (1 + the squared distance)."""
        is_mmr, k = query.mode == VectorStoreQueryMode.MMR, query.similarity_top_k
        if query.query_embedding is None or not (is_mmr or query.mode == "default"):
            raise ValueError(
                "This store searches by an embedding, in the modes 'default' and 'mmr'. "
                f"The query has the mode {VectorStoreQueryMode(query.mode).value!r}"
                + (" and no embedding." if query.query_embedding is None else ".")
            )
        only = _filter(self._restriction(query.node_ids), query.filters, query.doc_ids)
        depth = max(k, mmr_prefetch_k or max(4 * k, _LEAST_MMR_CANDIDATES)) if is_mmr else k
        hits = self._collection.search(query.query_embedding, depth, only, None, recall, is_mmr)
        if is_mmr:
            threshold = query.mmr_threshold if mmr_threshold is None else mmr_threshold
            hits = _diverse(hits, query.query_embedding, k, threshold)
        elif self._collection.metric == "l2":
            hits = [hit._replace(score=1 / (1 + hit.score)) for hit in hits]
        return VectorStoreQueryResult(
            [_node(hit.entry) for hit in hits],
            [hit.score for hit in hits],
            [hit.entry.id for hit in hits],
        )

    async def async_add(self, nodes: Sequence[BaseNode], **options: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes, **options)

    async def aquery(self, query: VectorStoreQuery, **options: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query, **options)

    async def adelete(self, ref_doc_id: str, **options: Any) -> None:
        await asyncio.to_thread(self.delete, ref_doc_id, **options)

    async def adelete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **_: Any
    ) -> None:
        await asyncio.to_thread(self.delete_nodes, node_ids, filters)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await asyncio.to_thread(self.get_nodes, node_ids, filters)

    async def aclear(self) -> None:
        await asyncio.to_thread(self.clear)

    def _restriction(self, node_ids: list[str] | None) -> list[str] | None:
        """A retriever means "all" by its index's own list of nodes.

        That list is empty for a store that holds text. In an index from before `from_faiss` it is
        the nodes of that time, and never grows.
        """
        count, digest = self._collection.notes.get("inherited", (0, ""))
        means_all = not node_ids or (len(node_ids) == count and _digest(node_ids) == digest)
        return None if means_all else node_ids


def _entry(node: BaseNode) -> Entry:
    record = node_to_metadata_dict(node)
    content = record.pop("_node_content")
    # LlamaIndex puts the document's id under these names, even where the node has its own values.
    own = {key: node.metadata[key] for key in ("doc_id", "document_id") if key in node.metadata}
    return Entry(node.node_id, content, record | own | {_PARENT: node.ref_doc_id})


def _node(entry: Entry) -> BaseNode:
    return metadata_dict_to_node({"_node_content": entry.content, _TYPE: entry.metadata[_TYPE]})


def _digest(node_ids: list[str]) -> str:
    return xxh3_128_hexdigest("\0".join(node_ids).encode(errors="surrogatepass"))


def _diverse(hits: list[Hit], query: list[float], k: int, threshold: float | None) -> list[Hit]:
    vectors: list[Any] = [hit.vector for hit in hits]
    scores, places = get_top_k_mmr_embeddings(query, vectors, None, k, mmr_threshold=threshold)
    return [Hit(hits[at].entry, float(score)) for score, at in zip(scores, places, strict=True)]


def _places_in_map(store: Any, ids: list[int], names: Mapping[str, str]) -> dict[int, str]:
    """The node of each row. After a delete the map store reuses ids, so rows may share one."""
    places, owners = defaultdict(list), defaultdict(list)
    placed: dict[int, str] = {}
    for place, id in enumerate(ids):
        places[id].append(place)
    for node_id, id in store._node_id_to_faiss_id_map.items():
        owners[id].append(node_id)
    for id, node_ids in owners.items():
        newest = store._faiss_id_to_node_id_map.get(id)
        node_ids.sort(key=partial(eq, newest))
        if len(node_ids) == len(places[id]):  # both are in the order of adding
            placed |= dict(zip(places[id], node_ids, strict=True))
        elif places[id] and node_ids == [newest]:
            placed[places[id][-1]] = newest
        elif lost := [node_id for node_id in node_ids if node_id in names]:
            raise _lost_vectors(f"The FAISS store has lost the vector of the node {lost[0]!r}")
    return {place: node_id for place, node_id in placed.items() if node_id in names}


def _lost_vectors(problem: str) -> ValueError:
    return ValueError(
        f"{problem}. Embed the nodes again: new = VectorStoreIndex.from_vector_store("
        "SidVectorStore()), then new.insert_nodes(list(index.docstore.docs.values()))."
    )


def _filter(
    node_ids: list[str] | None, filters: MetadataFilters | None, doc_ids: list[str] | None = None
) -> tests.Filter | None:
    parts = [] if filters is None else [_translated(filters)]
    parts += [] if node_ids is None else [tests.with_ids(node_ids)]
    parts += [] if doc_ids is None else [tests.one_of(_PARENT, doc_ids)]
    return tests.all_of(parts) if parts else None


def _translated(filter: MetadataFilters | MetadataFilter) -> tests.Filter:
    if isinstance(filter, MetadataFilter):
        return _test(filter.key, filter.operator, filter.value)
    parts = [_translated(each) for each in filter.filters]
    if filter.condition == FilterCondition.NOT:
        return tests.negation(tests.any_of(parts))
    is_any = filter.condition == FilterCondition.OR and parts  # no filters pass everything
    return tests.any_of(parts) if is_any else tests.all_of(parts)


def _test(field: str, operator: FilterOperator, value: Any) -> tests.Filter:
    values = value if isinstance(value, list) else [value]
    match operator:
        case FilterOperator.EQ | FilterOperator.CONTAINS:
            return tests.one_of(field, [value])
        case FilterOperator.NE:
            return tests.negation(tests.one_of(field, [value]))
        case FilterOperator.IN | FilterOperator.ANY:
            return tests.one_of(field, values)
        case FilterOperator.NIN:
            return tests.negation(tests.one_of(field, values))
        case FilterOperator.ALL:
            return tests.all_of([tests.exists(field), *(tests.one_of(field, [v]) for v in values)])
        case FilterOperator.IS_EMPTY:
            return tests.one_of(field, [None, "", []])
        case FilterOperator.TEXT_MATCH:
            return tests.text_passing(field, lambda text: str(value) in text)
        case FilterOperator.TEXT_MATCH_INSENSITIVE:
            return tests.text_passing(field, lambda text: str(value).lower() in text.lower())
    return tests.compared(field, _BOUNDS[operator], value)
