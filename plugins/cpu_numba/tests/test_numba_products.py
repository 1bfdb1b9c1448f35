"""Matrix products and convolutions against the reference."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    as_tuple,
    assert_close,
    check,
    examples,
    generators,
    on,
    operand,
    pick,
    preferring,
    reference,
    sizes,
    threads,
    tuned,
    widened,
)
from numba_support import dtype as dtype

from ctorch_cpu_numba.codegen.values import select
from ctorch_cpu_numba.kernels.conv.choose import Method, choose
from ctorch_cpu_numba.kernels.conv.correlation import Channels
from ctorch_cpu_numba.kernels.conv.geometry import Geometry
from ctorch_cpu_numba.kernels.conv.layouts import is_channels_last
from ctorch_cpu_numba.kernels.conv.patches import Window
from ctorch_cpu_numba.kernels.matmul.epilogues import Epilogue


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


def either_layout(rng, dtype, *shape):
    """Now and then channels-last."""
    if pick(rng, True, False):
        return operand(rng, dtype, *shape)
    return rng.standard_normal((shape[0], *shape[2:], shape[1])).astype(dtype).transpose(0, 3, 1, 2)


def check_convolution(rng, dtype, shape, weight_shape, *settings, by=()):
    input, weight = either_layout(rng, dtype, *shape), operand(rng, dtype, *weight_shape)
    bias = pick(rng, None, operand(rng, dtype, weight_shape[0]))
    with preferring(*by):
        result = check("conv2d", input, weight, bias, *settings)
        grad = either_layout(rng, dtype, *result.shape)
        grad_input = check("conv2d_backward_input", grad, weight, shape, *settings)
        check("conv2d_backward_weight", grad, input, weight_shape, *settings)
    for made, source in (result, input), (grad_input, grad):
        order = (0, 2, 3, 1) if is_channels_last(source) else (0, 1, 2, 3)
        assert made.transpose(order).flags.c_contiguous


@pytest.mark.parametrize("method", [Method.PATCHES, Method.DIRECT], ids=str)
@examples(10)
@given(rng=generators)
def test_convolution_of_any_geometry(dtype, method, rng):
    kernel, dilation, (images, groups) = sizes(rng, 4, 4), sizes(rng, 2, 2), sizes(rng, 3, 2)
    stride = sizes(rng, 3)[0], pick(rng, 1, 2, 5)
    padding = tuple(size - 1 for size in sizes(rng, 4, 4))
    spans = zip(kernel, dilation, padding, sizes(rng, 12, 45), strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + spare for taps, gap, pad, spare in spans]
    inputs, outputs = (size + 5 for size in sizes(rng, pick(rng, 8, 30), pick(rng, 14, 70)))
    shapes = (images, groups * inputs, *plane), (groups * outputs, inputs, *kernel)
    check_convolution(rng, dtype, *shapes, stride, padding, dilation, groups, by=[method])


@examples(10)
@given(rng=generators)
def test_convolution_that_keeps_the_size(dtype, rng):
    taps, gap = pick(rng, 1, 3, 3, 5), pick(rng, 1, 1, 3)
    inputs, outputs, groups = pick(rng, (1, 2, 5), (3, 7, 1), (9, 13, 1))
    images, *plane = sizes(rng, 5, 12, pick(rng, 3, 30))
    shapes = (images, groups * inputs, *plane), (groups * outputs, inputs, taps, taps)
    check_convolution(rng, dtype, *shapes, (1, 1), (taps // 2 * gap,) * 2, (gap, gap), groups)


@pytest.mark.parametrize(
    ("dtype", "method"),
    [
        (("AVX512", "f4"), Method.LARGE_WINOGRAD),
        (("AVX2", "f4"), Method.SMALL_WINOGRAD),
        (("AVX2", "f8"), Method.LARGE_WINOGRAD),
        (("NEON", "f4"), Method.SMALL_WINOGRAD),
    ],
    indirect=["dtype"],
    ids=str,
)
@examples(6)
@given(rng=generators)
def test_convolution_by_transforms(dtype, method, rng):
    images, groups, inputs, outputs, *spare = sizes(rng, 5, 2, 40, 70, pick(rng, 4, 30), 20)
    padding = pick(rng, (1, 1), (1, 1), (0, 2), (3, 0))
    plane = [max(2 - 2 * pad, 0) + more for pad, more in zip(padding, spare, strict=True)]
    shapes = (images, groups * (inputs + 1), *plane), (groups * outputs, inputs + 1, 3, 3)
    check_convolution(rng, dtype, *shapes, (1, 1), padding, (1, 1), groups, by=[method])


@examples(6)
@given(rng=generators)
def test_pointwise_convolution(dtype, rng):
    *shape, outputs = sizes(rng, 3, 40, 9, 9, 70)
    for stride in (1, 1), (pick(rng, 1, 2, 3), 2):
        settings = stride, (0, 0), (1, 1), 1
        check_convolution(rng, dtype, tuple(shape), (outputs, shape[1], 1, 1), *settings)


@pytest.mark.parametrize("by", [(Method.STENCIL, Method.PATCHES), (Method.DIRECT,)], ids=str)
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
def test_depthwise_convolution(dtype, by, geometry, rng):
    kernel, *settings = geometry
    images, groups, *spare = sizes(rng, 3, pick(rng, 4, 40), 12, pick(rng, 5, 70))
    spans = zip(kernel, *settings[1:], spare, strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + more for taps, pad, gap, more in spans]
    shapes = (images, groups, *plane), (groups, 1, *kernel)
    check_convolution(rng, dtype, *shapes, *settings, groups, by=by)


@on(("AVX512", "f4"), ("AVX2", "f4"))
def test_depthwise_sequences_are_not_swept_in_blocks_of_rows(dtype):
    rows, columns = Window.of(1, 1, 1, 0, 1), Window.of(300, 15, 1, 7, 1)
    geometry = Geometry(dtype, Channels(2, 64, 1, 1), rows, columns, (False, False))
    assert choose(geometry, False) is not Method.STENCIL


@examples(8)
@given(rng=generators)
def test_convolution_of_small_images(dtype, rng):
    kernel = *sizes(rng, 3), pick(rng, 2, 3)
    stride, dilation = sizes(rng, 2, 2), sizes(rng, 2, 2)
    padding = tuple(size - 1 for size in sizes(rng, 2, 2))
    spans = zip(kernel, dilation, padding, sizes(rng, 2, 2), strict=True)
    plane = [max((taps - 1) * gap - 2 * pad, 0) + spare for taps, gap, pad, spare in spans]
    images, inputs, outputs = np.add((11, 31, 31), sizes(rng, 9, 50, 50)).tolist()
    shapes = (images, inputs, *plane), (outputs, inputs, *kernel)
    check_convolution(rng, dtype, *shapes, stride, padding, dilation, 1, by=[Method.LINKS])


@pytest.mark.parametrize(
    ("shape", "weight_shape", "stride"),
    [
        ((5, 1, 28, 28), (8, 1, 3, 3), 1),
        ((2, 40, 37, 40), (70, 40, 3, 3), 1),
        ((3, 200, 14, 14), (40, 200, 1, 1), 2),
        ((3, 200, 7, 7), (170, 200, 3, 3), 1),
        ((2, 1, 30, 30), (1, 1, 9, 9), 4),
        ((2, 256, 21, 22), (64, 256, 3, 3), 1),
    ],
)
def test_convolution_in_full_size_blocks(shape, weight_shape, stride):
    settings = (stride, stride), (weight_shape[2] // 2,) * 2, (1, 1), 1
    check_convolution(np.random.default_rng(0), np.float32, shape, weight_shape, *settings)


@pytest.mark.parametrize("method", [Method.DIRECT, Method.LARGE_WINOGRAD], ids=str)
def test_convolution_on_planes_does_not_depend_on_the_number_of_threads(method):
    rng, settings = np.random.default_rng(0), ((1, 1), (1, 1), (1, 1), 1)
    input, weight = (
        rng.standard_normal(shape, np.float32) for shape in ((3, 72, 21, 19), (72, 72, 3, 3))
    )

    def results(count):
        with threads(count), preferring(method):
            made = tuned("conv2d", input, weight, None, *settings)
            grad_weight = tuned("conv2d_backward_weight", made, input, weight.shape, *settings)
        return made.tobytes(), grad_weight.tobytes()

    assert results(1) == results(2) == results(7)


def test_a_long_product_with_a_small_result_is_the_same_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    shapes = (5003, 50), (5003, 70), (50, 70)
    arguments = *(rng.standard_normal(shape, np.float32) for shape in shapes), (True,) * 3
    expected = [each.tobytes() for each in check("linear_backward", *arguments)]
    for count in 1, 5:
        with threads(count):
            assert [each.tobytes() for each in tuned("linear_backward", *arguments)] == expected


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


def gate(result, other, factor):
    return select(other > 0, result * factor, 0), result + other


def check_epilogue(rng, op, *arguments):
    """With operands that can be fused, and with some that cannot."""
    plain = as_tuple(tuned(op, *arguments))[0]
    other = (
        np.empty_like(plain)
        if pick(rng, 1, 1, 1, 0)
        else np.empty(plain.shape[::-1], plain.dtype).T
    )
    other[...] = rng.standard_normal(plain.shape)
    along = [size if axis == 1 else 1 for axis, size in enumerate(plain.shape)]
    factor = rng.standard_normal(pick(rng, (), along)).astype(plain.dtype)
    expected = np.where(other > 0, plain * factor, 0), plain + other
    outputs = [np.full_like(plain, np.nan), np.full_like(plain, np.nan)]
    if overwritten := pick(rng, 0, 0, 0, 1, 2):
        outputs[overwritten - 1] = other
    got = tuned(op, *arguments, epilogue=Epilogue(gate, [other, factor], outputs))
    assert as_tuple(got)[0] is outputs[0]
    for output, values in zip(outputs, expected, strict=True):
        assert_close(output, values)


@pytest.mark.parametrize("dtype", [("AVX512", "f4")], indirect=True)
@examples(12)
@given(rng=generators)
def test_epilogues_of_products(dtype, rng):
    rows, inputs, outputs = sizes(rng, pick(rng, 1, 70, 70), 90, 150)
    shapes = (2, rows, inputs), (outputs, inputs), (outputs,), (2, rows, outputs)
    input, weight, bias, grad = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    check_epilogue(rng, "linear", input[0], weight, bias)
    check_epilogue(rng, "linear_backward", grad, input, weight, (True, False, True))
    check_epilogue(rng, "matmul", grad, np.broadcast_to(weight, (2, outputs, inputs)))


@pytest.mark.parametrize("dtype", [("AVX2", "f4")], indirect=True)
@pytest.mark.parametrize("method", sorted(set(Method) - {Method.LARGE_WINOGRAD}, key=str), ids=str)
@examples(5)
@given(rng=generators)
def test_epilogues_of_convolutions(dtype, method, rng):
    taps, groups = 1 if method is Method.PRODUCT else 3, 36 if method is Method.STENCIL else 1
    shape = (12, 36, 3, 3) if method is Method.LINKS else (2, 36, *sizes(rng, 12, 12))
    stride = pick(rng, 1, 1, 2)
    settings = (stride, stride), (taps // 2,) * 2, (1, 1), groups
    input, weight = (
        either_layout(rng, dtype, *shape),
        operand(rng, dtype, 36, 36 // groups, taps, taps),
    )
    with preferring(method, Method.DIRECT):
        grad = tuned("conv2d", input, weight, None, *settings)
        check_epilogue(rng, "conv2d", input, weight, operand(rng, dtype, 36), *settings)
        check_epilogue(rng, "conv2d_backward_input", grad, weight, shape, *settings)


@pytest.mark.parametrize("method", [Method.SMALL_WINOGRAD, Method.LARGE_WINOGRAD], ids=str)
@pytest.mark.parametrize("dtype", [("AVX512", "f4"), ("AVX2", "f8")], indirect=True, ids=str)
@examples(25)
@given(rng=generators)
def test_an_outlier_reaches_only_the_sums_that_read_it(dtype, method, rng):
    shape, weight_shape = (2, 20, *(size + 2 for size in sizes(rng, 12, 12))), (18, 20, 3, 3)
    settings = (1, 1), pick(rng, (1, 1), (0, 0)), (1, 1), 1
    grad_shape = 2, 18, *(size - 2 + 2 * settings[1][0] for size in shape[2:])
    scale, outlier = pick(rng, *((1, each) for each in (np.nan, -np.inf, 1e20, -9999)), (1e-12, 1))
    input, grad, weight = arrays = [
        np.array(either_layout(rng, dtype, *each)) * dtype.type(scale)
        for each in (shape, grad_shape, weight_shape)
    ]
    spoilt = pick(rng, *arrays)
    spoilt[tuple(rng.integers(spoilt.shape))] = outlier
    for op, left, right, third in (
        ("conv2d", input, weight, None),
        ("conv2d_backward_input", grad, weight, shape),
        ("conv2d_backward_weight", grad, input, weight_shape),
    ):
        if spoilt is weight and left is grad and not np.isfinite(outlier):
            continue  # whether padding times such a weight is 0 or NaN is open
        with preferring(method):
            got = tuned(op, left, right, third, *settings)
        (expected,) = reference(op, *widened([left, right]), third, *settings)
        (sizes_read,) = reference(op, *widened([abs(left), abs(right)]), third, *settings)
        is_finite = np.isfinite(expected)
        allowed = 1e-4 * (sizes_read + scale**2)
        assert (abs(got[is_finite] - expected[is_finite]) <= allowed[is_finite]).all()
        assert np.isinf(got[np.isinf(expected)]).all()
