"""The speed of `estimate` beside scikit-dimension's, and beside FAISS's HNSW build.

    python bench/estimators.py FOLDER [FOLDER ...] [--rows N] [--estimators NAME ...]
    python bench/estimators.py FOLDER --structural [--rows N] [--threads N]

Each folder holds base.npy. Times run from vectors to values, at k = 30. They are CPU seconds on
one thread, or elapsed seconds on more.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import skdim
from threadpoolctl import threadpool_limits

import sid_index

K, PEER_ROWS, CHECKED_ROWS = 30, 100_000, 1000
PEERS = {
    "mle": partial(skdim.id.MLE(unbiased=True).fit, n_neighbors=K),
    "mom": partial(skdim.id.MOM().fit, n_neighbors=K),
    "tle": partial(skdim.id.TLE().fit, n_neighbors=K),
    "ess": partial(skdim.id.ESS().fit, n_neighbors=K),
    "lpca": partial(skdim.id.lPCA().fit_pw, n_neighbors=K),
}


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    clock = time.process_time if faiss.omp_get_max_threads() == 1 else time.perf_counter
    start = clock()
    result = function(*arguments)
    return clock() - start, result


def beside_scikit_dimension(name: str, points: np.ndarray, estimators: list[str]) -> None:
    for estimator in estimators:
        peer = PEERS[estimator]
        ours, values = timed(sid_index.estimate, points, estimator)
        theirs, fitted = timed(peer, points)
        gaps = np.abs(values / fitted.dimension_pw_ - 1)
        print(
            f"{name} {estimator:4}  ours {ours:.2f} s  peer {theirs:.1f} s  {theirs / ours:.1f}x  "
            f"difference: median {np.nanmedian(gaps):.2%}, "
            f"95th percentile {np.nanpercentile(gaps, 95):.2%}",
            flush=True,
        )


def beside_faiss(name: str, points: np.ndarray) -> None:
    search, near = timed(sid_index.neighbourhood, points)
    rest, _ = timed(sid_index.estimate, near)
    rows = np.random.default_rng(0).permutation(len(points))[:CHECKED_ROWS]
    limits = sid_index.neighbourhood(points, queries=points[rows], exact=True).radii[:, -1:]
    recall = np.mean(near.radii[rows] <= limits)
    print(f"{name} structural {search + rest:.1f} s (search {search:.1f} s, recall {recall:.3f})")
    print(f"{name} percentiles {timed(sid_index.percentiles, points)[0]:.2f} s", flush=True)
    host = faiss.IndexHNSWFlat(points.shape[1], 16)
    host.hnsw.efConstruction = 100
    theirs, _ = timed(host.add, points)
    print(f"{name} HNSW build {theirs:.1f} s, ratio {(search + rest) / theirs:.2f}")


def load_kernels() -> None:
    """Those of the scan, the estimators and the cells, so that no timing includes a compilation."""
    points = np.random.default_rng(0).random((6000, 64), np.float32)
    sid_index.estimate(points, ["structural", *PEERS], exact=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--structural", action="store_true", help="compare with an HNSW build")
    parser.add_argument("--rows", type=int, help=f"default: {PEER_ROWS}, or all with --structural")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--estimators", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="skdim")
    threadpool_limits(arguments.threads)
    load_kernels()
    beside_peer = partial(beside_scikit_dimension, estimators=arguments.estimators)
    compare = beside_faiss if arguments.structural else beside_peer
    rows = arguments.rows or (None if arguments.structural else PEER_ROWS)
    for folder in arguments.folders:
        points = np.array(np.load(folder / "base.npy", mmap_mode="r")[:rows])
        compare(f"{folder.name} ({len(points):,} rows)", points)


if __name__ == "__main__":
    main()
