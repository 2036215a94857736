"""A perforated plane in three dimensions, coloured by generalized expansion dimension."""

import numpy as np
from pictures import panels, save

import sid_index

DRAWS, K, CELLS = 30_000, 100, 4
HOLES = np.array([0, 0.25, 0.4, 0.48])  # the radius in each column of cells, in cell widths


def perforated_plane(random):
    """Holes widen from one side to the other, until only thin bridges are left between them."""
    flat = random.uniform(0, CELLS, (DRAWS, 2))
    flat = flat[np.linalg.norm(flat % 1 - 0.5, axis=1) > HOLES[flat[:, 0].astype(int)]]
    return np.column_stack([flat, flat @ [0.1, 0.25]])


def redraw(folder):
    points = perforated_plane(np.random.default_rng(0))
    near = sid_index.neighbourhood(points, K)
    ged = sid_index.estimate(near, "ged")
    smoothed = sid_index.smooth(ged, sid_index.spanner(near, "knn"), power=0)
    for column, radius in enumerate(HOLES):
        low, middle = np.percentile(ged[points[:, 0].astype(int) == column], [5, 50])
        print(f"holes of radius {radius:.2f}: median {middle:.2f}, 5th percentile {low:.2f}")
    figure, axes = panels(1, 2, subplot_kw={"projection": "3d"})
    titles = f"ged, k = {K}", "smoothed over the kNN graph"
    for axis, values, title in zip(axes.flat, (ged, smoothed), titles, strict=True):
        dots = axis.scatter(*points.T, c=values, s=2, vmin=1.2, vmax=2.4, lw=0, depthshade=False)
        axis.view_init(elev=40, azim=-80)
        axis.set_box_aspect((4, 4, 1.4), zoom=1.6)
        axis.set_title(title, fontsize=10)
        axis.set_axis_off()
        dots.set_clip_on(False)
    figure.colorbar(dots, ax=axes, shrink=0.8, extend="both")
    save(figure, folder / "perforated-plane.png")
