"""The graph of an HNSW or NSG host that is being written."""

import faiss
import numpy as np

from sid_index.hosts.adding import EF_CONSTRUCTION
from sid_index.hosts.contents import Contents, Links
from sid_index.hosts.faiss_host.hnsw import read_graph
from sid_index.hosts.graphs import MAX_LEVEL, Graph, upper_lists
from sid_index.hosts.mapped import keep
from sid_index.search.vectors import Floats

_ENTRY_CANDIDATES = 4096


def graph_for(
    contents: Contents, base_width: int, upper_width: int, effort: int, top_level: int = MAX_LEVEL
) -> Graph | None:
    """The host's own graph, or one over `contents.links`. None leaves it to the host's `add`.

    `effort` is the host's efConstruction, and `top_level` the highest level that it allows.
    """
    if contents.blueprint.graph:
        return Graph.unpacked(contents.blueprint.graph, base_width, upper_width)
    count = len(contents.labels)
    if contents.links is None or count == 0:
        return None
    base = _of_width(contents.links, base_width)
    raised = np.random.default_rng(0).choice(count, -(-count // upper_width), replace=False)
    raised.sort()
    sample = contents.vectors.take(raised)
    above = _graph_over(sample, contents.metric, upper_width, effort, top_level)
    levels = np.zeros(count, np.int32)
    levels[raised] = above.levels + 1
    upper = _all_lists(above)
    upper[upper >= 0] = raised[upper[upper >= 0]]
    return Graph(levels, base, upper, int(raised[above.entry]))


def one_level_graph_for(contents: Contents, width: int) -> Graph:
    """The host's own graph, or `contents.links`, or new links. The entry is a central row."""
    if contents.blueprint.graph:
        return Graph.unpacked(contents.blueprint.graph, width, 1)
    vectors, links = contents.vectors, contents.links
    if links is None:
        rows = vectors.take(slice(None))
        links = _graph_over(rows, contents.metric, width, EF_CONSTRUCTION, MAX_LEVEL).base
    step = -(-len(vectors) // _ENTRY_CANDIDATES)
    sample = vectors.take(slice(None, None, step))
    entry = step * int(np.linalg.norm(sample - sample.mean(axis=0), axis=1).argmin())
    return Graph.of_one_level(_of_width(links, width), entry)


def _of_width(links: Links, width: int) -> Links:
    fitted = np.full((len(links), width), -1, np.int32)
    fitted[:, : links.shape[1]] = links[:, :width]
    return fitted


def _graph_over(rows: Floats, metric: str, width: int, effort: int, level_count: int) -> Graph:
    """An HNSW graph whose level 0 is as narrow as the rest, so that it can serve as level 1."""
    kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    index = faiss.IndexHNSWFlat(rows.shape[1], max(2, width), kind)
    index.hnsw.set_nb_neighbors(0, width)
    index.hnsw.efConstruction = effort
    index.hnsw.assign_probas.resize(min(level_count, index.hnsw.assign_probas.size()))
    index.add(rows)
    return read_graph(index.hnsw, len(rows), keep)


def _all_lists(graph: Graph) -> Links:
    """The lists of every level, row by row."""
    owner, _ = upper_lists(graph.levels)
    return np.insert(graph.base, owner + 1, graph.upper, axis=0)
