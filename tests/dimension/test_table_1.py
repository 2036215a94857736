"""Table 1 of the structural paper, on a sample of its rows. bench/papers redraws all of it."""

import numpy as np
import pytest

from sid_index import estimate, smooth, spanner


def clusters(shrink=1):
    random = np.random.default_rng(0)
    for place, (dimension, count) in enumerate({20: 20_000, 10: 15_000, 5: 15_000}.items()):
        draws = random.uniform(-1, 1, (count // shrink, dimension))
        draws *= random.random((len(draws), 1)) / np.linalg.norm(draws, axis=1, keepdims=True)
        yield np.pad(draws, ((0, 0), (0, 20 - dimension))) + 10 * place


def test_sampled_means_are_within_three_percent_of_the_published_ones():
    published = [(28.02, 22.70), (13.89, 10.95), (7.54, 5.23)]
    for points, expected in zip(clusters(), published, strict=True):
        # Values follow the distance from the centre, so an even spread of those is a good sample.
        by_radius = np.argsort(np.linalg.norm(points - points.mean(axis=0), axis=1))
        sample = points[by_radius[12::25]]
        found = estimate(points, ["hsp", "mle"], k=1000, queries=sample, exact=True)
        assert [values.mean() for values in found.values()] == pytest.approx(expected, rel=0.03)


def test_clusters_are_ordered_and_smoothing_narrows_each():
    points = np.vstack(list(clusters(shrink=10)))
    found = estimate(points, ["hsp", "mle", "structural", "propagated"], exact=True)
    found["smoothed"] = smooth(found["hsp"], spanner(points, exact=True), keep_sum=True)
    parts = {name: np.split(values, [2000, 3500]) for name, values in found.items()}
    for name, (high, middle, low) in parts.items():
        assert high.mean() > middle.mean() > low.mean(), name
    for before, after in [("hsp", "smoothed"), ("mle", "structural")]:
        assert all(a.std() < b.std() for a, b in zip(parts[after], parts[before], strict=True))
