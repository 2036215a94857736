"""The dimension of a whole data set, and of each natural group if it is a mixture."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sid_index.dimension.estimation import run_estimator
from sid_index.dimension.neighbourhood import Neighbourhood
from sid_index.dimension.overall import FEWEST_NEIGHBOURS, NEIGHBOURS, overall_dimension
from sid_index.dimension.point_set import PointSet
from sid_index.partitioning.groups import natural_cuts, regional
from sid_index.progress import stage
from sid_index.search.vectors import Rows

FEWEST_POINTS = 20
_LINKS = 10  # between sampled rows, along which their values are averaged
_DIFFERENT = 1.25  # the least ratio between the dimensions in a mixture


@dataclass(frozen=True)
class Component:
    share: float  # of the distinct points
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class GlobalDimension:
    """`value` lies between `low` and `high`. Of a mixture, it is the mean over the points.

    components: the parts of a mixture, from the lowest dimension up; or else the whole alone.
    """

    value: float
    low: float
    high: float
    components: tuple[Component, ...]

    @property
    def is_mixture(self) -> bool:
        return len(self.components) > 1

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        text = f"{self.value:.1f} ({self.low:.1f} to {self.high:.1f})"
        parts = ", ".join(f"{part.value:.1f} ({part.share:.0%})" for part in self.components)
        return f"{text}, a mixture of {parts}" if self.is_mixture else text

    def __repr__(self) -> str:
        return f"<global dimension {self}>"


def measure_components(points: PointSet, sample: int, seed: int) -> GlobalDimension:
    count = len(points.distinct)
    if count < FEWEST_POINTS:
        raise ValueError(
            f"A global dimension needs at least {FEWEST_POINTS} distinct points, but there are "
            f"{count}. Pass more."
        )
    chosen = np.random.default_rng(seed).permutation(points.distinct)[:sample]

    def deeper(rows: Rows, k: int) -> Neighbourhood:
        depth = min(k, points.known_neighbours)
        return points.neighbourhood(depth, points.as_queries(chosen[rows]), recall=1)

    def component(rows: Rows) -> Component:
        share = len(rows) / len(chosen)
        found = overall_dimension(near, rows, deeper, round(count * share))
        return Component(share, *found)

    everyone = np.arange(len(chosen))
    with stage("Estimating the global dimension"):
        near = deeper(everyone, NEIGHBOURS)
        if near.k < FEWEST_NEIGHBOURS:
            raise ValueError(
                f"A global dimension needs {FEWEST_NEIGHBOURS} neighbours for each row, but some "
                f"row has {near.k}. Give each row more."
            )
        groups = _natural_groups(points, chosen, near)
        parts = [component(everyone[groups == each]) for each in np.unique(groups)]
        parts.sort(key=lambda part: part.value)
        if len(parts) > 1 and parts[-1].value < _DIFFERENT * parts[0].value:
            parts = [component(everyone)]
    value = sum(part.share * part.value for part in parts)
    return GlobalDimension(
        value, min(p.low for p in parts), max(p.high for p in parts), tuple(parts)
    )


def _natural_groups(points: PointSet, chosen: Rows, near: Neighbourhood) -> NDArray[np.int64]:
    if near.knows_angles:
        links = points.subset(chosen).neighbourhood(_LINKS).ids
        values = regional(run_estimator("mle", near), links)
    else:  # a sparse matrix has no distances between the sampled rows
        values = regional(run_estimator("mle", near.stored), near.stored.ids)[chosen]
    return np.searchsorted(natural_cuts(values), values)
