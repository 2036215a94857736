"""One dimension for a set of points, from the neighbourhoods of a sample.

Estimates from distances read far too low once the dimension exceeds the logarithm of the number of
points. Angles do not: in d dimensions the mean squared cosine is 1/d, among any number of points.
Angles read high where the data curves, and low where it is stretched, so both are corrected for.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.neighbours.knn import knn
from sid_index.search.vectors import Rows, Vectors, block_rows

Doubles = NDArray[np.float64]
Deeper = Callable[[Rows, int], Neighbourhood]  # some of the sampled rows, with k neighbours

FEWEST_NEIGHBOURS, NEIGHBOURS = 5, 32  # the two scales at which angles are measured
_RADII = 5  # neighbours whose distances are used
_QUADRUPLES = 96
_ERRORS = 2.5  # standard errors in a margin; more than 2, as neighbourhoods overlap
_MOST_CURVATURE = 0.25  # the largest correction, in the logarithm
_MODEL_ERROR, _DOUBT = 0.04, 0.6  # relative: the least, and more for each shortfall of the radii
_SPECTRA, _FAR_SPECTRA = 64, 4  # neighbourhoods, and random sets, whose principal spreads are found
_DEEPEST = 512  # points in one
_SHARP, _SHARPER = 0.3, 0.7  # drops in log spread, beyond that of an even cloud
_GAP_RATIO = 2  # by which a drop exceeds the two before it
_NOTHING = 1e-4  # a relative spread that rounding can explain
_MOST_STRETCH, _MOST_SQUEEZE = 1.3, 1.7  # by which angles may read a flat, or a tangent, too low
_REFERENCE_POINTS, _REFERENCE_QUERIES, _REFERENCE_DIM = 200_000, 1000, 256


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def overall_dimension(near: Neighbourhood, rows: Rows, deeper: Deeper, count: int) -> Estimate:
    """From some rows of `near`, which stand for `count` points."""
    most = min(count - 1, count if near.vectors is None else near.vectors.dim)
    return Estimate(*(float(min(each, most)) for each in _unbounded(near, rows, deeper, count)))


def _unbounded(near: Neighbourhood, rows: Rows, deeper: Deeper, count: int) -> Estimate:
    floor, error = _by_radii(near.radii[rows])
    if not near.knows_angles:
        return _by_reference(floor, error, count)
    angles, is_curved = _by_angles(near, rows, floor)
    found = _gap(deeper, rows[:_SPECTRA], angles.value)
    if found is None:
        return angles
    dimension, spans_all = found
    if dimension > angles.value * _MOST_SQUEEZE:
        return angles
    # A flat that holds all the data is only a bound, since a curved set can fill it.
    if spans_all and dimension > angles.value * (1 if is_curved else _MOST_STRETCH) + 0.25:
        return angles._replace(high=min(angles.high, dimension) if is_curved else angles.high)
    low, high = sorted((angles.value, dimension))
    high = dimension if spans_all else high * (1 + _MODEL_ERROR)
    return Estimate(dimension, max(low / (1 + _MODEL_ERROR), 1), high)


def _by_radii(radii: Any) -> tuple[float, float]:
    """Maximum likelihood, pooled over the rows, and its relative margin."""
    radii = radii[:, :_RADII].astype(np.float64)
    logs = np.log(np.divide(radii[:, -1:], radii, out=np.ones_like(radii), where=radii > 0))
    count = int(np.count_nonzero(radii[:, :-1]))
    return count / max(logs.sum(), 1e-9), _ERRORS / math.sqrt(max(count, 1))


def _by_angles(near: Neighbourhood, rows: Rows, floor: float) -> tuple[Estimate, bool]:
    """The estimate, and whether it rises with scale. Curvature adds in proportion to radius²."""
    parts = _parts(near, len(rows))
    fine, coarse = np.hstack([_squared_cosines(near.centred_gram(rows[p], float)) for p in parts])
    raw, margin = 1 / fine.mean(), _ERRORS / math.sqrt(len(rows))
    rise = math.log(fine.mean() / coarse.mean())
    sure_rise = rise - margin * np.std(fine / fine.mean() - coarse / coarse.mean())
    growth = np.median(near.radii[rows, -1] / near.radii[rows, FEWEST_NEIGHBOURS - 1]) ** 2 - 1
    curvature = min(max(sure_rise, 0) / max(float(growth), 1e-3), _MOST_CURVATURE)
    value = max(raw * math.exp(-curvature), min(floor, raw), 1)
    # The less the radii agree, the larger are the neighbourhoods beside the data's own features.
    doubt = _MODEL_ERROR + _DOUBT * max(1 - floor / raw, 0)
    error = math.exp(margin * fine.std() * raw + doubt)
    high = raw * math.exp(max(-rise, 0)) * error
    return Estimate(value, max(value / error, 1), max(high, value)), sure_rise > 0


def _squared_cosines(grams: Doubles) -> Doubles:
    """Each row's mean (2, rows) between disjoint pairs: of its nearest neighbours, and of all."""
    means = []
    for size in FEWEST_NEIGHBOURS, grams.shape[1]:
        a, b, c, d = _quadruples(size)
        products = grams[:, a, c] - grams[:, a, d] - grams[:, b, c] + grams[:, b, d]
        squares = (grams[:, a, a] + grams[:, b, b] - 2 * grams[:, a, b]) * (
            grams[:, c, c] + grams[:, d, d] - 2 * grams[:, c, d]
        )
        means.append((products**2 / np.maximum(squares, 1e-30)).clip(1e-9, 1).mean(axis=1))
    return np.array(means)


