"""Does the stated recall hold on random mixtures of awkward inputs?

    python bench/mixtures.py --draws 200 [--data FOLDER]

Each seeded draw mixes clusters, near copies, metric, k, filters, removals and unlike queries. With
--data, half of the draws take real rows from the benchmark sets there. The truth is float64 brute
force. It fails if a mean is four standard errors under its target, or the pooled mean is under.
"""

import argparse
import pickle
from dataclasses import dataclass
from pathlib import Path

import faiss
import numpy as np

import sid_index

ASKED, WARM = 600, 1100
REAL = ("minilm", "sift", "glove100", "fashion")


@dataclass
class Draw:
    words: str
    rows: np.ndarray
    metric: str
    host: str
    k: int
    target: float
    warm: np.ndarray  # usual queries that come first, so that the index has learnt to trust
    queries: np.ndarray
    removed: np.ndarray
    passing: np.ndarray | None


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def synthetic(rng, count):
    dim, topics = int(rng.choice([32, 64, 128, 256])), int(rng.choice([1, 10, 40, 300, 1500]))
    outer, inner = (min(int(rng.choice([4, 8, 16, 32, 256])), dim) for _ in range(2))
    tightness, skew = log_uniform(rng, 0.005, 1), rng.choice([0, 0, 1])

    def cloud(size, span):
        return rng.standard_normal((size, span)) @ rng.standard_normal((span, dim)) / span**0.5

    weights = np.arange(1.0, topics + 1) ** -skew
    homes = rng.choice(topics, count, p=weights / weights.sum())
    rows = cloud(topics, outer)[homes] + tightness * cloud(count, inner)
    return rows, f"{dim}-d, {topics} topics ({outer}/{inner}-d, {tightness:.2g}, skew {skew})"


def real(rng, count, folder):
    name = rng.choice(REAL)
    base = np.load(folder / name / "base.npy", mmap_mode="r")
    return rng.permutation(base[np.sort(rng.choice(len(base), count, replace=False))]), name


def with_copies(rng, rows, spacing):
    copies, share = int(rng.choice([2, 3, 12, 50])), rng.choice([0.1, 0.5, 1])
    noise, repeated = log_uniform(rng, 1e-4, 0.5), int(share * len(rows))
    sources = np.r_[np.arange(repeated) // copies, np.arange(repeated, len(rows))]
    shifts = rng.standard_normal(rows.shape) * noise * spacing / rows.shape[1] ** 0.5
    return rng.permutation(rows[sources] + shifts), f", {share:.0%} x{copies} at {noise:.1g}"


def unlike(rng, kind, usual, rows, spacing):
    centre, count = rows.mean(axis=0), len(usual)
    others = rows[rng.integers(len(rows), size=(count, 16))] - centre
    if kind == "new topics":
        return centre + (others * rng.standard_normal((count, 16, 1))).sum(axis=1) / 4
    if kind == "means":
        return (usual + others[:, 0] + centre) / 2
    if kind == "analogies":
        return usual + others[:, 0] - others[:, 1]
    if kind == "opposite":
        return 2 * centre - usual
    noise = rng.standard_normal(usual.shape) / usual.shape[1] ** 0.5
    return usual + noise * spacing * log_uniform(rng, 1, 10)


def excluded_by(rng, kind, topics):
    if kind == "random":
        return rng.random(len(topics)) < rng.choice([0.2, 0.5, 0.9])
    gone = topics < rng.choice([4, 10, 16])
    return gone & (rng.random(len(topics)) > 0.02) if kind == "leaking topics" else gone


def drawn(seed, folder=None, most_rows=50_000):
    rng = np.random.default_rng(seed)
    count, spare = int(log_uniform(rng, most_rows / 3, most_rows)), ASKED + WARM
    is_real = rng.random() < 0.5 and folder is not None
    points, words = real(rng, count + spare, folder) if is_real else synthetic(rng, count + spare)
    metric = rng.choice(["l2", "l2", "cosine", "ip"])
    if metric == "ip":
        points = points * rng.lognormal(0, rng.choice([0, 0.1, 0.4]), (len(points), 1))
    rows, warm, queries = np.split(points.astype(np.float64), [count, count + WARM])
    spacing = np.median(np.sqrt(np.sort(squares(queries[:50], rows))[:, 0]))
    if rng.random() < 0.4:
        rows, more = with_copies(rng, rows, spacing)
        words += more
    share = rng.choice([0, 0.01, 0.1, 0.3, 1])
    kind = rng.choice(["new topics", "means", "analogies", "opposite", "noisy"])
    odd = rng.random(ASKED) < share
    queries[odd] = unlike(rng, kind, queries[odd], rows, spacing)
    words += f", {share:.0%} {kind}" * bool(share)

    leaders = rows[rng.choice(count, 20)]
    topics, nothing = squares(rows, leaders).argmin(axis=1), np.zeros(count, bool)
    gone, barred = nothing, None
    action = rng.choice(["none", "none", "filter", "remove"])
    if action != "none":
        pattern = rng.choice(["random", "topics", "leaking topics"])
        mask = excluded_by(rng, pattern, topics)
        mask[:200] = False
        gone, barred = (mask, None) if action == "remove" else (nothing, mask)
        words += f", {action} {mask.mean():.0%} {pattern}"
    k, target = int(rng.choice([1, 3, 10, 10, 30, 100])), rng.choice([0.9, 0.95, 0.95, 0.99])
    warm = warm[: WARM * (rng.random() < 0.5)]
    host = "IDMap," + rng.choice(["Flat", "HNSW16"])
    words = f"{count} x {words}, {metric}, {host[6:]}, k={k}" + ", warm" * bool(len(warm))
    rows, warm, queries = (each.astype(np.float32) for each in (rows, warm, queries))
    passing = None if barred is None else np.flatnonzero(~barred)
    return Draw(words, rows, metric, host, k, target, warm, queries, np.flatnonzero(gone), passing)


def squares(points, rows):
    points, rows = points - rows.mean(axis=0), rows - rows.mean(axis=0)
    products = np.vecdot(rows, rows) - 2 * points @ rows.T
    return np.maximum(products + np.vecdot(points, points)[:, None], 0)


def true_costs(draw):
    """And the gap within which float32 cannot tell two of them apart."""
    rows, queries = draw.rows.astype(np.float64), draw.queries.astype(np.float64)
    if draw.metric == "cosine":
        rows, queries = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (rows, queries))
    costs = squares(queries, rows) if draw.metric == "l2" else -queries @ rows.T
    costs[:, draw.removed] = np.inf
    if draw.passing is not None:
        costs[:, np.setdiff1d(np.arange(len(rows)), draw.passing)] = np.inf
    kth = np.partition(costs, draw.k - 1)[:, draw.k - 1, None]
    return costs, kth + 1e-6 * np.abs(kth)


