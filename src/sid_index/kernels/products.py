"""Integer dot products for AVX-512 VNNI, for AVX2, and as portable vector code.

All three give the same integers, so a saved index walks alike on every CPU.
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
REGISTER = {"vnni": 64, "avx2": 32, "portable": 16}[INSTRUCTIONS]
SUMS = REGISTER // 4
# AVX2 adds products in 16 bits, so a byte holds at most this much, however many planes share it.
PEAK = 127

_WORDS = ir.VectorType(ir.IntType(16), REGISTER // 2)
_SUMS = ir.VectorType(ir.IntType(32), SUMS)


def _portable_products(builder: Any, left: Any, right: Any, widen_left: Any) -> Any:
    wide = ir.VectorType(ir.IntType(32), left.type.count)
    products = builder.mul(widen_left(left, wide), builder.sext(right, wide))
    while (size := products.type.count) > SUMS:
        even, odd = (pick(builder, products, products, range(at, size, 2)) for at in (0, 1))
        products = builder.add(even, odd)
    return products


def _add_word_products(builder: Any, sums: Any, left: Any, right: Any) -> Any:
    if INSTRUCTIONS == "portable":
        return builder.add(sums, _portable_products(builder, left, right, builder.sext))
    name = {"vnni": "llvm.x86.avx512.pmaddw.d.512", "avx2": "llvm.x86.avx2.pmadd.wd"}[INSTRUCTIONS]
    return builder.add(sums, call_llvm(builder, name, _SUMS, [left, right]))


def _add_byte_products(builder: Any, sums: Any, planes: list[tuple[Any, Any]]) -> Any:
    if INSTRUCTIONS == "avx2":
        pairs = [call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", _WORDS, [*p]) for p in planes]
        ones = ir.Constant(_WORDS, [1] * _WORDS.count)
        return _add_word_products(builder, sums, reduce(builder.add, pairs), ones)
    for levels, weights in planes:
        if INSTRUCTIONS == "vnni":
            operands = [sums, builder.bitcast(levels, _SUMS), builder.bitcast(weights, _SUMS)]
            sums = call_llvm(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, operands)
        else:
            sums = builder.add(sums, _portable_products(builder, levels, weights, builder.zext))
    return sums


@intrinsic
def add_byte_products(_: Any, sums: Any, levels: Any, weights: Any) -> Any:
    """Add four neighbouring products of unsigned levels and signed weights to each sum.

    `levels` and `weights` are tuples of registers, one of each per plane.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        planes = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        return _add_byte_products(builder, args[0], list(planes))

    return sums(sums, levels, weights), emit


@intrinsic
def add_word_products(_: Any, sums: Any, left: Any, right: Any) -> Any:
    """Add two neighbouring products of signed 16-bit lanes to each sum."""
    return sums(sums, left, right), lambda _, builder, __, args: _add_word_products(builder, *args)
