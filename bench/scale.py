"""Time and peak memory of augment and search, as the number of points grows (Linux only).

python bench/scale.py [--most 5000000] [--dim 64]

The host is a Flat index file, so augment builds the whole graph. Each step has a process of its
own, and memory counts from after the imports and a first small build, which loads the kernels.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import faiss
import numpy as np

import sid_index

SIZES = (10_000, 30_000, 100_000, 300_000, 1_000_000, 2_000_000, 5_000_000, 10_000_000)
RANKS = (4, 8, 12, 16, 20)
BLOCK, QUERIES = 100_000, 10_000
HEADER = (
    "| Points | `augment`, s | CPU µs a point | Peak, MB | Peak, bytes a point | File, MB "
    "| Search, µs a query | Recall | Loaded, MB | Mapped, MB private |"
)


def points(count, dim, seed):
    """Overlapping flats of several dimensions, the same for every seed, with a little noise."""
    shape, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    rows, kinds = 0.02 * rng.standard_normal((count, dim), "f4"), rng.integers(5, size=count)
    for kind, rank in enumerate(RANKS):
        basis, centre = shape.normal(size=(rank, dim)) / rank**0.5, shape.normal(size=dim)
        rows[kinds == kind] += rng.normal(size=((kinds == kind).sum(), rank)) @ basis + centre
    return rows


def memory_of(field):
    """In bytes. VmHWM is the peak resident size, and RssAnon what no file backs."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def warm_up(dim):
    """Returns the resident and the private memory from which to count."""
    rows = points(3000, max(dim, 256), 0)
    sid_index.build(rows, "Flat").search(rows, 10)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    return memory_of("VmHWM"), memory_of("RssAnon")


def write_host(folder, count, dim):
    host = faiss.IndexFlatL2(dim)
    for start in range(0, count, BLOCK):
        host.add(points(min(BLOCK, count - start), dim, 2 + start))
    faiss.write_index(host, str(folder / "host.faiss"))


def measure_augment(folder, dim):
    resident, _ = warm_up(dim)
    start, cpu = time.perf_counter(), time.process_time()
    index = sid_index.augment(folder / "host.faiss", progress=False)
    spent = time.perf_counter() - start, time.process_time() - cpu, memory_of("VmHWM") - resident
    index.save(folder / "index.sid")
    return spent


def measure_search(folder, dim, mmap):
    queries = points(QUERIES, dim, 1)
    resident, private = warm_up(dim)
    index = sid_index.load(folder / "index.sid", mmap=mmap)
    times = timeit.repeat(lambda: index.search(queries, 10), number=1, repeat=3)
    if mmap:
        return memory_of("RssAnon") - private
    return min(times) / QUERIES, memory_of("VmHWM") - resident, index.audit(queries[:1000]).recall


def row_for(count, dim):
    with tempfile.TemporaryDirectory() as scratch:
        in_own_process(write_host, folder := Path(scratch), count, dim)
        seconds, cpu, peak = in_own_process(measure_augment, folder, dim)
        each, loaded, recall = in_own_process(measure_search, folder, dim, False)
        mapped = in_own_process(measure_search, folder, dim, True)
        size = (folder / "index.sid").stat().st_size
    return (
        f"| {count:,} | {seconds:.1f} | {1e6 * cpu / count:.0f} | {peak / 1e6:,.0f} "
        f"| {peak / count:,.0f} | {size / 1e6:,.0f} | {1e6 * each:.1f} | {recall:.3f} "
        f"| {loaded / 1e6:,.0f} | {max(mapped, 0) / 1e6:,.0f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--most", type=int, default=5_000_000, help="the largest number of points")
    parser.add_argument("--dim", type=int, default=64)
    options = parser.parse_args()
    print(f"Dimension {options.dim}, {faiss.omp_get_max_threads()} threads, k = 10, recall 0.95\n")
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", sep="\n")
    for count in (size for size in SIZES if size <= options.most):
        print(row_for(count, options.dim), flush=True)


if __name__ == "__main__":
    main()
