"""Figure 1: the HSP degree against the number of points, and mle against k, in single balls."""

import numpy as np
from pictures import panels, save

import sid_index
from sid_index.dimension.kissing import uniform_ball

DIMENSIONS = (3, 6, 10, 15, 20, 30, 50)
COUNTS = (10_000, 25_000, 50_000, 100_000, 150_000)
KS, MLE_COUNT = (1000, 3000, 5000, 10_000), 50_000
SAMPLE = 200  # points that are measured, each among all the points


def gaussian_ball(count, dimension, random):
    return random.standard_normal((count, dimension), np.float32)


def mean_degrees(points):
    sample = points[:SAMPLE]
    return [
        sid_index.estimate(points[:count], "hsp", queries=sample, exact=True).mean()
        for count in COUNTS
    ]


def mean_mles(points):
    near = sid_index.neighbourhood(points[:MLE_COUNT], max(KS), queries=points[:SAMPLE], exact=True)
    return [sid_index.estimate(near, "mle", k=k).mean() for k in KS]


def redraw(folder):
    figure, axes = panels(2, 2, sharey="row", sharex="row")
    random, shapes = np.random.default_rng(0), {"uniform": uniform_ball, "Gaussian": gaussian_ball}
    for (top, bottom), (name, ball) in zip(axes.T, shapes.items(), strict=True):
        for dimension in DIMENSIONS:
            points = ball(max(COUNTS), dimension, random)
            degrees, mles = mean_degrees(points), mean_mles(points)
            top.plot(np.divide(COUNTS, 1000), degrees, ".-", label=dimension)
            bottom.plot(KS, mles, ".-")
            print(
                f"{name:8} {dimension:2}: degree {degrees[0]:.1f} to {degrees[-1]:.1f}, "
                f"mle {mles[0]:.1f} to {mles[-1]:.1f}"
            )
        top.set(title=f"{name} ball", xlabel="thousands of points", ylabel="mean HSP degree")
        bottom.set(xlabel=f"k, among {MLE_COUNT:,} points", ylabel="mean mle")
    figure.legend(*top.get_legend_handles_labels(), title="dimension", loc="outside right center")
    save(figure, folder / "figure-1.png")