@cache
def _quadruples(size: int) -> NDArray[np.int64]:
    if size == FEWEST_NEIGHBOURS:
        fours = np.array(list(combinations(range(size), 4)))
        return fours[:, [[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]]].reshape(-1, 4).T
    return np.random.default_rng(0).random((_QUADRUPLES, size)).argsort(axis=1)[:, :4].T


def _gap(deeper: Deeper, rows: Rows, guess: float) -> tuple[int, bool] | None:
    """After how many principal spreads a neighbourhood's drop sharply, and if all the data's do.

    The smallest neighbourhoods that show a drop decide. Noise hides it from those that are too
    small. Larger ones are thin wherever the data has an edge, so below the guess they need a
    sharper drop.
    """
    first = 2 * math.ceil(guess) + 4
    if first > _DEEPEST:
        return None
    near = deeper(rows, min(max(2 * first, 128), _DEEPEST))
    grams = np.concatenate([near.centred_gram(p, float) for p in _parts(near, len(rows))])
    ids = np.random.default_rng(0).choice(near.ids.ravel(), (_FAR_SPECTRA, near.k))
    far = _log_spreads(replace(near, ids=ids).centred_gram(slice(None), float))
    far_gaps, rank = -np.diff(far), int(np.count_nonzero(far > math.log(2 * _NOTHING)))
    for size in sorted({min(first << doublings, near.k) for doublings in range(5)}):
        gaps = -np.diff(_log_spreads(grams[:, :size, :size])[: min(size * 3 // 4 + 1, rank)])
        if at := _first_sharp(gaps, size, 0 if size <= first else guess):
            return at, bool(far_gaps[at - 1] > _SHARPER and far_gaps[at - 1] > gaps[at - 1])
    return (rank, True) if 0 < rank <= near.k * 3 // 4 else None


def _parts(near: Neighbourhood, count: int) -> Iterator[slice]:
    size = max(block_rows(1) // near.gram_width, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _log_spreads(grams: Doubles) -> Doubles:
    """The mean logarithm of each principal spread, over the largest."""
    grams = grams - grams.mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(grams - grams.mean(axis=2, keepdims=True))[:, ::-1]
    shares = variances / np.maximum(variances[:, :1], 1e-300)
    return np.log(shares.clip(_NOTHING**2)).mean(axis=0) / 2


def _first_sharp(gaps: Doubles, size: int, suspect_up_to: float) -> int | None:
    for at, gap in enumerate(gaps):
        least = _SHARPER if at < suspect_up_to else _SHARP
        stands_out = gap > max(least, _GAP_RATIO * gaps[max(at - 2, 0) : at].max(initial=0))
        if stands_out and gap > least + _even_gap(at + 2, size):
            return at + 1
    return None


@cache
def _even_gap(dimension: int, size: int) -> float:
    """The last gap of `size` points that spread alike in every direction."""
    clouds = np.random.default_rng(0).standard_normal((32, size, dimension))
    spreads = np.linalg.svd(clouds - clouds.mean(axis=1, keepdims=True), compute_uv=False)
    return float(np.log(spreads[:, -2] / spreads[:, -1]).mean())


def _by_reference(floor: float, error: float, count: int) -> Estimate:
    """From distances alone: the dimension at which as many Gaussian points read the same."""
    rng, count = np.random.default_rng(0), min(count, _REFERENCE_POINTS)
    value, rows = min(max(floor, 1), _REFERENCE_DIM), np.arange(count, dtype=np.int32)
    for _ in range(4):
        cloud = rng.standard_normal((count, dimension := round(value)), np.float32)
        radii = knn(Vectors(cloud), rows, _RADII + 1, cloud[:_REFERENCE_QUERIES])[1][:, 1:]
        value = min(max(floor * dimension / _by_radii(radii)[0], 1), _REFERENCE_DIM)
    # Data without edges needs no correction, and a cube needs somewhat more.
    spread = math.exp(error + _MODEL_ERROR)
    return Estimate(
        value, max(min(floor, value) / spread, 1), value * spread * max(value / floor, 1)
    )
