import re
from dataclasses import replace
from functools import cache

import faiss
import numpy as np
import pytest
from hosts.samples import (
    DIM,
    IDS,
    QUERIES,
    ROWS,
    assert_same_answers,
    can_make,
    faiss_host,
    floats_of,
    points,
    saved,
    scores,
    through_json,
)
from numpy.testing import assert_allclose, assert_array_equal

from sid_index.hosts.reading import codec_for, read_host, write_host

# Factory string: what recall refers to, and the bytes that we hold for a row.
HOSTS = {
    "Flat": ("originals", 64),
    "IDMap,Flat": ("originals", 64),
    "HNSW8": ("originals", 64),
    "IDMap2,HNSW5,Flat": ("originals", 64),
    "HNSW8,SQ8": ("decoded", 16),
    "HNSW8,SQfp16": ("decoded", 32),
    "HNSW8,PQ8x4np": ("decoded", 4),
    "SQ4": ("decoded", 8),
    "SQ6": ("decoded", 16),
    "SQ8": ("decoded", 16),
    "SQfp16": ("decoded", 32),
    "SQbf16": ("decoded", 64),
    "PQ2np": ("decoded", 2),
    "PQ4x5np": ("decoded", 4),
    "PQ8x4fs": ("decoded", 4),
    "PQ1x4fs_64": ("decoded", 1),
    "IVF8,Flat": ("originals", 64),
    "IDMap,IVF8,Flat": ("originals", 64),
    "IVF8,SQ8": ("decoded", 20),
    "IVF8,SQfp16": ("decoded", 64),
    "IVF8,PQ4x6np": ("decoded", 8),
    "IVF8,PQ8x4fs": ("decoded", 8),
    "IVF8,PQ8x4fsr_64": ("decoded", 8),
    "IVF8_HNSW4,SQ4": ("decoded", 12),
    "IVF8(SQ8),PQ4x4np": ("decoded", 6),
    "IMI2x2,PQ4x4np": ("decoded", 6),
    "L2norm,HNSW8": ("originals", 64),
    "PCA8,Flat": ("transformed", 32),
    "IDMap2,PCA8,L2norm,HNSW8,SQ8": ("decoded", 8),
    "OPQ4,IVF8,PQ4x4np": ("decoded", 6),
    "IVF8,PQ8x4fs,RFlat": ("originals", 64),
    "IDMap,PCA8,IVF8,SQ4,RFlat": ("originals", 64),
    "HNSW8,SQ4,RFlat": ("originals", 64),
    "PQ4x4np,Refine(SQ8)": ("decoded", 16),
    "NSG16": ("originals", 64),
    "IDMap,NSG12,SQ8": ("decoded", 16),
    "NSG16,PQ4x4np": ("decoded", 2),
    "RQ3x4": ("decoded", 3),
    "RQ1x3_2x4_Nfloat": ("decoded", 7),
    "PRQ2x2x4": ("decoded", 2),
    "IVF8,RQ2x4_Nfloat": ("decoded", 9),
    "IVF8,PRQ2x3x3_Nfloat": ("decoded", 14),
    "SQ4fs": ("decoded", 8),
    "SQ6fs": ("decoded", 16),
    "IVF8,SQ4fs": ("decoded", 12),
    "IVF8,SQ8fs": ("decoded", 20),
}
HOSTS = {factory: expected for factory, expected in HOSTS.items() if can_make(factory)}
CASES = [
    (factory, metric)
    for factory in HOSTS
    for metric in ("l2", "ip")
    if metric == "l2" or not factory.startswith(("IMI", "HNSW8,PQ", "NSG16,PQ"))  # L2 only
]
every_host = pytest.mark.parametrize(("factory", "metric"), CASES)
shared_host = cache(faiss_host)


@every_host
@pytest.mark.parametrize("from_file", [False, True])
def test_rows_give_the_distances_that_faiss_reports(factory, metric, from_file, tmp_path):
    host = shared_host(factory, metric)
    contents = read_host(saved(host, tmp_path) if from_file else host)
    queries = codec_for(contents.blueprint).to_stored(QUERIES)
    ours = scores(queries, floats_of(contents), metric)

    distances, labels = host.search(QUERIES, 5)
    rows = np.searchsorted(contents.labels, labels)
    assert_array_equal(contents.labels[rows], labels)
    rounded = "fs" in factory and "RFlat" not in factory  # FastScan rounds its tables to bytes
    assert_allclose(np.take_along_axis(ours, rows, 1), distances, atol=0.5 if rounded else 1e-3)
    assert contents.metric == metric
    assert (contents.blueprint.truth, contents.vectors.data[0].nbytes) == HOSTS[factory]
    assert (contents.links is not None) == bool(re.search("(^|,)(HNSW|NSG)", factory))


