"""The steps of a best-first walk. A lane is the state of one walk in flight."""

import numpy as np

from sid_index.kernels.compiler import inline
from sid_index.kernels.cpu import LINE
from sid_index.kernels.memory import (
    FLOAT,
    FLOATS,
    INT,
    INT32S,
    INT64S,
    UINT16S,
    Pointer,
    address_of,
    ahead,
    is_set,
    prefetch,
    prefetch_bytes,
    recast,
)
from sid_index.kernels.simd import at_most, least, load, lowest_bit, smaller, splat, store
from sid_index.kernels.structs import Record, StructType
from sid_index.search.codes import coder_at
from sid_index.search.entries import FAN
from sid_index.search.estimates import (
    EUCLIDEAN,
    MOST,
    PROBE,
    as_square,
    estimate,
    prepare_probe,
    probe_at,
    scratch_floats,
    square_terms,
)
from sid_index.search.graph import DEGREE, HARDNESS, RADIUS, RADIUS_ONE, RADIUS_STEPS, graph_at
from sid_index.search.pool import (
    BLOCK,
    MARGIN,
    WAITING,
    clear,
    eligible_place,
    estimate_of,
    first_waiting,
    insert,
    pool_key,
    row_of,
)
from sid_index.search.scope import is_eligible
from sid_index.search.vectors import cost_to_row, prefetch_vector, store_at

SETTLED = 6  # once this many of the best are expanded, they say how hard the query is
_LEAST_SQUARE = np.float32(1e-30)
_MOST_AHEAD = 8 * LINE  # bytes of a row that may not be needed

