"""Recall of sharded and partitioned indexes on the first 1,000 queries of each kind after a load.

python bench/sharded_promise.py DATA [--shards 6] [--rows N] [--kinds sharded partitioned]

DATA is a folder with base.npy, query.npy and meta.json, and perhaps query_ood.npy. The shards run
in this process, through the tests' rig, since Ray changes no answer.
"""

import argparse
import itertools
import json
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

import sid_index

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from sharding.rig import exact_costs, local_index, local_load, recalls

QUERIES, BATCH = 1000, 50


def kinds_of_queries(data, base):
    real = np.load(data / "query.npy")[:QUERIES].astype(np.float32)
    pairs = np.random.default_rng(0).integers(len(base), size=(2, QUERIES))
    kinds = {"Real queries": real, "Means of two rows": base[pairs].mean(axis=0)}
    if (data / "query_ood.npy").exists():
        kinds["Single words"] = np.load(data / "query_ood.npy")[:QUERIES].astype(np.float32)
    return kinds


def loader(kind, base, metric, shards, folder):
    if kind == "partitioned":
        saved = pickle.dumps(sid_index.partitioned(base, shards, index="Flat", metric=metric))
        return lambda: pickle.loads(saved)
    local_index(folder, base, shards, metric, adapt=True)[0].save(folder / "saved")
    names = itertools.count(shards)
    return lambda: local_load(folder / "saved", folder / str(next(names)))


def measure(index, queries, k, costs):
    """Recall, the index's own estimate of it, and the parts visited in the last batch."""
    found = []
    for start in range(0, len(queries), BATCH):
        before = index.stats()["visits"]
        found.append(index.search(queries[start : start + BATCH], k)[1])
        index.maintain()
    stats = index.stats()
    visits = (stats["visits"] - before) / len(found[-1])
    return f"{recalls(costs, np.vstack(found)).mean():.3f} | {stats['recall']:.3f} | {visits:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shards", type=int, default=6)
    parser.add_argument("--rows", type=int, help="use only the first so many")
    parser.add_argument("--kinds", nargs="+", default=["sharded", "partitioned"])
    options = parser.parse_args()
    metric = json.loads((options.data / "meta.json").read_text())["metric"]
    base = np.load(options.data / "base.npy", mmap_mode="r")[: options.rows].astype(np.float32)
    print("| Index | Queries | k | Recall | `stats()` | Parts visited |\n" + "|---" * 6 + "|")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            load = loader(kind, base, metric, options.shards, Path(scratch))
            for name, queries in kinds_of_queries(options.data, base).items():
                costs = exact_costs(base, queries, metric)
                for k in (1, 10):
                    row = measure(load(), queries, k, costs)
                    print(f"| {kind} | {name} | {k} | {row} |", flush=True)


if __name__ == "__main__":
    main()
