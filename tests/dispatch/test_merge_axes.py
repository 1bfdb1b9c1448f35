"""The axis merger that views and both kernel generators share."""

from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from ctorch.dispatch.spec import Axis, merge_axes

strides = st.sampled_from([0, 1, 2, 3, 4, 6])


def offsets(axes, operand):
    steps = [[index * axis.strides[operand] for index in range(axis.size)] for axis in axes]
    return list(map(sum, product(*steps)))


@given(st.lists(st.builds(Axis, st.integers(0, 3), st.tuples(strides, strides)), max_size=4))
def test_merging_visits_the_same_elements_in_order(axes):
    for operand in 0, 1:
        assert offsets(merge_axes(axes), operand) == offsets(axes, operand)


def test_axes_merge_only_where_every_operand_allows():
    axes = [Axis(2, (12, 1)), Axis(3, (4, 0)), Axis(1, (7, 7)), Axis(4, (1, 0))]
    assert merge_axes(axes) == [Axis(2, (12, 1)), Axis(12, (1, 0))]
