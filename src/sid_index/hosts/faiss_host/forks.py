"""Calling FAISS in a forked child, where OpenMP would wait forever for its parent's threads."""

import os
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import faiss

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_FIRST_PROCESS = os.getpid()


def fork_safe(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """In a forked child, FAISS gets one thread during the call."""

    @wraps(function)
    def guarded(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if os.getpid() == _FIRST_PROCESS:
            return function(*arguments, **options)
        before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            return function(*arguments, **options)
        finally:
            faiss.omp_set_num_threads(before)

    return guarded
