"""The hosts and the fastest peer, built once for each data set and kept beside it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faiss
import hnswlib
import numpy as np
import rabitqlib
from data_sets import DataSet

M, EF_CONSTRUCTION = 16, 100
Search = Callable[[np.ndarray, int, Any], np.ndarray]  # queries, k and a setting, to ids


def faiss_metric(data: DataSet) -> int:
    return faiss.METRIC_L2 if data.metric == "l2" else faiss.METRIC_INNER_PRODUCT


def _kept(path: Path, write: Callable[[str], object]) -> str:
    """Build once, and note the seconds that it took."""
    if not path.exists():
        start = time.perf_counter()
        write(f"{path}.part")
        path.with_suffix(".seconds").write_text(f"{time.perf_counter() - start:.1f}")
        Path(f"{path}.part").rename(path)
    return str(path)


def build_seconds(path: str) -> float:
    return float(Path(path).with_suffix(".seconds").read_text())


def faiss_file(data: DataSet, factory: str = f"HNSW{M},Flat", name: str = "hnsw") -> str:
    def write(path: str) -> None:
        index = faiss.index_factory(data.base.shape[1], factory, faiss_metric(data))
        if hasattr(index, "hnsw"):
            index.hnsw.efConstruction = EF_CONSTRUCTION
        index.train(data.base[:65_536])
        index.add(data.base)
        faiss.write_index(index, path)

    return _kept(data.folder / f"{name}.faiss", write)


def faiss_hnsw(data: DataSet) -> Search:
    index = faiss.read_index(faiss_file(data))

    def search(queries: np.ndarray, k: int, ef: int) -> np.ndarray:
        index.hnsw.efSearch = ef
        return index.search(queries, k)[1]

    return search


def hnswlib_hnsw(data: DataSet) -> Search:
    def empty() -> hnswlib.Index:
        return hnswlib.Index("l2" if data.metric == "l2" else "ip", data.base.shape[1])

    def write(path: str) -> None:
        built = empty()
        built.init_index(len(data.base), M, EF_CONSTRUCTION)
        built.add_items(data.base, num_threads=faiss.omp_get_max_threads())
        built.save_index(path)

    index = empty()
    index.load_index(_kept(data.folder / "hnswlib.bin", write))

    def search(queries: np.ndarray, k: int, ef: int) -> np.ndarray:
        index.set_ef(ef)
        return index.knn_query(queries, k, num_threads=1)[0].view(np.int64)

    return search


def symphony_file(data: DataSet) -> str:
    def write(path: str) -> None:
        # On unit vectors, L2 ranks as cosine does.
        metric = "ip" if data.metric == "ip" else "l2"
        index = rabitqlib.SymqgIndex(data.base.shape[1], metric=metric, seed=0)
        index.add(np.array(data.base), num_threads=faiss.omp_get_max_threads())
        index.save(path)

    return _kept(data.folder / "symqg.bin", write)


def symphony(data: DataSet) -> Search:
    index = rabitqlib.SymqgIndex.load(symphony_file(data))
    return lambda queries, k, ef: index.search(queries, k, ef_search=max(ef, k), num_threads=1)[0]
