"""Chooses the walk's codes from the data: the axes to keep, the bits for each, and the width."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.cpu import LINE
from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors, block_slices

TAIL = 8  # bytes at the end of a code: its scale and its bias

# By bits: the best uniform step for a unit Gaussian, and the share of variance that rounding adds.
GRID_STEP = {2: 0.996, 4: 0.335, 7: 0.057}
_ROUNDING_NOISE = {2: 0.135, 4: 0.0117, 7: 0.0003}
_QUERY_NOISE = 5e-5  # the same share for the query's bytes
_MOST_LINES = 32
_STRAY = 20  # times as far out as nine rows in ten
_DENSE_SHARE = 0.1
_PROBES, _PROBE_RANK = 192, 16


@dataclass(frozen=True)
class Spectrum:
    """The data along its principal axes, in units that give it a total variance of one."""

    centre: Floats
    unit: float
    axes: Floats  # (dim, dim), by falling variance
    variance: NDArray[np.float64]
    gap_variance: NDArray[np.float64]  # of the differences between near neighbours
    # With the axes from each one on dropped: how much of a point's dropped part best counts
    # towards its squared distances, and the standard error that remains.
    dropped_weight: NDArray[np.float64]
    dropped_error: NDArray[np.float64]
    dimension: float  # the typical local intrinsic dimension
    density: float  # how many times smaller than the typical one a dense neighbourhood is


@dataclass(frozen=True)
class Shape:
    bits: int
    width: int  # bytes

    @property
    def planes(self) -> int:
        """How many components share a byte."""
        return 8 // self.bits

    @property
    def slots(self) -> int:
        return self.planes * (self.width - TAIL)


def measure_spectrum(vectors: Vectors, rows: NDArray[Any], rng: np.random.Generator) -> Spectrum:
    sample = np.sort(rng.choice(rows, min(len(rows), 6000 + 4 * vectors.dim), replace=False))
    sample = _without_strays(vectors, sample)
    parts = [sample[part] for part in block_slices(len(sample), vectors.dim)]
    centre = sum(vectors.take(part).sum(axis=0, dtype=np.float64) for part in parts) / len(sample)
    centre = np.asarray(centre, np.float32)
    peak = max(float(np.abs(vectors.take(part) - centre).max()) for part in parts) or 1.0
    covariance = np.zeros((vectors.dim, vectors.dim), np.float32)
    for part in parts:
        centred = (vectors.take(part) - centre) / np.float32(peak)
        covariance += centred.T @ centred
    variance, axes = np.linalg.eigh(covariance)
    variance = np.maximum(variance[::-1].astype(np.float64), variance[-1] * 1e-7 + 1e-30)
    unit = float(np.sqrt(len(sample) / variance.sum()) / peak)
    axes = np.ascontiguousarray(axes[:, ::-1])
    probes, neighbours = (
        np.tensordot((points - centre) * np.float32(unit), axes, 1)
        for points in _neighbourhoods(vectors, rows, rng)
    )
    variance /= variance.sum()
    return Spectrum(centre, unit, axes, variance, *_local_shape(probes, neighbours, variance))


def _without_strays(vectors: Vectors, sample: NDArray[Any]) -> NDArray[Any]:
    """One corrupt row, far from all others, would otherwise set the codes' centre and scale."""
    middle = np.median(vectors.take(sample[:: len(sample) // 64 + 1]), axis=0)
    blocks = (vectors.take(sample[part]) for part in block_slices(len(sample), vectors.dim))
    reach = np.concatenate([np.abs(block - middle).max(axis=1) for block in blocks])
    return sample[reach <= _STRAY * np.quantile(reach, 0.9)]


def _neighbourhoods(
    vectors: Vectors, rows: NDArray[Any], rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Some points (m, 1, dim) and their nearest neighbours (m, k, dim)."""
    probes = vectors.take(rng.choice(rows, _PROBES))
    found = Scanner(vectors, rows).search(probes, min(_PROBE_RANK + 1, len(rows)))[0][:, 1:]
    return probes[:, None], vectors.take(found.ravel()).reshape(*found.shape, -1)


def _local_shape(
    probes: Floats, neighbours: Floats, variance: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], float, float]:
    """The last five fields of a spectrum. Each neighbourhood is scaled to the median size."""
    gaps = np.square(neighbours - probes)
    squares = gaps.sum(axis=2, dtype=np.float64) + 1e-30
    spread = np.median(np.log(squares[:, -1:] / squares[:, :-1]).mean(axis=1)) / 2
    sizes = squares.mean(axis=1)
    scale = (np.median(sizes) / sizes).astype(np.float32)[:, None, None]
    gap_variance = (gaps * scale).mean(axis=(0, 1), dtype=np.float64) + 1e-12
    weight = np.minimum(_from_each_on(gap_variance) / _from_each_on(variance) / 2, 1)
    errors = _from_each_on(gaps) - weight.astype(np.float32) * _from_each_on(np.square(neighbours))
    dropped_error = np.sqrt((errors * scale).var(axis=1).mean(axis=0, dtype=np.float64))
    dimension = float(1 / np.clip(spread, 1e-3, 1))
    density = float(np.sqrt(np.median(sizes) / np.quantile(sizes, _DENSE_SHARE / 2)))
    return gap_variance, np.append(weight, 0), np.append(dropped_error, 0), dimension, density


def _from_each_on(values: NDArray[Any]) -> NDArray[Any]:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def stretches(spectrum: Spectrum, shape: Shape) -> NDArray[np.float64]:
    """Per kept axis, the stretch of the data (and shrinking of the query) that adds least error.

    Rounding error matters only along the gap between a query and its neighbour, so axes on which
    the data varies widely but neighbours agree can be squeezed.
    """
    kept = slice(shape.slots)
    return (_exposure(spectrum, shape)[kept] / spectrum.variance[kept]) ** 0.25


def _exposure(spectrum: Spectrum, shape: Shape) -> NDArray[np.float64]:
    return _ROUNDING_NOISE[shape.bits] * spectrum.gap_variance + _QUERY_NOISE * spectrum.variance


def error_of(spectrum: Spectrum, shape: Shape) -> float:
    """The standard error of an estimated squared distance between neighbours."""
    kept = min(shape.slots, len(spectrum.variance))
    rounding = np.sqrt(spectrum.variance * _exposure(spectrum, shape))[:kept].sum()
    return float(np.hypot(2 * rounding / np.sqrt(shape.slots), spectrum.dropped_error[kept]))


def blur_of(spectrum: Spectrum, shape: Shape) -> float:
    """The same error in log rank: by the expansion law, rank grows as distance ** dimension."""
    return error_of(spectrum, shape) / spectrum.gap_variance.sum() * spectrum.dimension / 2


def best_shape(spectrum: Spectrum, vector_bytes: int, exact: bool = False) -> Shape:
    """The shape that makes a typical search quickest. An `exact` walk only starts by the codes."""
    dim = LINE if exact else len(spectrum.variance)
    widest = min(dim, 2 * vector_bytes)  # a quarter of floats, and in keeping with compressed rows
    widths = range(LINE, np.clip(widest, LINE, LINE * _MOST_LINES) + 1, LINE)
    shapes = (Shape(bits, width) for bits in GRID_STEP for width in widths)
    return min(shapes, key=lambda shape: _cost(spectrum, shape, vector_bytes))


def is_too_coarse(spectrum: Spectrum, vector_bytes: int) -> bool:
    """Whether a walk on the vectors themselves is quicker, as it is inside tight clusters."""
    shape = best_shape(spectrum, vector_bytes)
    typical, dense = (_cost(spectrum, shape, vector_bytes, each) for each in (1, spectrum.density))
    exact = _estimates(spectrum) * _per_distance(spectrum, vector_bytes)
    return exact < (1 - _DENSE_SHARE) * typical + _DENSE_SHARE * dense


def _cost(spectrum: Spectrum, shape: Shape, vector_bytes: int, density: float = 1) -> float:
    """Of a search, in rough nanoseconds."""
    blur, lines = min(blur_of(spectrum, shape) * density, 10), shape.width / LINE
    estimates = _estimates(spectrum) * np.exp(blur**2 / 4) * (9 + lines * (2 + shape.planes / 4))
    confirmations = 12 * np.exp(2.2 * blur) * _per_distance(spectrum, vector_bytes)
    rotation = len(spectrum.variance) * shape.planes * shape.width / 90
    return float(estimates + confirmations + rotation)


def _estimates(spectrum: Spectrum) -> float:
    return 100 + 1.5 * spectrum.dimension**2


def _per_distance(spectrum: Spectrum, vector_bytes: int) -> float:
    return 15 + 6.5 * max(vector_bytes, len(spectrum.variance)) / LINE
