"""Changes beside searches, forks, and changes that are cut short."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from index.scenes import IDS, QUERIES, ROWS, built, found, judged, sheet

import sid_index

MORE, MORE_IDS = sheet(1200, 7), np.arange(1200) + 10**6
EVERY_ROW, EVERY_ID = np.vstack([ROWS, MORE]), np.append(IDS, MORE_IDS)


def test_searches_and_saves_beside_changes_see_whole_states(tmp_path):
    index, done, gone = built(), threading.Event(), set()

    def add(start):
        for at in range(start, start + 600, 20):
            index.add_with_ids(MORE[at : at + 20], MORE_IDS[at : at + 20])

    def remove():
        for at in range(0, 1200, 40):
            index.remove_ids(IDS[at : at + 40])
            gone.update(IDS[at : at + 40].tolist())

    def search(**options):
        while not done.wait(0.002):
            before = gone.copy()
            answer = found(index, QUERIES[:4], 10, **options)
            judged(answer, QUERIES[:4], EVERY_ROW, EVERY_ID)
            assert before.isdisjoint(answer[0].ravel().tolist())
            np.testing.assert_array_equal(index.reconstruct(IDS[-1]), ROWS[-1])

    def save():
        while not done.wait(0.02):
            index.save(tmp_path / "index")
            sid_index.load(tmp_path / "index")
            faiss.serialize_index(index)

    params = faiss.SearchParameters(sel=faiss.IDSelectorRange(0, 900))
    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(search), pool.submit(search, params=params), pool.submit(save)]
        try:
            for writer in [pool.submit(add, 0), pool.submit(add, 600), pool.submit(remove)]:
                writer.result()
        finally:
            done.set()
    for reader in readers:
        reader.result()
    assert sorted(index.ids) == sorted(EVERY_ID[1200:])
    assert judged(found(index, QUERIES, 10), QUERIES, EVERY_ROW[1200:], EVERY_ID[1200:]) >= 0.94


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("factory", ["IDMap2,HNSW16,Flat", "IDMap2,PCA32,IVF8,SQ8"])
def test_a_child_forked_in_the_middle_of_a_change_works(factory):
    index = sid_index.build(ROWS, factory, ids=IDS, keep_originals=False)
    wanted, inside, forked = index.search(QUERIES, 10)[1], threading.Event(), threading.Event()

    def child():
        assert (index.search(QUERIES, 10)[1] == wanted).all()
        index.add_with_ids(MORE, MORE_IDS)
        assert (index.search(MORE, 1)[1][:, 0] == MORE_IDS).mean() > 0.99
        assert index.to_host().ntotal == len(EVERY_ID)

    stalling = faiss.PyCallbackIDSelector(lambda _: inside.set() or not forked.wait())
    changer = threading.Thread(target=index.remove_ids, args=(stalling,))
    changer.start()
    inside.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    forked.set()
    changer.join()
    process.join(40)
    process.kill()
    assert process.exitcode == 0


def calls_made(change, stop_at=None):
    """Run a change, with Ctrl-C pressed at one of the calls that it makes within the package."""
    count = 0

    def trace(frame, *_):
        nonlocal count
        if frame.f_globals.get("__name__", "").startswith(("sid_index.core", "sid_index.graph")):
            count += 1
            if count == stop_at:
                raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        change()
    finally:
        sys.settrace(None)
    return count


CHANGES = {
    "pending": lambda index: (index.add_with_ids(MORE[:40], MORE_IDS[:40]), index.ids),
    "batch": lambda index: index.add_with_ids(MORE, MORE_IDS),
    "refit": lambda index: index.remove_ids(IDS[:1600]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_ctrl_c_leaves_all_of_a_change_or_none(name, tmp_path):
    CHANGES[name](built())  # the first call may also load kernels
    whole = built()
    total = calls_made(lambda: CHANGES[name](whole))
    for share in (0.1, 0.3, 0.5, 0.7, 0.8, 0.9):
        index = built()
        with pytest.raises(KeyboardInterrupt):
            calls_made(lambda index=index: CHANGES[name](index), int(share * total))
        assert index.ntotal in (len(ROWS), whole.ntotal)
        index.save(tmp_path / "index")
        for each in (index, sid_index.load(tmp_path / "index")):
            each.add_with_ids(QUERIES[:3], [-2, -3, -4])
            assert each.remove_ids([-2, -3, -4]) == 3
            held = np.isin(EVERY_ID, each.ids)
            assert held.sum() == index.ntotal
            answer = found(each, QUERIES[:100], 10)
            assert judged(answer, QUERIES[:100], EVERY_ROW[held], EVERY_ID[held]) >= 0.93
