"""Real actors on a local Ray."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import faiss
import hnswlib
import numpy as np
import pytest
import ray
import requests
from sharding.rig import exact_costs, lowest_partition, mixture, recalls
from sharding.second_node import LOOPBACK, PRIVATE, second_node

import sid_index
from sid_index.core.measuring import NEIGHBOURS
from sid_index.sharding import cluster, sources

BASE, QUERIES = mixture(9000, 24), mixture(600, 24, seed=1)


@pytest.fixture(scope="module", autouse=True)
def local_ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_DATA_USAGE_DISABLED", "1")  # or a Dataset looks for a Prometheus
        with cluster.connected():
            yield
    assert not ray.is_initialized()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    np.save(folder / "a.npy", BASE[:5000])
    np.save(folder / "b.npy", np.asfortranarray(BASE[5000:], np.float64))
    with sid_index.shard([folder / "a.npy", folder / "b.npy"], 3, adapt=False) as index:
        yield index


def die_in(actor, target, after=False):
    """Make an actor's process end abruptly at its next call of a function. Gives its pid."""

    def arm():
        import pkgutil

        owner, name = target.rsplit(".", 1)
        original = getattr(owner := pkgutil.resolve_name(owner), name)
        setattr(owner, name, lambda *args: (after and original(*args), os._exit(1)))
        return os.getpid()

    return ray.get(actor.run.remote(arm))


def pid_of(actor):
    return ray.get(actor.run.remote(os.getpid))


def test_ray_listens_on_loopback_only(index):
    import psutil  # Ray's own copy

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for p in processes if p.is_running() for each in p.net_connections()]
    addresses = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
    assert addresses and addresses <= LOOPBACK
    assert pid_of(index.actors[0]) in [process.pid for process in processes]


def test_the_settings_that_ray_starts_under_let_no_request_out(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name, value in ({"NO_PROXY": "*"} | cluster._NO_HTTP).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(requests.exceptions.InvalidProxyURL):
            requests.get(f"http://127.0.0.1:{server.getsockname()[1]}", timeout=1)


def test_recall_is_at_the_target_also_from_several_threads(index):
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda part: index.search(part, 10)[1], np.split(QUERIES, 12))
    assert lowest_partition(index, exact_costs(BASE, QUERIES), np.vstack(list(parts))) >= 0.95
    assert index.shards_visited(QUERIES).mean() < 2
    assert np.corrcoef(index.structural_id, sid_index.estimate(BASE, k=NEIGHBOURS))[0, 1] > 0.99


def test_an_actor_killed_in_a_search_comes_back_with_its_changes(index):
    index.add_with_ids(QUERIES[:60], 10_000 + np.arange(60))
    expected = index.search(QUERIES, 10)
    pid = die_in(index.actors[0], "sid_index.core.planning.Plan.run")
    np.testing.assert_array_equal(index.search(QUERIES, 10), expected)
    assert pid_of(index.actors[0]) != pid
    assert index.remove_ids(10_000 + np.arange(60)) == 60


def test_actors_killed_in_an_add_apply_it_exactly_once(index):
    journalling, actors = "sid_index.sharding.store.write_record", index.actors[1:]
    pids = [die_in(actors[0], journalling), die_in(actors[1], journalling, after=True)]
    index.add_with_ids(QUERIES[:60], new := 20_000 + np.arange(60))
    assert not set(pids) & set(map(pid_of, actors))
    assert index.ids.tolist() == [*range(len(BASE)), *new]
    assert (index.search(QUERIES[:60], 1)[1].ravel() == new).all()
    assert index.remove_ids(new) == 60


def test_a_loaded_index_answers_alike_and_raises_once_a_shard_is_gone(index, tmp_path):
    index.save(tmp_path / "saved")
    with sid_index.load(tmp_path / "saved", mmap=True) as loaded:
        np.testing.assert_array_equal(loaded.search(QUERIES, 10), index.search(QUERIES, 10))
        np.testing.assert_array_equal(loaded.partitions, index.partitions)
        loaded.add(QUERIES[:1])
        assert loaded.ntotal == index.ntotal + 1
        ray.kill(loaded.actors[1], no_restart=True)
        with pytest.raises(sid_index.ShardError, match="Shard 1 did not answer"):
            for _ in range(1000):  # the kill takes a moment
                loaded.search(QUERIES, 10)
    with pytest.raises(sid_index.ShardError, match="closed"):
        loaded.search(QUERIES, 10)


