"""Serial kernels on a pool of threads. Unlike Numba's `parallel=True`, this survives a fork."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

from threadpoolctl import ThreadpoolController

_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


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
def between_chunks(pause: Callable[[], None]) -> Iterator[None]:
    """Have the enclosed work call `pause` often, in this thread. It may wait, or raise."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


@contextmanager
def serial_blas() -> Iterator[None]:
    """For work that our own threads spread over the cores, where more would only contend."""
    with using_threads(thread_count()), _blas_limit.held():
        yield


class _BlasLimit:
    """BLAS has one limit for the whole process, so one thread at a time lowers and restores it.

    A second would take the first's limit for the original, and leave it in place for good.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._restore: Callable[[], None] | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with ExitStack() as undo:
            if (lock := self._lock).acquire(blocking=False):
                undo.callback(lock.release)
                self._lower(undo)
            yield

    def _lower(self, undo: ExitStack) -> None:
        parallel = [each["filepath"] for each in _blas().info() if each["num_threads"] != 1]
        if parallel:
            limit = _blas().select(filepath=parallel).limit(limits=1)
            self._restore = undo.enter_context(limit).restore_original_limits
            undo.callback(setattr, self, "_restore", None)

    def after_fork(self) -> None:
        """The thread that would have restored the limit is not in the child."""
        restore, self._restore, self._lock = self._restore, None, threading.Lock()
        if restore is not None:
            restore()


_blas_limit = _BlasLimit()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "sid-index", initializer=_limit.set, initargs=(1,))


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_blas_limit.after_fork)


def for_chunks(work: Callable[[int, int], object], count: int, chunk: int) -> None:
    """Call `work(start, stop)` on every chunk of `range(count)`, in parallel.

    The calling thread works too, so Ctrl-C is felt after one chunk. No work outlives the call.
    """
    if (pause := _pause.get()) is not None:
        pause()
    if 0 < count <= chunk:
        work(0, count)
        return
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        try:
            for start in starts:
                work(start, min(start + chunk, count))
                if (pause := _pause.get()) is not None:
                    pause()
        finally:
            for _ in starts:  # after an error, leave nothing for the other threads
                pass

    extra = min(thread_count(), -(-count // chunk)) - 1
    helpers = [_pool().submit(drain) for _ in range(extra)]
    try:
        with using_threads(1):
            drain()
    finally:
        running = [helper for helper in helpers if not helper.cancel()]
        wait(running)
    for helper in running:
        helper.result()
