"""Estimated distances from a query to the walk's codes."""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.cpu import LINE
from sid_index.kernels.distances import dot
from sid_index.kernels.memory import FLOAT, INT8S, Pointer, ahead, recast
from sid_index.kernels.products import (
    PEAK,
    REGISTER,
    SUMS,
    add_byte_products,
    add_word_products,
)
from sid_index.kernels.simd import (
    Lanes,
    deinterleave,
    four_totals,
    larger,
    load,
    reinterpret,
    smaller,
    splat,
    store,
    to_floats,
    vector_of,
)
from sid_index.kernels.structs import Record, StructType
from sid_index.search.code_design import TAIL
from sid_index.search.codes import COLUMNS, WORD_LENGTH
from sid_index.search.panels import round_to_levels

# How a query is compared. On a sphere, a query scaled to its radius ranks by L2 as by product.
# Otherwise a product is lifted: with M the largest norm, M·|q| - q·x acts as a squared distance.
EUCLIDEAN, SPHERE, LIFTED = range(3)

LEAST, MOST = np.float32(1e-12), np.float32(1e30)  # every estimate lies between

# An estimate is base + bias_weight·bias - factor·scale·(levels·weights - shift).
# `square` is the query's from the centre; `stretched`, the same with weak axes counting more.
# `remoteness` is `square`, except where norms are uneven: there the query's own norm says more.
PROBE = StructType(
    "Probe",
    weights=INT8S,
    base=FLOAT,
    bias_weight=FLOAT,
    factor=FLOAT,
    shift=FLOAT,
    square=FLOAT,
    stretched=FLOAT,
    remoteness=FLOAT,
)
probe_at = PROBE.view


@inline
def scratch_floats(coder: Record) -> int:
    """The size of `prepare_probe`'s scratch space."""
    return 2 * coder.dim + 8 * coder.width + 2


