"""The watch on trusted traffic, fed with made-up signals."""

import numpy as np
import pytest

from sid_index.calibration.levels import Levels, Traffic
from sid_index.calibration.live import LiveCheck
from sid_index.calibration.traffic import TrafficWatch


def trusting(rng):
    traffic = Traffic(tuple(rng.standard_normal((256, 3)).mean(axis=0)), (1, 1, 1), 256, True)
    check = LiveCheck(5, True, Levels(traffic=traffic, sampled=traffic))
    return check, TrafficWatch(check)


def is_noticed(watch, signals, size):
    batches = signals.reshape(-1, size, 3).sum(axis=1).tolist()
    return any(watch.follow(sums, size) for sums in batches)


@pytest.mark.parametrize("size", [32, 640])
def test_a_shift_of_a_third_of_a_deviation_is_noticed_and_steady_traffic_is_not(size):
    alarms = noticed = 0
    for rng in map(np.random.default_rng, range(100)):
        _, watch = trusting(rng)
        alarms += is_noticed(watch, rng.standard_normal((3200, 3)), size)
        noticed += is_noticed(watch, rng.normal([1 / 3, 0, 0], size=(640, 3)), size)
    assert alarms <= 4 and noticed >= 92


def test_better_means_keep_the_cuts_that_a_sample_has_earned():
    check, watch = trusting(rng := np.random.default_rng(0))
    signals = rng.standard_normal((2000, 3))
    assert not is_noticed(watch, signals, 2000)
    assert check.levels.traffic.means == pytest.approx(signals.mean(axis=0))
    assert check.levels.sampled == check.levels.traffic
