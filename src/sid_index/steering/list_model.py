"""Which lists hold a query's neighbours: a conditional logit model, fitted on sample queries.

With g the gap between a list's coarse cost and the nearest list's, a list's score is

    log(size) + g (a·query) + sqrt(g + floor) (b·query + c·list) + d·list

where a query is described by its coarse costs and its nearest list, and a list by its spread, its
structural ID, its size and the norms of its rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.hosts.steered import Lists
from sid_index.kernels.structs import Struct
from sid_index.search.vectors import Floats, block_slices
from sid_index.steering.list_scores import LANES, QUERY_FEATURES, SCORER, score_lists

LIST_TRAITS = (
    3  # the log of the mean squared residual, the mean ID, the log of the mean square norm
)
LIST_FEATURES = LIST_TRAITS + 1  # and the log of the size
WEIGHTS = 2 * (QUERY_FEATURES + LIST_FEATURES)
_NEAREST, _FARTHER = 32, 24  # lists that stand for all in the fit
_FLOOR = 0.02  # of the usual gap of the ninth list
_RIDGE, _MOST_STEPS = 0.3, 25


@dataclass(frozen=True, eq=False)
class ListModel:
    traits: Floats  # (LIST_TRAITS, lists)
    weights: Floats  # (models, WEIGHTS): a, b, c and d, for few neighbours and for more
    ranges: Floats  # (2, QUERY_FEATURES)
    floor: float

    @classmethod
    def unfitted(cls, traits: Floats) -> "ListModel":
        ranges = np.zeros((2, QUERY_FEATURES), np.float32)
        return cls(traits, np.zeros((1, WEIGHTS), np.float32), ranges, 0.0)

    def list_features(self, lists: Lists) -> Floats:
        return np.vstack([self.traits, np.log(np.maximum(lists.sizes, 1))], dtype=np.float32)

    def scorer(self, lists: Lists, model: int = 0) -> Struct:
        features, count = self.list_features(lists), len(lists.sizes)
        of_query, of_list = np.split(self.weights[model], [2 * QUERY_FEATURES])
        slopes, offsets = (of_list.reshape(2, -1, 1) * features).sum(axis=1)
        absent = np.where(lists.sizes > 0, 0, np.inf)

        def padded(values: NDArray[Any], fill: float = 0) -> Floats:
            more = np.full(-count % LANES, fill)
            return np.concatenate([values, more], dtype=np.float32, casting="same_kind")

        return SCORER(
            lists=count,
            padded=count + -count % LANES,
            dim=lists.centroids.shape[1],
            by_product=lists.sign < 0,
            longest=lists.longest,
            centroids=lists.centroids,
            absent=padded(absent, np.inf),
            log_spreads=padded(features[0]),
            dimensions=padded(features[1]),
            log_times=padded(np.log(times_of(lists))),
            slopes=padded(slopes),
            offsets=padded(offsets + features[-1] - absent, -np.inf),
            floor=self.floor,
            weights=np.concatenate([of_query, self.ranges.ravel()]),
        )


class Scores(NamedTuple):
    part: slice
    costs: Floats  # (queries, lists), as are the next two
    gaps: Floats
    needs: Floats
    features: Floats


def times_of(lists: Lists) -> NDArray[np.float64]:
    return lists.sizes * lists.row_time + lists.list_time


def scored(scorer: Struct, count: int, queries: Floats) -> Iterator[Scores]:
    """For blocks of mapped queries, against `count` lists."""
    padded = count + -count % LANES
    for part in block_slices(len(queries), padded):
        size = part.stop - part.start
        costs, gaps, needs = np.zeros((3, size, padded), np.float32)
        features = np.zeros((size, QUERY_FEATURES), np.float32)
        score_lists(scorer.address, queries[part].copy(), costs, gaps, needs, features)
        yield Scores(part, costs[:, :count], gaps[:, :count], needs[:, :count], features)


def fitted_model(
    traits: Floats, lists: Lists, samples: list[tuple[Floats, NDArray[Any]]]
) -> ListModel:
    """One set of weights for each sample: mapped queries, and the lists of their neighbours."""
    model = ListModel.unfitted(traits)
    weights: list[Floats] = []
    scorer, of_list = model.scorer(lists), model.list_features(lists).T
    ranks, shares = _ranks_standing_for(int(np.count_nonzero(lists.sizes)))
    for queries, hits in samples:
        cells, gaps, of_query = _candidates(scorer, lists, queries, ranks, hits)
        if not weights:
            ranges = np.quantile(of_query, [0.002, 0.998], axis=0).astype(np.float32)
            floor = _FLOOR * float(gaps[:, min(8, len(ranks) - 1)].mean()) + 1e-6
        # A hit that is not among the nearest lists competes too, which keeps the fit bounded.
        is_far = (hits[:, :, None] != cells[:, None, : min(_NEAREST, len(ranks))]).all(axis=2)
        counts = np.hstack([np.broadcast_to(shares, (len(hits), len(ranks))), is_far])
        data = gaps, of_query.clip(*ranges), of_list[cells]
        weights.append(_fitted_weights(*data, floor, counts, hits.shape[1]))
    return replace(model, weights=np.array(weights, np.float32), ranges=ranges, floor=floor)


def _candidates(
    scorer: Struct, lists: Lists, queries: Floats, ranks: NDArray[Any], hits: NDArray[Any]
) -> tuple[NDArray[Any], ...]:
    """Each query's lists of these ranks and then its hits; their gaps; and its features."""
    filled, blocks = np.flatnonzero(lists.sizes), []
    for scores in scored(scorer, len(lists.sizes), queries):
        nearby = filled[np.argsort(scores.gaps[:, filled], axis=1)[:, ranks]]
        cells = np.hstack([nearby, hits[scores.part]])
        blocks.append((cells, np.take_along_axis(scores.gaps, cells, axis=1), scores.features))
    return tuple(map(np.vstack, zip(*blocks, strict=True)))