@every_host
def test_an_unchanged_host_comes_back_and_the_original_is_untouched(factory, metric):
    host = shared_host(factory, metric)
    before = faiss.serialize_index(host)
    contents = through_json(read_host(host))
    if contents.links is not None:
        contents.links[:] = 0
    again = write_host(contents)

    assert_array_equal(faiss.serialize_index(host), before)
    assert type(again) is type(faiss.deserialize_index(before))
    if "Refine(" in factory:  # its first stage is encoded anew, from the decoded rows
        assert_array_equal(floats_of(read_host(again)), floats_of(contents))
    else:
        assert_same_answers(host, again)


@every_host
def test_new_rows_are_encoded_as_faiss_adds_them(factory, metric):
    contents = read_host(shared_host(factory, metric))
    codec, host, more = codec_for(contents.blueprint), write_host(contents), points(37, seed=2)
    if "NSG" in factory:
        pytest.skip("NSG takes no second add")
    if contents.blueprint.accepts_ids:
        host.add_with_ids(more, IDS[-1] + 1 + np.arange(len(more)))
    else:
        host.add(more)

    joined = contents.vectors.followed_by(codec.encode(codec.to_stored(more)))
    assert_allclose(joined.take(slice(None)), floats_of(read_host(host)), atol=1e-5)


@pytest.mark.parametrize("factory", HOSTS)
def test_a_host_is_written_with_some_or_none_of_its_rows(factory, tmp_path):
    contents = read_host(shared_host(factory, "l2"))
    blueprint = contents.blueprint.without_graph()
    for rows in (np.arange(5, 600, 3), np.arange(0)):
        vectors, labels = contents.vectors.subset(rows), contents.labels[rows]
        fewer = replace(contents, vectors=vectors, labels=labels, links=None, blueprint=blueprint)
        again = read_host(saved(write_host(fewer), tmp_path))

        assert_array_equal(again.labels, np.arange(len(rows)) if blueprint.renumbers else labels)
        if factory != "IVF8,SQfp16":  # held decoded, so rounded once more
            assert_allclose(floats_of(again), floats_of(fewer), atol=1e-5)
    codec = codec_for(again.blueprint)
    assert len(again.vectors.followed_by(codec.encode(codec.to_stored(ROWS[:3])))) == 3


@pytest.mark.parametrize("factory", ["SQ6", "PCA8,Flat", "L2norm,HNSW8", "PQ4x4np,Refine(SQ8)"])
def test_rows_map_back_as_faiss_reconstructs_them(factory):
    host = shared_host(factory, "l2")
    contents = read_host(host)
    outside = codec_for(contents.blueprint).to_outside(floats_of(contents))
    assert_allclose(outside, [host.reconstruct(row) for row in range(len(ROWS))], atol=1e-5)


def test_links_are_level_zero_of_the_graph():
    host = shared_host("HNSW8", "l2")
    slots, starts = map(faiss.vector_to_array, (host.hnsw.neighbors, host.hnsw.offsets))
    contents = read_host(host)
    assert_array_equal(contents.links, [slots[start : start + 16] for start in starts[:-1]])
    assert sum(array.nbytes for array in contents.blueprint.graph.values()) < slots.nbytes / 2


def test_an_id_map_may_sit_inside_a_transform():
    host = faiss.IndexPreTransform(
        faiss.NormalizationTransform(DIM), faiss.IndexIDMap2(faiss.IndexFlatIP(DIM))
    )
    host.add_with_ids(ROWS, IDS[::-1].copy())
    contents = read_host(host, metric="cosine")
    again = write_host(contents)

    assert_array_equal(contents.labels, IDS[::-1])
    assert contents.blueprint.requires_ids
    assert_same_answers(host, again)
    assert_array_equal(again.reconstruct(int(IDS[3])), host.reconstruct(int(IDS[3])))


def test_settings_survive_and_can_be_changed():
    host = faiss_host("IVF8,SQ8,RFlat")
    lists = faiss.extract_index_ivf(host.base_index)
    host.k_factor, lists.nprobe = 3, 5
    lists.make_direct_map()
    contents = read_host(host)
    again = write_host(replace(contents, blueprint=contents.blueprint.with_settings(nprobe=7)))

    assert (again.k_factor, faiss.extract_index_ivf(again.base_index).nprobe) == (3, 7)
    assert_array_equal(again.base_index.reconstruct(9), lists.reconstruct(9))


def test_bytes_stored_directly_stay_bytes():
    rows = np.random.default_rng(0).integers(256, size=(99, DIM)).astype(np.float32)
    for factory in ("Flat", "SQ8_direct"):
        data = read_host(faiss_host(factory, rows=rows)).vectors.data
        assert data.dtype == np.uint8
        assert_array_equal(data, rows)


@pytest.mark.parametrize("flag", ["IO_FLAG_MMAP", "IO_FLAG_MMAP_IFC"])
@pytest.mark.parametrize("factory", ["IVF8,Flat", "IVF8,PQ4x6np", "IDMap2,HNSW5,Flat"])
def test_a_host_that_faiss_has_mapped_is_read(factory, flag, tmp_path):
    host = shared_host(factory, "l2")
    mapped = faiss.read_index(str(saved(host, tmp_path)), getattr(faiss, flag, 0))
    assert_same_answers(host, write_host(read_host(mapped)))


