"""Adds and loading, beside the hosts: python bench/live.py DATA_FOLDER

The folder holds base.npy and query.npy. Distances are L2, and times are one thread's CPU time.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import faiss
import hnswlib
import numpy as np

import sid_index

K, QUERIES, SINGLE_ADDS, BATCH = 10, 200, 1000, 1000


class Faiss:
    def __init__(self, dim, capacity):
        self.host = faiss.IndexHNSWFlat(dim, 16)
        self.host.hnsw.efConstruction = 100

    def add(self, index, rows):
        index.add(rows)

    def search(self, index, queries):
        index.search(queries, K)

    def save(self, path):
        faiss.write_index(self.host, path)

    def load(self, path):
        return faiss.read_index(path)


class Hnswlib:
    def __init__(self, dim, capacity):
        self.host = hnswlib.Index("l2", dim)
        self.host.init_index(capacity, M=16, ef_construction=100)
        self.host.set_num_threads(1)
        self.host.set_ef(16)

    def add(self, index, rows):
        index.add_items(rows)

    def search(self, index, queries):
        index.knn_query(queries, K)

    def save(self, path):
        self.host.save_index(path)

    def load(self, path):
        hnswlib.Index("l2", self.host.dim).load_index(path)


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def each(work, rows, size=1):
    for start in range(0, len(rows), size):
        work(rows[start : start + size])


def report(what, ours, theirs, count):
    times = f"{1e6 * ours / count:11,.1f} {1e6 * theirs / count:11,.1f}"
    print(f"{what:44} {times} {theirs / ours:7.2f}x", flush=True)


def compare_adds(kind, index, rows):
    """Batches more than double the index, so their time includes a refit."""
    batched, single, mixed = np.split(rows, [-2 * SINGLE_ADDS, -SINGLE_ADDS])

    def add_and_search(target, row):
        kind.add(target, row)
        kind.search(target, row)

    for what, work, part, size in (
        (f"add, {BATCH:,} a call", kind.add, batched, BATCH),
        ("add, one a call", kind.add, single, 1),
        ("add one, search one", add_and_search, mixed, 1),
    ):
        times = (seconds(each, partial(work, target), part, size) for target in (index, kind.host))
        report(what, *times, len(part))


def compare_loading(kind, index):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = f"{folder}/ours", f"{folder}/theirs"
        index.save(ours)
        kind.save(theirs)
        for what, mmap in (("load", False), ("load, mapped", True)):
            load = partial(sid_index.load, mmap=mmap)
            rounds = [(seconds(load, ours), seconds(kind.load, theirs)) for _ in range(5)]
            report(what, *np.min(rounds, axis=0), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=50_000, help="how many of the base to use")
    arguments = parser.parse_args()
    rows, queries = (
        np.array(np.load(arguments.folder / f"{name}.npy", mmap_mode="r")[:count], np.float32)
        for name, count in (("base", arguments.rows), ("query", QUERIES))
    )
    faiss.omp_set_num_threads(1)
    sid_index.build(rows[:12_000]).search(queries, K)  # compiles
    for host_kind in (Faiss, Hnswlib):
        print(f"\n{host_kind.__name__:44} {'ours, µs':>11} {'host, µs':>11}    speed")
        kind, start = host_kind(rows.shape[1], len(rows)), len(rows) * 2 // 5
        kind.add(kind.host, rows[:start])
        index = sid_index.augment(kind.host, progress=False)
        compare_adds(kind, index, rows[start:])
        compare_loading(kind, index)


if __name__ == "__main__":
    main()
