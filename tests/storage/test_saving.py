import copy
import errno
import io
import json
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import faiss
import numpy as np
import pytest
from index.scenes import IDS, QUERIES, ROWS, built, found, judged, sheet
from xxhash import xxh3_64_intdigest

import sid_index
from sid_index.engines import saving
from sid_index.storage.container import VERSION, Reader

FOLDER = Path(__file__).parent
FIXTURE = FOLDER / "version-1.sid"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and limits")


@cache
def saved_anew():
    """The fixture in the present format."""
    saving.write(file := io.BytesIO(), *saving.read(io.BytesIO(FIXTURE.read_bytes())))
    return file.getvalue()


def assert_same_answers(ours, theirs):
    np.testing.assert_array_equal(found(ours, QUERIES, 10), found(theirs, QUERIES, 10))
    for name in ("ids", "structural_id", "partitions"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("factory", "metric"), [("HNSW16,Flat", "ip"), ("hnswlib", "cosine"), ("IVF8,PQ16x4np", "l2")]
)
def test_a_loaded_index_answers_the_same_without_fitting(
    factory, metric, mmap, tmp_path, monkeypatch
):
    index = sid_index.build(ROWS, factory, metric=metric, recall=0.9, keep_originals=False)
    index.save(tmp_path / "index")
    monkeypatch.delattr("sid_index.core.fitting.calibrate")
    loaded = sid_index.load(tmp_path / "index", mmap=mmap)
    assert (type(loaded), loaded.recall) == (type(index), 0.9)
    assert_same_answers(loaded, index)
    np.testing.assert_array_equal(*(found(i.to_host(), QUERIES, 5) for i in (loaded, index)))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda i: pickle.loads(pickle.dumps(i))]
)
def test_copies_are_independent(duplicate):
    index = built()
    index.add_with_ids(QUERIES[:1], [1])
    twin = duplicate(index)
    assert_same_answers(twin, index)
    twin.add_with_ids(QUERIES[1:2], [2])
    index.add_with_ids(QUERIES[2:3], [2])
    np.testing.assert_array_equal(twin.reconstruct(2), QUERIES[1])


def test_a_mapped_index_changes_and_saves_over_its_own_file(tmp_path):
    path, more = tmp_path / "index", sheet(40, 3)
    built().save(path)
    before, index = path.read_bytes(), sid_index.load(path, mmap=True)
    reader = sid_index.load(path, mmap=True)
    index.add_with_ids(more, -2 - np.arange(40))
    assert len(index.ids) == len(ROWS) + 40
    assert path.read_bytes() == before
    index.save(path)
    assert_same_answers(sid_index.load(path), index)
    assert judged(found(reader, QUERIES, 10), QUERIES, ROWS, IDS) >= 0.94


@pytest.mark.parametrize("version", [1])
def test_files_of_every_version_load(version):
    index = sid_index.load(FOLDER / f"version-{version}.sid")
    rows = np.load(FOLDER / f"version-{version}.npy").astype(np.float32)
    ids, kept = np.arange(len(rows)) * 2, np.arange(len(rows)) != 10
    assert judged(found(index, rows[:50] + 9, 5), rows[:50] + 9, rows[kept], ids[kept]) >= 0.9
    index.add_with_ids(rows[:100] + 0.5, np.arange(100) * 2 + 1)
    assert index.to_host().ntotal == len(rows) + 99


def test_every_truncation_and_flipped_byte_is_refused():
    data, rng = saved_anew(), np.random.default_rng(0)
    places = [*range(80), *range(len(data) - 80, len(data)), *rng.integers(len(data), size=500)]
    for place in places:
        flipped = bytearray(data)
        flipped[place] ^= 1 << rng.integers(8)
        for bad in (flipped, data[:place], data + data[place:-1] + b"?"):
            with pytest.raises(ValueError, match="damaged"):
                saving.read(io.BytesIO(bad))


def test_only_the_vectors_of_a_mapped_file_wait_for_verify(tmp_path):
    data = saved_anew()
    state = Reader(io.BytesIO(data)).document["state"]
    for entry in (state["graph"]["codes"], state["graph"]["links"], state["vectors"]["data"]):
        flipped = bytearray(data)
        flipped[entry["offset"] + 9] ^= 1
        (tmp_path / "index").write_bytes(flipped)
        with pytest.raises(ValueError, match="fails its checksum"):
            sid_index.load(tmp_path / "index", mmap=True, verify=entry is state["vectors"]["data"])
    assert sid_index.load(tmp_path / "index", mmap=True).ntotal == 404