def _ranks_standing_for(count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Ranks among `count` lists, and for how many lists each stands."""
    edges = np.arange(min(count, _NEAREST) + 1)
    if count > _NEAREST:
        edges = np.union1d(edges, np.geomspace(_NEAREST, count, _FARTHER + 1).round().astype(int))
    return (edges[:-1] + edges[1:] - 1) // 2, np.diff(edges)


def _fitted_weights(
    gaps: Floats, of_query: Floats, of_list: Floats, floor: float, counts: NDArray[Any], hits: int
) -> Floats:
    """The last `hits` columns are the hits. Each column stands for `counts` lists."""
    unit = np.float32(floor / _FLOOR)
    query, from_query = _standardised(of_query, keep_first=True)
    cell, from_list = _standardised(of_list, keep_first=False)
    gap, root = (gaps / unit)[..., None], np.sqrt((gaps + np.float32(floor)) / unit)[..., None]
    query = query[:, None]
    design = np.concatenate([gap * query, root * query, root * cell, cell], axis=2)
    with np.errstate(divide="ignore"):
        offsets = (of_list[..., -1] + np.log(counts)).astype(np.float32)
    weights = _most_likely(design, offsets, design[:, -hits:].mean(axis=1), hits)
    a, b, c, d = np.split(weights, np.cumsum([QUERY_FEATURES, QUERY_FEATURES, LIST_FEATURES]))
    a, b, c, d = from_query @ a / unit, from_query @ b, from_list @ c, from_list @ d
    b[0] += c[0]  # the constant of d is the same for all lists, so it is moot
    return np.concatenate([a, b / np.sqrt(unit), c[1:] / np.sqrt(unit), d[1:]])


def _standardised(features: Floats, keep_first: bool) -> tuple[Floats, NDArray[np.float64]]:
    """And the matrix that turns weights on them into weights on a constant and the raw ones."""
    raw = features[..., 1:] if keep_first else features
    flat = raw.reshape(-1, raw.shape[-1]).astype(np.float64)
    mean, deviation = flat.mean(axis=0), np.maximum(flat.std(axis=0), 0.05)
    standard = ((raw - mean) / deviation).astype(np.float32)
    back = np.vstack([-mean / deviation, np.diag(1 / deviation)])
    if not keep_first:
        return standard, back
    return np.concatenate([features[..., :1], standard], -1), np.c_[np.eye(len(back), 1), back]


def _most_likely(design: Floats, offsets: Floats, observed: Floats, hits: int) -> NDArray[Any]:
    """Newton's method, with halved steps where a full one overshoots."""
    size = design.shape[2]
    design = design - observed[:, None]  # so that each query's hits score zero

    def judged(weights: NDArray[Any]) -> tuple[float, Floats]:
        scores = design @ weights.astype(np.float32) + offsets
        best = scores.max(axis=1, keepdims=True)
        masses = np.exp(np.maximum(scores - best, -40))
        totals = masses.sum(axis=1, keepdims=True)
        loss = hits * (best + np.log(totals)).sum(dtype=np.float64) + _RIDGE * weights @ weights / 2
        return float(loss), masses / totals

    weights = np.zeros(size)
    weights[QUERY_FEATURES] = -4  # nearer lists are better
    loss, shares = judged(weights)
    for _ in range(_MOST_STEPS):
        means = shares[:, None] @ design
        spread = ((design - means) * np.sqrt(shares)[..., None]).reshape(-1, size)
        curvature = hits * (spread.T @ spread).astype(np.float64) + _RIDGE * np.eye(size)
        slope = hits * means.sum(axis=(0, 1), dtype=np.float64) + _RIDGE * weights
        step = np.linalg.lstsq(curvature, slope)[0]
        while not (trial := judged(weights - step))[0] <= loss and np.abs(step).max() > 1e-4:
            step /= 2
        if not trial[0] <= loss:
            break
        gain, weights, (loss, shares) = loss - trial[0], weights - step, trial
        if gain < 1e-3 * len(design):
            break
    return weights
