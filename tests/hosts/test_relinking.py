from dataclasses import replace
from functools import cache

import faiss
import numpy as np
import pytest
from hosts.samples import faiss_host, hnswlib_host, points, recall, scores
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sid_index.hosts.graphs import HostGraph
from sid_index.hosts.reading import read_host, write_host

ROWS, QUERIES, MORE = points(3000), points(300, seed=1), points(200, seed=2)


@cache
def links_by_length(metric):
    """A graph 32 wide that comes from no host under test."""
    links = read_host(faiss_host("HNSW16", metric, ROWS)).links
    gaps = np.take_along_axis(scores(ROWS, ROWS, metric), links, 1) * (1 if metric == "l2" else -1)
    return np.take_along_axis(links, np.where(links < 0, np.inf, gaps).argsort(axis=1), 1)


def relinked(host, links):
    contents = read_host(host)
    return write_host(replace(contents, links=links, blueprint=contents.blueprint.without_graph()))


def nearest(host, queries, k):
    if isinstance(host, faiss.Index):
        return host.search(queries, k, params=faiss.SearchParametersHNSW(efSearch=64))[1]
    host.set_ef(64)
    return host.knn_query(queries, k)[0]


def recall_of(host, rows, metric):
    distances = scores(QUERIES, rows, metric) * (1 if metric == "l2" else -1)
    return recall(nearest(host, QUERIES, 10), distances.argsort()[:, :10])


def grow(host):
    if isinstance(host, faiss.Index):
        host.add(MORE)
    else:
        host.resize_index(len(ROWS) + len(MORE))
        host.add_items(MORE)


@pytest.mark.parametrize("library", ["faiss", "hnswlib"])
@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("m", [4, 16, 24])
def test_a_relinked_host_searches_as_well_as_a_fresh_one_and_can_grow(library, metric, m):
    if library == "faiss":
        fresh = faiss_host(f"HNSW{m}", metric, ROWS)
    else:
        fresh = hnswlib_host(metric, ROWS, m=m)
    host = relinked(fresh, links_by_length(metric))
    assert_array_equal(read_host(host).links[:, :8], links_by_length(metric)[:, :8])

    assert recall_of(host, ROWS, metric) > recall_of(fresh, ROWS, metric) - 0.02

    for each in (host, fresh):
        grow(each)
    grown = np.vstack([ROWS, MORE])
    assert recall_of(host, grown, metric) > recall_of(fresh, grown, metric) - 0.02


def test_a_single_row_is_relinked():
    for host in (faiss_host("HNSW8", rows=ROWS[:1]), hnswlib_host(rows=ROWS[:1])):
        assert nearest(relinked(host, np.full((1, 32), -1, np.int32)), QUERIES[:1], 1) == 0


def test_no_row_rises_above_the_levels_that_the_host_has():
    host = faiss.IndexHNSWFlat(ROWS.shape[1], 4)
    host.hnsw.assign_probas.resize(2)
    host.hnsw.cum_nneighbor_per_level.resize(3)
    host.add(ROWS)
    assert relinked(host, links_by_length("l2")).hnsw.max_level == 1


def test_a_stale_graph_is_refused():
    contents = read_host(faiss_host("HNSW8"))
    fewer = replace(contents, vectors=contents.vectors.subset(np.arange(9)), labels=np.arange(9))
    with pytest.raises(ValueError, match="without_graph"):
        write_host(fewer)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.sampled_from([1, 255, 256, 257, 65_537]), st.sampled_from([1, 5, 130]), st.integers(0, 99)
)
def test_packing_a_graph_loses_nothing(count, width, seed):
    random = np.random.default_rng(seed)
    width = min(width, 5) if count > 1000 else width

    def lists(rows, slots):
        links = count - 1 - random.integers(count, size=(rows, slots), dtype=np.int32)
        links[np.arange(slots) >= random.integers(slots + 1, size=(rows, 1))] = -1
        return links

    levels = random.integers(3, size=count)
    graph = HostGraph(levels, lists(count, 2 * width), lists(levels.sum(), width), count - 1)
    again = HostGraph.unpacked(graph.packed(), 2 * width, width)
    for name in ("levels", "base", "upper", "entry"):
        assert_array_equal(getattr(again, name), getattr(graph, name))
