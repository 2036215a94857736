"""A LangChain vector store that holds a stated recall, and filters before it searches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

import numpy as np

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.runnables.config import run_in_executor
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance
except ImportError as error:
    raise ImportError(
        "This store needs LangChain. Run: pip install 'sid-index[langchain]'"
    ) from error

from sid_index.storage.atomic import AnyPath
from sid_index.stores import filters, saving
from sid_index.stores.collection import Collection, Entry, Hit
from sid_index.stores.metadata import copied
from sid_index.stores.takeover import FaissRows

Filter = Mapping[str, Any] | Callable[[dict[str, Any]], bool] | None
Scored = list[tuple[Document, float]]
Metadatas = Sequence[Mapping[str, Any] | None] | None
Ids = Sequence[str | None] | None


class SidVectorStore(VectorStore):
    """Searches take `filter`, a dict or a function of the metadata, and `recall`."""

    def __init__(
        self,
        embedding: Embeddings,
        *,
        metric: str = "cosine",
        relevance_score_fn: Callable[[float], float] | None = None,
        **options: Any,
    ) -> None:
        """`options` are those of `sid_index.build`, such as `recall`."""
        self._embedding, self._relevance = embedding, relevance_score_fn
        self._collection = Collection(metric, **options)

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> Any:
        """For `stats`, `audit` and `report`. It is None before the first add. Do not change it."""
        return self._collection.index

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        *,
        ids: Ids = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: Iterable[str],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        *,
        ids: Ids = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_embeddings(
        cls,
        text_embeddings: Iterable[tuple[str, Any]],
        embedding: Embeddings,
        metadatas: Metadatas = None,
        ids: Ids = None,
        **options: Any,
    ) -> Self:
        store = cls(embedding, **options)
        store.add_embeddings(text_embeddings, metadatas, ids)
        return store

    @classmethod
    def from_faiss(cls, store: Any, *, embed_again: bool = False, **options: Any) -> Self:
        """The documents, vectors and scores of LangChain's FAISS store, which is left as it is.

        `options` are those of `sid_index.augment`. `embed_again` ignores the stored vectors.
        """
        taken = cls(
            store.embeddings or _FunctionEmbeddings(store.embedding_function),
            relevance_score_fn=store.override_relevance_score_fn,
        )
        rows, ids = FaissRows(store.index), store.index_to_docstore_id
        entries = {row: _stored_entry(store.docstore, id) for row, id in ids.items()}
        if embed_again:
            taken._collection = Collection(rows.metric, store._normalize_L2, **options)
            texts = [entry.content for entry in entries.values()]
            taken._collection.upsert(
                list(entries.values()), taken.embeddings.embed_documents(texts)
            )
        elif sorted(rows.ids) != sorted(ids):
            raise ValueError(
                "The FAISS index's ids are not those of the store's documents, as happens after a "
                "delete on IVF, so their vectors cannot be told apart. Pass embed_again=True."
            )
        else:
            placed = {place: entries[row] for place, row in enumerate(rows.ids)}
            taken._collection = rows.collection(placed, store._normalize_L2, **options)
        return taken

    def save_local(self, folder_path: AnyPath, index_name: str = "index") -> None:
        """Write one file into the folder, without pickle."""
        saving.save(self._collection, Path(folder_path, f"{index_name}.sid"))

    @classmethod
    def load_local(
        cls,
        folder_path: AnyPath,
        embeddings: Embeddings,
        index_name: str = "index",
        *,
        relevance_score_fn: Callable[[float], float] | None = None,
    ) -> Self:
        store = cls(embeddings, relevance_score_fn=relevance_score_fn)
        path = Path(folder_path, f"{index_name}.sid")
        if not path.exists() and path.with_suffix(".faiss").exists():
            raise FileNotFoundError(
                f"{folder_path} holds a FAISS store. Load it with FAISS.load_local, pass that to "
                "SidVectorStore.from_faiss, and save the result."
            )
        with path.open("rb") as file:
            store._collection = saving.read(file, path)
        return store

    def add_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **_: Any
    ) -> list[str]:
        """A document whose id is in the store replaces the earlier one."""
        entries = _entries(texts := list(texts), metadatas, ids)
        return self._upsert(entries, self._embedding.embed_documents(texts) if texts else [])

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **_: Any
    ) -> list[str]:
        entries = _entries(texts := list(texts), metadatas, ids)
        vectors = await self._embedding.aembed_documents(texts) if texts else []
        return await run_in_executor(None, self._upsert, entries, vectors)

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Any]],
        metadatas: Metadatas = None,
        ids: Ids = None,
    ) -> list[str]:
        pairs = list(text_embeddings)
        entries = _entries([text for text, _ in pairs], metadatas, ids)
        return self._upsert(entries, [vector for _, vector in pairs])

    def delete(
        self, ids: Sequence[str] | None = None, filter: Mapping[str, Any] | None = None, **_: Any
    ) -> bool:
        """By ids, by a filter, or those that meet both. Unknown ids are ignored."""
        if ids is None and filter is None:
            raise ValueError("delete needs ids or a filter. To delete everything, pass filter={}.")
        if filter is None:
            self._collection.delete(_as_ids(ids))
        else:
            among = [] if ids is None else [filters.with_ids(_as_ids(ids))]
            self._collection.delete_where(filters.all_of([filters.from_dict(filter), *among]))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(entry) for entry in self._collection.get(_as_ids(ids))]

    def similarity_search_with_score_by_vector(
        self,
        embedding: Sequence[float],
        k: int = 4,
        filter: Filter = None,
        *,
        score_threshold: float | None = None,
        **options: Any,
    ) -> Scored:
        """Scores are similarities, or squared distances if the metric is "l2"."""
        hits = self._search(embedding, k, filter, False, **options)
        if score_threshold is not None:
            sign = -1 if self._collection.metric == "l2" else 1
            hits = [hit for hit in hits if sign * hit.score >= sign * score_threshold]
        return [(_document(hit.entry), hit.score) for hit in hits]

    def similarity_search_by_vector(
        self, embedding: Sequence[float], k: int = 4, filter: Filter = None, **options: Any
    ) -> list[Document]:
        return _bare(self.similarity_search_with_score_by_vector(embedding, k, filter, **options))

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **options: Any
    ) -> Scored:
        vector = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, filter, **options)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **options: Any
    ) -> Scored:
        vector = await self._embedding.aembed_query(query)
        search = self.similarity_search_with_score_by_vector
        return await run_in_executor(None, search, vector, k, filter, **options)

    def similarity_search(
        self, query: str, k: int = 4, filter: Filter = None, **options: Any
    ) -> list[Document]:
        return _bare(self.similarity_search_with_score(query, k, filter, **options))

    async def asimilarity_search(
        self, query: str, k: int = 4, filter: Filter = None, **options: Any
    ) -> list[Document]:
        return _bare(await self.asimilarity_search_with_score(query, k, filter, **options))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: Sequence[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        **options: Any,
    ) -> list[Document]:
        hits = self._search(embedding, max(k, fetch_k), filter, True, **options)
        vectors: list[Any] = [hit.vector for hit in hits]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [_document(hits[place].entry) for place in chosen]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        search = self.max_marginal_relevance_search_by_vector
        return search(vector, k, fetch_k, lambda_mult, **options)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        vector = await self._embedding.aembed_query(query)
        search = self.amax_marginal_relevance_search_by_vector
        return await search(vector, k, fetch_k, lambda_mult, **options)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if self._relevance is None and self._collection.metric == "l2":
            return self._euclidean_relevance_score_fn
        return self._relevance or (lambda similarity: min(max(similarity, 0.0), 1.0))

    def _upsert(self, entries: list[Entry], vectors: Any) -> list[str]:
        self._collection.upsert(entries, vectors)
        return [entry.id for entry in entries]

    def _search(
        self,
        embedding: Sequence[float],
        k: int,
        filter: Filter,
        with_vectors: bool,
        recall: float | None = None,
        **others: Any,
    ) -> list[Hit]:
        # Options meant for other stores are ignored, but an ignored filter would leak documents.
        if lost := {"where", "filters", "pre_filter", "expr"}.intersection(others):
            raise TypeError(f"This store takes filter=, not {lost.pop()}=.")
        admits = (lambda entry: filter(entry.metadata)) if callable(filter) else None
        only = None if filter is None or callable(filter) else filters.from_dict(filter)
        return self._collection.search(embedding, k, only, admits, recall, with_vectors)


class _FunctionEmbeddings(Embeddings):
    """The FAISS store also takes a plain function."""

    def __init__(self, embed: Callable[[str], list[float]]) -> None:
        self._embed = embed

    def embed_query(self, text: str) -> list[float]:
        return self._embed(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self._embed(text) for text in texts]


def _entries(texts: list[str], metadatas: Metadatas, ids: Ids) -> list[Entry]:
    blanks = [None] * len(texts)
    metadatas, ids = metadatas or blanks, blanks if ids is None or len(ids) == 0 else _as_ids(ids)
    if not len(texts) == len(metadatas) == len(ids):
        raise ValueError(
            f"There are {len(texts)} texts, {len(metadatas)} metadatas and {len(ids)} ids. "
            "Give one of each per text."
        )
    if others := [text for text in texts if not isinstance(text, str)]:
        raise TypeError(
            f"Each text must be a string, but one is of type {type(others[0]).__name__}."
        )
    return [
        Entry(id or str(uuid4()), text, copied(dict(metadata or {})))
        for text, metadata, id in zip(texts, metadatas, ids, strict=True)
    ]


def _as_ids(ids: Any) -> list[Any]:
    """As text, which is how a Document holds them."""
    if isinstance(ids, str):
        raise TypeError(f"ids must be a list, such as [{ids!r}].")
    return [None if id is None else str(id) for id in ids]


def _stored_entry(docstore: Any, id: Any) -> Entry:
    document = docstore.search(id)
    if not isinstance(document, Document):
        raise ValueError(f"The FAISS store's docstore has no document {id!r}. Add it there first.")
    return Entry(str(id), document.page_content, copied(document.metadata))


def _document(entry: Entry) -> Document:
    return Document(entry.content, id=entry.id, metadata=copied(entry.metadata))


def _bare(scored: Scored) -> list[Document]:
    return [document for document, _ in scored]
