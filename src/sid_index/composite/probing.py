"""What sample queries truly have in each part, and how much of it a part's search finds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.audit import recalls_of
from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.composite.filtering import Filters, PartFilter
from sid_index.composite.parts import Part, Parts, Places, places_of
from sid_index.composite.visiting import run_in
from sid_index.core.planning import EXACT, Plan
from sid_index.core.state import State
from sid_index.filters.filtering import allowed_rows
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats

# The recalls that a part can be asked for. They are mere settings here: what counts is measured.
PART_RECALLS = (0.5, 0.7, 0.8, 0.9, 0.94, 0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 1.0)

_ROUNDING = 1e-6  # of a row's length: how far a projection and its reverse can move it


@dataclass(frozen=True, eq=False)
class Truth:
    """The exact answers of every part."""

    queries: Floats
    costs: Floats  # (m, parts, k)
    own: Places  # (m, parts) the row that a stored query must not find, with its copies; or -1
    hardness: Floats  # (m,) of the nearest neighbour

    @classmethod
    def of(
        cls, parts: Parts, queries: Floats, k: int, stored: int = 0, filters: Filters | None = None
    ) -> "Truth":
        """The first so many queries are `stored` rows."""
        asked = dict.fromkeys(range(len(parts))) if filters is None else filters
        answers = parts.ask(_exact, {at: (queries, k, stored, only) for at, only in asked.items()})
        costs, own, hardness = (np.stack(each, 1) for each in zip(*answers.values(), strict=True))
        nearest = costs[:, :, 0].argmin(axis=1)
        return cls(queries, costs, own, hardness[np.arange(len(queries)), nearest])

    def merged(self, k: int) -> Floats:
        """The k least costs (m, k) in the whole index."""
        return np.sort(self.costs[:, :, :k].reshape(len(self.costs), -1), axis=1)[:, :k]

    def first(self, count: int) -> "Truth":
        return Truth(*(each[:count] for each in vars(self).values()))

    def probed(
        self, parts: Parts, k: int, ceilings: Floats, trusted: bool
    ) -> tuple[NDArray[np.int16], NDArray[np.float64]]:
        """The true neighbours found (m, parts, PART_RECALLS), and the time of a visit at each."""
        exact = self.merged(k)
        held = _hits(self.costs[:, :, :k], exact[:, None])
        asked = dict(enumerate(map(np.flatnonzero, held.T)))
        calls = {
            part: (
                (self.queries[rows], self.own[rows, part], ceilings[rows, part]),
                exact[rows],
                held[rows, part],
                trusted,
            )
            for part, rows in asked.items()
        }
        hits = np.zeros((*held.shape, len(PART_RECALLS)), np.int16)
        times = np.zeros(len(PART_RECALLS))
        for part, (found, time) in parts.ask(_hits_by_recall, calls).items():
            hits[asked[part], part] = found
            times += time / len(parts)
        return hits, times


def stored_sample(parts: Parts, count: int, rng: np.random.Generator, evenly: bool) -> Floats:
    """Stored rows in random order, of which no two are copies in one part.

    Each part gives rows in proportion to its size, or else `evenly`.
    """
    sizes = np.array(parts.ask_all(_group_count))
    weights = np.minimum(sizes, 1) if evenly else sizes
    shares = rng.multinomial(count, weights / weights.sum()) if count < sizes.sum() else sizes
    calls = dict(enumerate(zip(np.minimum(shares, sizes), rng.spawn(len(parts)), strict=True)))
    return rng.permutation(np.concatenate(list(parts.ask(_sample, calls).values())))


def live_count(part: Part) -> int:
    return part.engine.count()


def _hits(costs: Floats, exact: Floats) -> NDArray[np.int16]:
    return np.rint(recalls_of(costs, exact) * costs.shape[-1]).astype(np.int16)


def _one_of_each_group(state: State) -> NDArray[np.int64]:
    rows = state.live_in_order
    return rows[np.sort(np.unique(state.representatives[rows], return_index=True)[1])]


def _group_count(part: Part) -> int:
    return len(_one_of_each_group(part.engine.settled()))


def _sample(part: Part, count: int, rng: np.random.Generator) -> Floats:
    state = part.engine.settled()
    rows = rng.choice(_one_of_each_group(state), count, replace=False)
    return part.unprojected(state.vectors.take(rows))


def _exact(part: Part, queries: Floats, k: int, stored: int, only: PartFilter | None) -> Any:
    state, count = part.engine.state, len(queries)
    allowed = None if only is None else allowed_rows(state, only.selection(state))
    plan, own = Plan(state, k, EXACT, allowed), np.full(count, -1)
    rows, costs, _, _ = run_in(part, plan, queries, own)
    if stored and state.live_count:
        is_nearest = state.settings.metric != "ip" and allowed is None
        own[:stored] = _own_places(part, state, queries[:stored], rows if is_nearest else None)
        if (again := own >= 0).any():
            rows[again], costs[again], _, _ = run_in(part, plan, queries[again], own[again])
    hardness, real = np.zeros(count, np.float32), rows[:, 0] >= 0
    hardness[real] = part.hardness(state, places_of(state, rows[real, 0]))
    return costs, own, hardness


def _own_places(part: Part, state: State, points: Floats, nearest: NDArray[Any] | None) -> Places:
    """Of the row that is each point, or a near copy of it; -1 where this part has none."""
    if nearest is None:
        nearest = Scanner(state.vectors, state.live_rows).search(part.projected(points)[0], 1)[0]
    rows = nearest[: len(points), 0]
    gaps = np.linalg.norm(part.unprojected(state.vectors.take(rows)) - points, axis=1)
    radius = 0 if state.graph is None else state.graph.copy_radius
    is_own = gaps <= radius + _ROUNDING * np.linalg.norm(points, axis=1)
    return places_of(state, np.where(is_own, rows, -1))


def _hits_by_recall(
    part: Part, asked: tuple[NDArray[Any], ...], exact: Floats, held: NDArray[Any], trusted: bool
) -> Any:
    """A query that has found all that the part holds for it is not run at the higher recalls."""
    state, k = part.engine.state, exact.shape[1]
    hits = np.repeat(held[:, None], len(PART_RECALLS), axis=1)
    times = np.full(len(PART_RECALLS), scan_cost(state.live_count, state.vectors.dim, k))
    short = np.arange(len(exact))
    for at, recall in enumerate(PART_RECALLS):
        plan = Plan(state, k, (recall, recall), trusted=trusted)
        if not (plan.walks and state.graph):
            break
        times[at] = walk_cost(state.graph, plan.work)
        costs = run_in(part, plan, *(each[short] for each in asked)).costs
        hits[short, at] = np.minimum(_hits(costs, exact[short]), held[short])
        short = short[hits[short, at] < held[short]]
    return hits, times
