"""Times the speed of FAISS HNSW at equal recall, over widths and the tightness of clusters.

python bench/cliffs.py [--widths 2 16 128] [--spreads 0.2 0.005]

The points lie in 100 clusters, each with this share of the spread of their centres.
"""

import argparse
import time

import faiss
import numpy as np
from curves import EFS, Goal, Task, at_target, one_by_one, peer_seconds_at, print_table, time_all

import sid_index

CLUSTERS, ASKED, MOST_SPANNED = 100, 1500, 12


def clustered(count: int, width: int, spread: float) -> np.ndarray:
    rng, spanned = np.random.default_rng(0), min(width, MOST_SPANNED)
    centres = rng.standard_normal((CLUSTERS, width), np.float32)
    axes = np.linalg.qr(rng.standard_normal((width, spanned)))[0].T * (width / spanned) ** 0.5
    offsets = rng.standard_normal((count, spanned), np.float32) @ axes.astype(np.float32)
    return centres[rng.integers(CLUSTERS, size=count)] + spread * offsets


def measure(count: int, width: int, spread: float) -> dict[str, float]:
    queries, rows = np.split(clustered(count + ASKED, width, spread), [ASKED])
    host, started = faiss.IndexHNSWFlat(width, 16), time.process_time()
    host.add(rows)
    built = time.process_time()
    index = sid_index.augment(host)
    share = (time.process_time() - built) / (built - started)
    truth = index.search(queries, 10, recall=1)[1]

    def plain(queries: np.ndarray, k: int, ef: int) -> np.ndarray:
        host.hnsw.efSearch = ef
        return host.search(queries, k)[1]

    task = Task(queries, 10, lambda found: (found[:, :, None] == truth[:, None]).any(2).mean(1))
    ours = task.point(at_target(index), 0.95)
    alone, goal = task.point(one_by_one(at_target(index)), 0.95), Goal(ours.recall)
    theirs = [task.sweep(each, EFS, ours.recall, goal) for each in (plain, one_by_one(plain))]
    time_all([[ours, alone], *theirs], 3)
    batch, single = (peer_seconds_at(curve, ours.recall) for curve in theirs)
    return {
        "Recall": ours.recall,
        "A batch": batch / ours.seconds,
        "One query a call": single / alone.seconds,
        "`augment`, over the host's build": share,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--widths", type=int, nargs="+", default=[2, 16, 128, 768, 3072])
    parser.add_argument("--spreads", type=float, nargs="+", default=[0.2, 0.03, 0.005])
    parser.add_argument("--values", type=int, default=20_000_000, help="rows times width, at most")
    parser.add_argument("--rows", type=int, default=300_000, help="at most")
    options = parser.parse_args()
    faiss.omp_set_num_threads(1)
    for spread in options.spreads:
        counts = {w: min(options.rows, max(options.values // w, 20_000)) for w in options.widths}
        cells = {f"{n:,} x {width}": measure(n, width, spread) for width, n in counts.items()}
        print_table(f"Spread {spread:g}", cells, mean=False)


if __name__ == "__main__":
    main()