def leaves(node):
    for key, value in node.items():
        yield node, key
        if isinstance(value, dict) and key != "settings":
            yield from leaves(value)


def test_a_rewritten_table_of_contents_is_refused_or_harmless():
    data = saved_anew()
    document = Reader(io.BytesIO(data)).document
    arrays, refused = data[: -16 - int.from_bytes(data[-16:-8], "little")], 0
    for node, key in list(leaves(document)):
        kept = node[key]
        for node[key] in (None, -64, 2**62, "object", [2**40, 3], {}):
            text = json.dumps(document).encode()
            trailer = np.array([len(text), xxh3_64_intdigest(text)], "<u8").tobytes()
            try:
                loaded = saving.read(io.BytesIO(arrays + text + trailer))
            except ValueError:
                refused += 1
            else:
                assert key not in ("offset", "dtype", "shape", "xxh3", "bits", "width", "form")
                assert loaded[0].count() == 404
        node[key] = kept
    assert refused > 500


@pytest.mark.parametrize(
    "spoil",
    [
        lambda s: replace(s, labels=s.labels[:-1]),
        lambda s: replace(s, labels=s.labels.astype(np.int32)),
        lambda s: replace(s, representatives=s.representatives + len(s.labels)),
        lambda s: replace(s, status=s.status + 3),
        lambda s: replace(s, vectors=replace(s.vectors, data=s.vectors.data[:, :-1])),
        lambda s: replace(s, table=replace(s.table, ratios=s.table.ratios[:, :, :-1])),
        lambda s: replace(s, graph=replace(s.graph, links=s.graph.links - 5)),
        lambda s: replace(s, graph=replace(s.graph, codes=s.graph.codes[:-1])),
        lambda s: replace(s, graph=replace(s.graph, duplicates=np.zeros_like(s.graph.duplicates))),
        lambda s: replace(s, graph=replace(s.graph, traits=None)),
        lambda s: replace(s, graph=replace(s.graph, coder=replace(s.graph.coder, bits=3))),
        lambda s: replace(
            s,
            graph=replace(
                s.graph, entries=replace(s.graph.entries, rows=s.graph.entries.rows + 400)
            ),
        ),
    ],
)
def test_a_wrong_structure_with_right_checksums_is_refused(spoil):
    engine, blueprint = saving.read(io.BytesIO(saved_anew()))
    record = engine.record()
    engine.record = lambda: replace(record, state=spoil(record.state))
    saving.write(file := io.BytesIO(), engine, blueprint)
    with pytest.raises(ValueError, match="damaged"):
        saving.read(io.BytesIO(file.getvalue()))


def test_foreign_and_newer_files_are_named(tmp_path):
    faiss.write_index(faiss.IndexFlat(4), str(tmp_path / "plain"))
    with pytest.raises(ValueError, match=r"plain.*sid_index\.augment"):
        sid_index.load(tmp_path / "plain")
    with pytest.raises(ValueError, match=r"sid_index\.load"):
        sid_index.augment(FIXTURE)
    data = bytearray(FIXTURE.read_bytes())
    data[8] = VERSION + 1
    (tmp_path / "newer").write_bytes(data)
    with pytest.raises(ValueError, match="Upgrade"):
        sid_index.load(tmp_path / "newer")


@posix_only
def test_a_killed_save_leaves_the_old_file(tmp_path):
    (path := tmp_path / "index").write_bytes(b"old")
    script = (
        "import os, sys, sid_index\n"
        "from sid_index.storage.container import Writer\n"
        "Writer.finish = lambda *_: os.kill(os.getpid(), 9)\n"
        "sid_index.load(sys.argv[1]).save(sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", script, FIXTURE, path]).returncode == -9
    assert path.read_bytes() == b"old"


@posix_only
@pytest.mark.parametrize("method", ["save", "save_index"])
def test_a_save_that_runs_out_of_room_leaves_only_the_old_file(method, tmp_path):
    import resource

    (path := tmp_path / "index").write_bytes(b"old")
    save = getattr(built("hnswlib", count=100), method)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"Errno {errno.EFBIG}|Free some space"):
            save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


@posix_only
def test_a_save_keeps_permissions_and_links(tmp_path):
    (tmp_path / "index").touch(0o600)
    (tmp_path / "link").symlink_to("index")
    sid_index.load(FIXTURE).save(tmp_path / "link")
    assert (tmp_path / "index").stat().st_mode & 0o777 == 0o600
    assert sid_index.load(tmp_path / "index").ntotal == 404
