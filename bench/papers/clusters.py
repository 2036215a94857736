"""Table 1 and Figures 2 and 3: three separate clusters of dimension 20, 10 and 5."""

import time

import numpy as np
from pictures import panels, save
from scipy.stats import spearmanr

import sid_index

SIZES = {20: 20_000, 10: 15_000, 5: 15_000}
TRUTH = np.repeat(list(SIZES), list(SIZES.values()))
PUBLISHED = {  # the mean and standard deviation of each cluster
    "HSP degree": [(28.02, 10.97), (13.89, 3.37), (7.54, 1.26)],
    "HSP degree, smoothed": [(26.08, 6.71), (15.29, 2.06), (8.71, 0.64)],
    "mle, k = 1,000": [(22.70, 6.51), (10.95, 2.83), (5.23, 1.06)],
    "mle, smoothed": [(22.74, 3.65), (10.93, 1.95), (5.21, 0.83)],
}


def three_clusters(random):
    """The published values need directions from a cube and uniform radii, not uniform balls."""
    points = np.zeros((len(TRUTH), max(SIZES)))
    for place, (dimension, count) in enumerate(SIZES.items()):
        draws = random.uniform(-1, 1, (count, dimension))
        draws *= random.random((count, 1)) / np.linalg.norm(draws, axis=1, keepdims=True)
        points[dimension == TRUTH, :dimension] = draws
        points[dimension == TRUTH, 0] += 10 * place
    return points


def timed_hsp(points):
    sid_index.spanner(points[:100], exact=True)  # loads the kernels
    wall, cpu = time.perf_counter(), time.process_time()
    graph = sid_index.spanner(points, exact=True)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"Exact HSP: {wall:.1f} s, of CPU {cpu:.1f} s\n")
    return graph


def moments(values):
    return [(values[each == TRUTH].mean(), values[each == TRUTH].std()) for each in SIZES]


def cells(pairs):
    return " | ".join(f"{mean:.2f} ({deviation:.2f})" for mean, deviation in pairs)


def print_beside_published(columns):
    for (name, published), values in zip(PUBLISHED.items(), columns, strict=True):
        ours = moments(values)
        gap = max(abs(a[0] / b[0] - 1) for a, b in zip(ours, published, strict=True))
        print(f"| {name} | published | {cells(published)} | |")
        print(f"| | ours | {cells(ours)} | {gap:.1%} |")
    print()


def print_others(columns):
    for name, values in columns.items():
        print(f"| {name} | {cells(moments(values))} | {spearmanr(values, TRUTH).statistic:+.2f} |")


def draw(columns, path):
    """Each point's value, cluster after cluster. A row is a value before and after smoothing."""
    figure, axes = panels(len(columns) // 2, 2, sharex=True, sharey="row")
    for axis, (name, values) in zip(axes.flat, columns.items(), strict=True):
        for dimension in SIZES:
            rows = np.flatnonzero(dimension == TRUTH)
            axis.plot(rows, values[rows], ",", label=f"dimension {dimension}")
            axis.hlines(values[rows].mean(), rows[0], rows[-1], "black", linewidth=1, zorder=3)
        axis.set_title(name, fontsize=10)
    figure.supxlabel("point: clusters of dimension 20, 10 and 5, with their means", fontsize=10)
    save(figure, path)


def redraw(folder):
    points = three_clusters(np.random.default_rng(0))
    graph = timed_hsp(points)
    degrees = np.diff(graph.indptr)
    mle = sid_index.estimate(points, "mle", k=1000, recall=1)
    table = [
        degrees,
        sid_index.smooth(degrees, graph, step=0.1, keep_sum=True),
        mle,
        sid_index.smooth(mle, graph, step=0.1),
    ]
    print_beside_published(table)
    draw(dict(zip(PUBLISHED, table, strict=True)), folder / "figure-2.png")

    restarted = sid_index.propagate(graph)
    converged = sid_index.propagate(graph, restart=0, steps=None)
    propagated = {
        "propagate, with restarts": restarted,
        "with restarts, smoothed": sid_index.smooth(restarted, graph),
        "propagate, to convergence": converged,
        "to convergence, smoothed": sid_index.smooth(converged, graph),
    }
    draw(propagated, folder / "figure-3.png")
    defaults = sid_index.estimate(points, ["mle", "structural", "propagated"])
    otherwise = {
        "HSP degree, smoothed, sum not kept": sid_index.smooth(degrees, graph),
        "mle, smoothed, sum kept": sid_index.smooth(mle, graph, keep_sum=True),
    }
    print_others(otherwise | propagated | defaults)
