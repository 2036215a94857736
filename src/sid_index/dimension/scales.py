"""Dimension against scale: GRIDE (Denti et al., 2022) and decimation (Facco et al., 2017)."""

import math
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from sid_index.dimension.degenerate import TIE
from sid_index.dimension.point_set import PointSet
from sid_index.search.vectors import Floats

Doubles = NDArray[np.float64]
Step = tuple[float, float, float, float]  # the fields of `Scales`, at one scale

METHODS = ("gride", "decimation")
_LAST_RANK = 512
_SMALLEST_SUBSET, _MOST_SUBSETS = 16, 16


@dataclass(frozen=True, eq=False)
class Scales:
    """The dimension at each scale, from the smallest. It shows as a plot in a notebook.

    radii: the mean distance to the neighbours that were measured.
    counts: about how many of all the points lie within the farther of them.
    errors: standard errors.

    A scale at which all radii tie is left out.
    """

    method: str
    radii: Doubles
    counts: Doubles
    values: Doubles
    errors: Doubles

    def plot(self, axes: Any = None, **style: Any) -> Any:
        """Draw on Matplotlib's `axes`, or on its current ones, with bars of two standard errors."""
        from matplotlib import ticker

        axes = axes or import_module("matplotlib.pyplot").gca()  # pyplot picks a back end
        style = {"fmt": "o-", "markersize": 4, "label": self.method} | style
        axes.errorbar(self.radii, self.values, 2 * self.errors, **style)
        if len(self.radii) == 0:
            return axes
        axes.set(xscale="log", xlabel="Distance to neighbours", ylabel="Dimension")
        low, high = axes.get_xlim()
        decades = ticker.LogLocator(subs=(1, 3) if high < 1000 * low else (1,))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5) if high < 10 * low else decades)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.set_ylim(0, 1.05 * max(axes.dataLim.ymax, 1))
        return axes

    def __repr__(self) -> str:
        steps = zip(self.radii, self.counts, self.values, self.errors, strict=True)
        lines = [f"{r:10.4g} {n:9,.0f} {value:9.2f} ±{error:.2f}" for r, n, value, error in steps]
        return "\n".join([f"    radius    points dimension, by {self.method}", *lines])

    def _repr_html_(self) -> str:
        from matplotlib.figure import Figure

        figure, svg = Figure((5.7, 3.1), layout="constrained"), BytesIO()
        self.plot(figure.add_subplot()).legend(frameon=False)
        figure.savefig(svg, format="svg")
        image = b64encode(svg.getvalue()).decode()
        return f'<img alt="Dimension against scale" src="data:image/svg+xml;base64,{image}">'


def measure_scales(points: PointSet, method: str, sample: int, seed: int) -> Scales:
    if len(points.distinct) < _SMALLEST_SUBSET:
        raise ValueError(
            f"Dimension against scale needs at least {_SMALLEST_SUBSET} distinct points, but "
            f"there are {len(points.distinct)}. Pass more."
        )
    steps = (_gride if method == "gride" else _decimation)(points, sample, seed)
    radii, counts, values, errors = np.array(list(steps)).reshape(-1, 4).T
    return Scales(method, radii / points.scale, counts, values, errors)


def _gride(points: PointSet, sample: int, seed: int) -> Iterator[Step]:
    """The ratio of each point's 2n-th radius to its n-th, for n = 1, 2, 4 and so on."""
    count = len(points.distinct)
    chosen = np.random.default_rng(seed).permutation(points.distinct)[:sample]
    depth = min(_LAST_RANK, count // 2, points.known_neighbours)
    radii = points.neighbourhood(depth, points.as_queries(chosen), recall=1).radii
    for rank in (1 << power for power in range(depth.bit_length() - 1)):
        overlap = max(len(chosen) * rank / count, 1)  # balls that share points are not independent
        for radius, value, error in _fit(radii[:, rank - 1], radii[:, 2 * rank - 1], rank):
            yield radius, 2 * rank, value, error * math.sqrt(overlap)


def _decimation(points: PointSet, sample: int, seed: int) -> Iterator[Step]:
    """The ratio of the second radius to the first, in random halves, quarters and so on."""
    rng, count = np.random.default_rng(seed), len(points.distinct)
    for halvings in range((count // _SMALLEST_SUBSET).bit_length()):
        size, order, found = count >> halvings, rng.permutation(points.distinct), []
        for at in range(min(1 << halvings, -(-sample // size), _MOST_SUBSETS)):
            rows = order[at * size : (at + 1) * size]
            part, asked = (points.subset(rows), np.arange(size)) if halvings else (points, rows)
            found.append(part.neighbourhood(2, part.as_queries(asked[:sample]), recall=1).radii)
        first, second = np.vstack(found).T
        for radius, value, error in _fit(first, second, 1):
            yield radius, 2 << halvings, value, error


def _fit(inner: Floats, outer: Floats, rank: int) -> Iterator[tuple[float, float, float]]:
    """The mean radius, the most likely dimension and its error; or nothing if all radii tie."""
    usable = (inner > 0) & (outer > inner * (1 + TIE))
    logs = np.log(outer[usable].astype(np.float64) / inner[usable])
    if len(logs) < 2:
        return

    def slope(dimension: float) -> float:
        inside = -np.expm1(-dimension * logs)
        return float(1 / dimension + np.mean(logs * ((rank - 1) / inside - (2 * rank - 1))))

    value = brentq(slope, 1e-3 / logs.max(), 1e3 / logs.min())
    shrink = np.exp(-value * logs)
    information = np.sum(value**-2 + (rank - 1) * shrink * (logs / (1 - shrink)) ** 2)
    yield float(np.mean(inner + outer) / 2), value, information**-0.5
