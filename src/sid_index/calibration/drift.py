"""Running means of the walks' signals, and whether they have left what was expected."""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import FLOATS, INT32S
from sid_index.kernels.simd import reinterpret
from sid_index.kernels.structs import Record, StructType
from sid_index.search.vectors import Floats
from sid_index.search.walk import REMOTENESS, SIGNALS, SURPRISE

_WINDOWS = (32, 128, 1024)  # each mean is as steady as that of so many queries
_TOLERANCE, _ERRORS = 0.2, 4.5  # a mean has moved if by so many deviations plus standard errors
_COUNT, _LARGEST, _REMEMBERED = SIGNALS.stop, 4, 4093

_DRIFT = StructType("Drift", usual=FLOATS, expected=FLOATS, means=FLOATS, seen=INT32S)
_drift_at = _DRIFT.view


class Drift:
    """Signals count in standard deviations from the calibrated mean."""

    def __init__(self, usual: Floats) -> None:
        self._usual, self._expected = usual.astype(np.float32), np.zeros(_COUNT, np.float32)
        self._means = np.zeros((len(_WINDOWS), _COUNT), np.float32)
        self._seen = np.zeros(_REMEMBERED, np.int32)
        self._struct = _DRIFT(
            usual=self._usual, expected=self._expected, means=self._means, seen=self._seen
        )

    def follow(self, notes: Floats) -> tuple[Floats, float] | None:
        """Take in walks. If the mean has moved: where to, and how far off that may be."""
        moved = _follow(self._struct.address, notes)
        if moved < 0:
            return None
        size = _WINDOWS[moved]
        mean = self.mean_of(notes) if len(notes) >= size else self._means[moved].copy()
        return mean, _TOLERANCE + _ERRORS / 2 / max(size, len(notes)) ** 0.5

    def expect(self, mean: NDArray[np.floating]) -> None:
        """Start afresh from this mean."""
        self._expected[:], self._means[:], self._seen[:] = mean, mean, 0

    def mean_of(self, notes: Floats) -> Floats:
        signals = (notes[:, SIGNALS] - self._usual[0]) / self._usual[1]
        return signals.clip(-_LARGEST, _LARGEST).mean(axis=0)


@kernel
def _follow(address: int, notes: Floats) -> int:
    """The shortest window whose mean has moved, or -1. A batch counts as one, in any order."""
    drift, count, surprise, remoteness = _drift_at(address), 0, 0.0, 0.0
    for query in range(len(notes)):
        # A query that is asked again and again is one piece of evidence, not many.
        mark = reinterpret(notes[query, SURPRISE], np.int32)
        if drift.seen[mark % _REMEMBERED] != mark:
            drift.seen[mark % _REMEMBERED], count = mark, count + 1
            surprise += _standardised(drift, SURPRISE, notes[query, SURPRISE])
            remoteness += _standardised(drift, REMOTENESS, notes[query, REMOTENESS])
    moved = -1
    for window in range(len(_WINDOWS) - 1, -1, -1):
        first = _update(drift, window, SURPRISE, surprise, count)
        if first | _update(drift, window, REMOTENESS, remoteness, count):
            moved = window
    return moved


@inline
def _standardised(drift: Record, signal: int, value: float) -> float:
    value = (value - drift.usual[signal]) / drift.usual[_COUNT + signal]
    return min(max(value, -_LARGEST), _LARGEST)


@inline
def _update(drift: Record, window: int, signal: int, total: float, count: int) -> bool:
    """Blend `count` values into a mean, and say whether it has moved."""
    at, size = window * _COUNT + signal, _WINDOWS[window]
    drift.means[at] += (total - count * drift.means[at]) / (count + size // 2)
    return abs(drift.means[at] - drift.expected[signal]) > _TOLERANCE + _ERRORS / np.sqrt(size)
