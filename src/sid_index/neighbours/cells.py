"""Approximate neighbours of many rows at once: each scans only the k-means cells nearest to it.

Rows that lie together probe the same cells, so the scan runs at its batch speed. Unless the data
is both large and hard, that is quicker than building a graph to walk on.
"""

import math
from typing import NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.structs import Struct
from sid_index.kernels.threads import for_chunks, thread_count
from sid_index.progress import stage
from sid_index.search.keys import NO_KEY
from sid_index.search.panels import encode_panels, plain_rows
from sid_index.search.scan import Found, Scanner
from sid_index.search.vectors import Floats, Rows, Vectors, block_rows, block_slices

Ids = NDArray[np.int32]

_CELLS_PER_ROOT = 0.4  # cells, over the square root of the number of points
_TRAINING_ROWS, _TRAINING_STEPS = 50, 8  # rows per cell
_SAMPLE = 1000
_MARGIN = 2.5  # standard errors by which the sample's recall must exceed the target
_WAVES = (1, 4)  # near cells go first: the tighter a bound, the fewer rows need an exact score


class Plan(NamedTuple):
    probes: int  # cells that each query scans
    scanned: float  # rows in them, on average


class Cells(Scanner):
    """The given rows, split into cells. `search` is exact; `probe` looks in some cells only."""

    def __init__(self, vectors: Vectors, rows: Ids, random: np.random.Generator) -> None:
        super().__init__(vectors, rows)
        count = math.ceil(_CELLS_PER_ROOT * math.sqrt(len(rows)))
        self._router = Scanner(Vectors(self._centroids(count, random)), keep_codes=True)
        self._homes = np.zeros(len(vectors), np.int32)
        self._homes[rows] = self._homes_of(vectors, rows)
        self._sizes = np.bincount(self._homes[rows], minlength=count)
        by_cell = rows[np.argsort(self._homes[rows], kind="stable")]
        self._members = np.split(by_cell, np.cumsum(self._sizes)[:-1])

    def _centroids(self, count: int, random: np.random.Generator) -> Floats:
        chosen = random.permutation(self.rows)[: count * _TRAINING_ROWS]
        means = faiss.Kmeans(
            self._vectors.dim, count, niter=_TRAINING_STEPS, min_points_per_centroid=1
        )
        means.train(self._vectors.take(chosen) - self._centre)
        return np.add(means.centroids, self._centre)

    def _homes_of(self, centres: Vectors, asked: Rows) -> NDArray[np.int64]:
        blocks = (centres.take(asked[part]) for part in block_slices(len(asked), centres.dim))
        return np.concatenate([self._router.search(block, 1)[0][:, 0] for block in blocks])

    def plan(
        self, centres: Vectors, asked: Rows, k: int, recall: float, random: np.random.Generator
    ) -> Plan:
        """The fewest probes that hold `recall` on a sample of the rows `asked` of `centres`."""
        sample = centres.take(random.permutation(asked)[:_SAMPLE])
        truth, squares = self.search(sample, k)
        order = self._router.search(sample, len(self._sizes))[0]
        ranks = np.take_along_axis(np.argsort(order), self._homes[truth], axis=1)
        others = np.maximum((squares > 0).sum(axis=1), 1)  # finding oneself is no merit
        for probes in range(1, len(self._sizes) + 1):
            misses = (ranks >= probes).sum(axis=1) / others
            if misses.mean() + _MARGIN * misses.std() / math.sqrt(len(sample)) <= 1 - recall:
                break
        return Plan(probes, float(self._sizes[order[:, :probes]].sum(axis=1).mean()))

    def probe(self, centres: Vectors, asked: Rows, k: int, probes: int) -> tuple[Ids, Floats]:
        """The ids and distances (centres, k) of the nearest rows, filled in for those `asked`."""
        ids, radii = np.empty((len(centres), k), np.int32), np.empty((len(centres), k), np.float32)
        homes = self._homes[asked] if centres is self._vectors else self._homes_of(centres, asked)
        ordered = asked[np.argsort(homes, kind="stable")]
        panels = [encode_panels(self._vectors, rows, self._centre) for rows in self._members]

        def work(start: int, stop: int) -> None:
            rows = ordered[start:stop]
            ids[rows], squares = self._probe_batch(centres.take(rows), k, probes, panels)
            radii[rows] = np.sqrt(squares)
            advance(len(rows))

        batch = 4 * block_rows(centres.dim + 4 * k + 4 * probes)
        with stage("Finding neighbours", len(asked)) as advance:
            for_chunks(work, len(asked), min(batch, -(-len(asked) // (4 * thread_count()))))
        return ids, radii

    def _probe_batch(self, queries: Floats, k: int, probes: int, panels: list[Struct]) -> Found:
        best, squares = np.full((len(queries), k), NO_KEY), np.empty((len(queries), k), np.float32)
        cells = self._router.search(queries, probes)[0].astype(np.uint16)  # which sorts by radix
        for wave in np.split(cells, _WAVES, axis=1):
            askers = np.argsort(wave, axis=None, kind="stable") // max(wave.shape[1], 1)
            counts = np.bincount(wave.ravel())
            ends = np.cumsum(counts)
            for cell in np.flatnonzero(counts):
                asking = askers[ends[cell] - counts[cell] : ends[cell]]
                heaps = best.take(asking, axis=0)
                self._offer(panels[cell], False, queries.take(asking, axis=0), heaps, squares)
                best[asking] = heaps
        self._offer(plain_rows(self.rows[:0]), True, queries, best, squares)
        short = best[:, -1] < 0
        if short.any():
            best[short], squares[short] = self.search(queries[short], k)
        return best, squares
