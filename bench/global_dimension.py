"""The error of `global_dimension`, and how often its interval holds the true dimension.

    python bench/global_dimension.py [--seeds N [N ...]] [--rows N] [--random N] [--each]

It runs on scikit-dimension's 24 benchmark manifolds, and on random ones from manifolds.py.
"""

import argparse
from collections.abc import Iterable, Iterator

import numpy as np
from manifolds import random_manifolds
from skdim.datasets import BenchmarkManifolds

import sid_index

Case = tuple[str, int, np.ndarray]


def benchmark_manifolds(seed: int, rows: int) -> Iterator[Case]:
    maker = BenchmarkManifolds(random_state=seed)
    for name, points in maker.generate(n=rows).items():
        yield name, maker.truth["Intrinsic Dimension"][name], points


def measure(title: str, cases: Iterable[Case], each: bool) -> None:
    results = []
    for name, truth, points in cases:
        found = sid_index.global_dimension(points)
        error, covered = abs(found.value / truth - 1), found.low <= truth <= found.high
        results.append((error, covered, (found.high - found.low) / truth, found.is_mixture))
        if each or error > 0.1 or not covered:
            print(f"  {name} of dimension {truth}: {found}", flush=True)
    error, coverage, _, mixtures = np.mean(results, axis=0)
    print(
        f"{title}: {len(results)} sets, mean relative error {error:.3f}, coverage {coverage:.0%}, "
        f"median width {np.median(results, axis=0)[2]:.0%}, called mixtures {mixtures:.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104])
    parser.add_argument("--rows", type=int, default=2500)
    parser.add_argument("--random", type=int, default=50, help="random manifolds for each seed")
    parser.add_argument("--each", action="store_true", help="print all sets, not just the misses")
    given = parser.parse_args()
    cases = (case for seed in given.seeds for case in benchmark_manifolds(seed, given.rows))
    measure("scikit-dimension's", cases, given.each)
    cases = (c for seed in given.seeds for c in random_manifolds(seed, given.random, given.rows))
    measure("Random", cases, given.each)


if __name__ == "__main__":
    main()