def measured(draw):
    """Each query's recall in a batch and alone, each after a load; and the share of scans."""
    ids = np.arange(len(draw.rows))
    index = sid_index.build(draw.rows, draw.host, metric=draw.metric, ids=ids, recall=draw.target)
    index.remove_ids(draw.removed)
    index.search(draw.warm, draw.k)
    saved, options = pickle.dumps(index), {}
    if draw.passing is not None:
        options["params"] = faiss.SearchParameters(sel=faiss.IDSelectorBatch(draw.passing))
    together = pickle.loads(saved).search(draw.queries, draw.k, **options)[1]
    index = pickle.loads(saved)
    alone = np.vstack([index.search(q, draw.k, **options)[1] for q in draw.queries[:, None]])
    costs, limit = true_costs(draw)
    for found in (together, alone):
        assert (found >= 0).all() and np.diff(np.sort(found)).all(), "a missing or repeated id"
        assert np.isfinite(np.take_along_axis(costs, found, 1)).all(), "an excluded id"
    recalls = [(np.take_along_axis(costs, f, 1) <= limit).mean(axis=1) for f in (together, alone)]
    return recalls, index.stats()["scans"] / ASKED


def errors_under(recalls, target):
    return (target - recalls.mean()) / (recalls.std() / len(recalls) ** 0.5 + 1e-9)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--rows", type=int, default=50_000, help="at most")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    excess, worst = [], -np.inf
    for seed in range(options.first, options.first + options.draws):
        draw = drawn(seed, options.data, options.rows)
        both, scans = measured(draw)
        excess += [each.mean() - draw.target for each in both]
        worst = max(worst, *(errors_under(each, draw.target) for each in both))
        means = " ".join(f"{each.mean():.3f}" for each in both)
        mark = "UNDER" if min(excess[-2:]) < 0 else ""
        print(
            f"{seed:3} {draw.target:.2f} {means} {mark:5} {scans:4.0%} scans  {draw.words}",
            flush=True,
        )
    print(f"Pooled: {np.mean(excess):+.4f} over the target.")
    under = f"{np.less(excess, 0).sum()} of {len(excess)} means are under it"
    print(f"{under}; the worst by {max(worst, 0):.1f} standard errors.")
    raise SystemExit(int(worst >= 4 or np.mean(excess) < 0))


if __name__ == "__main__":
    main()
