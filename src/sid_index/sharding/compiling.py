"""Actors on one machine take turns at the compiler, so that all but the first read its cache."""

from pathlib import Path

from filelock import FileLock
from numba.core import event

_POLL_SECONDS = 0.005  # about what it takes to load a kernel


class _Turns(event.Listener):
    """Numba holds its lock from looking for a kernel in the cache until it has saved it there."""

    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path)

    def on_start(self, _: event.Event) -> None:
        self._lock.acquire(poll_interval=_POLL_SECONDS)

    def on_end(self, _: event.Event) -> None:
        self._lock.release()


def compile_in_turns(lock_file: Path) -> None:
    """For the rest of this process's life, with all others that name the same file."""
    event.register("numba:compiler_lock", _Turns(lock_file))
