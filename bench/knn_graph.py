"""The 15-neighbour graph beside PyNNDescent's, at the recall that PyNNDescent reaches.

    pip install pynndescent
    python bench/knn_graph.py FOLDER [FOLDER ...] [--rows N] [--repeats N]

Each folder holds base.npy. Both run in turns on one thread. Times are the least CPU seconds.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from pynndescent import NNDescent
from threadpoolctl import threadpool_limits

import sid_index

K, CHECKED_ROWS = 15, 2000


def peer(points: np.ndarray) -> np.ndarray:
    return NNDescent(points, n_neighbors=K + 1, n_jobs=1, random_state=0).neighbor_graph[1][:, 1:]


def ours(points: np.ndarray, recall: float) -> np.ndarray:
    return sid_index.neighbourhood(points, K, recall=recall, exact=False).radii


def compare(name: str, points: np.ndarray, repeats: int) -> None:
    rows = np.random.default_rng(1).permutation(len(points))[:CHECKED_ROWS]
    truth = faiss.knn(points[rows], points, K + 1)[1]
    limits = np.linalg.norm(points[truth] - points[rows, None], axis=2).max(axis=1, keepdims=True)

    def measured(search: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        start = time.process_time()
        radii = search(points)
        return time.process_time() - start, float(np.mean(radii[rows] <= limits * 1.00001))

    runs = []
    for _ in range(repeats):
        theirs = measured(peer)
        runs.append((theirs, measured(partial(ours, recall=theirs[1]))))
    (their_time, their_recall), (our_time, our_recall) = map(min, zip(*runs, strict=True))
    print(
        f"{name} ({len(points):,} rows): PyNNDescent {their_time:.1f} s at {their_recall:.3f}, "
        f"ours {our_time:.1f} s at {our_recall:.3f}: {their_time / our_time:.1f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rows", type=int, help="default: all")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    threadpool_limits(1)
    for folder in arguments.folders:
        points = np.array(np.load(folder / "base.npy", mmap_mode="r")[: arguments.rows])
        peer(points[:6000]), ours(points[:6000], 0.99)  # so that no timing includes a compilation
        compare(folder.name, points, arguments.repeats)


if __name__ == "__main__":
    main()
