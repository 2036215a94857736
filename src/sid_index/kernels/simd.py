"""A vector type for kernels, in portable LLVM IR, which splits it to fit any CPU's registers.

Vectors take `+`, `-`, `*`, `&` and `>>`, with another vector or with a scalar on the right.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sid_index.kernels.memory import INT, call_llvm

Lanes = Any  # in a kernel: a value of type Vector


class Vector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of an intrinsic."""
        return f"v{self.count}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """IR for the given lanes of `first` followed by `second`."""
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _repeat(builder: Any, value: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, 1), None)
    single = builder.insert_element(empty, value, cgutils.int32_t(0))
    return pick(builder, single, single, [0] * count)


def _operands(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any]:
    vector, other = signature.args
    if isinstance(other, Vector):
        return args[0], args[1]
    scalar = context.cast(builder, args[1], other, vector.dtype)
    return args[0], _repeat(builder, scalar, vector.count)


def _define_operator(symbol: Any, on_integers: str, on_floats: str = "") -> None:
    @type_callable(symbol)
    def infer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(symbol, Vector, types.Any)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = _operands(context, builder, signature, args)
        if signature.return_type.is_float:
            return getattr(builder, on_floats)(left, right, flags=["contract"])
        return getattr(builder, on_integers)(left, right)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.rshift, "lshr")


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Any:
    """A vector of `count` copies of a scalar."""
    value, lanes = types.unliteral(value), count.literal_value
    return Vector(value, lanes)(value, count), lambda _, b, __, args: _repeat(b, args[0], lanes)


@intrinsic
def vector_of(_: Any, values: Any) -> Any:
    """A vector from a tuple of scalars."""
    result = Vector(values.dtype, values.count)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.Constant(context.get_value_type(result), None)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, args[0])):
            vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
        return vector

    return result(values), emit


@intrinsic(prefer_literal=True)
def load(_: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """The `count` elements from `pointer[offset]` on."""
    result = Vector(pointer.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.gep(args[0], [args[1]])
        typed = builder.bitcast(address, context.get_value_type(result).as_pointer())
        return builder.load(typed, align=1)

    return result(pointer, INT, count), emit


@intrinsic(prefer_literal=True)
def load_before(_: Any, pointer: Any, offset: Any, count: Any, end: Any) -> Any:
    """Like `load`, but lanes from `pointer[end]` on are zero, and their memory is not touched."""
    result = Vector(pointer.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector, int32 = context.get_value_type(result), cgutils.int32_t
        address = builder.bitcast(builder.gep(args[0], [args[1]]), vector.as_pointer())
        left = _repeat(builder, builder.trunc(builder.sub(args[3], args[1]), int32), result.count)
        wanted = builder.icmp_signed("<", ir.Constant(left.type, list(range(result.count))), left)
        operands = [address, int32(1), wanted, ir.Constant(vector, None)]
        return call_llvm(builder, f"llvm.masked.load.{result.suffix}.p0", vector, operands)

    return result(pointer, INT, count, INT), emit


@intrinsic
def store(_: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], address, align=1)
        return context.get_dummy_value()

    return types.void(pointer, INT, vector), emit


@intrinsic
def reinterpret(_: Any, value: Any, dtype: Any) -> Any:
    """The bits of a scalar or a vector, read as another type."""
    result = dtype.instance_type
    if isinstance(value, Vector):
        result = Vector(result, value.count * value.dtype.bitwidth // result.bitwidth)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, dtype), emit


@intrinsic
def to_floats(_: Any, vector: Any) -> Any:
    result = Vector(types.float32, vector.count)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if vector.is_float:
            return args[0]
        convert = builder.sitofp if vector.dtype.signed else builder.uitofp
        return convert(args[0], context.get_value_type(result))

    return result(vector), emit


def _define_extreme(comparison: str) -> Any:
    @intrinsic
    def extreme(_: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            left, right = _operands(context, builder, signature, args)
            return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

        return vector(vector, other), emit

    return extreme


# Lane by lane, of floats. A NaN on the left gives way to the right.
smaller, larger = _define_extreme("<"), _define_extreme(">")


@intrinsic
def at_most(_: Any, vector: Any, limit: Any) -> Any:
    """An integer with bit i set where float lane i is at most the limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_ordered("<=", *_operands(context, builder, signature, args))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.count)), ir.IntType(64))

    return INT(vector, limit), emit


@intrinsic
def odd_lanes(_: Any, vector: Any) -> Any:
    """An integer with bit i set where integer lane i is odd."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        flags = builder.trunc(args[0], ir.VectorType(ir.IntType(1), vector.count))
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.count)), ir.IntType(64))

    return INT(vector), emit


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return INT(INT), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return INT(INT), lambda _, builder, __, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def shifted_in(_: Any, before: Any, vector: Any) -> Any:
    """The last lane of `before`, then all but the last of `vector`."""
    lanes = range(vector.count - 1, 2 * vector.count - 1)
    return vector(before, vector), lambda _, builder, __, args: pick(
        builder, args[0], args[1], lanes
    )


@intrinsic
def deinterleave(_: Any, vector: Any) -> Any:
    """The even lanes and the odd lanes."""
    result = types.UniTuple(Vector(vector.dtype, vector.count // 2), 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        halves = [pick(builder, args[0], args[0], range(at, vector.count, 2)) for at in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(vector), emit


def _fold(builder: Any, vector: Any, count: int, add: Any) -> Any:
    """IR that adds the halves of a vector until `count` lanes are left."""
    while (size := vector.type.count) > count:
        halves = range(size // 2), range(size // 2, size)
        vector = add(*(pick(builder, vector, vector, half) for half in halves))
    return vector


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        folded = _fold(builder, args[0], 1, builder.fadd if vector.is_float else builder.add)
        return builder.extract_element(folded, cgutils.int32_t(0))

    return vector.dtype(vector), emit


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest float lane."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        def lower(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), a, b)

        return builder.extract_element(_fold(builder, args[0], 1, lower), cgutils.int32_t(0))

    return vector.dtype(vector), emit


@intrinsic
def four_totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors of 32-bit lanes, as one vector: far cheaper than one by one."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        add, size = builder.fadd if a.is_float else builder.add, a.count

        def merge(left: Any, right: Any, pattern: tuple[int, ...], step: int) -> Any:
            # Lanes move only within groups of four, which is one cheap shuffle on any CPU.
            low = [group + lane for group in range(0, size, 4) for lane in pattern]
            high = [lane + step for lane in low]
            return add(pick(builder, left, right, low), pick(builder, left, right, high))

        pairs = [merge(x, y, (0, size, 1, size + 1), 2) for x, y in (args[:2], args[2:])]
        return _fold(builder, merge(pairs[0], pairs[1], (0, 1, size, size + 1), 2), 4, add)

    return Vector(a.dtype, 4)(a, b, c, d), emit
