"""Fitting the table of efforts on stand-in queries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.calibration.fitting import Cell, Cuts, Needs
from sid_index.calibration.sampling import CALIBRATED, Sample, calibration_rows
from sid_index.calibration.shares import equal_cuts
from sid_index.calibration.stand_ins import FAR_KINDS, MIXED, STORED, spacing_of, unusual_stand_ins
from sid_index.calibration.table import Table
from sid_index.progress import stage
from sid_index.search.graph import RADIUS_STEPS, Graph
from sid_index.search.scope import Mask
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, RADIUS_RATIO

# Stored and unusual stand-ins, and their k. Recall varies less from query to query as k grows.
_TIERS = (
    (CALIBRATED, 3000, (1, 2, 3, 5, 10)),
    (900, 750, (15, 25, 50, 100)),
    (120, 120, (200, 400, 1000)),
)
_RECALLS = (0.6, 0.8, 0.9, 0.95, 0.98, 0.99, 0.998)
_NODES_PER_K = 50  # with fewer than this for each row that is wanted, a scan is as quick
_PATTERN = (*FAR_KINDS, MIXED, MIXED)
_USUAL_SHARES = (
    0.15,
    0.4,
    0.7,
    0.9,
    0.98,
)  # of the stored points, below the end of each usual band
_USUAL_DEVIATIONS = (
    3  # and none ends further out: those stored points were caught in another cluster
)
_RADIUS_STEP = 1 / RADIUS_STEPS
_UNUSUAL_SHARES = (0.25, 0.5, 0.75, 1.0)  # the same, of the stand-ins beyond those
_UNUSUAL_TOLERANCE = 2e-3  # of their neighbours, the share that is not worth a deeper trace


def calibrate(
    graph: Graph,
    nodes: NDArray[Any],
    partitions: NDArray[Any],
    classes: int,
    recall: float,
    seed: int,
    eligible: Mask | None = None,
) -> Table:
    """For searches among `nodes`, which are the `eligible` ones. `recall` gets its own column."""
    stored = Sample.stored(graph.vectors, calibration_rows(nodes, seed))
    rng = np.random.default_rng(seed)
    count, spacing = min(_TIERS[0][1], len(nodes)), spacing_of(graph.vectors, nodes, rng)
    unusual, kinds = unusual_stand_ins(graph.vectors.take, nodes, count, spacing, rng, _PATTERN)
    recalls = np.unique([*_RECALLS, min(recall, _RECALLS[-1])])
    cuts = None
    ks_fitted: list[int] = []
    cells: list[list[Cell]] = []
    careful: list[list[Cell]] = []
    budgets = []
    with stage("Calibrating", len(_TIERS)) as advance:
        for stored_count, unusual_count, all_ks in _TIERS:
            ks = tuple(k for k in all_ks if k == 1 or k * _NODES_PER_K <= len(nodes))
            if not ks or (cells and _all_scanned(graph, cells[-1])):
                break
            trace = stored.first(stored_count).traced(graph, nodes, ks, eligible=eligible)
            own_kinds = np.append(np.full(len(trace), STORED), kinds[:unusual_count])
            options = {"eligible": eligible, "tolerance": _UNUSUAL_TOLERANCE}
            trace = trace.joined(unusual.first(unusual_count).traced(graph, nodes, ks, **options))
            cuts = cuts or _cuts_for(trace, own_kinds, classes)
            trace.notes[trace.notes[:, HARDNESS] < 0, RADIUS_RATIO] = np.inf  # a scan answers these
            groups = own_kinds, partitions[trace.nearest]
            needs = [Needs(trace, cell, k, cuts, *groups) for cell, k in enumerate(ks)]
            for each in needs:
                cells.append([each.trusting_effort(recall) for recall in recalls])
                careful.append(list(map(each.careful_effort, recalls, cells[-1])))
                budgets.append(list(map(each.budgets, recalls)))
            ks_fitted += ks
            advance(1)
    assert cuts is not None
    both = careful, cells
    ratios, margins, work = (
        np.array([[[cell[at] for cell in row] for row in rows] for rows in both]) for at in range(3)
    )
    return Table(
        np.array(ks_fitted),
        recalls,
        cuts.classes,
        cuts.bands,
        cuts.usual,
        np.array(budgets, np.float32),
        ratios,
        margins,
        work,
    )


def _cuts_for(trace: Trace, kinds: NDArray[Any], classes: int) -> Cuts:
    notes, stored = trace.notes, kinds == STORED
    settled = notes[:, HARDNESS] >= 0
    ratios = notes[stored & settled, RADIUS_RATIO]
    low, middle, high = _quantiles(ratios, (0.16, 0.5, 0.84), 0)
    limit = middle + _USUAL_DEVIATIONS * min(middle - low, high - middle) + _RADIUS_STEP
    usual = np.minimum(_quantiles(ratios, _USUAL_SHARES, -np.inf), limit)
    beyond = notes[settled & (notes[:, RADIUS_RATIO] >= usual[-1]), RADIUS_RATIO]
    bands = np.append(usual, _quantiles(beyond, _UNUSUAL_SHARES, usual[-1])).astype(np.float32)
    return Cuts(equal_cuts(notes[stored, HARDNESS], classes), bands, len(usual))


def _quantiles(values: Floats, shares: tuple[float, ...], otherwise: float) -> NDArray[Any]:
    return np.quantile(values, shares) if len(values) else np.full(len(shares), otherwise)


def _all_scanned(graph: Graph, cells: list[Cell]) -> bool:
    """Whether even a low recall costs more than a scan, so that larger k are not worth tracing."""
    least = float(cells[_RECALLS.index(0.8)].work.min())
    return walk_cost(graph, least) > scan_cost(len(graph.codes), graph.vectors.dim)