def test_lists_on_disk_are_read_also_once_their_folder_has_moved(with_trial, tmp_path):
    (tmp_path := tmp_path / "first").mkdir()
    host = faiss.index_factory(DIM, "IVF8,Flat")
    host.train(ROWS)
    lists = faiss.OnDiskInvertedLists(8, host.code_size, str(tmp_path / "lists"))
    host.replace_invlists(lists)
    host.add(ROWS)
    assert_same_answers(host, write_host(read_host(host)))
    assert_array_equal(floats_of(read_host(saved(host, tmp_path))), ROWS)
    moved = tmp_path.rename(tmp_path.with_name("second"))
    assert_array_equal(floats_of(read_host(moved / "index")), ROWS)
    (moved / "lists").unlink()
    with pytest.raises(ValueError, match="second/lists, which cannot be opened"):
        read_host(moved / "index")


@pytest.mark.parametrize("factory", ["BFlat", "BHNSW8", "BIVF4", "BIVF4_HNSW4"])
@pytest.mark.parametrize("mapped", [False, True])
def test_squared_distances_of_binary_rows_are_hamming_distances(factory, mapped, tmp_path):
    rows = np.random.default_rng(0).integers(256, size=(330, 9), dtype=np.uint8)
    rows, queries = rows[:300], rows[300:]
    host = faiss.index_binary_factory(72, factory)
    host.train(rows)
    if mapped:
        host = faiss.IndexBinaryIDMap2(host)
        host.add_with_ids(rows, IDS[:300])
    else:
        host.add(rows)
    distances, labels = host.search(queries, 5)

    for source in (host, saved(host, tmp_path)):
        contents = through_json(read_host(source))
        codec = codec_for(contents.blueprint)
        ours = scores(codec.to_stored(queries), floats_of(contents), "l2")
        found = np.searchsorted(contents.labels, labels)
        assert_array_equal(np.take_along_axis(ours, found, 1), distances)
        assert_array_equal(codec.to_outside(floats_of(contents)), rows)
        assert_array_equal(codec.encode(codec.to_stored(queries)).data[:, :9], queries)
        assert_same_answers(host, write_host(contents), queries)
        relinked = write_host(replace(contents, blueprint=contents.blueprint.without_graph()))
        assert (relinked.search(rows, 1)[0] == 0).mean() > 0.98
    with pytest.raises(TypeError, match="packbits"):
        codec.to_stored(queries / 2)


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        ("LSH", "IndexLSH"),
        ("IVF8,SQ0", "without codes"),
        ("IVF8,FlatDedup", "IndexIVFFlatDedup"),
        ("IVF8,FlatPanorama4", "Panorama"),
        ("IDMap,IVF8,PQ4+4", "IndexIVFPQR"),
        ("SQ8,Refine(PCA8,Flat)", "IndexPreTransform"),
    ],
)
def test_other_classes_are_refused_by_name(factory, name):
    if not can_make(factory):
        pytest.skip("this FAISS is too old")
    with pytest.raises(TypeError, match=f"{name}.*sid_index.build"):
        read_host(faiss.index_factory(DIM, factory))


def test_hosts_that_cannot_be_read_faithfully_are_refused():
    with pytest.raises(ValueError, match="METRIC_L1"):
        read_host(faiss.IndexFlat(DIM, faiss.METRIC_L1))
    with pytest.raises(ValueError, match="not trained"):
        read_host(faiss.index_factory(DIM, "IVF8,Flat"))
    with pytest.raises(ValueError, match="uses 'l2'"):
        read_host(shared_host("Flat", "l2"), metric="ip")
    with pytest.raises(TypeError, match=r"9-bit.*vectors="):
        read_host(shared_host("PQ2x9np", "l2"))
    with pytest.raises(TypeError, match=r"ndarray.*sid_index.build"):
        read_host(ROWS)
    confused = faiss_host("IDMap,IVF8,Flat")
    confused.remove_ids(IDS[:5])
    with pytest.raises(ValueError, match="remove_ids"):
        read_host(confused)


@pytest.mark.parametrize(
    ("factory", "message"),
    [("Flat", "Row 703 .* nan"), ("SQfp16", "Row 703 .* (nan|inf)"), ("IVF8,Flat", "NaN")],
)
def test_nan_rows_are_refused(factory, message):
    host, more = faiss_host(factory), points(5)
    more[3, 2] = np.nan
    host.add(more)
    with pytest.raises(ValueError, match=message):
        read_host(host)


@pytest.mark.parametrize("factory", ["PQ8x4fs_96", "IVF2,PQ8x4fsr_96", "SQ6"])
def test_codes_that_span_several_blocks_come_back(factory):
    rows = points(2500, dim=1024)
    host = faiss_host(factory, rows=rows)
    assert_same_answers(host, write_host(read_host(host)), rows[::100])
