import pickle
import subprocess
import sys

import faiss
import hnswlib
import numpy as np
import pytest
from hosts.samples import ROWS, can_make, faiss_host, floats_of, hnswlib_host, points, saved
from numpy.testing import assert_array_equal

from sid_index.hosts.reading import read_host

KINDS = [
    "hnswlib",
    "BFIndex",
    "BHNSW4",
    "IDMap2,HNSW4",
    "IVF2_HNSW4,SQ6",
    "IVF2,PQ2x4fsr",
    "PQ2x2np,RFlat",
    "PCA2,L2norm,SQ8",
    "NSG4",
    "BIVF2",
    "PRQ2x2x2_Nqint8",
    "IVF2,RaBitQfs2",
    "IVF2,SQ8fs",
]
KINDS = [kind for kind in KINDS if kind[0] in "hB" or can_make(kind)]


def small_host(kind):
    rows = points(30, dim=4)
    if kind == "hnswlib":
        return hnswlib_host(rows=rows, m=2)
    if kind == "BFIndex":
        host = hnswlib.BFIndex("l2", 4)
        host.init_index(len(rows))
        host.add_items(rows)
    elif kind[0] == "B":
        host = faiss.index_binary_factory(128, kind)
        host.train(rows.view(np.uint8))
        host.add(rows.view(np.uint8))
    elif kind == "NSG4":
        host = faiss.index_factory(4, kind)
        host.build_type, host.GK, host.nsg.L = 0, 8, 8  # the usual ones need more rows
        host.add(rows)
    else:
        host = faiss_host(kind, rows=rows)
    return host


@pytest.fixture
def limits_in_this_process():
    """In place of a trial process for each of thousands of files."""
    if not hasattr(faiss, "set_deserialization_loop_limit"):
        pytest.skip("this FAISS has no limits of its own")
    before = faiss.get_deserialization_vector_byte_limit(), faiss.get_deserialization_loop_limit()
    faiss.set_deserialization_vector_byte_limit(1 << 26)
    faiss.set_deserialization_loop_limit(1 << 16)
    yield
    faiss.set_deserialization_vector_byte_limit(before[0])
    faiss.set_deserialization_loop_limit(before[1])


@pytest.mark.usefixtures("limits_in_this_process")
@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_refused(kind, tmp_path):
    whole = saved(small_host(kind), tmp_path).read_bytes()
    cuts = [*range(0, len(whole), 13), *range(len(whole) - 9, len(whole))]
    for number, size in enumerate(cuts):
        (path := tmp_path / str(number)).write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            read_host(path, metric="l2")


@pytest.mark.usefixtures("limits_in_this_process")
@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_is_refused_or_gives_rows_that_kernels_can_trust(kind, tmp_path):
    whole = np.fromfile(saved(small_host(kind), tmp_path), np.uint8)
    random, refused = np.random.default_rng(0), 0
    for number in range(300):
        damaged, at = whole.copy(), random.integers(200 if number % 2 else len(whole))
        damaged[at] ^= random.integers(1, 256, dtype=np.uint8)
        damaged.tofile(path := tmp_path / str(number))
        try:
            contents = read_host(path, metric="l2")
        except (ValueError, TypeError) as error:
            assert str(error).endswith("."), "the message is not one of ours"
            refused += 1
            continue
        assert len(contents.labels) == len(contents.vectors) <= 30
        assert np.isfinite(floats_of(contents)).all()
        if contents.links is not None:
            assert -1 <= contents.links.min() <= contents.links.max() < len(contents.labels)
    assert 0 < refused < 300


@pytest.mark.parametrize("count", [2**32, 2**39])
def test_a_huge_count_is_refused_by_another_process(count, with_trial, tmp_path, monkeypatch):
    path = saved(small_host("IDMap2,HNSW4"), tmp_path)
    assert len(read_host(path).labels) == 30
    whole = path.read_bytes()
    at = whole.index(b"IHNf") + 37  # the length of the first array
    path.write_bytes(whole[:at] + count.to_bytes(8, "little") + whole[at + 8 :])
    monkeypatch.delattr(faiss, "read_index")
    with pytest.raises(ValueError, match="damaged"):
        read_host(path)


def test_a_small_file_of_millions_of_lists_is_read(with_trial, tmp_path):
    host, rows = faiss.index_factory(4, "IMI2x11,Flat"), points(500, dim=4)
    coarse = faiss.downcast_index(host.quantizer)
    faiss.copy_array_to_vector(points(2048, 1, dim=4).ravel(), coarse.pq.centroids)
    coarse.is_trained, coarse.ntotal, host.is_trained = True, host.nlist, True
    host.add(rows)
    assert_array_equal(floats_of(read_host(saved(host, tmp_path))), rows)


def test_a_link_out_of_bounds_is_refused_in_an_object_too():
    host = faiss_host("HNSW8")
    faiss.rev_swig_ptr(host.hnsw.neighbors.data(), 1)[0] = len(ROWS)
    with pytest.raises(ValueError, match="link points outside"):
        read_host(host)


def test_foreign_files_are_refused(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    (tmp_path / "text").write_text("Index of all the vectors\n" * 9)
    (tmp_path / "zeros").write_bytes(bytes(999))
    (tmp_path / "pickle").write_bytes(pickle.dumps(hnswlib_host()))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a FAISS or hnswlib index"):
            read_host(path)
    with pytest.raises(IsADirectoryError, match="folder"):
        read_host(tmp_path)
    with pytest.raises(FileNotFoundError):
        read_host(str(tmp_path / "missing"))


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_read_refers_to_the_file(kind, tmp_path):
    host = small_host(kind)
    path, expected = saved(host, tmp_path), read_host(host)
    contents = read_host(path, metric="l2")
    path.write_bytes(b"\xff" * path.stat().st_size)
    assert_array_equal(floats_of(contents), floats_of(expected))
    assert_array_equal(contents.labels, expected.labels)


PEAK = """
import re, sys
from pathlib import Path
import sid_index.hosts.built_in
from sid_index.hosts.reading import read_host

def status(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024

before = status("VmRSS")
read_host(sys.argv[1], metric="l2")
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["Flat", "IVF4,Flat", "BFIndex"])
def test_a_file_and_its_copy_are_never_in_memory_together(kind, tmp_path):
    if kind != "BFIndex" and not hasattr(faiss, "ZeroCopyIOReader"):
        pytest.skip("this FAISS loads a file whole")
    rows = points(100_000, dim=256)
    if kind == "BFIndex":
        host = hnswlib.BFIndex("l2", 256)
        host.init_index(len(rows))
        host.add_items(rows)
    else:
        host = faiss_host(kind, rows=rows)
    path = saved(host, tmp_path)
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, path]))
    assert peak < 1.4 * rows.nbytes
    assert_array_equal(floats_of(read_host(path, metric="l2")), rows)
