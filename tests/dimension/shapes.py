"""Data of known dimension, and plain oracles that share no code with the product."""

import numpy as np
from scipy.spatial.distance import cdist

import sid_index

DIMENSIONS = ["structural", "ged", "expansion", "mle", "abid", "mom", "tle", "twonn", "lpca", "ess"]
INDICATORS = ["hsp", "rknn", "propagated"]
ESTIMATORS = DIMENSIONS + INDICATORS


def gaussian(count, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim)).astype(np.float32)


def sphere(count, dimension, seed=0):
    """A surface with no edge to bias an estimate."""
    points = gaussian(count, dimension + 1, seed)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def nearest(points, k, queries=None, metric="euclidean"):
    distances = cdist(points if queries is None else queries, points, metric)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return ids, np.take_along_axis(distances, ids, axis=1)


def plain_hsp(points, k=None):
    squares = cdist(points, points, "sqeuclidean")
    for row in squares:
        left, links = [at for at in np.argsort(row, kind="stable") if row[at] > 0][:k], set()
        while left:
            links.add(link := left[0])
            left = [at for at in left if squares[link, at] >= row[at]]
        yield links


def links_of(graph):
    return [set(row) for row in np.split(graph.indices, graph.indptr[1:-1])]


def with_radii(radii, **fields):
    """A neighbourhood in which every row has these radii."""
    k = len(radii)
    ids = (np.arange(k + 1)[:, None] + np.arange(1, k + 1)) % (k + 1)
    return sid_index.Neighbourhood(ids=ids, radii=np.tile(radii, (k + 1, 1)), **fields)
