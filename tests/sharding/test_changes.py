"""Changes, the journal and saved folders. A restart here is a new store over the same folder."""

import faiss
import numpy as np
import pytest
from sharding.rig import exact_costs, local_index, mixture, recalls

import sid_index
from sid_index.core.measuring import NEIGHBOURS
from sid_index.sharding import borders, layout, store
from sid_index.sharding.store import ShardError, Store


@pytest.fixture
def small(tmp_path):
    base = mixture(1500, 16)
    return *local_index(tmp_path, base, 3), base


@pytest.mark.parametrize("at_random", [False, True])
def test_any_changes_and_restarts_leave_what_a_dictionary_holds(tmp_path, at_random):
    pool, rng = mixture(6000, 16), np.random.default_rng(0)
    index, fleet = local_index(tmp_path, pool[:600], 3, at_random=at_random)
    held, added = set(range(600)), 600
    for count in rng.choice([1, 5, 30, 400], 24):
        if rng.random() < 0.65:
            index.add(pool[added : added + count])
            held, added = held | set(range(added, added + count)), added + count
        else:
            gone = rng.integers(added, size=count)
            assert index.remove_ids(gone) == len(held & set(gone))
            held -= set(gone)
        fleet.restart(rng.integers(3))
        assert index.ids.tolist() == sorted(held)
    ids, queries = index.ids, mixture(400, 16, seed=1)
    found = np.searchsorted(ids, index.search(queries, 10)[1])
    assert recalls(exact_costs(pool[ids], queries), found).mean() >= 0.95
    assert (
        np.corrcoef(index.structural_id, sid_index.estimate(pool[ids], k=NEIGHBOURS))[0, 1] > 0.95
    )


def test_ids_are_kept_and_never_reused(small):
    index, _, base = small
    index.add_with_ids(base[:2] + 50, [9000, 9000])
    assert index.remove_ids([9000, 77777]) == 2
    index.add(base[0] + 50)
    assert index.search(base[0] + 50, 1)[1].item() == 9001
    assert index.remove_ids(faiss.IDSelectorRange(0, 10_000)) == 1501
    assert index.ntotal == 0 and (index.search(base[:2], 3)[1] == -1).all()
    index.add(base[:1])
    assert index.search(base[:1], 2)[1].tolist() == [[9002, -1]]


def test_bad_input_changes_nothing(small):
    index, _, base = small
    with pytest.raises(ValueError, match="Row 1 of the vectors holds nan"):
        index.add(np.vstack([base[0], np.full(16, np.nan)]))
    with pytest.raises(ValueError, match="dimension 3"):
        index.search(np.ones((1, 3)), 1)
    with pytest.raises(ValueError, match="2 numbers"):
        index.add_with_ids(base[:2], [1])
    assert index.ids.tolist() == list(range(1500))


def test_a_change_that_cannot_be_written_is_not_applied(small, monkeypatch):
    index, _, base = small

    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(store, "write_record", full)
        index.add(base[:1])
    assert index.ntotal == 1500
    index.add(base[:1])
    assert index.ntotal == 1501


@pytest.mark.parametrize("lost", ["1.change", "2.change", "0.sid"])
def test_a_shard_that_lost_a_file_raises_rather_than_serve(small, tmp_path, lost):
    index, fleet, base = small
    index.add(base[:1])
    index.add(base[:1])
    shard = fleet.tickets.index(2)
    (tmp_path / str(shard) / lost).unlink()
    fleet.restart(shard)
    for _ in range(2):
        with pytest.raises(ShardError, match="cannot be recovered"):
            index.search(base[:1], 1)


def test_measuring_starts_again_after_a_restart(small, monkeypatch):
    index, fleet, _ = small
    index.add(mixture(20, 16, seed=2))
    smooth, restarts = borders._smooth, [0]

    def interrupted(shard):
        if restarts:
            fleet.restart(restarts.pop())
        return smooth(shard)

    monkeypatch.setattr(borders, "_smooth", interrupted)
    assert len(index.structural_id) == 1520 and not restarts


def test_a_failed_save_leaves_the_earlier_one_and_other_folders_alone(small, tmp_path, monkeypatch):
    index, _, base = small
    index.save(saved := tmp_path / "saved")
    index.add(base[:1])
    index.save(saved)
    files = sorted(saved.rglob("*"))
    assert len(list(saved.iterdir())) == 2
    with pytest.raises(FileExistsError, match="holds other files"):
        index.save(tmp_path)
    monkeypatch.setattr(Store, "export", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        index.save(saved)
    assert sorted(saved.rglob("*")) == files and layout.read(saved)[0].next_id == 1501


def test_a_folder_that_is_no_index_is_refused_before_ray_starts(tmp_path):
    with pytest.raises(ValueError, match="holds no sharded index"):
        sid_index.load(tmp_path)
    (tmp_path / "manifest").write_text("text")
    with pytest.raises(ValueError, match="Cannot load"):
        sid_index.load(tmp_path)


@pytest.mark.parametrize(
    ("vectors", "options", "message"),
    [
        (np.ones((3, 2)), {"shards": 4}, "cannot fill 4 shards"),
        (np.ones((3, 2)), {"shards": 257}, "at most 256"),
        (np.ones(3), {}, "must have shape"),
        (np.ones((3, 2)), {"metric": "l1"}, "not supported"),
        (np.ones((3, 2)), {"ids": [1]}, "3 numbers"),
        (np.broadcast_to(np.float32(1), (2**30, 2)), {}, "more than the limit"),
        (np.broadcast_to(np.float32(1), (9, 2**17)), {}, "dimension must be"),
        ([__file__], {"shards": 2}, "one shard"),
    ],
)
def test_bad_requests_are_refused_before_ray_starts(vectors, options, message, monkeypatch):
    monkeypatch.setattr("sid_index.sharding.cluster.connected", None)
    with pytest.raises(ValueError, match=message):
        sid_index.shard(vectors, **options)
