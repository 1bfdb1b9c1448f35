"""bfloat16 and float16 in products, convolutions and attention, against float64."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import check, examples, generators, operand, pick, preferring, sizes
from numba_support import dtype as dtype

from ctorch_cpu_numba.kernels.conv.choose import Method
from ctorch_cpu_numba.kernels.conv.layouts import relaid

halves = pytest.mark.parametrize(
    "dtype", [("HOST", "bfloat16"), ("AVX2", "float16")], indirect=True, ids="-".join
)


@halves
@examples(25)
@given(rng=generators)
def test_matmul(dtype, rng):
    batch = pick(rng, (), (), (3,))
    rows, columns, depth = sizes(rng, pick(rng, 14, 90), pick(rng, 1, 40, 150), pick(rng, 9, 150))
    depth = min(depth, 63) if not batch and rows * columns <= 1000 else depth  # no chunks
    shapes = (rows, depth), (depth, columns)
    check("matmul", *(operand(rng, dtype, *batch, *shape) for shape in shapes))


@halves
@examples(10)
@given(rng=generators)
def test_linear_and_its_gradients(dtype, rng):
    rows, inputs, outputs = np.add((12, 0, 0), sizes(rng, 150, 30, pick(rng, 30, 63))).tolist()
    input, weight = operand(rng, dtype, rows, inputs), operand(rng, dtype, outputs, inputs)
    check("linear", input, weight, pick(rng, None, operand(rng, dtype, outputs)))
    needs = tuple(pick(rng, True, True, False) for _ in range(3))
    check("linear_backward", operand(rng, dtype, rows, outputs), input, weight, needs)


@pytest.mark.parametrize(
    ("dtype", "method", "is_last"),
    [
        (("HOST", "bfloat16"), Method.DIRECT, False),
        (("HOST", "bfloat16"), Method.DIRECT, True),
        (("AVX2", "float16"), Method.SMALL_WINOGRAD, False),
        (("AVX512", "bfloat16"), Method.STENCIL, False),
    ],
    indirect=["dtype"],
    ids=str,
)
@examples(6)
@given(rng=generators)
def test_convolution(dtype, method, is_last, rng):
    images, *plane = np.add((0, 2, 2), sizes(rng, 5, 9, 20)).tolist()
    inputs, outputs, groups = pick(rng, 33, 47, 48), pick(rng, 33, 47, 48), pick(rng, 1, 2)
    taps, stride = (pick(rng, 1, 3), pick(rng, 1, 2)) if method is Method.DIRECT else (3, 1)
    if method is Method.STENCIL:
        inputs, outputs, groups = 1, 1, inputs

    def laid_out(shape):
        values = rng.standard_normal(shape).astype(dtype)
        return relaid(values, is_last)

    shape, weight_shape = (images, groups * inputs, *plane), (groups * outputs, inputs, taps, taps)
    input, weight = laid_out(shape), operand(rng, dtype, *weight_shape)
    settings = (stride, stride), (1, 1), (1, 1), groups
    with preferring(method):
        result = check("conv2d", input, weight, operand(rng, dtype, len(weight)), *settings)
        grad = laid_out(result.shape)
        check("conv2d_backward_input", grad, weight, shape, *settings)
        check("conv2d_backward_weight", grad, input, weight_shape, *settings)


@halves
@examples(6)
@given(rng=generators)
def test_attention(dtype, rng):
    *heads, queries, keys, dim = np.add((0, 0, 16, 0, 0), sizes(rng, 2, 3, 60, 150, 40)).tolist()
    *operands, grad = (operand(rng, dtype, *heads, n, dim) for n in (queries, keys, keys, queries))
    mask = pick(rng, None, operand(rng, dtype, 1, 1, pick(rng, 1, queries), keys))
    settings = pick(rng, False, True), dim**-0.5
    results = check("attention", *operands, mask, *settings)
    check("attention_backward", grad, *operands, mask, *results, *settings)
