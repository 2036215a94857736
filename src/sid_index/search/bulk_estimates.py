"""Estimates for a long list of rows: for one query, or the same for four at a fraction of the cost.

For four, the codes are first copied into panels, as the exact scan has them: four bytes of one row
after four of the next. Counts are multiples of a panel.
"""

from typing import Any

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.cpu import LINE
from sid_index.kernels.memory import Pointer, ahead, prefetch, recast
from sid_index.kernels.products import REGISTER, SUMS
from sid_index.kernels.simd import Lanes, load, reinterpret, splat, store, to_floats
from sid_index.kernels.structs import Record
from sid_index.search.code_design import TAIL
from sid_index.search.codes import coder_at
from sid_index.search.estimates import add_planes, estimate, estimates_from, terms_of
from sid_index.search.panels import PANEL

TILE = 4  # queries that share each load of the panels

_STEP, _BYTES_AHEAD = 8, 8192  # rows estimated at a time, and codes on their way from memory


@inline
def estimate_all(probe: Record, graph: Record, rows: Pointer, count: int, out: Pointer) -> None:
    coder, codes = coder_at(graph.coder), graph.codes
    width = coder.width
    lead = -(-_BYTES_AHEAD // (width * _STEP)) * _STEP
    for start in range(-lead, count, _STEP):
        for offset in range(0, width if start + lead < count else 0, LINE):
            for at in range(_STEP):
                prefetch(ahead(codes, rows[start + lead + at] * width + offset))
        if start >= 0:
            estimate(probe, coder, codes, ahead(rows, start), np.int64(_STEP), ahead(out, start))


@inline
def copy_to_panels(graph: Record, rows: Pointer, count: int, panels: Pointer) -> None:
    """`panels` has a word for every four bytes of these rows' codes."""
    words, codes = coder_at(graph.coder).width // 4, recast(graph.codes, np.int32)
    for place in range(count):
        prefetch(ahead(codes, rows[min(place + PANEL, count - 1)] * words))
        code, slot = ahead(codes, rows[place] * words), place % PANEL
        out = ahead(panels, (place - slot) * words + slot)
        for word in range(words):
            out[word * PANEL] = code[word]


@inline
def estimate_tile(probes: Any, graph: Record, panels: Pointer, count: int, out: Pointer) -> None:
    """Fill out (TILE, count) as `estimate_all` would, for a tuple of probes."""
    coder = coder_at(graph.coder)
    # With the bits a constant, the compiler makes one tight loop for each.
    if coder.bits == 4:
        _estimate_tile(probes, panels, count, out, np.int64(4), coder.width // 4)
    elif coder.bits == 2:
        _estimate_tile(probes, panels, count, out, np.int64(2), coder.width // 4)
    else:
        _estimate_tile(probes, panels, count, out, np.int64(7), coder.width // 4)


@inline
def _estimate_tile(
    probes: Any, panels: Pointer, count: int, out: Pointer, bits: int, words: int
) -> None:
    a, b, c, d = probes
    payload = words - TAIL // 4
    for start in range(0, count, PANEL):
        panel = ahead(panels, start * words)
        of_a = of_b = of_c = of_d = (splat(np.int32(0), SUMS), splat(np.int32(0), SUMS))
        for word in range(payload):
            levels = recast(ahead(panel, word * PANEL), np.uint8)
            codes = load(levels, 0, REGISTER), load(levels, REGISTER, REGISTER)
            of_a = _advance(of_a, codes, a, word, bits, words)
            of_b = _advance(of_b, codes, b, word, bits, words)
            of_c = _advance(of_c, codes, c, word, bits, words)
            of_d = _advance(of_d, codes, d, word, bits, words)
        tails = recast(ahead(panel, payload * PANEL), np.float32)
        _finish(of_a, tails, a, ahead(out, start))
        _finish(of_b, tails, b, ahead(out, start + count))
        _finish(of_c, tails, c, ahead(out, start + 2 * count))
        _finish(of_d, tails, d, ahead(out, start + 3 * count))


@inline
def _advance(sums: Any, codes: Any, probe: Record, word: int, bits: int, words: int) -> Any:
    at = ahead(recast(probe.weights, np.int32), word)
    weights = _spread(at[0]), _spread(at[words]), _spread(at[2 * words]), _spread(at[3 * words])
    return add_planes(sums[0], codes[0], weights, bits), add_planes(
        sums[1], codes[1], weights, bits
    )


@inline
def _spread(word: int) -> Lanes:
    return reinterpret(splat(word, SUMS), np.int8)


@inline
def _finish(sums: Any, tails: Pointer, probe: Record, out: Pointer) -> None:
    for half in range(2):
        scales, biases = load(tails, half * SUMS, SUMS), load(tails, PANEL + half * SUMS, SUMS)
        dots = to_floats(sums[1] if half else sums[0])
        store(out, half * SUMS, estimates_from(dots, scales, biases, terms_of(probe)))
