"""The NEON path, compiled for AArch64 and run under QEMU's user-mode emulator."""

import shutil
import struct
import subprocess

import numpy as np
import pytest
from llvmlite import binding as llvm
from llvmlite import ir

from sid_index.kernels.cpu import instructions_of
from sid_index.kernels.products import PEAK, emit_byte_products, emit_word_products

LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-darwin"
CASES, BASE, DATA = 400, 0x400000, 0x10000  # the program's address, and its data's offset
emulated = pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs qemu-user")

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def machine_code(emit, element, operands):
    """A function that does `emit` on each case at its argument: sums, then 16-byte operands."""
    module, int64 = ir.Module(), ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [int64]), "run")
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    end = builder.add(function.args[0], int64(CASES * 16 * (1 + operands)))
    builder.branch(loop)
    builder.position_at_end(loop)
    case = builder.phi(int64)

    def register(number, bits):
        vector = ir.VectorType(ir.IntType(bits), 128 // bits)
        return builder.inttoptr(builder.add(case, int64(16 * number)), vector.as_pointer())

    loaded = [builder.load(register(1 + at, element)) for at in range(operands)]
    builder.store(emit(builder, builder.load(register(0, 32)), loaded), register(0, 32))
    following = builder.add(case, int64(16 * (1 + operands)))
    case.add_incoming(function.args[0], entry)
    case.add_incoming(following, loop)
    builder.cbranch(builder.icmp_unsigned("<", following, end), loop, done)
    ir.IRBuilder(done).ret_void()
    machine = llvm.Target.from_triple(LINUX).create_target_machine("neoverse-n1")
    compiled = llvm.ObjectFileRef.from_data(machine.emit_object(llvm.parse_assembly(str(module))))
    return next(section.data() for section in compiled.sections() if section.is_text())


def executable(code, data):
    """An ELF file that calls `code` on `data`, writes the data to standard output and exits."""

    def move(register, value, shift=0):
        return 0xD2800000 | shift // 16 << 21 | value >> shift << 5 | register

    system_call, call_code = 0xD4000001, 0x94000000 | 9
    write = move(0, 1), move(1, BASE + DATA, 16), move(2, len(data)), move(8, 64), system_call
    leave = move(0, 0), move(8, 93), system_call
    start = struct.pack("<10I", move(0, BASE + DATA, 16), call_code, *write, *leave)
    size = DATA + len(data)
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQIHHHHHH", 2, 183, 1, BASE + 120, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 7, 0, BASE, BASE, size, size, 0x10000)
    return (header + segment + start + code).ljust(DATA, b"\0") + data


def run_on_arm(emit, sums, operands, folder):
    cases = np.hstack([each.view(np.uint8) for each in (sums, *operands)])
    program = folder / "program"
    code = machine_code(emit, 8 * operands[0].itemsize, len(operands))
    program.write_bytes(executable(code, cases.tobytes()))
    program.chmod(0o700)
    command = ["qemu-aarch64", "-cpu", "neoverse-n1", program]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return np.frombuffer(output, np.int32).reshape(CASES, -1)[:, :4]


def integers(rng, low, high, dtype):
    """Registers of random lanes, a third of them at one end of their range."""
    shape, margin = (CASES, 16 // np.dtype(dtype).itemsize), (high - low) // 4
    return rng.integers(low - margin, high + margin + 1, shape).clip(low, high).astype(dtype)


def added_products(left, right):
    return (left.astype(np.int64) * right).reshape(CASES, 4, -1).sum(axis=2)


@emulated
@pytest.mark.parametrize(("planes", "top"), [(1, PEAK), (2, 15), (4, 3)])
def test_byte_products_on_arm_are_numpys(planes, top, tmp_path):
    rng = np.random.default_rng(planes)
    sums = integers(rng, -(2**30), 2**30, np.int32)
    levels = [integers(rng, 0, top, np.uint8) for _ in range(planes)]
    weights = [integers(rng, -PEAK, PEAK, np.int8) for _ in range(planes)]

    def emit(builder, sums, loaded):
        pairs = list(zip(loaded[:planes], loaded[planes:], strict=True))
        return emit_byte_products("neon", builder, sums, pairs)

    found = run_on_arm(emit, sums, levels + weights, tmp_path)
    np.testing.assert_array_equal(found, sums + sum(map(added_products, levels, weights)))


@emulated
def test_word_products_on_arm_are_numpys(tmp_path):
    rng = np.random.default_rng(0)
    sums = integers(rng, -(2**16), 2**16, np.int32)
    words = [integers(rng, -32767, 32767, np.int16) for _ in range(2)]

    def emit(builder, sums, loaded):
        return emit_word_products("neon", builder, sums, *loaded)

    found = run_on_arm(emit, sums, words, tmp_path)
    np.testing.assert_array_equal(found, sums + added_products(*words))


@pytest.mark.parametrize(
    ("triple", "name", "features", "first"),
    [
        (MACOS, "apple-m1", "", "neon"),
        (LINUX, "neoverse-n1", "+neon", "neon"),  # Graviton 2
        (LINUX, "neoverse-v1", "+neon,+sve", "neon"),  # Graviton 3
        (LINUX, "neoverse-v2", "+neon,+sve,+sve2", "neon"),  # Graviton 4
        (LINUX, "generic", "+neon,+dotprod", "neon"),
        (LINUX, "cortex-a72", "+neon", "portable"),  # Graviton 1 has no dot product
    ],
)
def test_neon_is_chosen_where_the_cpu_has_dot_products(triple, name, features, first):
    assert instructions_of(triple, name, features)[0] == first
