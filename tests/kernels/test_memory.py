import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sid_index.kernels.memory import FLOAT, FLOATS, INT, INT32S, extended
from sid_index.kernels.structs import StructType


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.sampled_from("kvd"))))
def test_extending_never_changes_an_array_that_is_in_use(steps):
    held = [(extended(np.arange(40), np.arange(1)), [*range(40), 0])]
    for number, (choice, count, fate) in enumerate(steps):
        parent, values = held[choice % len(held)]
        child, values = extended(parent, np.full(count, number)), values + [number] * count
        if fate != "d":  # kept, kept only through a view, or dropped
            held.append((child, values) if fate == "k" else (child[1:], values[1:]))
        del child
    assert all(array.tolist() == values for array, values in held)


def test_appending_seldom_copies_even_if_every_other_change_is_dropped():
    array, copies = np.zeros((100, 3)), 0
    for number in range(2000):
        extended(array, np.full((1, 3), -1))
        longer = extended(array, np.full((1, 3), number))
        copies += not np.shares_memory(longer, array)
        array = longer
    assert copies < 20
    np.testing.assert_array_equal(array[100:, 0], np.arange(2000))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cuont": 3}, "no field 'cuont'"),
        ({"cuont": None}, "no field 'cuont'"),
        ({"radii": np.zeros(4)}, "float32, not an array of float64"),
        ({"radii": np.zeros(4, np.int32)}, "float32, not an array of int32"),
        ({"radii": np.zeros(4, ">f4")}, "float32, not an array of >f4"),
        ({"rows": np.zeros(4, np.int64)}, "int32, not an array of int64"),
        ({"rows": np.zeros(4, np.int32)[::2]}, "strided"),
        ({"rows": 7}, "not int"),
        ({"scale": np.zeros(1, np.float32)}, "is a number"),
    ],
)
def test_a_struct_refuses_what_a_kernel_would_misread(values, message):
    with pytest.raises(TypeError, match=message):
        StructType("Job", count=INT, scale=FLOAT, rows=INT32S, radii=FLOATS)(**values)
