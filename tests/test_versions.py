import numpy as np
import pytest

from sid_index.versions import rewritten


@pytest.mark.parametrize("seed", range(5))
def test_every_version_that_is_held_equals_a_plain_copy(seed):
    rng = np.random.default_rng(seed)
    array, plain, held = np.arange(20), np.arange(20), []
    for step in range(300):
        if held and rng.random() < 0.05:  # a change that failed goes back to an earlier version
            array, plain = held[-1][0].copy() if step % 2 else held[-1][0], held[-1][1]
        length = len(array) + int(rng.integers(3))
        rows = np.union1d(rng.integers(len(array), size=2), np.arange(len(array), length))
        array, plain = rewritten(array, rows, step, length), np.resize(plain, length)
        plain[rows] = step
        if rng.random() < 0.3:
            held = [*held[-int(rng.integers(1, 6)) :], (array[:] if step % 3 else array, plain)]
        for version, expected in [*held, (array, plain)]:
            np.testing.assert_array_equal(version, expected)


def test_versions_that_nobody_holds_are_written_over():
    array, addresses = np.zeros(1000), []
    for row in range(50):
        array = rewritten(array, row, 1)
        addresses.append(array.base)
    assert len({id(each) for each in addresses}) == 2
