"""Making and mending the graph. All of it is Euclidean, whatever the queries' metric."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.linking import FORWARD, Links, add_reverse, choose_links, force_links
from sid_index.kernels.memory import aligned
from sid_index.progress import stage
from sid_index.search.code_design import best_shape, is_too_coarse, measure_spectrum
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries, entry_tree
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.graph import DEGREE, Graph
from sid_index.search.scope import Mask
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Vectors, block_rows
from sid_index.search.walk import Effort, Walk

Rows = NDArray[np.int32]

_STRANGERS = 4  # random candidates for each row; only one that faces them keeps a link to one
_REPAIRS, _LEAST_BUDGET = 4, 1280


def new_graph(vectors: Vectors, nodes: Rows, links: Links, rng: np.random.Generator) -> Graph:
    """These links, with codes and entries over the rows `nodes`."""
    with stage("Choosing and making codes"):
        spectrum = measure_spectrum(vectors, nodes, rng)
        exact = is_too_coarse(spectrum, row_bytes := vectors.data.strides[0])
        coder = Coder.fit(spectrum, best_shape(spectrum, row_bytes, exact), rng)
        codes = coder.encode(vectors)
        entries = Entries.of(entry_tree(vectors, nodes, rng), codes)
    return Graph(vectors, coder, codes, links, entries, exact=exact)


def new_links(
    vectors: Vectors,
    nodes: Rows,
    neighbours: Links,
    leaders: Links,
    given: Links | None,
    guests: Mask,
    rng: np.random.Generator,
) -> Links:
    """Each node chooses its links, and its free slots go to the rows that chose it first.

    `neighbours` and the `given` links of a host are by row, and `leaders` (any, nodes) by node.
    The strangers among the candidates join clusters that lie far apart.
    """
    links = aligned((len(vectors), DEGREE), np.int32)
    links.fill(-1)
    admirers = np.full(neighbours.shape, -1, np.int32)
    add_reverse(neighbours, admirers, nodes)
    with stage("Building the graph", len(nodes)) as advance:
        for part in slices_of(nodes, vectors):
            rows = nodes[part]
            strangers = rng.choice(nodes, (len(rows), _STRANGERS))
            offers = [neighbours[rows], admirers[rows], leaders[:, part].T, strangers]
            offers += [] if given is None else [given[rows]]
            links[rows] = choose_links(vectors, rows, np.hstack(offers), FORWARD, guests)
            advance(len(rows))
    add_reverse(links, links, nodes)
    return links


def slices_of(rows: NDArray[Any], vectors: Vectors) -> Iterator[slice]:
    """Slices of `rows`, each enough work for many threads, but little memory."""
    size = min(4 * block_rows(vectors.dim), 8192)
    return (slice(start, start + size) for start in range(0, len(rows), size))


def walk_to(graph: Graph, rows: Rows, k: int, ratio: float) -> Links:
    """The k best rows that a short walk finds for each of some rows, themselves included."""
    walk = Walk(graph, k, Effort.fixed(ratio), budget=max(40 * k, _LEAST_BUDGET))
    return walk.run(graph.vectors.take(rows)).rows.astype(np.int32)


def repair(graph: Graph, nodes: Rows) -> None:
    """Make the shortest walk to each row find it, by a link from where it stalled."""
    graph = replace(graph, form=EUCLIDEAN, duplicates=None)
    for attempt in range(_REPAIRS):
        lost = [nodes[:0]]
        for part in slices_of(nodes, graph.vectors):
            rows = nodes[part]
            found = walk_to(graph, rows, SETTLED, 0.0)
            stalled = found[:, attempt]
            missed = ~(found == rows[:, None]).any(axis=1) & (stalled >= 0)
            force_links(graph.links, stalled[missed], rows[missed])
            lost.append(rows[missed])
        nodes = np.concatenate(lost)
