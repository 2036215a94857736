"""Evaluations of a costly distance at a target recall: the test, a fixed budget, and both.

    python bench/multistep.py [FOLDER ...]

Each folder holds base.npy, query.npy and meta.json. Every rule is fitted on the same sample
queries, with the same margin, and measured on other queries against brute force.
"""

import argparse
import json
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit
from scipy.spatial.distance import cdist

from sid_index import multistep
from sid_index.multi_step.calibration import Replay, Replays
from sid_index.multi_step.refinement import EXACT, Refinement, Stop

K, RECALL, POINTS, QUERIES = 10, 0.95, 10_000, 1_000
Tables = tuple[np.ndarray, np.ndarray]  # lower bounds and true distances, (queries, points)


def projection(folder: Path) -> Tables:
    """Bound the full distance by that over the leading quarter of the principal components."""
    base = np.load(folder / "base.npy", mmap_mode="r")
    rows = np.sort(np.random.default_rng(0).choice(len(base), POINTS, replace=False))
    points = np.vstack([np.load(folder / "query.npy")[:QUERIES], base[rows]]).astype(float)
    if json.loads((folder / "meta.json").read_text())["metric"] == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    axes = np.linalg.eigh(np.cov(points[QUERIES:].T))[1]
    cheap = points @ axes[:, -(points.shape[1] // 4) :]
    return cdist(cheap[:QUERIES], cheap[QUERIES:]), cdist(points[:QUERIES], points[QUERIES:])


@njit
def _warped(query, series, window):
    above = np.full(len(series) + 1, np.inf)
    above[0] = 0
    for i in range(len(query)):
        diagonal, left = above[max(0, i - window)], np.inf
        for j in range(max(0, i - window), min(len(series), i + window + 1)):
            left = (query[i] - series[j]) ** 2 + min(diagonal, above[j + 1], left)
            diagonal, above[j + 1] = above[j + 1], left
        above[0] = np.inf
    return np.sqrt(above[-1])


@njit
def _warping_tables(queries, base, window):
    bounds, true = np.zeros((2, len(queries), len(base)))
    for at, query in enumerate(queries):
        for i in range(len(query)):
            near = query[max(0, i - window) : i + window + 1]
            bounds[at] += (base[:, i] - base[:, i].clip(near.min(), near.max())) ** 2
        for row in range(len(base)):
            true[at, row] = _warped(query, base[row], window)
    return np.sqrt(bounds), true


def time_warping() -> Tables:
    """Dynamic time warping of random walks, bounded by LB_Keogh."""
    walks = np.random.default_rng(0).normal(size=(QUERIES + POINTS, 64)).cumsum(axis=1)
    return _warping_tables(walks[:QUERIES], walks[QUERIES:], 3)


def edit_distance() -> Tables:
    """Levenshtein distance between Unicode character names, bounded by letter counts."""
    from rapidfuzz import distance, process

    names = [name for code in range(0x3400) if (name := unicodedata.name(chr(code), ""))]
    names = np.random.default_rng(0).permutation(names)[: QUERIES + POINTS].tolist()
    counts = np.array([np.bincount([*name.encode()], minlength=91) for name in names])
    cheap = np.column_stack([counts, counts.sum(axis=1)]) / 2
    true = process.cdist(names[:QUERIES], names[QUERIES:], scorer=distance.Levenshtein.distance)
    return cdist(cheap[:QUERIES], cheap[QUERIES:], "cityblock"), true.astype(float)


def ranked(bounds: np.ndarray) -> zip:
    order = np.argsort(bounds, kind="stable")
    return zip(order.tolist(), bounds[order].tolist(), strict=True)


def measure(bounds: np.ndarray, true: np.ndarray, stop: Stop) -> str:
    recalls, evaluations = [], []
    for cheap, costly in zip(bounds, true, strict=True):
        result = multistep(ranked(cheap), costly.item, K, stop.t, budget=stop.budget)
        recalls.append(np.mean(result.distances <= np.partition(costly, K - 1)[K - 1]))
        evaluations.append(result.evaluations)
    return f"{np.mean(evaluations):,.0f} ({np.mean(recalls):.3f})"


def compare(bounds: np.ndarray, true: np.ndarray) -> list[str]:
    half = QUERIES // 2
    exact = (
        Refinement(costly.take, K).run(ranked(cheap), EXACT)
        for cheap, costly in zip(bounds[:half], true[:half], strict=True)
    )
    sample = Replays([Replay.of(search, search) for search in exact])
    stops = EXACT, sample.least_t(RECALL), sample.least_budget(RECALL), sample.cheapest(RECALL)
    return [measure(bounds[half:], true[half:], stop) for stop in stops]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    cases: dict[str, Callable[[], Tables]] = {
        folder.name: lambda folder=folder: projection(folder)
        for folder in parser.parse_args().folders
    }
    print("| Case | Exact rule | Test alone | Fixed budget | `recall=0.95` |\n" + "|---" * 5 + "|")
    for name, tables in (cases | {"time warping": time_warping, "edits": edit_distance}).items():
        print("|", " | ".join([name, *compare(*tables())]), "|", flush=True)


if __name__ == "__main__":
    main()
