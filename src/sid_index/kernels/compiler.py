"""The two ways in which a function is compiled: as a cached kernel, or inlined into one."""

import hashlib
import logging
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from sid_index.kernels.cpu import INSTRUCTIONS
from sid_index.kernels.inlining import register_helper

Compiled = Callable[..., Any]

# Full fastmath would let the compiler assume that no value is infinite or NaN.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}
_PACKAGE = Path(__file__).parents[1]


def inline(function: Callable[..., Any]) -> Compiled:
    """Compile a helper that only kernels call. It cannot allocate, and counts no references."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    register_helper(function, _OPTIONS | options)
    return function


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls: on first use, cached on disk, without the GIL."""
    # Numba names a cache entry after the function, and misses edits to helpers in other files.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return njit(**_OPTIONS)(function)


@cache
def _fingerprint(module: str) -> str:
    """A digest of the instruction set, a module's source, and all that it imports from here."""
    source = _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py").read_bytes()
    digest = hashlib.sha256(INSTRUCTIONS.encode() + source)
    for imported in re.findall(rb"^from (sid_index[\w.]+) import", source, re.MULTILINE):
        digest.update(_fingerprint(imported.decode()).encode())
    return digest.hexdigest()[:12]


class _Announcer(event.Listener):
    """Explains the pause when a kernel is not in the cache."""

    announced = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.announced and compilation.data["dispatcher"].__module__.startswith("sid_index"):
            self.announced = True
            logging.getLogger("sid_index").warning(
                "sid-index is compiling its kernels for this CPU. "
                "This takes up to half a minute; later runs use the cache."
            )

    def on_end(self, compilation: event.Event) -> None:
        """The interface requires it; there is nothing to add."""


event.register("numba:compile", _Announcer())