_LANE = StructType(
    "Lane",
    probe=INT,
    scratch=FLOATS,
    seen=UINT16S,
    seen_bits=INT,
    fresh=INT32S,
    fresh_count=INT,
    estimates=FLOATS,
    pool=INT64S,
    capacity=INT,
    size=INT,
    cursor=INT,
    reach=FLOAT,
    banned=INT,
    work=INT,
    steps=INT,
    hardness=FLOAT,
    radius_ratio=FLOAT,
    point=FLOATS,
    condition=INT64S,
    filtered=INT,
    is_mixed=INT,
    fetched=INT,
    band=INT,
    kind=INT,
    reason=INT,
    budget=INT,
    query=INT,
    phase=INT,
    expanding=INT,
    ratio=FLOAT,
    kept_ratio=FLOAT,
    margin=FLOAT,
    ceiling=FLOAT,
)
lane_at = _LANE.view
_PROBE_AT = -(-_LANE.size // LINE) * LINE
_FRESH_AT = _PROBE_AT + -(-PROBE.size // LINE) * LINE
_ESTIMATES_AT = _FRESH_AT + 4 * DEGREE + LINE
_WEIGHTS_AT = _ESTIMATES_AT + 4 * DEGREE


@inline
def lane_bytes(graph: Record, seen_bits: int, capacity: int) -> int:
    coder = coder_at(graph.coder)
    parts = 4 * coder.width + (2 << seen_bits) + 8 * (capacity + MARGIN) + 4 * scratch_floats(coder)
    return (_WEIGHTS_AT + parts + LINE - 1) & -LINE


@inline
def open_lane(memory: Pointer, scope: Record, seen_bits: int, capacity: int) -> Record:
    """Lay a lane out in `lane_bytes` of memory that start on a cache line."""
    lane, weights = lane_at(address_of(memory)), ahead(memory, _WEIGHTS_AT)
    for at in range(0, _PROBE_AT, LINE):
        store(memory, at, splat(np.uint8(0), LINE))
    graph, lane.filtered = graph_at(scope.graph), is_set(scope.eligible)
    lane.probe, lane.capacity = address_of(memory) + _PROBE_AT, capacity
    probe_at(lane.probe).weights = recast(weights, np.int8)
    lane.fresh = recast(ahead(memory, _FRESH_AT), np.int32)
    lane.estimates = recast(ahead(memory, _ESTIMATES_AT), np.float32)
    lane.seen = recast(ahead(weights, 4 * coder_at(graph.coder).width), np.uint16)
    lane.pool = ahead(recast(ahead(lane.seen, 1 << seen_bits), np.int64), BLOCK)
    lane.scratch = recast(ahead(lane.pool, capacity + MARGIN - BLOCK), np.float32)
    return lane


@inline
def begin(lane: Record, graph: Record, query: Pointer, banned: int, seen_bits: int) -> None:
    """Start a walk that never enters the row `banned`."""
    prepare_probe(
        probe_at(lane.probe), coder_at(graph.coder), query, graph.form, graph.radius, lane.scratch
    )
    forget_visits(lane, seen_bits)
    clear(lane.pool)
    lane.size = lane.cursor = lane.work = lane.steps = 0
    lane.point, lane.reach, lane.ceiling, lane.banned = query, MOST, np.inf, banned
    lane.hardness, lane.radius_ratio, lane.fetched, lane.is_mixed = -1, 0, -1, False


@inline
def forget_visits(lane: Record, bits: int) -> None:
    """Start an empty table of visits, with 2 ** bits slots."""
    seen, lane.seen_bits = lane.seen, bits
    for at in range(0, 1 << bits, 32):
        store(seen, at, splat(np.uint16(0xFFFF), 32))


@inline
def descend(lane: Record, graph: Record) -> None:
    """Go down the entry tree, and make the rows of its last block the fresh ones."""
    fresh, estimates, block = lane.fresh, lane.estimates, 0
    for level in range(graph.depth):
        if level:
            block = block * FAN + 1 + _place_of_least(estimates)
        _estimate_entries(lane, graph, block)
    store(fresh, 0, load(graph.entries, block * FAN, FAN))
    lane.fresh_count, lane.work = FAN, FAN * graph.depth
    if graph.exact:
        _score_exactly(lane, graph)
    _keep_nearest(estimates)


@inline
def look_everywhere(lane: Record, graph: Record) -> None:
    """Make the nearest entry of every branch a fresh row, since no link may lead there."""
    best = recast(lane.scratch, np.int32)
    for branch in range(FAN):
        place = branch
        if graph.depth > 1:
            _estimate_entries(lane, graph, branch + 1)
            place = (branch + 1) * FAN + _place_of_least(lane.estimates)
        best[branch] = graph.entries[place]
    store(lane.fresh, 0, load(best, 0, FAN))
    lane.fresh_count = FAN
    score(lane, graph)


@inline
def _estimate_entries(lane: Record, graph: Record, block: int) -> None:
    coder, places = coder_at(graph.coder), lane.fresh
    for at in range(FAN):
        places[at] = block * FAN + at
    estimate(probe_at(lane.probe), coder, graph.entry_codes, places, np.int64(FAN), lane.estimates)


@inline
def _keep_nearest(estimates: Pointer) -> None:
    """Drop the far entries, which would only pass through the pool. At least four stay."""
    minima = load(estimates, 0, 4)
    for at in range(4, FAN, 4):
        minima = smaller(load(estimates, at, 4), minima)
    limit = -least(minima * np.float32(-1))
    for at in range(FAN):
        estimates[at] = estimates[at] if estimates[at] <= limit else np.float32(np.inf)


@inline
def _place_of_least(estimates: Pointer) -> int:
    values = load(estimates, 0, FAN)
    return lowest_bit(at_most(values, least(values)))


@inline
def visit(lane: Record, graph: Record, row: int) -> None:
    """List a row's unseen links as fresh, without a branch, and start to fetch their codes.

    The table of visits keeps one row per slot, so it fits the first-level cache at any size of
    index. A row that it forgets is only estimated again.
    """
    links, fresh, seen = ahead(graph.links, row * DEGREE), lane.fresh, lane.seen
    bits, rows, count = lane.seen_bits, graph.count, 0
    for at in range(DEGREE):
        link = np.int64(links[at])
        slot, tag = link & ((1 << bits) - 1), np.uint16(link >> 12)
        fresh[count] = link
        count += (seen[slot] != tag) & (link < rows)
        seen[slot] = tag
    store(fresh, count, splat(np.int32(0), 4))  # `estimate` reads whole groups of four
    lane.fresh_count = count
    codes, width = _walked_rows(graph)
    for offset in range(0, width, LINE):
        for at in range(count):
            prefetch(ahead(codes, fresh[at] * width + offset))


@inline
def _walked_rows(graph: Record) -> tuple[Pointer, int]:
    """What a walk reads of each row, and its bytes."""
    if graph.exact:
        return store_at(graph.vectors).data, store_at(graph.vectors).row_bytes
    return graph.codes, coder_at(graph.coder).width


@inline
def score(lane: Record, graph: Record) -> None:
    probe, count = probe_at(lane.probe), lane.fresh_count
    if graph.exact:
        _score_exactly(lane, graph)
    else:
        estimate(probe, coder_at(graph.coder), graph.codes, lane.fresh, count, lane.estimates)
    lane.work += count


@inline
def _score_exactly(lane: Record, graph: Record) -> None:
    vectors, coder, point = store_at(graph.vectors), coder_at(graph.coder), lane.point
    offset, slope = square_terms(coder, point, graph.form, graph.radius)
    for at in range(lane.fresh_count):
        square = offset + slope * cost_of(
            graph, vectors, point, np.int64(lane.fresh[at]), lane.scratch
        )
        lane.estimates[at] = min(max(square, _LEAST_SQUARE), MOST)


@inline
def within_reach(lane: Record) -> int:
    """A bit for each fresh row that is near enough for the pool."""
    return at_most(load(lane.estimates, 0, DEGREE), lane.reach) & ((1 << lane.fresh_count) - 1)


@inline
def _eligible_among(lane: Record, scope: Record, bits: int) -> int:
    eligible = 0
    while bits:
        at = lowest_bit(bits)
        bits &= bits - 1
        eligible |= np.int64(is_eligible(scope, lane.condition, np.int64(lane.fresh[at]))) << at
    return eligible


@inline
def admit(lane: Record, scope: Record, passed: int) -> None:
    """Put the fresh rows whose bits are set into the pool."""
    eligible = _eligible_among(lane, scope, passed) if lane.filtered else passed
    pool, size, cursor = lane.pool, lane.size, lane.cursor
    fresh, estimates, banned = lane.fresh, lane.estimates, lane.banned
    while passed:
        at = lowest_bit(passed)
        passed &= passed - 1
        row = np.int64(fresh[at])
        if row != banned:
            key = pool_key(estimates[at], row, eligible >> at & 1)
            place = insert(pool, size, key)
            if place >= 0:
                size, cursor = size + 1, min(cursor, place)
    lane.size, lane.cursor = size, first_waiting(pool, cursor)


@inline
def is_full(lane: Record) -> bool:
    """Whether the next step could overflow the pool."""
    return lane.size + DEGREE > lane.capacity


@inline
def take_next(lane: Record, graph: Record) -> int:
    """The best waiting row, which now counts as expanded. Its links are on their way."""
    pool, cursor = lane.pool, lane.cursor
    key = pool[cursor]
    pool[cursor], lane.steps = key - WAITING, lane.steps + 1
    prefetch_links(graph, row_of(key))
    if lane.hardness < 0:  # `settle` reads those of expanded rows
        prefetch(ahead(graph.traits, 2 * row_of(key)))
    return row_of(key)


@inline
def prefetch_links(graph: Record, row: int) -> None:
    prefetch_bytes(ahead(graph.links, row * DEGREE), 4 * DEGREE)


@inline
def prefetch_upcoming(lane: Record, graph: Record) -> None:
    """Start to fetch what the next two steps need, if this one finds nothing better."""
    pool, (codes, width) = lane.pool, _walked_rows(graph)
    upcoming = first_waiting(pool, lane.cursor)
    if upcoming < lane.size:
        prefetch_links(graph, row_of(pool[upcoming + 1]))
        links = ahead(graph.links, row_of(pool[upcoming]) * DEGREE)
        for offset in range(0, min(width, _MOST_AHEAD), LINE):
            for at in range(DEGREE):
                prefetch(ahead(codes, min(np.int64(links[at]), graph.count) * width + offset))


@inline
def place_of(lane: Record, rank: int) -> int:
    """In the pool, of this rank among the rows that may be returned; its size if there is none."""
    return eligible_place(lane.pool, lane.size, rank) if lane.filtered else min(rank - 1, lane.size)


@inline
def ranked(lane: Record, rank: int) -> float:
    return estimate_of(lane.pool[place_of(lane, rank)])


@inline
def has_settled(lane: Record) -> bool:
    return lane.cursor >= SETTLED and lane.cursor > place_of(lane, SETTLED)


@inline
def prefetch_best(lane: Record, graph: Record) -> None:
    """Start to fetch the vector that `settle` will probably read."""
    row = row_of(lane.pool[0])
    if lane.cursor >= SETTLED // 2 and row != lane.fetched:
        lane.fetched = row
        prefetch_vector(store_at(graph.vectors), row)


@inline
def cost_of(graph: Record, vectors: Record, query: Pointer, row: int, buffer: Pointer) -> float:
    return cost_to_row(vectors, query, row, buffer, graph.form != EUCLIDEAN)


@inline
def _telling_row(lane: Record, rank: int) -> int:
    """Of this rank among the rows that say what the query is like."""
    return row_of(lane.pool[rank - 1 if lane.is_mixed else place_of(lane, rank)])


@inline
def settle(lane: Record, graph: Record, with_radius: bool) -> None:
    """Read from the best rows so far how hard the query is, and how far from them it lies.

    The distance is exact, since in a tight cluster an estimate is mostly the codes' error.
    """
    hardness = radius = 0
    if is_set(graph.traits):
        for rank in range(1, SETTLED + 1):
            traits = ahead(graph.traits, 2 * _telling_row(lane, rank))
            hardness, radius = hardness + traits[HARDNESS], radius + traits[RADIUS]
    lane.hardness = hardness / (256 * SETTLED)
    if with_radius:
        coder, best = coder_at(graph.coder), _telling_row(lane, 1)
        cost = cost_of(graph, store_at(graph.vectors), lane.point, best, lane.scratch)
        square = as_square(cost, coder, lane.point, graph.form, graph.radius)
        square = max(min(square, lane.ceiling - coder.floor), _LEAST_SQUARE)
        lane.radius_ratio = np.log2(square) - (radius / SETTLED - RADIUS_ONE) / RADIUS_STEPS
