"""bfloat16 and float16 in products, convolutions and attention, against float64."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import check, examples, generators, on, operand, pick, preferring, sizes
from numba_support import dtype as dtype

import ctorch.testing
from ctorch import nn
from ctorch_cpu_numba.codegen.halves import from_float16_portably, to_float16_portably
from ctorch_cpu_numba.kernels.conv.choose import Method
from ctorch_cpu_numba.kernels.conv.layouts import relaid
from ctorch_cpu_numba.kernels.elementwise.pointwise import apply

# Each variant of a kernel takes a second or so to compile, so these are spread thinly.
PAIRED, WIDENED = ("HOST", "bfloat16"), ("AVX2", "float16")


def test_float16_is_converted_without_f16c_too():
    every = np.arange(1 << 16, dtype="u2").view("f2")
    ties = (np.arange(0, 1 << 32, 1 << 12)[:, None] + [-1, 0, 1]).astype("u4").view("f4")
    for formula, values, target in (
        (from_float16_portably, every, "f4"),
        (to_float16_portably, ties, "f2"),
    ):
        got = apply(formula, 1, (values,), takes=(values.dtype,), gives=np.dtype(target))
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, values.astype(target))


@on(PAIRED, WIDENED)
@examples(25)
@given(rng=generators)
def test_matmul(dtype, rng):
    batch = pick(rng, (), (), (3,))
    rows, columns, depth = sizes(rng, pick(rng, 14, 90), pick(rng, 1, 40, 150), pick(rng, 9, 150))
    depth = min(depth, 63) if not batch and rows * columns <= 1000 else depth  # no chunks
    shapes = (rows, depth), (depth, columns)
    check("matmul", *(operand(rng, dtype, *batch, *shape) for shape in shapes))


@on(WIDENED)
@examples(10)
@given(rng=generators)
def test_linear_and_its_gradients(dtype, rng):
    """The weight's gradient is small, and so is summed in chunks."""
    rows, inputs, outputs = np.add((63, 1, 1), sizes(rng, 150, 30, 30)).tolist()
    input, weight = operand(rng, dtype, rows, inputs), operand(rng, dtype, outputs, inputs)
    check("linear", input, weight, pick(rng, None, operand(rng, dtype, outputs)))
    needs = tuple(pick(rng, True, True, False) for _ in range(3))
    check("linear_backward", operand(rng, dtype, rows, outputs), input, weight, needs)


@pytest.mark.parametrize(
    ("dtype", "method", "is_last"),
    [
        (PAIRED, Method.DIRECT, False),
        (PAIRED, Method.DIRECT, True),
        (WIDENED, Method.SMALL_WINOGRAD, True),
        (("AVX512", "bfloat16"), Method.STENCIL, False),
    ],
    indirect=["dtype"],
    ids=str,
)
@examples(6)
@given(rng=generators)
def test_convolution(dtype, method, is_last, rng):
    images, *plane = np.add((0, 2, 2), sizes(rng, 5, 9, 20)).tolist()
    inputs, outputs, groups = pick(rng, 41, 47, 48), pick(rng, 41, 47, 48), pick(rng, 1, 2)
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


@on(PAIRED)
@examples(5)
@given(rng=generators)
def test_norms_softmax_and_sums(dtype, rng):
    shape = np.add(2, sizes(rng, 5, 20, 70)).tolist()
    input, grad = rng.standard_normal((2, *shape)).astype(dtype)
    for op, size in ("batch_norm", shape[1]), ("layer_norm", shape[2]):
        weight, bias = rng.standard_normal((2, size)).astype(pick(rng, dtype, np.float32))
        _, *statistics = check(op, input, weight, bias, 1e-5)
        check(f"{op}_backward", grad, input, weight, *statistics, 1e-5)
    moments = rng.random((2, shape[1])).astype(dtype)
    check("batch_norm_inference", input, None, None, *moments, 1e-5)
    check("softmax_backward", grad, check("softmax", input, 2), 2)
    check("mean", input, pick(rng, (2,), (0,)), False)


def test_a_plan_in_a_half_type_leaves_nothing_to_python():
    ctorch.manual_seed(0)
    model = nn.Sequential(nn.Linear(40, 48), nn.SiLU(), nn.BatchNorm1d(48), nn.Softmax(1))
    model, x = model.bfloat16().eval().requires_grad_(False), ctorch.randn(3, 40).bfloat16()

    def function(x):
        return (model(x) * x[:, :1]).sum(0)

    compiled = ctorch.compile(function, static=True)
    ctorch.testing.assert_close(compiled(x), function(x))
    assert "fused[linear" in ctorch.describe(compiled)
    assert "[eager]" not in ctorch.describe(compiled)


@on(WIDENED)
@examples(6)
@given(rng=generators)
def test_attention(dtype, rng):
    *heads, queries, keys, dim = np.add((0, 0, 16, 0, 0), sizes(rng, 2, 3, 60, 150, 40)).tolist()
    *operands, grad = (operand(rng, dtype, *heads, n, dim) for n in (queries, keys, keys, queries))
    mask = pick(rng, None, operand(rng, dtype, 1, 1, pick(rng, 1, queries), keys))
    settings = pick(rng, False, True), dim**-0.5
    results = check("attention", *operands, mask, *settings)
    check("attention_backward", grad, *operands, mask, *results, *settings)