def test_index_files_split_at_random_are_all_visited(tmp_path):
    paths = [tmp_path / f"{part}.faiss" for part in range(2)]
    for path, rows in zip(paths, np.split(BASE[:3000], [1000]), strict=True):
        host = faiss.IndexHNSWFlat(24, 8, faiss.METRIC_INNER_PRODUCT)
        host.add(rows)
        faiss.write_index(host, str(path))
    with sid_index.shard(paths) as index:
        found = index.search(QUERIES, 10)[1]
        assert recalls(exact_costs(BASE[:3000], QUERIES, "ip"), found).mean() >= 0.95
        assert (index.shards_visited(QUERIES) == 2).all()


def test_attributes_and_selectors_reach_the_actors(index):
    index.upsert([5, 6], BASE[[5, 6]], attributes={"tenant": ["a", "b"]})
    only = faiss.SearchParameters(sel=faiss.IDSelectorRange(6, 99))
    found = index.search(QUERIES[:1], 2, where={"tenant": {"$gte": "a"}}, params=only)[1]
    assert found.tolist() == [[6, -1]]


def test_a_dataset_is_read_by_its_columns():
    import ray.data

    items = [{"key": 7 * row, "embedding": BASE[row].tolist(), "text": "a"} for row in range(900)]
    dataset = ray.data.from_items(items, override_num_blocks=3)
    with pytest.raises(ValueError, match="column="):
        sid_index.shard(dataset, ids="key")
    with sid_index.shard(dataset, 2, metric="cosine", column="embedding", ids="key") as index:
        assert (index.search(3 * BASE[:900], 1)[1].ravel() == 7 * np.arange(900)).all()


def test_a_slice_of_a_memory_map_is_read_from_its_file(tmp_path):
    np.save(tmp_path / "rows.npy", BASE)
    (piece,) = sources.pieces_of_arrays([np.load(tmp_path / "rows.npy", mmap_mode="r")[100:900]])
    assert isinstance(piece, sources.FileRows)
    np.testing.assert_array_equal(piece.read()[0], BASE[100:900])


def nodes_of(index):
    own_node = lambda: ray.get_runtime_context().get_node_id()  # noqa: E731
    return ray.get([actor.run.remote(own_node) for actor in index.actors])


def kill_node_in(node, index, target, call, marker):
    """Make a call, and kill the node once one of its actors has run `target` for that call."""

    def arm():
        import pkgutil

        owner, name = target.rsplit(".", 1)
        original = getattr(owner := pkgutil.resolve_name(owner), name)
        setattr(owner, name, lambda *args: (original(*args), marker.touch(), time.sleep(600)))

    homes = nodes_of(index)
    assert node.id in homes and len(set(homes)) == 2
    assert node.addresses() <= LOOPBACK
    assert all(each.environ().items() >= PRIVATE.items() for each in node.processes()[:3])
    ray.get(index.actors[homes.index(node.id)].run.remote(arm))
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(call)
        while not marker.exists() and not result.done():
            time.sleep(0.05)
        node.kill()
    answer = result.result()
    assert marker.exists() and node.id not in nodes_of(index)
    return answer


def test_a_node_killed_during_searches_costs_no_answer(tmp_path):
    with second_node() as node, sid_index.shard(BASE[:2000], 2, adapt=False) as index:
        index.add(QUERIES[:9])
        expected = index.search(QUERIES, 10)

        def searches():
            with ThreadPoolExecutor(3) as pool:
                return list(pool.map(lambda _: index.search(QUERIES, 10), range(6)))

        target = "sid_index.core.planning.Plan.run"
        for found in kill_node_in(node, index, target, searches, tmp_path / "reached"):
            np.testing.assert_array_equal(found, expected)


def test_a_node_killed_during_a_change_to_hnswlib_shards_applies_it_once(tmp_path):
    paths, labels = [tmp_path / f"{part}.bin" for part in range(2)], 2 * np.arange(2000)
    for path, rows in zip(paths, np.split(np.arange(2000), 2), strict=True):
        host = hnswlib.Index("cosine", 24)
        host.init_index(len(rows), M=8)
        host.add_items(BASE[rows], labels[rows])
        host.mark_deleted(labels[rows[0]])
        host.save_index(str(path))
    with second_node() as node, sid_index.shard(paths, metric="cosine") as index:
        new, target = 5000 + np.arange(40), "sid_index.sharding.store.write_record"
        add = lambda: index.add_with_ids(BASE[2000:2040], new)  # noqa: E731
        kill_node_in(node, index, target, add, tmp_path / "reached")
        live = np.delete(np.arange(2040), [0, 1000])
        ids = np.append(labels, new)[live]
        assert index.ids.tolist() == ids.tolist()
        found = np.searchsorted(ids, index.search(QUERIES, 10)[1])
        assert recalls(exact_costs(BASE[live], QUERIES, "cosine"), found).mean() >= 0.95
        index.maintain()
        assert index.stats()["recall"] >= 0.95
