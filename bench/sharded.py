"""A sharded index against one index: recall, shards visited, throughput and structural ID.

python bench/sharded.py DATA [--shards 8] [--rows N] [--keep FOLDER]

DATA is a folder with base.npy, query.npy and meta.json, which names the metric. Both indexes are
saved; with --keep, a later run loads them instead of building them. The last line is the private
memory of a process that serves the unsharded file through a memory map (Linux only).
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import ray
from scale import in_own_process, memory_of
from scipy.stats import spearmanr

import sid_index

REQUESTS = ((10, 0.95), (10, 0.99), (1, 0.95), (30, 0.9), (100, 0.95))
BATCHES = ((50_000, 1), (10_000, 1), (1000, 3), (1, 30))  # queries in a call, and calls in a turn


def kept(path, make):
    if path.exists():
        return sid_index.load(path)
    start = time.perf_counter()
    index = make()
    print(f"Built {index} in {time.perf_counter() - start:.0f} s", flush=True)
    index.save(path)
    return index


def report_recall(sharded, queries):
    print("| k | Target | Recall | Lowest partition | Shards visited |\n|---|---|---|---|---|")
    for k, recall in REQUESTS:
        asked = queries[: 100_000 // max(k, 20)]
        audit = sharded.audit(asked, k, recall=recall)
        visits = sharded.shards_visited(asked, k, recall=recall).mean()
        lowest = np.nanmin(audit.by_partition)
        print(f"| {k} | {recall} | {audit.recall:.3f} | {lowest:.3f} | {visits:.2f} |", flush=True)


def cost_of(index, batches, actors=()):
    """The seconds of these searches: on the clock, in the driver, and in the actors."""

    def in_actors():
        return sum(ray.get([actor.run.remote(time.process_time) for actor in actors]))

    actors_before, before = in_actors(), (time.perf_counter(), time.process_time())
    for batch in batches:
        index.search(batch, 10)
    here = np.subtract((time.perf_counter(), time.process_time()), before)
    return *here, in_actors() - actors_before


def report_speed(sharded, single, queries):
    """The best of five turns each, taken alternately."""
    print("| Batch | µs a query | One index | Throughput | CPU µs: driver, actors, one index |")
    for size, calls in BATCHES:
        batches = np.resize(queries, (calls, size, queries.shape[1]))
        turns = [
            (cost_of(sharded, batches, sharded.actors), cost_of(single, batches)) for _ in range(5)
        ]
        ours, theirs = np.min(turns, axis=0) * 1e6 / (size * calls)
        print(
            f"| {size:,} | {ours[0]:.1f} | {theirs[0]:.1f} | {theirs[0] / ours[0]:.2f} "
            f"| {ours[1]:.1f}, {ours[2]:.1f}, {theirs[1]:.1f} |",
            flush=True,
        )


def serve_mapped(path, queries):
    index = sid_index.load(path, mmap=True)
    index.search(queries, 10)
    return memory_of("RssAnon"), index.audit(queries[:2000]).recall


def compare(base, queries, metric, shards, folder):
    with kept(folder / "sharded", lambda: sid_index.shard(base, shards, metric=metric)) as sharded:
        print(f"{base.shape} in shards of {sharded.shard_sizes.tolist()}")
        sharded.search(queries[:2000], 10)  # ends the probation at the careful effort
        report_recall(sharded, queries)
        single = kept(folder / "single.sid", lambda: sid_index.build(base, "Flat", metric=metric))
        print(f"One index on {faiss.omp_get_max_threads()} threads: {single.audit(queries[:5000])}")
        correlation = spearmanr(sharded.structural_id, single.structural_id).statistic
        print(f"Rank correlation of structural ID: {correlation:.3f}", flush=True)
        single.search(queries[:2000], 10)
        report_speed(sharded, single, queries)
    private, recall = in_own_process(serve_mapped, folder / "single.sid", queries)
    print(
        f"Mapped: recall {recall:.3f}, {private / 1e6:.0f} MB private, "
        f"{private / (4 * base.size):.2f} of the vectors as float32"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--rows", type=int, help="use only the first so many")
    parser.add_argument("--keep", type=Path, help="an existing folder for the two indexes")
    options = parser.parse_args()
    metric = json.loads((options.data / "meta.json").read_text())["metric"]
    base = np.load(options.data / "base.npy", mmap_mode="r")[: options.rows]
    queries = np.load(options.data / "query.npy").astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        compare(base, queries, metric, options.shards, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
