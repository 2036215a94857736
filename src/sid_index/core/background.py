"""Work in a thread of its own, which stands still for a fork and ends before the interpreter."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from sid_index.kernels.memory import release_freed_memory
from sid_index.kernels.threads import between_chunks, using_threads

Step = Callable[[Any], Any]

_WORTH_TRIMMING = 0.05  # CPU seconds of a thread

_tasks: "weakref.WeakSet[Task]" = weakref.WeakSet()
_standstill = threading.RLock()  # held during a fork


class _Cancelled(BaseException):
    """Unwinds a task's thread. Plugins must not catch this."""


class Task:
    """Passes a value through steps in their order. More may be added at any time.

    `on_idle` is called in the task's thread whenever the steps have run out, or one has failed.
    """

    def __init__(self, value: Any, threads: int, on_idle: Callable[["Task"], None]) -> None:
        self.value = value
        self.error: Exception | None = None
        self._threads, self._on_idle = threads, on_idle
        self._steps: deque[Step] = deque()
        self._idle, self.cancelled = threading.Event(), False
        self._lock, self._busy = threading.Lock(), threading.RLock()
        self._idle.set()
        with _standstill:
            _tasks.add(self)

    def add(self, step: Step) -> None:
        with self._lock:
            self._steps.append(step)
            if not self._idle.is_set() or self.error or self.cancelled:
                return
            try:
                self._idle.clear()
                threading.Thread(target=self._run, name="sid-index-upkeep", daemon=True).start()
            except BaseException:  # Ctrl-C, or no more threads; nobody may wait for this one
                self.cancelled = True
                self._idle.set()
                raise

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it is idle, after at most so long."""
        return self._idle.is_set() or self._idle.wait(seconds)

    def cancel(self) -> None:
        self.cancelled = True

    def _run(self) -> None:
        self._resume()
        try:
            with using_threads(self._threads), between_chunks(self._give_way):
                while step := self._next_step():
                    self._give_way()
                    self.value = step(self.value)
        except _Cancelled:
            self._idle.set()
        except Exception as error:
            self.error = error
            self._idle.set()
        finally:
            self._busy.release()
        self._on_idle(self)
        if time.thread_time() > _WORTH_TRIMMING:
            _release_thread_memory()

    def _next_step(self) -> Step | None:
        with self._lock:
            if self._steps:
                return self._steps.popleft()
            self._idle.set()
            return None

    def _resume(self) -> None:
        with _standstill:
            self._busy.acquire()

    def _give_way(self) -> None:
        self._busy.release()
        self._resume()
        if self.cancelled:
            raise _Cancelled


def _release_thread_memory() -> None:
    """glibc keeps up to 64 MB at the end of a thread's heap, but trims what lies before a block."""
    blocks = [np.empty(1 << 20, np.uint8) for _ in range(64)]
    del blocks[:-1]
    release_freed_memory()


def _stand_still() -> None:
    """Return once every task is between two chunks of work, where it holds no library's lock."""
    _standstill.acquire()
    for task in list(_tasks):
        with task._busy:
            pass


def _forget_tasks() -> None:
    _tasks.clear()
    _standstill.release()


@atexit.register
def _end_tasks() -> None:
    """The interpreter must not free what a kernel is still reading."""
    for task in list(_tasks):
        task.cancel()
        task.wait()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_stand_still, after_in_parent=_standstill.release, after_in_child=_forget_tasks
    )
