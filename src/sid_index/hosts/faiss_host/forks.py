"""Calling FAISS in a forked child, where OpenMP would wait forever for its parent's threads."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import faiss

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_IMPORTING_PROCESS = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


def fork_safe(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """In a forked child, FAISS gets one thread during the call."""

    @wraps(function)
    def guarded(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if os.getpid() == _IMPORTING_PROCESS and not _imported_after_a_fork():
            return function(*arguments, **options)
        with one_thread():
            return function(*arguments, **options)

    return guarded


@contextmanager
def one_thread() -> Iterator[None]:
    """For the calling thread alone, as OpenMP keeps a limit for each."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


@cache
def _imported_after_a_fork() -> bool:
    """Only Linux knows, if the parent never loaded us. Elsewhere OpenMP survives a fork."""
    try:
        after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return False
    return bool(int(after_name.split()[6]) & _FORKED_WITHOUT_EXEC)
