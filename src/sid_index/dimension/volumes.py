"""How the volume of a ball grows with its radius on a sphere and on a hypercube."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special
from scipy.interpolate import CubicSpline

from sid_index.checks import MAX_DIM

Doubles = NDArray[np.float64]

DIMENSIONS = np.geomspace(1 / 8, MAX_DIM, 257)  # 2⁸ intervals, for bisection
_FLAT = 1e-4  # below this angle, a cap is a Euclidean ball


def log_volumes(radii: NDArray[Any], metric: str) -> Doubles:
    """For positive radii (...), the log of a ball's volume (..., DIMENSIONS), up to a constant."""
    if metric == "angle":
        logs, floor = np.log(radii, dtype=np.float64), np.log(_FLAT)
        below = np.minimum(logs - floor, 0)[..., None]
        return _cap_spline()(np.maximum(logs, floor)) + below * DIMENSIONS
    distinct, places = np.unique(radii, return_inverse=True)
    return np.array([_log_hamming_ball(int(radius)) for radius in distinct])[places]


def solve_dimension(volumes: Doubles, growth: Doubles) -> Doubles:
    """For each pair of balls, the dimension at which their log volumes differ by `growth`.

    `volumes` is (rows, k, DIMENSIONS) and `growth` is (rows, k, k): from ball j to a larger i.
    """
    rows, outer, inner = np.ogrid[: growth.shape[0], : growth.shape[1], : growth.shape[2]]

    def gap(place: NDArray[Any]) -> Doubles:
        return volumes[rows, outer, place] - volumes[rows, inner, place]

    low, stride = np.zeros(growth.shape, np.intp), len(DIMENSIONS) - 1
    while stride := stride // 2:
        low += stride * (gap(low + stride) <= growth)
    start = gap(low)
    share = np.clip((growth - start) / (gap(low + 1) - start), 0, 1)
    return DIMENSIONS[low] + share * np.diff(DIMENSIONS)[low]


@cache
def _cap_spline() -> CubicSpline:
    """The share of the m-sphere within an angle θ is I(sin²(θ/2); m/2, m/2)."""
    angles = np.append(np.geomspace(_FLAT, 0.5, 200, endpoint=False), np.linspace(0.5, np.pi, 600))
    shares = _log_beta_share(DIMENSIONS / 2, DIMENSIONS / 2, np.sin(angles[:, None] / 2) ** 2)
    return CubicSpline(np.log(angles), shares)


@cache
def _log_hamming_ball(radius: int) -> Doubles:
    """C(m, 1) + … + C(m, radius), for any real m. Like the counts, it leaves out the centre."""
    beyond = np.maximum(DIMENSIONS - radius, 1e-12)
    whole = DIMENSIONS * np.log(2) + _log_beta_share(beyond, radius + 1, 0.5)
    return whole + np.log(-np.expm1(-whole))


def _log_beta_share(a: Any, b: Any, x: Any) -> Doubles:
    """The log of the regularised incomplete beta function, also where that underflows."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = special.betainc(a, b, x)
        # So far into the tail, the function's power series is all but geometric.
        series = -np.log1p(-(a + b) * x / (a + 1))
        tail = a * np.log(x) + b * np.log1p(-x) - np.log(a) - special.betaln(a, b) + series
        return np.where(share > 1e-280, np.log(share), tail)
