"""Lloyd's k-means, with the exact scan for its assignments."""

import numpy as np
from numpy.typing import NDArray

from sid_index.search.scan import Scanner
from sid_index.search.vectors import Floats, Vectors


def kmeans(points: Floats, count: int, rng: np.random.Generator, steps: int = 10) -> Floats:
    """Centroids (count, dim) of contiguous points. With too few points, some repeat."""
    if len(points) <= count:
        return np.resize(points, (count, points.shape[1]))
    centroids = points[rng.choice(len(points), count, replace=False)]
    for _ in range(steps):
        cells = nearest_centroid(points, centroids)
        sizes = np.bincount(cells, minlength=count)
        members = np.split(np.argsort(cells, kind="stable"), np.cumsum(sizes)[:-1])
        for centroid, rows in zip(centroids, members, strict=True):
            if len(rows):
                # The mean of offsets keeps its precision far from the origin.
                centroid += (points[rows] - centroid).sum(axis=0) / len(rows)
            else:
                centroid[:] = points[rng.integers(len(points))]
    return centroids


def nearest_centroid(points: Floats, centroids: Floats) -> NDArray[np.int64]:
    return Scanner(Vectors(centroids)).search(points, 1)[0][:, 0]
