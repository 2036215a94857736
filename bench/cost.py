"""The time and memory of `augment` beside the host's, each measured in a process of its own."""

import gc
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import peers
import rabitqlib
from curves import print_table
from data_sets import DataSet, argument_parser

import sid_index

_LOADERS = {"host": faiss.read_index, "peer": rabitqlib.SymqgIndex.load, "ours": sid_index.augment}


def _resident(field: str) -> int:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0])


def _footprint(loader: str, path: str, queries: np.ndarray) -> tuple[float, int, int]:
    """Seconds, then resident memory at the peak and at the end, beyond the interpreter's."""
    warm = np.random.default_rng(0).random((4000, 256), np.float32)
    sid_index.build(warm).search(warm[:10], 10)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _resident("VmRSS"), time.perf_counter()
    index = _LOADERS[loader](path)
    seconds = time.perf_counter() - start
    index.search(queries, 10)
    gc.collect()
    return seconds, _resident("VmHWM") - before, _resident("VmRSS") - before


def _apart(*arguments: Any) -> tuple[float, int, int]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_footprint, *arguments).result()


def generated(root: Path, count: int = 500_000, dim: int = 768) -> DataSet:
    """Clusters of intrinsic dimension 12, with a little noise."""
    rng, rows = np.random.default_rng(0), np.empty((count + 100, dim), np.float32)
    for cluster in np.array_split(rng.permutation(len(rows)), 100):
        span = rng.standard_normal((12, dim), np.float32) / 3
        rows[cluster] = rng.standard_normal((len(cluster), 12), np.float32) @ span
        rows[cluster] += rng.standard_normal(dim) + rng.random((len(cluster), dim), np.float32) / 4
    (root / "generated").mkdir(parents=True, exist_ok=True)
    return DataSet("generated", root / "generated", "l2", rows[100:], rows[:100], np.empty(0))


def measure(data: DataSet) -> dict[str, float]:
    file, queries = peers.faiss_file(data), data.queries[:1000]
    host = _apart("host", file, queries)[2]
    seconds, peak, held = _apart("ours", file, queries)
    row = {
        "Seconds to build the host": peers.build_seconds(file),
        "`augment`, as a share of that": seconds / peers.build_seconds(file),
        "Memory held, times the host's": held / host,
        "Memory at the peak": peak / host,
    }
    if data.name != "generated":
        row["SymphonyQG's memory"] = _apart("peer", peers.symphony_file(data), queries)[2] / host
    return row


def main() -> None:
    arguments = argument_parser(__doc__ + " One more set is named `generated`.").parse_args()
    root = arguments.data
    sets = (generated(root) if n == "generated" else DataSet.open(root, n) for n in arguments.sets)
    print_table("Cost", {data.name: measure(data) for data in sets}, mean=False)


if __name__ == "__main__":
    main()
