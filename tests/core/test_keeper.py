"""Upkeep in the background: beside changes, failures, forks and the end of the process."""

import logging
import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
from index.scenes import COUNT, IDS, QUERIES, ROWS, built, found, judged, sheet

import sid_index
from sid_index.core import keeper
from sid_index.kernels.threads import for_chunks

MORE, MORE_IDS = sheet(100, 7), np.arange(100) + 10**6


@pytest.fixture
def gate(monkeypatch):
    """Refits in the background wait until it is set."""
    gate, refitted = threading.Event(), keeper.refitted

    def waiting(state):
        while not gate.wait(0.001):
            for_chunks(lambda *_: None, 1, 1)
        return refitted(state)

    monkeypatch.setattr(keeper, "refitted", waiting)
    yield gate
    gate.set()


def shrunk(index):
    """By enough to need a refit."""
    index.remove_ids(IDS[:1400])
    return index


def test_changes_made_during_a_refit_are_kept(gate, caplog):
    caplog.set_level(logging.INFO, "sid_index")
    index = built("hnswlib")
    index.upsert(IDS[-1:], ROWS[-1:], attributes={"tag": ["old"]})
    for label in IDS[:1400]:
        index.delete_vector(label)
    assert index.stats()["upkeep_running"]
    index.add_items(MORE, MORE_IDS, attributes={"tag": ["new"] * 100})
    index.upsert(IDS[-1:], QUERIES[:1])
    index.set_attributes(IDS[-2:-1], tag=["old"])
    index.mark_deleted(IDS[1400])
    ids, rows = (
        np.r_[IDS[1401:-1], MORE_IDS, IDS[-1]],
        np.vstack([ROWS[1401:-1], MORE, QUERIES[:1]]),
    )
    for refits in (0, 1):
        assert index.stats()["refits"] == refits
        np.testing.assert_array_equal(index.ids, ids)
        assert judged(found(index, QUERIES, 10), QUERIES, rows, ids) >= 0.94
        assert set(found(index, QUERIES[:1], 2, where={"tag": "old"})[0][0]) == set(IDS[-2:])
        gate.set()
        index.maintain()
    index.unmark_deleted(IDS[1400])
    assert [r.message.split()[0] for r in caplog.records if r.levelname == "INFO"] == ["Refitted"]


def test_a_refit_comes_in_with_no_further_call():
    index = shrunk(built())
    size = index.stats()["bytes"]
    for thread in threading.enumerate():
        if thread.name == "sid-index-upkeep":
            thread.join()
    assert index.stats()["refits"] == 1
    assert index.stats()["bytes"] < 0.8 * size


def test_a_failure_is_logged_and_loses_nothing(monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(keeper, "refitted", lambda _: 1 / 0)
        index = shrunk(built())
        index.add_with_ids(MORE, MORE_IDS)
        index.maintain()
    assert "ZeroDivisionError" in caplog.text
    assert index.stats()["failures"] > 0 == index.stats()["refits"]
    index.remove_ids(MORE_IDS)
    assert judged(found(index, QUERIES, 10), QUERIES, ROWS[1400:], IDS[1400:]) >= 0.94
    index.maintain()
    assert index.stats()["refits"] == 1


def test_a_change_larger_than_the_rest_supersedes_a_refit(gate):
    index = shrunk(built())
    index.remove_ids(IDS[1400:2900])
    gate.set()
    index.maintain()
    np.testing.assert_array_equal(index.ids, IDS[2900:])


def test_without_adapt_answers_do_not_depend_on_the_pace_of_upkeep():
    def answers(waits):
        index, rows = sid_index.build(ROWS, "IDMap2,Flat", ids=IDS, adapt=False), sheet(4000, 9)
        for start in range(0, len(rows), 100):
            index.add_with_ids(rows[start : start + 100], np.arange(100) + start + 10**6)
            index.remove_ids(IDS[start // 10 :][:10])
            if waits and index._engine._job:
                index._engine._job.task.wait()
            yield found(index, QUERIES[:50], 10, recall=0.8)
        yield found(index, QUERIES[:50], 10)
        assert index.ntotal == COUNT + 3600
        index.maintain()
        assert index.stats()["refits"] == 1

    np.testing.assert_array_equal(list(answers(waits=False)), list(answers(waits=True)))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_refit_makes_its_own(gate):
    def finish():
        gate.set()
        index.add_with_ids(MORE[:10], MORE_IDS[:10])
        index.maintain()
        assert (index.stats()["refits"], index.ntotal) == (1, 1610)

    index = shrunk(built())
    child = multiprocessing.get_context("fork").Process(target=finish)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    finish()


def test_the_process_ends_without_waiting_for_a_refit(tmp_path):
    built().save(tmp_path / "index")
    script = (
        "import sys, sid_index\n"
        "from sid_index.core import keeper\n"
        "def endless(state, refitted=keeper.refitted):\n"
        "    while True: refitted(state)\n"
        "keeper.refitted = endless\n"
        "index = sid_index.load(sys.argv[1])\n"
        "index.remove_ids(index.ids[:1400])\n"
        "assert index.stats()['upkeep_running']\n"
    )
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "index"], capture_output=True, timeout=300
    )
    assert (run.returncode, run.stderr) == (0, b"")
