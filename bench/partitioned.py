"""A partitioned index beside one augmented index and a random split.

    python bench/partitioned.py DATA_FOLDER [--rows 60000] [--sets glove100 sift mixture]

DATA_FOLDER holds a folder for each set, with base.npy. The mixture has a third of
its rows from each of three sets, of unit length, each turned at random into the widest one's space.
"""

import argparse
import pickle
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

import sid_index

K, QUERIES, LONE, SHARES, REPEATS = 10, 1500, 300, 5, 3
MIXED = ("minilm", "glove100", "sift")
DEGREES = [f"HNSW{degree},Flat" for degree in (8, 12, 16, 24, 32)]
TYPES = ["IVF64,Flat"] * 2 + ["HNSW16,Flat"] * 3


def sampled(folder, count, rng):
    """Cosine sets are stored with unit length, so L2 ranks them alike."""
    base = np.load(folder / "base.npy", mmap_mode="r")
    return base[rng.permutation(len(base))[:count]].astype(np.float32)


def mixture(data, count, rng):
    sets = [sampled(data / name, count // len(MIXED) + 1, rng) for name in MIXED]
    width = max(rows.shape[1] for rows in sets)
    for place, rows in enumerate(sets):
        turn, _ = np.linalg.qr(rng.standard_normal((width, rows.shape[1])))
        sets[place] = rows / np.linalg.norm(rows, axis=1, keepdims=True) @ turn.T
    order = rng.permutation(len(MIXED) * len(sets[0]))[:count]
    return np.vstack(sets)[order].astype(np.float32), order // len(sets[0])


def recalls(found, truth):
    return (found[:, :, None] == truth[:, None]).any(axis=2).mean(axis=1)


def contenders(base, single, sources, rng):
    split = partial(sid_index.partitioned, base)
    if sources is None:
        # Each share is one partition of the promise already.
        shares = partial(split, single.partitions, partitions=1)
        yield "five shares by ID", shares()
        yield "the same, degree 8 to 32", shares(index=DEGREES)
        yield "the same, IVF where easy", shares(index=TYPES)
        yield "five random shares", split(rng.integers(SHARES, size=len(base)), partitions=1)
    else:
        groups = sid_index.partition(base, "auto")
        print("Natural groups:", np.bincount(groups))
        if groups.any():
            yield "natural groups", split(groups)
        yield "one part per source", split(sources)
        yield "three random shares", split(rng.integers(len(MIXED), size=len(base)), partitions=1)


def compare(base, queries, sources, rng):
    single = sid_index.build(base)
    truth = faiss.knn(queries, base, K)[1]
    fifths = single.partitions[truth[:, 0]]
    indexes = {"one augmented index": single, **dict(contenders(base, single, sources, rng))}
    seconds, alone = dict.fromkeys(indexes, np.inf), dict.fromkeys(indexes, np.inf)
    with threadpool_limits(1):
        for _ in range(REPEATS):
            for name, index in indexes.items():
                start = time.thread_time()
                index.search(queries, K)
                seconds[name] = min(seconds[name], time.thread_time() - start)
                index.maintain()
                start = time.thread_time()
                for query in queries[:LONE]:
                    index.search(query[None], K)
                alone[name] = min(alone[name], time.thread_time() - start)
    print(f"{'':26} recall  worst fifth  µs/query  speed  µs alone  MB saved")
    for name, index in indexes.items():
        found = recalls(index.search(queries, K)[1], truth)
        worst = min(found[fifths == each].mean() for each in range(SHARES))
        speed, size = seconds["one augmented index"] / seconds[name], len(pickle.dumps(index))
        print(
            f"{name:26} {found.mean():6.3f} {worst:12.3f} {1e6 * seconds[name] / QUERIES:9.1f} "
            f"{speed:6.2f} {1e6 * alone[name] / LONE:9.1f} "
            f"{size / 1e6:9.1f}  {'' if index is single else index}",
            flush=True,
        )
    if sources is None:
        print("Dimensions that keep 99% of the neighbours, easiest and hardest share:", end=" ")
        print(
            [
                lossy_width(base[single.partitions == each], queries[fifths == each])
                for each in (0, SHARES - 1)
            ],
            f"of {base.shape[1]}",
        )


def lossy_width(rows, queries):
    """The fewest principal components, in sixteenths, with which exact search keeps 0.99."""
    truth, centre = faiss.knn(queries, rows, K)[1], rows.mean(axis=0)
    axes = np.linalg.eigh(np.cov(rows.T))[1][:, ::-1].astype(np.float32)
    rows, queries = (rows - centre) @ axes, (queries - centre) @ axes
    for width in np.arange(1, 17) * rows.shape[1] // 16:
        if recalls(faiss.knn(queries[:, :width], rows[:, :width], K)[1], truth).mean() >= 0.99:
            break
    return int(width)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--sets", nargs="+", default=["glove100", "sift", "mixture"])
    options = parser.parse_args()
    count = options.rows + QUERIES
    for name in options.sets:
        rng, sources = np.random.default_rng(0), None
        if name == "mixture":
            rows, sources = mixture(options.data, count, rng)
            sources = sources[QUERIES:]
        else:
            rows = sampled(options.data / name, count, rng)
        print(f"\n{name}: {len(rows) - QUERIES:,} x {rows.shape[1]}", flush=True)
        compare(rows[QUERIES:], rows[:QUERIES], sources, rng)


if __name__ == "__main__":
    main()
