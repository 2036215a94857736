"""A readers-writer lock, since hosts cannot be searched while rows are added to them."""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

_POLL = 5e-5  # seconds
_writing = threading.RLock()  # held across a fork too, so that no child gets a half-changed host
_locks: "weakref.WeakSet[ReadWriteLock]" = weakref.WeakSet()


class ReadWriteLock:
    """`with lock:` reads. Libraries' locks cost several microseconds, a third of a quick search.

    A reader may not enter again while it is inside.
    """

    __slots__ = ("__weakref__", "_closed", "_readers")

    def __init__(self) -> None:
        self._closed = False
        self._readers: list[None] = []  # appending and popping are atomic
        _locks.add(self)

    def __enter__(self) -> None:
        self._readers.append(None)
        if self._closed:
            self._readers.pop()
            with _writing:
                self._readers.append(None)

    def __exit__(self, *_: object) -> None:
        self._readers.pop()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with _writing:
            try:
                self._closed = True
                while self._readers:
                    time.sleep(_POLL)
                yield
            finally:
                self._closed = False


def _after_fork_in_child() -> None:
    for lock in list(_locks):
        lock._readers.clear()
    _writing.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_writing.acquire,
        after_in_parent=_writing.release,
        after_in_child=_after_fork_in_child,
    )
