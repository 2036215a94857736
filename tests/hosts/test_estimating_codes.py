"""Hosts whose distances are not those to a decoded vector, or whose encoder is random."""

from dataclasses import replace
from functools import cache

import faiss
import numpy as np
import pytest
from hosts.samples import (
    QUERIES,
    ROWS,
    assert_same_answers,
    can_make,
    faiss_host,
    floats_of,
    points,
    recall,
    saved,
    scores,
    through_json,
)
from numpy.testing import assert_allclose, assert_array_equal

from sid_index.hosts.reading import codec_for, read_host, write_host

RABITQ = [
    *("RaBitQ", "RaBitQ3", "RaBitQfs", "RaBitQfs4_64", "HNSW8,RaBitQ2"),
    *("IVF8,RaBitQ", "IVF8,RaBitQ9", "IVF8,RaBitQfs", "IVF8,RaBitQfs5"),
]
ADDITIVE = [
    *("LSQ2x4_Nqint8", "PLSQ2x2x3_Ncqint4", "IVF8,LSQ2x3"),
    *("RQ3x4fs_Nrq2x4", "PRQ2x2x4fs_Nrq2x4", "IVF8,RQ2x4fsr_Nrq2x4", "IVF8,LSQ2x4fs_Nlsq2x4"),
]
RABITQ = list(filter(can_make, RABITQ))
shared_host = cache(faiss_host)


@pytest.mark.parametrize("factory", RABITQ + ADDITIVE)
def test_codes_go_back_unchanged_also_with_fewer_rows(factory, tmp_path):
    host = shared_host(factory)
    contents = through_json(read_host(saved(host, tmp_path)))
    assert_same_answers(host, write_host(contents))
    assert contents.vectors.data[0].nbytes < ROWS[0].nbytes

    rows, blueprint = np.arange(5, 600, 3), contents.blueprint.without_graph()
    vectors, labels = contents.vectors.subset(rows), contents.labels[rows]
    fewer = replace(contents, vectors=vectors, labels=labels, links=None, blueprint=blueprint)
    if "HNSW" not in factory:  # which, without links, adds the rows itself
        assert_array_equal(read_host(write_host(fewer)).vectors.data, vectors.data)


@pytest.mark.parametrize("factory", RABITQ + ADDITIVE)
def test_new_rows_and_originals_match_the_hosts_codes(factory):
    host = shared_host(factory)
    contents = read_host(host)
    again = codec_for(contents.blueprint).encode(ROWS).take(slice(None))
    errors = [np.square(rows - ROWS).mean() for rows in (again, floats_of(contents))]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)

    assert_array_equal(floats_of(read_host(host, vectors=ROWS)), ROWS)
    with pytest.raises(ValueError, match="not the vector that the index holds"):
        read_host(host, vectors=ROWS[::-1])


@pytest.mark.parametrize("factory", ADDITIVE)
def test_additive_codes_decode_as_faiss_reconstructs_them(factory):
    contents = read_host(shared_host(factory))
    host = write_host(contents)
    if "IVF" in factory:
        host.set_direct_map_type(faiss.DirectMap.Hashtable)
    assert_allclose(floats_of(contents), host.reconstruct_batch(contents.labels), atol=1e-5)


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("factory", [each for each in RABITQ if "HNSW" not in each])
def test_decoded_rabitq_rows_find_neighbours_as_well_as_the_host(factory, metric):
    rows = points(700, dim=60) * np.geomspace(1, 2, 700, dtype=np.float32)[:, None] + 0.3
    queries, host = rows[:200] + points(200, 1, dim=60), faiss_host(factory, metric, rows)
    if "IVF" in factory:
        host.nprobe = host.nlist
    contents = read_host(host)

    def best(stored):
        costs = scores(queries, stored, metric) * (1 if metric == "l2" else -1)
        return contents.labels[costs.argsort(axis=1)[:, :10]]

    theirs = recall(host.search(queries, 10)[1], best(rows))
    assert recall(best(floats_of(contents)), best(rows)) > theirs - 0.03


@pytest.mark.parametrize("metric", ["l2", "ip"])
@pytest.mark.parametrize("factory", [each for each in RABITQ if each[-1] in "59"])
def test_rabitq_rows_of_many_bits_are_close_to_the_originals(factory, metric):
    assert_allclose(floats_of(read_host(faiss_host(factory, metric))), ROWS, atol=0.25)


def test_wide_additive_codes_need_their_originals():
    host = faiss_host("RQ1x9")
    with pytest.raises(TypeError, match="vectors="):
        read_host(host)
    assert_same_answers(host, write_host(read_host(host, vectors=ROWS)), QUERIES)