@inline
def prepare_probe(
    probe: Record, coder: Record, query: Pointer, form: int, radius: float, scratch: Pointer
) -> None:
    """Rotate and round a query, so that `estimate` can compare it with codes."""
    dim, count, unit, centre = coder.dim, 8 // coder.bits * coder.width, coder.unit, coder.centre
    gain, shift = unit, np.float32(0) if form == LIFTED else unit
    norm = np.sqrt(dot(query, query, dim)) if form != EUCLIDEAN else np.float32(0)
    if form != EUCLIDEAN:
        gain = radius * unit / (norm + np.float32(1e-20))
    for at in range(dim):
        scratch[at] = (query[at] - centre[at]) * shift + query[at] * (gain - shift)
    square, rotated = dot(scratch, scratch, dim), ahead(scratch, dim)
    probe.base, probe.bias_weight = square + coder.floor, 1
    if form == LIFTED:
        lift = (radius * unit) ** 2 - unit * dot(scratch, centre, dim)
        probe.base, probe.bias_weight = 2 * lift + coder.floor, 0
    word_step = np.sqrt(square) / np.float32(WORD_LENGTH) + np.float32(1e-30)
    words = recast(ahead(rotated, count), np.int16)
    _round_to_words(scratch, dim, np.float32(1) / word_step, words)
    _rotate(coder.rotation, recast(words, np.int32), (dim + 1) // 2, count, rotated)
    step, summed, stretched, _ = round_to_levels(rotated, count, PEAK, probe.weights)
    probe.square, probe.stretched = square, stretched * (word_step * coder.rotation_step) ** 2
    probe.remoteness = norm * unit if form == LIFTED else square
    probe.factor = 2 * step * word_step * coder.rotation_step
    probe.shift = summed * ((1 << coder.bits) - 1) / 2


@inline
def as_estimate(cost: float, coder: Record, query: Pointer, form: int, radius: float) -> float:
    """What `estimate` would give for a row at this exact cost."""
    return as_square(cost, coder, query, form, radius) + coder.floor


@inline
def as_square(cost: float, coder: Record, query: Pointer, form: int, radius: float) -> float:
    """An exact cost as a squared distance, in the units of the codes."""
    offset, slope = square_terms(coder, query, form, radius)
    return max(offset + slope * cost, 0)


@inline
def square_terms(coder: Record, query: Pointer, form: int, radius: float) -> tuple[float, float]:
    """The square at a cost of 0, and what each unit of cost adds."""
    scale = np.float64(coder.unit) ** 2
    if form == EUCLIDEAN:
        return 0.0, scale
    return 2 * scale * radius**2, 2 * scale * radius / (
        np.sqrt(dot(query, query, coder.dim)) + 1e-20
    )


@inline
def _round_to_words(values: Pointer, dim: int, per_step: float, words: Pointer) -> None:
    for at in range(dim):
        words[at] = np.int32(np.rint(values[at] * per_step))
    words[dim] = 0


@inline
def _rotate(matrix: Pointer, pairs: Pointer, pair_count: int, count: int, out: Pointer) -> None:
    """Multiply in 16-bit integers: half the memory of floats, and the same result on any CPU."""
    for column in range(0, count, COLUMNS):
        a = b = c = d = splat(np.int32(0), SUMS)
        for pair in range(pair_count):
            words = reinterpret(splat(pairs[pair], SUMS), np.int16)
            a = add_word_products(a, _register_of_words(matrix, 0), words)
            b = add_word_products(b, _register_of_words(matrix, 1), words)
            c = add_word_products(c, _register_of_words(matrix, 2), words)
            d = add_word_products(d, _register_of_words(matrix, 3), words)
            matrix = ahead(matrix, 2 * COLUMNS)
        store(out, column, to_floats(a))
        store(out, column + SUMS, to_floats(b))
        store(out, column + 2 * SUMS, to_floats(c))
        store(out, column + 3 * SUMS, to_floats(d))


_WORDS = 2 * SUMS


@inline
def _register_of_words(matrix: Pointer, register: int) -> Lanes:
    return load(matrix, register * _WORDS, _WORDS)


@inline
def estimate(
    probe: Record, coder: Record, codes: Pointer, rows: Pointer, count: int, out: Pointer
) -> None:
    """Estimate squared distances to `count` rows. Both arrays are read up to a multiple of four."""
    # With the bits a constant, and the commonest width, the compiler makes a tight loop for each.
    if coder.bits == 4 and coder.width == LINE:
        _estimate(probe, codes, rows, count, out, np.int64(4), np.int64(LINE))
    elif coder.bits == 4:
        _estimate(probe, codes, rows, count, out, np.int64(4), coder.width)
    elif coder.bits == 2:
        _estimate(probe, codes, rows, count, out, np.int64(2), coder.width)
    else:
        _estimate(probe, codes, rows, count, out, np.int64(7), coder.width)


@inline
def _estimate(
    probe: Record, codes: Pointer, rows: Pointer, count: int, out: Pointer, bits: int, width: int
) -> None:
    weights, terms = probe.weights, terms_of(probe)
    for at in range(0, count, 4):
        a, b = ahead(codes, rows[at] * width), ahead(codes, rows[at + 1] * width)
        c, d = ahead(codes, rows[at + 2] * width), ahead(codes, rows[at + 3] * width)
        dots = to_floats(_four_dots(a, b, c, d, weights, bits, width))
        tails = (_tail(a, width), _tail(b, width), _tail(c, width), _tail(d, width))
        scales, biases = deinterleave(reinterpret(vector_of(tails), np.float32))
        store(out, at, estimates_from(dots, scales, biases, terms))


@inline
def terms_of(probe: Record) -> tuple[float, float, float, float]:
    return probe.base, probe.bias_weight, probe.factor, probe.shift


@inline
def estimates_from(dots: Lanes, scales: Lanes, biases: Lanes, terms: tuple[float, ...]) -> Lanes:
    base, bias_weight, factor, shift = terms
    squares = biases * bias_weight + base - (dots - shift) * scales * factor
    return smaller(larger(squares, LEAST), MOST)


@inline
def _tail(code: Pointer, width: int) -> int:
    return recast(ahead(code, width - TAIL), np.int64)[0]


@inline
def _four_dots(
    a: Pointer, b: Pointer, c: Pointer, d: Pointer, weights: Pointer, bits: int, width: int
) -> Lanes:
    of_a = of_b = of_c = of_d = splat(np.int32(0), SUMS)
    at = 0
    while at < width:
        of_a = _add_register(of_a, a, weights, at, bits, width)
        of_b = _add_register(of_b, b, weights, at, bits, width)
        of_c = _add_register(of_c, c, weights, at, bits, width)
        of_d = _add_register(of_d, d, weights, at, bits, width)
        at += REGISTER
    return four_totals(of_a, of_b, of_c, of_d)


@inline
def _add_register(
    sums: Lanes, code: Pointer, weights: Pointer, at: int, bits: int, width: int
) -> Lanes:
    """Each byte of a code holds one component of each plane; the weights go plane by plane."""
    first, second = load(weights, at, REGISTER), load(weights, at + width, REGISTER)
    third, fourth = load(weights, at + 2 * width, REGISTER), load(weights, at + 3 * width, REGISTER)
    return add_planes(sums, load(code, at, REGISTER), (first, second, third, fourth), bits)


@inline
def add_planes(sums: Lanes, packed: Lanes, weights: tuple[Lanes, ...], bits: int) -> Lanes:
    """The compiler drops the loads of any weights for which there is no plane."""
    if bits == 7:
        return add_byte_products(sums, (packed,), (weights[0],))
    if bits == 4:
        return add_byte_products(sums, (packed & 15, packed >> 4), (weights[0], weights[1]))
    planes = packed & 3, packed >> 2 & 3, packed >> 4 & 3, packed >> 6
    return add_byte_products(sums, planes, weights)
