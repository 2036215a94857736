"""Our LangChain store beside LangChain's FAISS store, in turns, by CPU time.

python bench/stores.py data/minilm --rows 60000
"""

import argparse
import time
from pathlib import Path

import numpy as np
from langchain_community.vectorstores import FAISS
from langchain_core.embeddings import FakeEmbeddings

from sid_index.langchain import SidVectorStore

K = 10


def timed(call):
    start = time.process_time()
    return call(), time.process_time() - start


def measure(store, queries, filters, truth):
    def search():
        pairs = zip(queries, filters, strict=True)
        return [store.similarity_search_by_vector(query, K, filter) for query, filter in pairs]

    search()
    found, seconds = timed(search)
    hits = [np.isin(row, [int(d.id) for d in each]) for row, each in zip(truth, found, strict=True)]
    count = np.mean([len(each) for each in found])
    return f"{seconds / len(queries) * 1e6:,.0f} µs, {count:.1f} found, recall {np.mean(hits):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds base.npy and query.npy")
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--queries", type=int, default=200)
    options = parser.parse_args()
    base = np.load(options.folder / "base.npy", mmap_mode="r")[: options.rows]
    queries = np.load(options.folder / "query.npy")[: options.queries]
    tenants = np.random.default_rng(0).integers(20, size=len(base))
    ids, metadatas = list(map(str, range(len(base)))), [{"tenant": t} for t in tenants.tolist()]
    embedding = FakeEmbeddings(size=base.shape[1])
    old = FAISS.from_embeddings(zip(ids, base, strict=True), embedding, metadatas, ids)
    new, seconds = timed(lambda: SidVectorStore.from_faiss(old))
    print(f"from_faiss: {seconds:.1f} s")

    distances = (base**2).sum(1) - 2 * queries @ base.T
    asked = np.arange(len(queries)) % 20
    among = np.where(tenants == asked[:, None], distances, np.inf)
    cases = {
        "no filter": ([None] * len(queries), distances),
        "a dict that 5% pass": ([{"tenant": t} for t in asked.tolist()], among),
        "a function that 5% pass": (
            [lambda m, t=t: m["tenant"] == t for t in asked.tolist()],
            among,
        ),
    }
    for name, (filters, costs) in cases.items():
        truth = np.argpartition(costs, K)[:, :K]
        print(name, *(measure(s, queries.tolist(), filters, truth) for s in (old, new)), sep=" | ")
    for name, store in ("FAISS", old), ("ours", new):
        start = time.process_time()
        for row in range(20):
            store.delete([ids[row]])
            store.add_embeddings([(ids[row], base[row])], [metadatas[row]], [ids[row]])
        print(f"{name}, a delete and an add: {(time.process_time() - start) / 20 * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
