"""Making and mending the graph. All of it is Euclidean, whatever the queries' metric."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.graph.linking import FORWARD, Links, choose_links, force_links, link_back
from sid_index.kernels.memory import aligned
from sid_index.progress import stage
from sid_index.search.code_design import best_shape, is_too_coarse, measure_spectrum
from sid_index.search.codes import Coder
from sid_index.search.entries import Entries, entry_tree
from sid_index.search.estimates import EUCLIDEAN
from sid_index.search.graph import DEGREE, Graph
from sid_index.search.scan import Scanner
from sid_index.search.steps import SETTLED
from sid_index.search.vectors import Vectors, block_rows
from sid_index.search.walk import Effort, Walk

Rows = NDArray[np.int32]

GROUP = 1024  # rows that are inserted together see each other, in groups of this size
_CANDIDATES = 32  # for a new row's links, at the least
_PER_DIMENSION, _MOST_CANDIDATES = 8, 128
_REPAIRS = 4


def new_graph(
    vectors: Vectors, nodes: Rows, links: Links | None, rng: np.random.Generator
) -> Graph:
    """Codes and entries over the rows `nodes`, with the given links, or else with our own."""
    with stage("Choosing and making codes"):
        spectrum = measure_spectrum(vectors, nodes, rng)
        shape = best_shape(spectrum, row_bytes := vectors.data.strides[0])
        coder, exact = Coder.fit(spectrum, shape, rng), is_too_coarse(spectrum, shape, row_bytes)
        codes = coder.encode(vectors)
        entries = Entries.of(entry_tree(vectors, nodes, rng), codes)
    if links is not None:
        return Graph(vectors, coder, codes, _at_our_degree(vectors, links), entries, exact=exact)
    graph = Graph(vectors, coder, codes, no_links(len(vectors)), entries, exact=exact)
    # Links to the far candidates are what joins the senses of a word, or the topics of a question.
    candidates = int(np.clip(_PER_DIMENSION * spectrum.dimension, _CANDIDATES, _MOST_CANDIDATES))
    _insert_all(graph, nodes, candidates, rng)
    return graph


def no_links(count: int) -> Links:
    links = aligned((count, DEGREE), np.int32)
    links.fill(-1)
    return links


def slices_of(rows: NDArray[Any], vectors: Vectors) -> Iterator[slice]:
    """Slices of `rows`, each enough work for many threads, but little memory."""
    size = min(4 * block_rows(vectors.dim), 8192)
    return (slice(start, start + size) for start in range(0, len(rows), size))


def _at_our_degree(vectors: Vectors, links: Links) -> Links:
    if links.shape[1] == DEGREE:
        return links
    ours, rows = no_links(len(links)), np.arange(len(links))
    for part in slices_of(rows, vectors):
        if links.shape[1] < DEGREE:
            ours[part, : links.shape[1]] = links[part]
        else:
            ours[part] = choose_links(vectors, rows[part], links[part], DEGREE)
    return ours


def _insert_all(graph: Graph, nodes: Rows, candidates: int, rng: np.random.Generator) -> None:
    """Insert in batches that grow with the graph: the entry tree's rows, then the rest shuffled."""
    order = np.concatenate([graph.entries.rows.ravel(), rng.permutation(nodes)])
    order = order[np.sort(np.unique(order, return_index=True)[1])]
    linked, done = np.zeros(len(graph.codes), np.bool_), 0
    with stage("Building the graph", len(order)) as advance:
        while done < len(order):
            batch = order[done : done + max(GROUP, done // 2)]
            so_far = replace(graph, entries=graph.entries.within(linked)) if done else None
            for part in slices_of(batch, graph.vectors):
                rows = batch[part]
                found = walk_to(so_far, rows, candidates, 1.0) if so_far else peers_of(graph, rows)
                graph.links[rows] = choose_links(graph.vectors, rows, found, FORWARD * 2 // 3)
                advance(len(rows))
            link_back(graph.vectors, graph.links, batch)
            linked[batch], done = True, done + len(batch)


def walk_to(graph: Graph, rows: Rows, k: int, ratio: float) -> Links:
    """The k best rows that a short walk finds for each of some rows, themselves included."""
    walk = Walk(graph, k, Effort.fixed(ratio), budget=40 * max(k, _CANDIDATES))
    return walk.run(graph.vectors.take(rows)).rows.astype(np.int32)


def peers_of(graph: Graph, rows: Rows, count: int = _CANDIDATES) -> Links:
    """For each of a group of rows, the nearest in the group."""
    scanner = Scanner(graph.vectors, rows)
    return scanner.search(graph.vectors.take(rows), count + 1)[0].astype(np.int32)


def rewire(graph: Graph, nodes: Rows, neighbours: Links) -> None:
    """Choose each node's links anew, from its present ones and its neighbours (all rows, k)."""
    with stage("Rewiring the graph", len(nodes)) as advance:
        for part in slices_of(nodes, graph.vectors):
            relink(graph, nodes[part], neighbours[nodes[part]])
            advance(len(nodes[part]))


def relink(graph: Graph, rows: Rows, candidates: Links) -> None:
    candidates = np.hstack([candidates, graph.links[rows]])
    graph.links[rows] = choose_links(graph.vectors, rows, candidates, FORWARD)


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
