"""How an HSP degree relates to dimension: the kissing number above it, and uniform balls."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.checks import as_count
from sid_index.dimension.exact_hsp import half_space_links
from sid_index.search.vectors import Floats, Vectors

_KNOWN = {1: 2, 2: 6, 3: 12, 4: 24, 8: 240, 24: 196_560}
_LAST_SMALL = 8  # up to this dimension, the asymptotic upper bound is below the truth
_MOST_DIMENSIONS = 2000  # beyond this, the upper bound overflows a float

_BALL_DIMENSIONS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 48, 64)
_MOST_BALL_POINTS = 150_000
_BALL_SAMPLE = 400


def kissing_number(dimension: int) -> int:
    """The most unit balls that can touch one, which bounds the HSP degree in that dimension."""
    if dimension not in _KNOWN:
        raise ValueError(
            f"The kissing number is known in dimensions {list(_KNOWN)}, and not in {dimension}. "
            "Use kissing_bounds."
        )
    return _KNOWN[dimension]


def kissing_bounds(dimension: int) -> tuple[float, float]:
    """The asymptotic bounds on the kissing number, narrowed by the known values around it."""
    m = as_count(dimension, "dimension", most=_MOST_DIMENSIONS)
    lower = math.sqrt(3 * math.pi / 8) * math.log(3 / 8**0.5) * m**1.5 * (2 / 3**0.5) ** m
    upper = math.sqrt(math.pi / 8) * m**1.5 * 2 ** (m / 2) if m > _LAST_SMALL else math.inf
    below = (number for known, number in _KNOWN.items() if known <= m)
    above = (number for known, number in _KNOWN.items() if known >= m)
    return float(max([lower, *below])), float(min([upper, *above]))


def dimension_of_degree(degrees: Floats, count: int) -> Floats:
    """For each degree, the dimension at which a uniform ball of `count` points has that mean."""
    means = _mean_degrees(min(count, _MOST_BALL_POINTS))
    # Among few points the degree stops rising, and says nothing of higher dimensions.
    rising = means == np.maximum.accumulate(means)
    return np.interp(degrees, means[rising], np.array(_BALL_DIMENSIONS)[rising]).astype(np.float32)


def uniform_ball(count: int, dimension: int, random: np.random.Generator) -> Floats:
    points = random.standard_normal((count, dimension))
    radii = random.random((count, 1)) ** (1 / dimension)
    return (points * radii / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=16)
def _mean_degrees(count: int) -> NDArray[Any]:
    random = np.random.default_rng(0)
    return np.array([_mean_degree(uniform_ball(count, m, random)) for m in _BALL_DIMENSIONS])


def _mean_degree(ball: Floats) -> float:
    vectors, rows = Vectors(ball), np.arange(len(ball), dtype=np.int32)
    links = (half_space_links(vectors, centre, rows.copy())[0] for centre in ball[:_BALL_SAMPLE])
    return float(np.mean([len(each) for each in links]))
