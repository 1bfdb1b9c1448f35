"""Random subscripts and view chains, read and written, against PyTorch."""

import math
import warnings

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ctorch

SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=1, max_side=4)
BOUNDS = st.none() | st.integers(-5, 5)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.none() | st.integers(1, 3))


def counting(framework, shape):
    return framework.arange(float(math.prod(shape))).reshape(shape)


@st.composite
def subscripts(draw):
    """A shape and an index into it, which has NumPy arrays where tensors will be."""
    shape = draw(SHAPES)
    index_shape = draw(st.sampled_from([(), (2,), (2, 1), (1, 3), (0,)]))
    items, dim = [], 0
    while dim < len(shape) and draw(st.integers(0, 5)):
        size = shape[dim]
        kind = draw(
            st.sampled_from(["int", "slice", "slice", "array", "list", "mask", "new", "..."])
        )
        positions = st.integers(-size, size - 1)
        if kind == "int":
            items.append(draw(st.integers(-size, size)))
        elif kind == "slice":
            items.append(draw(SLICES))
        elif kind == "array":
            items.append(draw(arrays.arrays(np.int64, index_shape, elements=positions)))
        elif kind == "list":
            items.append(draw(st.lists(positions, min_size=1, max_size=2)))
        elif kind == "mask":
            covered = shape[dim : dim + draw(st.integers(1, 2))]
            items.append(draw(arrays.arrays(np.bool_, covered)))
            dim += len(covered) - 1
        elif kind == "new":
            items.append(draw(st.sampled_from([None, None, True])))
            continue
        elif not any(item is ... for item in items):
            items.append(...)
            dim = draw(st.integers(dim, len(shape)))
            continue
        else:
            items.append(slice(None))
        dim += 1
    return shape, tuple(items)


def in_framework(framework, index):
    return tuple(framework.tensor(item) if isinstance(item, np.ndarray) else item for item in index)


def outcomes(action):
    """What `action(framework)` returns or raises under ctorch, and under PyTorch."""
    results = []
    for framework in (ctorch, torch):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if framework is torch else "error")
            try:
                results.append(action(framework))
            except (IndexError, RuntimeError) as error:
                results.append(type(error))
    return results


@settings(max_examples=400)
@given(subscripts())
def test_reading(case):
    shape, index = case

    def read(framework):
        source = counting(framework, shape).requires_grad_()
        part = source[in_framework(framework, index)]
        part.backward(counting(framework, tuple(part.shape)))
        values = part.tolist()
        part.detach().fill_(-1)  # shows in the source if this is a view
        return tuple(part.shape), values, source.grad.tolist(), source.tolist()

    ours, theirs = outcomes(read)
    assert ours == theirs


@settings(max_examples=300)
@given(subscripts(), st.sampled_from(["number", "scalar", "whole", "broadcast"]))
def test_writing(case, kind):
    shape, index = case

    def write(framework):
        leaf = counting(framework, shape).requires_grad_()
        target, where = leaf * 1, in_framework(framework, index)
        # An element written twice gets the same value both times, so the order does not matter.
        value = -1 - leaf.detach()[where]
        if kind != "whole":
            value = framework.full(value.shape[-1:] if kind == "broadcast" else (), -1.0)
        target[where] = -2.0 if kind == "number" else value.requires_grad_()
        target.backward(counting(framework, shape))
        return target.tolist(), leaf.grad.tolist()

    ours, theirs = outcomes(write)
    assert ours == theirs


@st.composite
def layouts_and_shapes(draw):
    shape = draw(SHAPES)
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    repeats = draw(st.sampled_from([1, 1, 2]))
    left = repeats * math.prod(
        -(-shape[dim] // step) for dim, step in zip(order, steps, strict=True)
    )
    wanted = []
    for _ in range(draw(st.integers(0, 3))):
        wanted.append(draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= wanted[-1]
    return shape, order, steps, repeats, draw(st.permutations([*wanted, -1]))


@settings(max_examples=300)
@given(layouts_and_shapes(), st.sampled_from(["view", "reshape"]))
def test_views_fit_where_pytorchs_do(case, method):
    shape, order, steps, repeats, wanted = case

    def reshaped(framework):
        source = counting(framework, shape).permute(order)
        source = source[tuple(slice(None, None, step) for step in steps)]
        source = source.expand(repeats, *source.shape)
        result = getattr(source, method)(wanted)
        strides = [
            stride for stride, size in zip(result.stride(), result.shape, strict=True) if size > 1
        ]
        return (
            result.tolist(),
            strides,
            result.is_contiguous(),
            result.data_ptr() == source.data_ptr(),
        )

    ours, theirs = outcomes(reshaped)
    assert ours == theirs


def test_a_diagonal_is_a_view_where_the_strides_allow():
    matrix = ctorch.zeros(3, 3)
    matrix.diagonal().add_(1)
    matrix.t().diagonal(1).fill_(2)
    assert matrix.tolist() == [[1, 0, 0], [2, 1, 0], [0, 2, 1]]


@given(
    st.permutations(range(4)),
    st.lists(
        st.sampled_from([slice(None), slice(None, None, 2), [2, 0], [[0, 1], [1, 2]]]),
        min_size=4,
        max_size=4,
    ),
)
def test_index_tensors_keep_the_layout_as_pytorch_does(order, index):
    values = np.arange(360.0).reshape(3, 4, 5, 6)
    ours, theirs = (T.tensor(values).permute(order)[tuple(index)] for T in (ctorch, torch))
    assert (ours.stride(), ours.tolist()) == (theirs.stride(), theirs.tolist())
