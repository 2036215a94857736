"""Integer dot products for AVX-512 VNNI, for AVX2, for NEON, and as portable vector code.

All give the same integers, so a saved index walks alike on every CPU.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from sid_index.kernels.cpu import INSTRUCTIONS
from sid_index.kernels.memory import call_llvm
from sid_index.kernels.simd import pick

# Bytes in one register, and how many 32-bit sums that makes.
REGISTER = {"vnni": 64, "avx2": 32, "neon": 16, "portable": 16}[INSTRUCTIONS]
SUMS = REGISTER // 4
# AVX2 adds products in 16 bits, so a byte holds at most this much, however many planes share it.
# NEON reads both sides as signed, which is the same up to here.
PEAK = 127

_X86_WORD_PRODUCTS = {"vnni": "llvm.x86.avx512.pmaddw.d.512", "avx2": "llvm.x86.avx2.pmadd.wd"}


def emit_word_products(instructions: str, builder: Any, sums: Any, left: Any, right: Any) -> Any:
    """The IR of `add_word_products`."""
    if instructions == "portable":
        return _add_portable_products(builder, sums, left, right, builder.sext)
    if instructions == "neon":
        return builder.add(sums, _neon_word_products(builder, sums.type, left, right))
    name = _X86_WORD_PRODUCTS[instructions]
    return builder.add(sums, call_llvm(builder, name, sums.type, [left, right]))


def emit_byte_products(
    instructions: str, builder: Any, sums: Any, planes: list[tuple[Any, Any]]
) -> Any:
    """The IR of `add_byte_products`, for a (levels, weights) pair from each plane."""
    if instructions == "avx2":
        words = ir.VectorType(ir.IntType(16), 2 * sums.type.count)
        pairs = [call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", words, [*p]) for p in planes]
        ones = ir.Constant(words, [1] * words.count)
        return emit_word_products(instructions, builder, sums, reduce(builder.add, pairs), ones)
    for levels, weights in planes:
        if instructions == "vnni":
            operands = [builder.bitcast(each, sums.type) for each in (sums, levels, weights)]
            sums = call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", sums.type, operands)
        elif instructions == "neon":
            operands = [sums, levels, weights]
            sums = call_llvm(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, operands)
        else:
            sums = _add_portable_products(builder, sums, levels, weights, builder.zext)
    return sums


def _neon_word_products(builder: Any, result: Any, left: Any, right: Any) -> Any:
    def products(lanes: range) -> Any:
        halves = [pick(builder, side, side, lanes) for side in (left, right)]
        return call_llvm(builder, "llvm.aarch64.neon.smull.v4i32", result, halves)

    both = [products(range(4)), products(range(4, 8))]
    return call_llvm(builder, "llvm.aarch64.neon.addp.v4i32", result, both)


def _add_portable_products(builder: Any, sums: Any, left: Any, right: Any, widen_left: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), left.type.count)
    products = builder.mul(widen_left(left, wide), builder.sext(right, wide))
    while (size := products.type.count) > sums.type.count:
        even, odd = (pick(builder, products, products, range(at, size, 2)) for at in (0, 1))
        products = builder.add(even, odd)
    return builder.add(sums, products)


@intrinsic
def add_byte_products(_: Any, sums: Any, levels: Any, weights: Any) -> Any:
    """Add four neighbouring products of unsigned levels and signed weights to each sum.

    `levels` and `weights` are tuples of registers, one of each per plane.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        planes = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        return emit_byte_products(INSTRUCTIONS, builder, args[0], list(planes))

    return sums(sums, levels, weights), emit


@intrinsic
def add_word_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add two neighbouring products of signed 16-bit lanes to each sum."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return emit_word_products(INSTRUCTIONS, builder, *args)

    return sums(sums, left, right), emit
