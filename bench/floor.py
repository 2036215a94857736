"""The walk beside its floor: the time in which this machine can fetch the same cache lines.

The floor reads as many random codes and exact vectors as a query does, from the index's own
arrays, with every address known in advance. It leaves out the links and all arithmetic.
"""

import timeit
from collections.abc import Callable
from functools import partial

import faiss
import numpy as np
import peers
from curves import print_table
from data_sets import DataSet, argument_parser
from numba import njit

import sid_index
from sid_index.kernels.cpu import LINE
from sid_index.kernels.memory import ahead, prefetch_bytes, start_of

FETCHES, LINES_IN_FLIGHT, REPEATS = 2_000_000, 64, 5


@njit
def _touch(table: np.ndarray, rows: np.ndarray, lead: int) -> int:
    first, width, total = start_of(table), table.shape[1], 0
    for at in range(len(rows) - lead):
        prefetch_bytes(ahead(first, rows[at + lead] * width), width)
        offset = 0
        while offset < width:
            total, offset = total + first[rows[at] * width + offset], offset + LINE
    return total


def quickest(run: Callable[[], object]) -> float:
    return min(timeit.repeat(run, number=1, repeat=REPEATS))


def fetch_cost(array: np.ndarray) -> tuple[float, float]:
    """The cache lines of a row, and the seconds to fetch a random one."""
    table = array.view(np.uint8)
    lines = table.shape[1] / LINE
    rows = np.random.default_rng(0).integers(len(table), size=int(FETCHES / lines))
    lead = int(np.ceil(LINES_IN_FLIGHT / lines))
    return lines, quickest(partial(_touch, table, rows, lead)) / len(rows)


def measure(data: DataSet) -> dict[str, float]:
    index, threads = sid_index.augment(peers.faiss_file(data)), faiss.omp_get_max_threads()
    index.search(data.queries, 10)  # which ends its probation
    index.maintain()
    graph, did = index._engine.state.graph, index.explain(data.queries)
    counts = np.array([did.estimates.mean(), did.exact_distances.mean()])
    lines, seconds = np.transpose([fetch_cost(graph.codes), fetch_cost(graph.vectors.data)])
    faiss.omp_set_num_threads(1)
    walk = quickest(partial(index.search, data.queries, 10)) / len(data.queries)
    faiss.omp_set_num_threads(threads)
    return {
        "Codes read": counts[0],
        "Exact vectors read": counts[1],
        "Their cache lines": counts @ lines,
        "Nanoseconds a random line": 1e9 * (counts @ seconds) / (counts @ lines),
        "Floor, microseconds": 1e6 * counts @ seconds,
        "Search, microseconds": 1e6 * walk,
    }


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    sets = (DataSet.open(arguments.data, name) for name in arguments.sets)
    print_table("A query", {data.name: measure(data) for data in sets}, mean=False)


if __name__ == "__main__":
    main()
