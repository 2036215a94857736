"""Running means of the walks' signals, and whether they have left what was expected."""

import numpy as np
from numpy.typing import NDArray

from sid_index.kernels.compiler import inline, kernel
from sid_index.kernels.memory import FLOATS, INT32S
from sid_index.kernels.simd import reinterpret
from sid_index.kernels.structs import Layout, Record
from sid_index.search.vectors import Floats
from sid_index.search.walk import SIGNALS

_WINDOWS = (32, 128, 1024)  # each mean is as steady as that of so many queries
_TOLERANCE, _ERRORS = 0.2, 4.5  # a mean has moved if by so many deviations plus standard errors
_COUNT, _LARGEST, _REMEMBERED = SIGNALS.stop, 4, 4093

_DRIFT = Layout("Drift", usual=FLOATS, expected=FLOATS, means=FLOATS, seen=INT32S)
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
        return self._means[moved].copy(), _TOLERANCE + _ERRORS / 2 / _WINDOWS[moved] ** 0.5

    def expect(self, mean: NDArray[np.floating]) -> None:
        """Start afresh from this mean."""
        self._expected[:], self._means[:], self._seen[:] = mean, mean, 0

    def mean_of(self, notes: Floats) -> Floats:
        signals = (notes[:, SIGNALS] - self._usual[0]) / self._usual[1]
        return signals.clip(-_LARGEST, _LARGEST).mean(axis=0)


@kernel
def _follow(address: int, notes: Floats) -> int:
    """The shortest window whose mean has moved, or -1."""
    drift = _drift_at(address)
    for query in range(len(notes)):
        # A query that is asked again and again is one piece of evidence, not many.
        mark = reinterpret(notes[query, 0], np.int32)
        if drift.seen[mark % _REMEMBERED] != mark:
            drift.seen[mark % _REMEMBERED] = mark
            for signal in range(_COUNT):
                _update(drift, signal, notes[query, signal])
    for window in range(len(_WINDOWS)):
        for signal in range(_COUNT):
            gap = drift.means[window * _COUNT + signal] - drift.expected[signal]
            if abs(gap) > _TOLERANCE + _ERRORS / np.sqrt(_WINDOWS[window]):
                return window
    return -1


@inline
def _update(drift: Record, signal: int, value: float) -> None:
    value = (value - drift.usual[signal]) / drift.usual[_COUNT + signal]
    value = min(max(value, -_LARGEST), _LARGEST)
    for window in range(len(_WINDOWS)):
        at = window * _COUNT + signal
        drift.means[at] += (value - drift.means[at]) * (2 / _WINDOWS[window])
