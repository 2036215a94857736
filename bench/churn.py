"""A window that slides over drifting data, beside hnswlib: python bench/churn.py DATA_FOLDER

The folder holds base.npy. Its rows are sorted into topics, and arrive topic by topic with some
overlap. If there are too few, they come again with a little noise. Queries are rows of the window's
topics that were held out. Distances are L2. Speeds are in CPU time, with the peers in turns.
"""

import argparse
import gc
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import faiss
import hnswlib
import numpy as np
import psutil

import sid_index
from sid_index.kernels.memory import release_freed_memory

K, QUERIES, TOPICS, OVERLAP = 10, 1000, 256, 0.1
HELD_OUT = 20  # one row in so many is a query


class Stream:
    """Row t of an endless stream. Topics are in the order of the data's first principal axis."""

    def __init__(self, folder, count):
        rng, base = np.random.default_rng(0), np.load(folder / "base.npy", mmap_mode="r")
        rows = np.array(base[: count + count // (HELD_OUT - 1)], np.float32)
        kmeans = faiss.Kmeans(rows.shape[1], TOPICS, niter=5, max_points_per_centroid=40)
        kmeans.train(rows)
        centred = kmeans.centroids - kmeans.centroids.mean(axis=0)
        ranks = np.argsort(np.argsort(centred @ np.linalg.svd(centred)[2][0]))
        times = ranks[kmeans.assign(rows)[1]] / TOPICS + OVERLAP * rng.standard_normal(len(rows))
        rows = rows[np.argsort(times)]
        self.queries, self.rows = rows[::HELD_OUT].copy(), np.delete(rows, np.s_[::HELD_OUT], 0)
        self.noise = 0.1 * rows.std()
        self.repeats = len(self.rows) < count

    def take(self, start, stop):
        rows = self.rows[np.arange(start, stop) % len(self.rows)]
        if self.repeats:  # the same noise for a row, however it is taken
            turns = np.arange(start, stop)[:, None] * np.float64(rows.shape[1])
            rows += self.noise * np.sin((turns + np.arange(rows.shape[1])) * 1e3 % 97 * 1e3)
        return rows

    def queries_in(self, start, stop):
        places = np.linspace(start, stop - 1, QUERIES).astype(int) % len(self.rows)
        return self.queries[places // (HELD_OUT - 1)]


def resident():
    gc.collect()
    release_freed_memory()
    return psutil.Process().memory_info().rss


def timed(work, *arguments, clock=time.thread_time):
    start = clock()
    work(*arguments)
    return clock() - start


def built(stream, start, stop):
    ids = np.arange(start, stop)
    return sid_index.build(stream.take(start, stop), "IDMap2,Flat", ids=ids, progress=False)


def checkpoint(index, stream, start, stop, with_fresh):
    """Recall, and speed beside a fresh index of the same rows."""
    queries = stream.queries_in(start, stop)
    exact = faiss.knn(queries, stream.take(start, stop), K)[0][:, -1:]
    indexes = [index, built(stream, start, stop)] if with_fresh else [index]
    results = []
    for each in indexes:
        recall, did = (each.search(queries, K)[0] <= exact * 1.0001).mean(), each.explain(queries)
        scanned = np.char.endswith(did.reason, "scan")
        work = f"{did.estimates[~scanned].mean():,.0f} estimates, {scanned.mean():.1%} scans"
        results.append(f"recall {recall:.3f} ({work})")
    if not with_fresh:
        return results[0]
    ours, fresh = np.min([[timed(i.search, queries, K) for i in indexes] for _ in range(7)], 0)
    indexes[1].maintain()  # or else its checks would keep it in memory
    return f"{results[0]}; fresh {results[1]}; speed {fresh / ours:.2f}x"


class Reader(threading.Thread):
    """Searches a hundred times a second, and notes the process's memory."""

    def __init__(self, index, queries):
        super().__init__(daemon=True)
        self.index, self.queries, self.done = index, queries, threading.Event()
        self.waits, self.peak = [], 0
        self.start()

    def run(self):
        process = psutil.Process()
        while not self.done.wait(0.01):
            query = self.queries[len(self.waits) % QUERIES][None]
            self.waits.append(timed(self.index.search, query, K, clock=time.perf_counter))
            self.peak = max(self.peak, process.memory_info().rss)


def spread(seconds):
    median, most = np.median(seconds), np.max(seconds)
    tail = np.quantile(seconds, 0.999) / median
    return f"median {1e6 * median:,.0f} µs; 99.9% within {tail:.1f}x, all {most / median:.1f}x"


def slide(stream, options):
    window, batch = options.rows, options.batch
    before = resident()
    index = built(stream, 0, window)
    index.search(stream.queries_in(0, window), K)
    index.maintain()
    size, arrays = resident() - before, index.stats()["bytes"]
    print(
        f"a fresh index takes {size / window:,.0f} bytes a row; its arrays, {arrays / window:,.0f}"
    )
    adds, removals, waits, cpu, stage = [], [], [], 0, window // 2
    for first in range(0, round(options.turns * window), stage):
        cpu -= time.process_time()
        reader = Reader(index, stream.queries_in(first + stage, first + window))
        for start in range(first, first + stage, batch):
            rows, ids = (
                stream.take(start + window, start + window + batch),
                np.arange(batch) + start,
            )
            adds.append(timed(index.add_with_ids, rows, ids + window))
            removals.append(timed(index.remove_ids, ids))
        reader.done.set()
        reader.join()
        cpu += time.process_time()
        memory = f"{(resident() - before) / size:.2f}x (peak {(reader.peak - before) / size:.2f}x)"
        done = first + stage
        result = checkpoint(index, stream, done, done + window, done % (options.fresh * stage) == 0)
        memory += f", arrays {index.stats()['bytes'] / arrays:.2f}x"
        print(f"{done / window:.1f} turns: {result}\n    memory {memory}", flush=True)
        waits += reader.waits
    print(f"adds of {batch}, CPU time: {spread(adds)}\nremovals: {spread(removals)}")
    print(f"the whole process, with upkeep and the reader: {1e6 * cpu / done:.0f} µs for each row")
    print(f"searches, by the clock: {spread(waits)}\n{index.stats()}")


def compare(stream, options):
    """Each kind of change, in turns with hnswlib at its defaults: M = 16, ef_construction = 200."""
    window, count = options.rows, min(options.rows // 20, 2000)
    host = hnswlib.Index("l2", stream.rows.shape[1])
    host.init_index(window + 4 * count, allow_replace_deleted=True)
    host.add_items(stream.take(0, window), num_threads=1)
    index = sid_index.augment(host, progress=False)
    queries = stream.queries_in(0, window)
    exact = faiss.knn(queries, stream.take(0, window), K)[0][:, -1:] * 1.0001
    while (host.knn_query(queries, K)[1] <= exact).mean() < index.recall:
        host.set_ef(host.ef + host.ef // 8 + 1)
    new, old = iter(range(window, 2**31, 100)), iter(range(0, 2**31, 100))

    def add(target, rows, ids, size=1, replace=False):
        for at in range(0, len(ids), size):
            target.add_items(rows[at : at + size], ids[at : at + size], 1, replace)

    def delete(target, ids):
        for label in ids.tolist():
            target.mark_deleted(label)

    def then_search(change):
        def work(target, *arrays):
            for at in range(100):
                change(target, *(each[at : at + 1] for each in arrays))
                target.knn_query(queries[at], K, 1)

        return work

    def arriving():
        start = next(new)
        return stream.take(start, start + 100), np.arange(start, start + 100)

    def leaving():
        return (np.arange(100) + next(old),)

    kinds = {
        "add, 100 a call": (lambda *each: add(*each, size=100), arriving),
        "add, one a call": (add, arriving),
        "add one, search one": (then_search(add), arriving),
        "mark_deleted": (delete, leaving),
        "mark_deleted, search one": (then_search(delete), leaving),
        "replace a deleted row": (lambda *each: add(*each, replace=True), arriving),
        "update one": (add, lambda: (arriving()[0], *leaving())),
    }
    print(f"\n{'a row':26} {'ours, µs':>9} {'hnswlib':>9}   speed (hnswlib at ef {host.ef})")
    for name, (work, arguments) in kinds.items():
        seconds = np.zeros(2)
        for given in (arguments() for _ in range(count // 100)):
            seconds += [timed(work, each, *given) for each in (index, host)]
        ours, theirs = 1e6 * seconds / count
        print(f"{name:26} {ours:9.1f} {theirs:9.1f} {theirs / ours:7.2f}x", flush=True)


def start_up(stream, options):
    """A new process imports, maps a saved index and answers a query."""
    script = "import sys, sid_index; i = sid_index.load(sys.argv[1], mmap=True); "
    script += "i.search([[1] * i.d], 10)"
    with tempfile.TemporaryDirectory() as folder:
        built(stream, 0, options.rows).save(path := f"{folder}/index")
        run = partial(subprocess.run, [sys.executable, "-c", script, path], check=True)
        run()  # writes Python's bytecode
        clocks = time.perf_counter, lambda: sum(os.times()[2:4])
        wall, cpu = (np.median([timed(run, clock=each) for _ in range(3)]) for each in clocks)
    print(f"\na new process answers and ends in {wall:.2f} s by the clock; {cpu:.2f} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=100_000, help="in the window")
    parser.add_argument("--turns", type=float, default=5, help="how often all rows are replaced")
    parser.add_argument("--batch", type=int, default=100, help="rows in each change")
    parser.add_argument("--fresh", type=int, default=2, help="checkpoints for each fresh index")
    parser.add_argument("--only", choices=("slide", "compare", "start_up"))
    options = parser.parse_args()
    logging.basicConfig(level=logging.WARNING, format="  %(message)s")
    logging.getLogger("sid_index").setLevel(logging.INFO)
    faiss.omp_set_num_threads(1)
    turns = options.turns if options.only in (None, "slide") else 1
    stream = Stream(options.folder, round((turns + 1) * options.rows))
    warm = built(stream, 0, 12_000)  # loads the kernels
    warm.search(stream.queries_in(0, 12_000), K)
    for first in (12_000, 0, 16_000):  # new rows, copies, and enough to recalibrate
        warm.upsert(np.arange(4000, 8000), stream.take(first, first + 4000))
        warm.maintain()
    del warm
    for part in (slide, compare, start_up):
        if options.only in (None, part.__name__):
            part(stream, options)


if __name__ == "__main__":
    main()
