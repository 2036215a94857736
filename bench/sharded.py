"""A sharded index against one index: recall, shards visited, throughput and structural ID.

python bench/sharded.py DATA [--shards 8] [--rows N]

DATA is a folder with base.npy, query.npy and meta.json, which names the metric.
"""

import argparse
import json
import time
from pathlib import Path

import faiss
import numpy as np
from scipy.stats import spearmanr

import sid_index

REQUESTS = ((10, 0.95), (10, 0.99), (1, 0.95), (30, 0.9), (100, 0.95))
BATCH = 30_000


def timed(work):
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def report_recall(sharded, queries):
    print("| k | Target | Recall | Lowest partition | Shards visited |\n|---|---|---|---|---|")
    for k, recall in REQUESTS:
        asked = queries[: 100_000 // max(k, 20)]
        audit = sharded.audit(asked, k, recall=recall)
        visits = sharded.shards_visited(asked, k, recall=recall).mean()
        lowest = np.nanmin(audit.by_partition)
        print(f"| {k} | {recall} | {audit.recall:.3f} | {lowest:.3f} | {visits:.2f} |", flush=True)


def report_speed(sharded, single, queries):
    """The best of several turns each, taken alternately."""
    for size, calls in ((BATCH, 1), (1000, 5), (1, 100)):
        batches = np.resize(queries, (calls, size, queries.shape[1]))

        def turn(index, batches=batches):
            return timed(lambda: [index.search(batch, 10) for batch in batches])[1]

        ours, theirs = np.min([(turn(sharded), turn(single)) for _ in range(7)], axis=0)
        print(
            f"Batches of {size:,}: {size * calls / ours:,.0f} queries/s sharded, "
            f"{size * calls / theirs:,.0f} in one index, ratio {theirs / ours:.2f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--rows", type=int, help="use only the first so many")
    options = parser.parse_args()
    metric = json.loads((options.data / "meta.json").read_text())["metric"]
    base = np.load(options.data / "base.npy", mmap_mode="r")[: options.rows]
    queries = np.load(options.data / "query.npy").astype(np.float32)

    sharded, seconds = timed(lambda: sid_index.shard(base, options.shards, metric=metric))
    with sharded:
        print(f"{base.shape} in shards of {sharded.shard_sizes.tolist()}: {seconds:.0f} s")
        report_recall(sharded, queries)
        single, seconds = timed(lambda: sid_index.build(base, "Flat", metric=metric))
        print(f"One index on {faiss.omp_get_max_threads()} threads: {seconds:.0f} s")
        print(single.audit(queries[:5000]))
        correlation = spearmanr(sharded.structural_id, single.structural_id).statistic
        print(f"Rank correlation of structural ID: {correlation:.3f}")
        report_speed(sharded, single, queries)


if __name__ == "__main__":
    main()
