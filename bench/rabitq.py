"""Recall of exact search over decoded RaBitQ codes, beside the host's own exhaustive search."""

import faiss
import numpy as np
from curves import print_table
from data_sets import DataSet, argument_parser

from sid_index.hosts.reading import read_host

K, LISTS = 10, 64


def recalls(base: np.ndarray, queries: np.ndarray, factory: str) -> dict[str, float]:
    host = faiss.index_factory(base.shape[1], f"IVF{LISTS},{factory}")
    host.train(base)
    host.add(base)
    host.nprobe = LISTS
    found = {
        "The host, with every list probed": host.search(queries, K)[1],
        "Exact search over FAISS's `reconstruct`": faiss.knn(queries, host.reconstruct_n(), K)[1],
        "Exact search over ours": faiss.knn(queries, read_host(host).vectors.take(slice(None)), K)[
            1
        ],
    }
    truth = faiss.knn(queries, base, K)[1]
    return {name: (ids[:, :, None] == truth[:, None]).any(2).mean() for name, ids in found.items()}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=15_000)
    parser.add_argument("--queries", type=int, default=500)
    options = parser.parse_args()
    sets = [DataSet.open(options.data, name) for name in options.sets]
    for factory in ("RaBitQ", "RaBitQ4"):
        columns = {
            each.name: recalls(
                np.array(each.base[: options.rows], np.float32),
                np.array(each.queries[: options.queries], np.float32),
                factory,
            )
            for each in sets
        }
        print_table(f"Recall@{K}, `IVF{LISTS},{factory}`, L2", columns, mean=False)


if __name__ == "__main__":
    main()
