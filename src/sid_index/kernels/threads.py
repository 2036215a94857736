"""Serial kernels on a pool of threads. Unlike Numba's `parallel=True`, this survives a fork."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_count() -> int:
    """The limit of the enclosing `using_threads`, or else FAISS's, which is OpenMP's."""
    if limit := _limit.get():
        return limit
    import faiss

    return int(faiss.omp_get_max_threads())


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run the enclosed work on `count` threads. None keeps the current setting."""
    token = _limit.set(count or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def serial_blas() -> Iterator[None]:
    """For work that our own threads spread over the cores, where more would only contend."""
    with using_threads(thread_count()), _libraries().limit(limits=1, user_api="blas"):
        yield


_libraries = cache(ThreadpoolController)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "sid-index", initializer=_limit.set, initargs=(1,))


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def for_chunks(work: Callable[[int, int], object], count: int, chunk: int) -> None:
    """Call `work(start, stop)` on every chunk of `range(count)`, in parallel.

    The calling thread works too, so Ctrl-C is felt after one chunk. No work outlives the call.
    """
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        try:
            for start in starts:
                work(start, min(start + chunk, count))
        finally:
            for _ in starts:  # after an error, leave nothing for the other threads
                pass

    extra = min(thread_count(), -(-count // chunk)) - 1 if count > chunk else 0
    helpers = [_pool().submit(drain) for _ in range(extra)]
    try:
        with using_threads(1):
            drain()
    finally:
        running = [helper for helper in helpers if not helper.cancel()]
        wait(running)
    for helper in running:
        helper.result()
