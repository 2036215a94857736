"""Queries made from the stored rows, which stand in for real ones during calibration.

A stored point that is hidden from its own search stands in for a usual query. Other kinds
stand in for unusual ones, at every distance from the data.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.sampling import Sample
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors

STORED, NEW_TOPIC, BLENDED, NOISY, MIXED = range(5)
FAR_KINDS = NEW_TOPIC, BLENDED, NOISY

_MOST_HIDDEN = 512
_BLENDED_ROWS = 256
_SPACING_SAMPLE, _SPACING_RANK = 32, 6


def unusual_stand_ins(
    take: Callable[[NDArray[Any]], Floats],
    rows: NDArray[Any],
    count: int,
    spacing: float,
    rng: np.random.Generator,
    pattern: tuple[int, ...] = FAR_KINDS,
) -> tuple[Sample, NDArray[np.int64]]:
    """`count` queries from these rows, and their kinds, which repeat the `pattern`.

    `take` gives the vectors of rows, and `spacing` is a typical distance between neighbours.

    NEW_TOPIC: a row whose nearest rows are hidden too, as after a filter or a removal.
    BLENDED: a row mixed with others, up to a fresh draw with the data's mean and covariance.
    NOISY: a row moved in any direction, also out of the space that the data spans.
    MIXED: the mean of two rows, whose neighbours lie in two places.
    """
    kinds = np.resize(pattern, count)
    own = rng.choice(rows, count).astype(np.int32)
    points, others = take(own), take(rng.choice(rows, _BLENDED_ROWS))
    centre, others = _centred(others)
    spread = float(np.sqrt(np.vecdot(others, others).mean())) or 1.0
    # Half are spread over all scales from the rows' spacing up, and half over the largest.
    least = float(np.clip(spacing / spread / 2, 1e-6, 0.5))
    steps = np.where(
        rng.random(count) < 0.5, least ** rng.random(count), rng.uniform(least, 1, count)
    )
    steps = steps.astype(np.float32)[:, None]

    blended, noisy = kinds == BLENDED, kinds == NOISY
    draws = rng.standard_normal((blended.sum(), len(others)), np.float32) @ others
    draws *= steps[blended] / np.float32(np.sqrt(len(others)))
    points[blended] = centre + (points[blended] - centre) * np.sqrt(1 - steps[blended] ** 2) + draws
    noise = rng.standard_normal((noisy.sum(), len(centre)), np.float32)
    points[noisy] += noise * steps[noisy] * np.float32(2 * spread / np.sqrt(len(centre)))
    mixed = np.flatnonzero(kinds == MIXED)
    means = (points[mixed] + take(rng.choice(rows, len(mixed)))) / 2 - centre
    points[mixed] = centre + means * rng.uniform(1, 2**0.5, (len(mixed), 1)).astype(np.float32)
    hidden = min(_MOST_HIDDEN, len(rows) // 8) ** rng.random(count) * (kinds == NEW_TOPIC)
    return Sample(
        points, np.where(kinds == NEW_TOPIC, own, np.int32(-1)), hidden.astype(int)
    ), kinds


def _centred(points: Floats) -> tuple[Floats, Floats]:
    """Without the few farthest, since one corrupt row would set the scale."""
    reach = np.abs(points - np.median(points, axis=0)).max(axis=1)
    points = points[reach <= np.quantile(reach, 0.97)]
    centre = points.mean(axis=0, dtype=np.float64).astype(np.float32)
    return centre, points - centre


def spacing_of(vectors: Vectors, rows: NDArray[Any], rng: np.random.Generator) -> float:
    """A typical distance between neighbours, in the denser parts of the data."""
    points = vectors.take(rng.choice(rows, _SPACING_SAMPLE))
    found = Scanner(vectors, rows).search(points, min(_SPACING_RANK + 1, len(rows)))
    return float(np.sqrt(np.quantile(found[1][:, -1], 0.2)))
