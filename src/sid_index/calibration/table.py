"""The immutable table of efforts, over k, recall and class of hardness."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sid_index.calibration.costs import scan_cost, walk_cost
from sid_index.calibration.fitting import Needs, fitted_rule
from sid_index.calibration.sampling import Sample
from sid_index.calibration.shares import equal_cuts
from sid_index.progress import stage
from sid_index.search.effort import Effort, Rule
from sid_index.search.estimates import MOST
from sid_index.search.graph import Graph
from sid_index.search.trace import Trace
from sid_index.search.vectors import Floats
from sid_index.search.walk import HARDNESS, SIGNALS

# Recall varies less from query to query as k grows, so larger k need fewer queries.
_TIERS = ((6000, (1, 2, 3, 5, 10)), (1000, (15, 25, 50, 100)), (120, (200, 400, 1000)))
MOST_QUERIES = _TIERS[0][0]
_RECALLS = (0.6, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998)
_ROWS_PER_K = 50  # with fewer rows than this for each one wanted, a scan is as quick


@dataclass(frozen=True, eq=False)
class Table:
    ks: NDArray[np.int64]
    recalls: NDArray[np.float64]
    cuts: Floats  # the hardness at which each later class starts
    leaning: Floats  # the rest of the rule: its lean, and its least and most surprise
    ratios: Floats  # (ks, recalls, classes)
    gates: Floats  # (ks, recalls)
    work: Floats  # (ks, recalls); inf where no walk keeps the recall
    usual: Floats  # the mean and the standard deviation (2, signals) of the walk's signals

    def effort(self, k: int, recall: float) -> Effort | None:
        """The safe side of the surrounding cells; None beyond them."""
        above, column = bisect_left(self.ks, k), bisect_left(self.recalls, recall - 1e-9)
        if above == len(self.ks) or column == len(self.recalls):
            return None
        cells = slice(above - (self.ks[above] != k), above + 1), column
        if np.isinf(self.work[cells]).any():
            return None
        lean, least, most = self.leaning.tolist()
        rule = Rule(tuple(self.cuts.tolist()), lean, (least, most))
        ratios = tuple(self.ratios[cells].max(axis=0).tolist())
        work = float(np.interp(k, self.ks[cells[0]], self.work[cells]))
        return Effort(ratios, float(self.gates[cells].max()), rule, work)


def calibrate(
    graph: Graph,
    nodes: NDArray[Any],
    partitions: NDArray[Any],
    classes: int,
    recall: float,
    queries: Floats | None,
    rng: np.random.Generator,
) -> Table:
    """Fit a table on stored points and real `queries`. `recall` gets a column of its own."""
    stored = Sample.stored(graph.vectors, nodes, MOST_QUERIES, rng)
    real = None if queries is None else Sample.outside(rng.permutation(queries)[:MOST_QUERIES])
    tiers = [(n, tuple(k for k in ks if k * _ROWS_PER_K <= len(nodes))) for n, ks in _TIERS]
    tiers = [tier for tier in tiers if tier[1]]
    recalls = np.unique([*_RECALLS, min(recall, _RECALLS[-1])])
    efforts: list[list[Effort | None]] = []
    with stage("Calibrating", len(tiers)) as advance:
        samples, trace = _choose_samples(graph, nodes, stored, real, tiers[0][1])
        cuts, signals = equal_cuts(trace.notes[:, HARDNESS], classes), trace.notes[:, SIGNALS]
        rule = fitted_rule(trace, tiers[0][1][-1], cuts)
        for tier, (count, ks) in enumerate(tiers):
            if tier and _all_scanned(graph, len(nodes), efforts[-1]):
                break
            trace = _traced(graph, nodes, samples, count, ks) if tier else trace
            efforts += _efforts(trace, ks, rule, partitions[trace.nearest], recalls)
            advance(1)
    never = Effort((0.0,) * classes, 0.0, work=np.inf)
    columns = (
        np.array([[getattr(effort or never, name) for effort in row] for row in efforts], "f4")
        for name in ("ratios", "gate", "work")
    )
    ks_fitted = np.concatenate([ks for _, ks in tiers])[: len(efforts)]
    usual = np.array([signals.mean(axis=0), signals.std(axis=0) + 1e-3])
    leaning = np.array([rule.lean, *rule.surprises], np.float32)
    return Table(ks_fitted, recalls, cuts, leaning, *columns, usual=usual)  # type: ignore[misc]


def _efforts(
    trace: Trace, ks: tuple[int, ...], rule: Rule, partitions: NDArray[Any], recalls: NDArray[Any]
) -> list[list[Effort | None]]:
    needs = [Needs(trace, cell, k, rule, partitions) for cell, k in enumerate(ks)]
    tilt = needs[-1].best_tilt()
    return [[each.least_effort(recall, tilt) for recall in recalls] for each in needs]


def _all_scanned(graph: Graph, count: int, efforts: list[Effort | None]) -> bool:
    """Whether even a low recall costs more than a scan, so that larger k are not worth tracing."""
    low = efforts[_RECALLS.index(0.8)]
    return low is None or walk_cost(graph, low.work) > scan_cost(count, graph.vectors.dim)


def _choose_samples(
    graph: Graph, nodes: NDArray[Any], stored: Sample, real: Sample | None, ks: tuple[int, ...]
) -> tuple[list[Sample], Trace]:
    """Real queries alone if they are harder than stored points, or else both together."""
    if real is None or len(real) == 0:
        return [stored], stored.traced(graph, nodes, ks)
    of_real = real.traced(graph, nodes, ks)
    of_stored = stored.traced(graph, nodes, ks)
    if _shift(of_real, of_stored) > 2.5:
        return [real], of_real
    return [real, stored], of_real.joined(of_stored)


def _shift(real: Trace, stored: Trace) -> float:
    """By how many standard errors real queries miss more, where stored points miss a tenth."""
    ratio, gate = (
        np.quantile(needs[:, -1], share, method="lower")
        for needs, share in ((stored.ratios, 0.9), (stored.gates, 0.99))
    )
    misses = [
        ((each.ratios[:, -1] > min(ratio, MOST)) | (each.gates[:, -1] > gate)).mean(axis=1)
        for each in (real, stored)
    ]
    error = np.sqrt(misses[1].var() * (1 / len(real) + 1 / len(stored))) + 1e-9
    return float((misses[0].mean() - misses[1].mean()) / error)


def _traced(
    graph: Graph, nodes: NDArray[Any], samples: list[Sample], count: int, ks: tuple[int, ...]
) -> Trace:
    queries = np.concatenate([sample.queries[:count] for sample in samples])
    own_rows = np.concatenate([sample.own_rows[:count] for sample in samples])
    return Sample(queries, own_rows).first(count).traced(graph, nodes, ks)
