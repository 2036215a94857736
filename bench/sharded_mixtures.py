"""The draws of mixtures.py, on shards that run in this process. Every third is split at random.

python bench/sharded_mixtures.py [--draws 50] [--shards 3] [--rows 50000] [--data FOLDER]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
from mixtures import drawn, errors_under, true_costs

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from sharding.rig import local_index, local_load

BATCH = 20


def measured(draw, shards, at_random, folder):
    """Each query's recall, in small batches after a load."""
    settings = {"adapt": True, "recall": float(draw.target)}
    index, _ = local_index(folder, draw.rows, shards, str(draw.metric), at_random, **settings)
    index.remove_ids(draw.removed)
    index.search(draw.warm, draw.k)
    index.save(folder / "saved")
    index.close()
    options = {}
    if draw.passing is not None:
        options["params"] = faiss.SearchParameters(sel=faiss.IDSelectorBatch(draw.passing))
    with local_load(folder / "saved", folder / "loaded") as index:
        batches = np.split(draw.queries, len(draw.queries) // BATCH)
        found = np.vstack([index.search(each, draw.k, **options)[1] for each in batches])
    costs, limit = true_costs(draw)
    assert (found >= 0).all() and np.diff(np.sort(found)).all(), "a missing or repeated id"
    own = np.take_along_axis(costs, found, 1)
    assert np.isfinite(own).all(), "an excluded id"
    return (own <= limit).mean(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--shards", type=int, default=3)
    parser.add_argument("--rows", type=int, default=50_000, help="at most")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    worst = -np.inf
    for seed in range(options.first, options.first + options.draws):
        draw = drawn(seed, options.data, options.rows)
        with tempfile.TemporaryDirectory() as scratch:
            recalls = measured(draw, options.shards, seed % 3 == 2, Path(scratch))
        worst = max(worst, errors_under(recalls, draw.target))
        mark = "UNDER" if recalls.mean() < draw.target else ""
        print(f"{seed:3} {draw.target:.2f} {recalls.mean():.3f} {mark:5} {draw.words}", flush=True)
    print(f"The worst mean is {max(worst, 0):.1f} standard errors under its target.")
    raise SystemExit(int(worst >= 4))


if __name__ == "__main__":
    main()
