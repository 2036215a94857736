"""Which vector instructions the kernels use."""

import os

from llvmlite import binding as llvm
from numba import config
from numba.core.codegen import get_host_cpu_features

_BYTE_DOT_PRODUCT = """
define i32 @dot(<16 x i8> %a, <16 x i8> %b) {
  %left = sext <16 x i8> %a to <16 x i32>
  %right = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %left, %right
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def supported_instructions() -> list[str]:
    """The dot-product paths that Numba's target CPU can run, fastest first."""
    name = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return instructions_of(llvm.get_process_triple(), name, features)


def instructions_of(triple: str, name: str, features: str) -> list[str]:
    """The same for any CPU, described as LLVM does."""
    if triple.startswith(("aarch64", "arm64")):
        return ["neon", "portable"] if _has_sdot(triple, name, features) else ["portable"]
    needs = {"vnni": {"+avx512vnni", "+avx512bw"}, "avx2": {"+avx2"}, "portable": set()}
    return [path for path, needed in needs.items() if needed <= set(features.split(","))]


def _has_sdot(triple: str, name: str, features: str) -> bool:
    """On ARM, a CPU's name implies features that are not listed, so see what LLVM emits for it."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(triple).create_target_machine(name, features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_BYTE_DOT_PRODUCT))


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
