"""Random manifolds of known dimension: a density, a map into more columns, and perhaps noise."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import ortho_group

DIMENSIONS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 30, 40, 60)
DENSITIES = {
    "cube": lambda rng, n, d: rng.uniform(-1, 1, (n, d)),
    "gaussian": lambda rng, n, d: rng.standard_normal((n, d)) / 2,
    "ball": lambda rng, n, d: sphere(rng, n, d + 1)[:, :d],
    "skewed": lambda rng, n, d: rng.exponential(0.5, (n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(4, (n, d)) / 3,
    "stretched": lambda rng, n, d: rng.uniform(-1, 1, (n, d)) * np.geomspace(1, 0.4, d),
    "clusters": lambda rng, n, d: (
        rng.standard_normal((n, d)) / 4 + rng.standard_normal((6, d))[rng.integers(6, size=n)] / 2
    ),
}


def sphere(rng: np.random.Generator, count: int, dimension: int) -> np.ndarray:
    points = rng.standard_normal((count, dimension + 1))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def layer(rng: np.random.Generator, points: np.ndarray, width: int) -> np.ndarray:
    return points @ rng.standard_normal((points.shape[1], width)) / np.sqrt(points.shape[1])


def quadratic(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    width = points.shape[1] + 2
    return np.hstack([points, layer(rng, points, width) * layer(rng, points, width) / 2])


def wide(points: np.ndarray) -> int:
    return 4 * points.shape[1] + 8


MAPS = {
    "flat": lambda rng, x: x,
    "linear": lambda rng, x: layer(rng, x, wide(x)),
    "quadratic": quadratic,
    "network": lambda rng, x: layer(rng, np.tanh(2 * layer(rng, x, wide(x))), wide(x)),
    "waves": lambda rng, x: np.sin(2 * layer(rng, x, wide(x)) + rng.uniform(0, 7, wide(x))),
    "rolled": lambda rng, x: np.hstack([np.cos(1.5 * x), np.sin(1.5 * x)]),
    "sphere": lambda rng, x: sphere(rng, *x.shape),
}


def random_manifolds(seed: int, count: int, rows: int) -> Iterator[tuple[str, int, np.ndarray]]:
    """A third of them have noise of a twentieth of the distance between neighbours."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        dimension = int(rng.choice(DIMENSIONS))
        density, mapping = rng.choice(list(DENSITIES)), rng.choice(list(MAPS))
        points = MAPS[mapping](rng, DENSITIES[density](rng, rows, dimension))
        points = np.pad(points, ((0, 0), (0, rng.choice([0, 5]))))
        if points.shape[1] > 1:
            points = points @ ortho_group.rvs(points.shape[1], random_state=rng)
        name = mapping if mapping == "sphere" else f"{density}, {mapping}"
        if rng.random() < 1 / 3:
            gaps = np.linalg.norm(points[:40, None] - points[40:], axis=2).min(axis=1)
            noise = rng.standard_normal(points.shape) / np.sqrt(points.shape[1])
            name, points = f"{name}, noisy", points + noise * np.median(gaps) / 20
        yield name, dimension, points
