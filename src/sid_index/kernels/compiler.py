"""The two ways in which a function is compiled: as a cached kernel, or inlined into one."""

import inspect
from collections.abc import Callable
from typing import Any

from numba import njit

from sid_index.kernels.cache import KernelCache, fingerprint
from sid_index.kernels.inlining import register_helper

Compiled = Callable[..., Any]

# Full fastmath would let the compiler assume that no value is infinite or NaN.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a helper that only kernels call. It cannot allocate, and counts no references."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    register_helper(function, _OPTIONS | options)
    return function


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls: on first use, cached on disk, without the GIL."""
    function.__qualname__ += f"_{fingerprint(inspect.getfile(function))}"
    compiled: Any = njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled
