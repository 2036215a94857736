"""The graph of an HNSW or NSG host that is being written."""

import faiss
import numpy as np

from sid_index.hosts.adding import EF_CONSTRUCTION
from sid_index.hosts.contents import Contents, Links
from sid_index.hosts.faiss_host.forks import fork_safe
from sid_index.hosts.faiss_host.hnsw import read_graph
from sid_index.hosts.graphs import MAX_LEVEL, HostGraph, upper_lists
from sid_index.hosts.mapped import keep
from sid_index.search.vectors import Floats

_ENTRY_CANDIDATES = 4096


def graph_for(
    contents: Contents,
    base_width: int,
    upper_width: int,
    effort: int,
    top_level: int = MAX_LEVEL,
    may_build: bool = False,
) -> HostGraph | None:
    """The host's own graph, or one over `contents.links`. None leaves it to the host's `add`.

    `effort` is the host's efConstruction, and `top_level` the highest level that it allows. With
    `may_build`, rows without links get a new graph here.
    """
    if contents.blueprint.graph:
        return HostGraph.unpacked(contents.blueprint.graph, base_width, upper_width)
    count = len(contents.labels)
    if count == 0 or (contents.links is None and not may_build):
        return None
    base = _base_links(contents, base_width, effort)
    raised = np.random.default_rng(0).choice(count, -(-count // upper_width), replace=False)
    raised.sort()
    sample = contents.vectors.take(raised)
    above = _graph_over(sample, contents.metric, upper_width, effort, top_level)
    levels = np.zeros(count, np.int32)
    levels[raised] = above.levels + 1
    upper = _all_lists(above)
    upper[upper >= 0] = raised[upper[upper >= 0]]
    return HostGraph(levels, base, upper, int(raised[above.entry]))


def one_level_graph_for(contents: Contents, width: int) -> HostGraph:
    """The host's own graph, or `contents.links`, or new links. The entry is a central row."""
    if contents.blueprint.graph:
        return HostGraph.unpacked(contents.blueprint.graph, width, 1)
    vectors = contents.vectors
    step = -(-len(vectors) // _ENTRY_CANDIDATES)
    sample = vectors.take(slice(None, None, step))
    entry = step * int(np.linalg.norm(sample - sample.mean(axis=0), axis=1).argmin())
    return HostGraph.of_one_level(_base_links(contents, width, EF_CONSTRUCTION), entry)


def _base_links(contents: Contents, width: int, effort: int) -> Links:
    links = contents.links
    if links is None:
        rows = contents.vectors.take(slice(None))
        links = _graph_over(rows, contents.metric, width, effort, MAX_LEVEL).base
    fitted = np.full((len(links), width), -1, np.int32)
    fitted[:, : links.shape[1]] = links[:, :width]
    return fitted


@fork_safe
def _graph_over(rows: Floats, metric: str, width: int, effort: int, level_count: int) -> HostGraph:
    """An HNSW graph whose level 0 is as narrow as the rest, so that it can serve as level 1."""
    kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    index = faiss.IndexHNSWFlat(rows.shape[1], max(2, width), kind)
    index.hnsw.set_nb_neighbors(0, width)
    index.hnsw.efConstruction = effort
    index.hnsw.assign_probas.resize(min(level_count, index.hnsw.assign_probas.size()))
    index.add(rows)
    return read_graph(index.hnsw, len(rows), keep)


def _all_lists(graph: HostGraph) -> Links:
    """The lists of every level, row by row."""
    owner, _ = upper_lists(graph.levels)
    return np.insert(graph.base, owner + 1, graph.upper, axis=0)
