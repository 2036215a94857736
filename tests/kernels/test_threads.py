import os
import threading
from contextlib import contextmanager

import numpy as np  # noqa: F401 (loads the BLAS whose limit is watched)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sid_index.kernels.threads import for_chunks, serial_blas, thread_count, using_threads


def numpy_threads():
    return next(each["num_threads"] for each in threadpool_info() if "numpy" in each["filepath"])


@contextmanager
def in_another_thread(context):
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with context():
            entered.set()
            leave.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


@pytest.fixture
def three_blas_threads():
    # On a thread that ends, since threadpoolctl reserves the limit for the thread that set it.
    def set_limit(count):
        thread = threading.Thread(target=threadpool_limits, args=(count, "blas"))
        thread.start()
        thread.join()

    before = numpy_threads()
    set_limit(3)
    yield
    set_limit(before)


def test_every_chunk_runs_once_and_an_error_reaches_the_caller():
    done = []
    with using_threads(3):
        for_chunks(lambda start, stop: done.extend(range(start, stop)), 1003, 10)
        with pytest.raises(ZeroDivisionError):
            for_chunks(lambda start, _: 1 // (start - 500), 1003, 10)
    assert sorted(done) == list(range(1003))


def test_limiting_blas_leaves_our_own_threads(three_blas_threads):
    before = thread_count()
    with serial_blas():
        assert (thread_count(), numpy_threads()) == (before, 1)
    assert numpy_threads() == 3


@pytest.mark.parametrize("first", [serial_blas, lambda: threadpool_limits(1)])
def test_overlapping_limits_leave_blas_as_it_was(three_blas_threads, first):
    second = serial_blas()
    with in_another_thread(first):
        second.__enter__()
    second.__exit__(None, None, None)
    assert numpy_threads() == 3


def test_a_child_forked_during_the_limit_gets_its_blas_back(three_blas_threads):
    with in_another_thread(serial_blas):
        if (child := os.fork()) == 0:
            os._exit(numpy_threads())
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
