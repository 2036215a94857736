import sys
from dataclasses import replace

import hnswlib
import numpy as np
import pytest
from hosts.samples import DIM, QUERIES, ROWS, floats_of, hnswlib_host, saved, through_json
from numpy.testing import assert_allclose, assert_array_equal

from sid_index.hosts.reading import codec_for, read_host, write_host

LABELS = np.uint64(2**64 - 1) - np.arange(len(ROWS), dtype=np.uint64) * np.uint64(7)
every_space = pytest.mark.parametrize("space", ["l2", "ip", "cosine"])
object_and_file = pytest.mark.parametrize("from_file", [False, True])


@every_space
@object_and_file
def test_an_index_is_read_and_comes_back_the_same(space, from_file, tmp_path):
    host = hnswlib_host(space, labels=LABELS)
    stored = host.get_items(LABELS)
    host.mark_deleted(int(LABELS[4]))
    path = saved(host, tmp_path)
    contents = through_json(read_host(path if from_file else host, metric=space))

    assert_array_equal(floats_of(contents), stored)
    assert_allclose(codec_for(contents.blueprint).to_stored(ROWS), stored, atol=1e-6)
    assert_array_equal(contents.labels.view(np.uint64), LABELS)
    assert np.flatnonzero(~contents.live).tolist() == [4]
    contents.links[:] = 0
    again = write_host(contents)
    for ours, theirs in zip(again.knn_query(QUERIES, 5), host.knn_query(QUERIES, 5), strict=True):
        assert_array_equal(ours, theirs)
    again.unmark_deleted(int(LABELS[4]))
    again.add_items(QUERIES, np.arange(len(QUERIES)))
    assert again.element_count == len(ROWS) + len(QUERIES)


def test_properties_survive():
    host = hnswlib_host()
    host.set_ef(77)
    host.mark_deleted(0)
    contents = read_host(host)
    unlinked = replace(contents, links=None, blueprint=contents.blueprint.without_graph())
    for again in (write_host(contents), write_host(unlinked)):
        for name in ("space", "dim", "M", "ef", "ef_construction", "max_elements", "num_threads"):
            assert getattr(again, name) == getattr(host, name)
        again.add_items(QUERIES[:1], [5000], replace_deleted=True)
        assert again.element_count == len(ROWS)


@every_space
@object_and_file
def test_a_brute_force_index_comes_back(space, from_file, tmp_path):
    host = hnswlib.BFIndex(space, DIM)
    host.init_index(1000)
    host.add_items(ROWS, LABELS)
    host.delete_vector(int(LABELS[3]))
    contents = read_host(saved(host, tmp_path) if from_file else host, metric=space)
    again = write_host(through_json(contents))

    assert contents.links is None
    assert (type(again), again.get_max_elements()) == (hnswlib.BFIndex, 1000)
    assert set(contents.labels.view(np.uint64)) == set(np.delete(LABELS, 3))
    assert_array_equal(again.knn_query(QUERIES, 5)[0], host.knn_query(QUERIES, 5)[0])


@object_and_file
def test_an_empty_index_comes_back_ready_for_rows(from_file, tmp_path):
    host = hnswlib_host(rows=ROWS[:0])
    contents = read_host(saved(host, tmp_path) if from_file else host, metric="l2")
    again = write_host(contents)
    again.add_items(ROWS[:9])

    assert contents.links.shape == (0, 16)
    assert again.knn_query(ROWS[4], 1)[0] == 4


def test_a_loaded_index_comes_back(tmp_path):
    host = hnswlib.Index("l2", DIM)
    host.load_index(str(saved(hnswlib_host(), tmp_path)))
    again = write_host(through_json(read_host(host)))
    assert_array_equal(again.knn_query(QUERIES, 5)[0], host.knn_query(QUERIES, 5)[0])


def test_the_metric_of_a_file_is_never_guessed(tmp_path):
    path = saved(hnswlib_host(), tmp_path)
    with pytest.raises(ValueError, match="does not record its metric"):
        read_host(path)
    with pytest.raises(ValueError, match="not built for 'cosine'"):
        read_host(path, metric="cosine")
    with pytest.raises(ValueError, match="uses 'l2'"):
        read_host(hnswlib_host(), metric="ip")


def test_only_writing_needs_the_library(tmp_path, monkeypatch):
    path = saved(hnswlib_host(), tmp_path)
    monkeypatch.setitem(sys.modules, "hnswlib", None)
    contents = read_host(path, metric="l2")
    with pytest.raises(ImportError, match=r"sid-index\[hnswlib\]"):
        write_host(contents)


@pytest.mark.parametrize("kind", [hnswlib.Index, hnswlib.BFIndex])
def test_an_uninitialised_index_is_refused(kind):
    with pytest.raises(ValueError, match="init_index"):
        read_host(kind("l2", DIM))


@every_space
def test_nan_rows_are_refused(space):
    rows = ROWS[:50].copy()
    rows[7, 0] = np.nan
    with pytest.raises(ValueError, match=r"Row 7 .* nan"):
        read_host(hnswlib_host(space, rows))
