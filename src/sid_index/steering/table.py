"""How far the host searches, for each k, recall and band of radius ratio."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sid_index.search.vectors import Floats

BANDS = 6  # the first is for usual queries; beyond the last, a query is scanned
DEEPER = 4  # from one fetch of candidates to the next
MODEL_KS = (3, 30, 1000)  # the most neighbours that each model of the lists serves


class Round(NamedTuple):
    effort: float  # a limit on the lists' needs, or the host's own setting; infinite for a scan
    depth: float  # candidates to fetch at first
    most_depth: float  # and at most, while the rerank's expansion test asks for more
    slack: float  # of the rerank's expansion test


@dataclass(frozen=True, eq=False)
class RoundTable:
    ks: tuple[int, ...]
    recalls: tuple[float, ...]
    edges: Floats  # (ks, BANDS): the highest radius ratio of each band
    rounds: Floats  # (ks, recalls, BANDS, the fields of Round)
    times: Floats  # (ks, recalls): rough nanoseconds for a usual query

    def place_of(self, k: int, recall: float) -> tuple[int, int] | None:
        """The safer cell; None if there is none."""
        row, column = bisect_left(self.ks, k), bisect_left(self.recalls, recall - 1e-9)
        return (row, column) if row < len(self.ks) and column < len(self.recalls) else None

    def towards(self, k: int, recall: float, higher: float) -> float:
        """A higher recall, or as near to it as is possible without a scan."""
        if (place := self.place_of(k, recall)) is None:
            return recall
        row, column = place
        last = min(bisect_left(self.recalls, higher - 1e-9), len(self.recalls) - 1)
        while last > column and self.rounds[row, last, 0, 0] == np.inf:
            last -= 1
        return self.recalls[last]

    def rounds_for(self, k: int, usual: float, unusual: float) -> NDArray[np.float32] | None:
        """For each band, at the recalls for usual and for unusual queries. None means a scan."""
        first, later = self.place_of(k, usual), self.place_of(k, max(usual, unusual))
        if first is None or self.rounds[first][0, 0] == np.inf:
            return None
        rounds = self.rounds[first].copy()
        rounds[1:] = np.inf if later is None else self.rounds[later][1:]
        return np.maximum.accumulate(rounds, axis=0)


def model_for(k: int) -> int:
    return bisect_left(MODEL_KS, k)
