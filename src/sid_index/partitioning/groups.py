"""Natural groups: regions of the data that differ in dimension.

A point's own ID is too noisy to cluster on, so each takes the ID of its region first. Groups are
then the peaks of that distribution, and the cuts are its deep valleys.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from sid_index.search.vectors import Floats

_ROUNDS = 10  # many more would blend clusters that cross
_BIN, _BLUR = 0.005, 0.06  # in log ID, so dimensions within about a quarter of each other merge
_DEEP = 0.4  # the most that a valley may keep of the height of the lower peak
_SMALLEST, _FEWEST = 0.01, 100  # of a group: its share of the points, and their number


def regional(values: Floats, neighbours: NDArray[np.int32]) -> Floats:
    """Positive values (n,), diffused in the logarithm between neighbours (n, k).

    Weights are the same in both directions. Along out-links alone, the value of a cluster's dense
    core would flood all of it.
    """
    count, k = neighbours.shape
    edges = np.ones(neighbours.size, np.bool_), neighbours.flatten(), np.arange(count + 1) * k
    links = sparse.csr_array(edges, shape=(count, count))
    links = links + links.T
    degrees = np.diff(links.indptr)
    shares = (1 / degrees).astype(np.float32)
    links.data = np.minimum(np.repeat(shares, degrees), shares[links.indices])
    logs, kept = np.log(values), 1 - links.sum(axis=1)
    for _ in range(_ROUNDS):
        logs = links @ logs + kept * logs
    return np.exp(logs)


def natural_cuts(values: Floats) -> Floats:
    """The positive regional IDs at which each later group starts."""
    logs = np.log(values, dtype=np.float64)
    edges = np.arange(logs.min() - 4 * _BLUR, logs.max() + 4 * _BLUR, _BIN)
    counts = np.histogram(logs, edges)[0].astype(np.float64)
    density = gaussian_filter1d(counts, _BLUR / _BIN)
    valleys, shape = find_peaks(-density, prominence=0)
    deep = density[valleys] <= _DEEP * (density[valleys] + shape["prominences"])
    cuts = np.exp(edges[valleys[deep]] + _BIN / 2).astype(np.float32)
    return _without_small_groups(cuts, np.sort(values))


def _without_small_groups(cuts: Floats, ordered: Floats) -> Floats:
    """The smallest group joins its nearer neighbour, until none is too small."""
    while len(cuts):
        groups = np.split(ordered, np.searchsorted(ordered, cuts, side="right"))
        sizes = np.array([len(group) for group in groups])
        smallest = int(sizes.argmin())
        if sizes[smallest] >= max(_SMALLEST * len(ordered), _FEWEST):
            break
        middles = ordered[(sizes.cumsum() - sizes // 2 - 1).clip(0)]
        gaps = np.concatenate([[np.inf], np.diff(np.log(middles)), [np.inf]])
        cuts = np.delete(cuts, smallest - (gaps[smallest] < gaps[smallest + 1]))
    return cuts
