"""Which vector instructions the kernels use."""

import os

import llvmlite.binding
from numba import config


def supported_instructions() -> list[str]:
    """The dot-product paths that Numba's target CPU can run, fastest first."""
    enabled = config.CPU_FEATURES
    if enabled is None:
        enabled = llvmlite.binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
    needs = {"vnni": {"+avx512vnni", "+avx512bw"}, "avx2": {"+avx2"}, "portable": set()}
    return [name for name, features in needs.items() if features <= set(enabled.split(","))]


def _chosen_instructions() -> str:
    supported = supported_instructions()
    chosen = os.environ.get("SID_INDEX_INSTRUCTIONS", supported[0])
    if chosen not in supported:
        raise ValueError(
            f"SID_INDEX_INSTRUCTIONS is {chosen!r}, but this CPU runs only {supported}. "
            "Choose one of those, or unset it."
        )
    return chosen


INSTRUCTIONS = _chosen_instructions()
LINE = 64  # bytes in a cache line, and in the widest vector register
