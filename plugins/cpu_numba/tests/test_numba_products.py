"""Matrix products and convolutions against the reference."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    check,
    examples,
    generators,
    operand,
    pick,
    sizes,
    tuned,
)
from numba_support import dtype as dtype

from ctorch_cpu_numba.kernels import convolution


@examples(40)
@given(rng=generators)
def test_matmul(dtype, rng):
    batch = sizes(rng, *pick(rng, (), (), (3,), (2, 3)))
    rows, columns, depth = sizes(rng, pick(rng, 1, 14, 90), pick(rng, 1, 40, 150), 80)
    left, right = (
        operand(rng, dtype, *batch, rows, depth),
        operand(rng, dtype, *batch, depth, columns),
    )
    assert check("matmul", left, right).flags.c_contiguous


@examples(20)
@given(rng=generators)
def test_linear_and_its_gradients(dtype, rng):
    batch = sizes(rng, *pick(rng, (), (50,), (4, 9)))
    inputs, outputs = sizes(rng, 90, 90)
    input, weight = operand(rng, dtype, *batch, inputs), operand(rng, dtype, outputs, inputs)
    check("linear", input, weight, pick(rng, None, operand(rng, dtype, outputs)))
    needs = tuple(pick(rng, True, True, False) for _ in range(3))
    check("linear_backward", operand(rng, dtype, *batch, outputs), input, weight, needs)


def check_convolution(rng, dtype, shape, weight_shape, *settings):
    input, weight = operand(rng, dtype, *shape), operand(rng, dtype, *weight_shape)
    bias = pick(rng, None, operand(rng, dtype, weight_shape[0]))
    grad = operand(rng, dtype, *check("conv2d", input, weight, bias, *settings).shape)
    check("conv2d_backward_input", grad, weight, shape, *settings)
    check("conv2d_backward_weight", grad, input, weight_shape, *settings)


@examples(12)
@given(rng=generators)
def test_convolution_of_any_geometry(dtype, rng):
    kernel, dilation, (images, groups) = sizes(rng, 4, 4), sizes(rng, 2, 2), sizes(rng, 3, 2)
    stride = sizes(rng, 3)[0], pick(rng, 1, 2, 5)
    padding = tuple(size - 1 for size in sizes(rng, 4, 4))
    spans = zip(kernel, dilation, padding, sizes(rng, 12, 45), strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + spare for taps, gap, pad, spare in spans]
    inputs, outputs = (size + 5 for size in sizes(rng, 8, 14))
    shapes = (images, groups * inputs, *plane), (groups * outputs, inputs, *kernel)
    check_convolution(rng, dtype, *shapes, stride, padding, dilation, groups)


@examples(10)
@given(rng=generators)
def test_convolution_that_keeps_the_size(dtype, rng):
    taps, gap = pick(rng, 1, 3, 3, 5), pick(rng, 1, 1, 3)
    inputs, outputs, groups = pick(rng, (1, 2, 5), (3, 7, 1), (9, 13, 1))
    images, *plane = sizes(rng, 5, 12, pick(rng, 3, 30))
    shapes = (images, groups * inputs, *plane), (groups * outputs, inputs, taps, taps)
    check_convolution(rng, dtype, *shapes, (1, 1), (taps // 2 * gap,) * 2, (gap, gap), groups)


def forbid(patch, *methods):
    """Make the general methods fail, to show that a special one served."""
    for method in methods:
        patch.setattr(convolution, method, None)


@pytest.mark.parametrize(
    "geometry",
    [
        ((3, 3), (1, 1), (1, 1), (1, 1)),
        ((3, 3), (2, 2), (1, 1), (1, 1)),
        ((2, 4), (3, 3), (3, 0), (1, 2)),
    ],
    ids=["plain", "strided", "odd"],
)
@examples(8)
@given(rng=generators)
def test_depthwise_convolution(dtype, geometry, rng):
    kernel, *settings = geometry
    images, groups, *spare = sizes(rng, 3, 4, 12, pick(rng, 5, 70))
    spans = zip(kernel, *settings[1:], spare, strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + more for taps, pad, gap, more in spans]
    with pytest.MonkeyPatch.context() as patch:
        forbid(patch, "plan_correlation")
        shapes = (images, groups, *plane), (groups, 1, *kernel)
        check_convolution(rng, dtype, *shapes, *settings, groups)


@examples(8)
@given(rng=generators)
def test_convolution_of_small_images(dtype, rng):
    kernel = *sizes(rng, 3), pick(rng, 2, 3)
    stride, dilation = sizes(rng, 2, 2), sizes(rng, 2, 2)
    padding = tuple(size - 1 for size in sizes(rng, 2, 2))
    spans = zip(kernel, dilation, padding, sizes(rng, 2, 2), strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + spare for taps, gap, pad, spare in spans]
    images, inputs, outputs = np.add((11, 31, 31), sizes(rng, 9, 50, 50)).tolist()
    with pytest.MonkeyPatch.context() as patch:
        forbid(patch, "plan_correlation", "plan_filter_gradient")
        shapes = (images, inputs, *plane), (outputs, inputs, *kernel)
        check_convolution(rng, dtype, *shapes, stride, padding, dilation, 1)


@pytest.mark.parametrize(
    ("shape", "weight_shape", "stride"),
    [
        ((5, 1, 28, 28), (8, 1, 3, 3), 1),
        ((2, 40, 37, 40), (70, 40, 3, 3), 1),
        ((3, 200, 14, 14), (40, 200, 1, 1), 2),
        ((3, 200, 7, 7), (170, 200, 3, 3), 1),
        ((2, 1, 30, 30), (1, 1, 9, 9), 4),
    ],
)
def test_convolution_in_full_size_blocks(shape, weight_shape, stride):
    settings = (stride, stride), (weight_shape[2] // 2,) * 2, (1, 1), 1
    check_convolution(np.random.default_rng(0), np.float32, shape, weight_shape, *settings)


def test_matmul_in_full_size_blocks():
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in ((700, 530), (530, 333)))
    check("matmul", left, right)
    check("matmul", right.T, left.T)


def test_an_infinite_pixel_reaches_only_its_own_windows():
    image, weight = np.zeros((1, 1, 9, 11), np.float32), np.ones((1, 1, 3, 3), np.float32)
    image[0, 0, 4, 10] = np.inf
    result = tuned("conv2d", image, weight, None, (1, 1), (1, 1), (1, 1), 1)
    assert np.count_nonzero(result) == np.isposinf(result[..., 3:6, 9:]).sum() == 6
