"""Pointwise ops, copies and reductions against the reference."""

import numpy as np
import pytest
from hypothesis import given
from numba_support import (
    check,
    examples,
    generators,
    operand,
    pick,
    reference,
    scattered,
    sizes,
    tuned,
    widened,
)
from numba_support import dtype as dtype

import ctorch
from ctorch_cpu_numba import KERNELS
from ctorch_cpu_numba.kernels.elementwise.pointwise import SMALLEST_PLAIN

UNARY = ["neg", "abs", "sqrt", "rsqrt", "exp", "log", "tanh", "sigmoid", "erf", "relu"]
BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "hypot", "eq", "ne", "lt", "le"]
BINARY += [f"{op}_backward" for op in ("relu", "silu", "sigmoid", "tanh")]
SPECIAL = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]


def random_shape(rng):
    return sizes(rng, *pick(rng, (700,), (40, 150), (5, 20, 35), (3, 4, 5, 6), (2, 90, 3)))


@examples(25)
@given(rng=generators)
def test_broadcasting_and_layout(dtype, rng):
    shape = random_shape(rng)
    other = [pick(rng, size, size, 1) for size in shape[rng.integers(len(shape)) :]]
    inputs = [operand(rng, dtype, *shape), pick(rng, 1.5, *[operand(rng, dtype, *other)] * 4)]
    inputs = pick(rng, inputs, inputs[::-1])
    result, expected = check("sub", *inputs), np.subtract(*inputs)
    assert result.squeeze().strides == expected.squeeze().strides
    out = scattered(rng, np.zeros(shape, dtype))
    assert tuned("sub", *inputs, out=out) is out
    np.testing.assert_array_equal(out, expected)


@examples(15)
@given(rng=generators)
def test_copies(dtype, rng):
    source = operand(rng, dtype, *random_shape(rng))
    assert check("contiguous", source).flags.c_contiguous
    check("clone", source)
    target = scattered(rng, np.zeros((2, *source.shape), pick(rng, "f4", "f8")))
    assert tuned("copy_", target, source) is None
    np.testing.assert_array_equal(target[1], source.astype(target.dtype))


@pytest.mark.parametrize("op", BINARY)
def test_binary_ops_on_special_values(dtype, op):
    check(op, *(grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL)))


@pytest.mark.parametrize("op", UNARY)
def test_unary_ops_are_accurate_over_the_whole_range(dtype, op):
    limits = np.finfo(dtype)
    powers = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 3000)
    reach = -1.1 * np.log(float(limits.smallest_subnormal))
    parts = 2**powers, -(2**powers), np.linspace(-reach, reach, 3001), np.linspace(-3, 3, 3001)
    values = np.concatenate([*parts, SPECIAL]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = reference(op, widened(values))[0].astype(dtype)
    np.testing.assert_allclose(tuned(op, values), expected, rtol=4 * limits.eps, atol=limits.tiny)


def tanh_gelu_slope(x):
    """By way of cosh: the reference loses its last digits to cancellation in the upper tail."""
    gain, cubic = np.sqrt(2 / np.pi), 0.044715
    with np.errstate(all="ignore"):
        inner = gain * (x + cubic * x**3)
        density = gain * (1 + 3 * cubic * x**2) / (2 * np.cosh(inner) ** 2)
        return 1 / (1 + np.exp(-2 * inner)) + x * density


@pytest.mark.parametrize("setting", [("silu",), ("gelu", "none"), ("gelu", "tanh")], ids="-".join)
def test_smooth_activations(dtype, setting):
    op, *form = setting
    values = np.concatenate([np.linspace(-40, 40, 8001), [-1e9, 1e9], SPECIAL]).astype(dtype)
    for name, operands in (op, [values]), (f"{op}_backward", [np.ones_like(values), values]):
        expected, bound = reference(name, *widened(operands), *form)[0], 8 * np.finfo(dtype).eps
        if (name, *form) == ("gelu_backward", "tanh"):
            expected = tanh_gelu_slope(widened(values))
        np.testing.assert_allclose(tuned(name, *operands, *form), expected, 2 * bound, 2 * bound)


@examples(8)
@given(rng=generators)
def test_where(dtype, rng):
    shape = random_shape(rng)
    condition = scattered(rng, rng.random(shape[pick(rng, 0, -1) :]) < 0.5)
    inputs = [operand(rng, dtype, *shape), pick(rng, -np.inf, operand(rng, dtype, *shape))]
    check("where", *pick(rng, inputs, inputs[::-1]), condition)


def test_clamp(dtype):
    values, low, high = (grid.astype(dtype) for grid in np.meshgrid(*[SPECIAL] * 3))
    for bounds in (low, high), (None, 0.5), (-1, None):
        check("clamp", values, *bounds)


@pytest.mark.parametrize("setting", [("leaky_relu", 0.25), ("hardtanh", -2.5, 1)])
def test_activations_with_corners(dtype, setting):
    op, *numbers = setting
    grad, input = (grid.astype(dtype) for grid in np.meshgrid(SPECIAL, SPECIAL))
    check(op, input, *numbers)
    check(f"{op}_backward", grad, input, *numbers)


def test_powers(dtype):
    values = np.array(SPECIAL, dtype)
    check("pow", values, 2)
    check("pow", values, 3.0)
    check("pow", values, 0.5)
    if dtype == np.float32:
        check("pow", values, 2.5)
        check("pow", 2, values)
    else:
        assert KERNELS["pow"](values, 2.5) is KERNELS["pow"](2, values) is NotImplemented


@examples(4)
@given(rng=generators)
def test_cat(dtype, rng):
    dim, lengths = int(rng.integers(2)), sizes(rng, 9, 40, 20)
    pieces = [operand(rng, dtype, *np.roll([length, 19], dim).tolist()) for length in lengths]
    np.testing.assert_array_equal(
        tuned("cat", pieces, dim), np.concatenate(pieces, dim), strict=True
    )


@pytest.mark.parametrize("half", [ctorch.float16, ctorch.bfloat16], ids=str)
def test_casts_of_every_half_and_around_every_tie(dtype, half):
    def check_cast(values, target):
        with np.errstate(all="ignore"):
            got, expected = tuned("cast", values, target), values.astype(target.numpy)
            np.testing.assert_array_equal(got.astype("f8"), expected.astype("f8"))
        assert (got.dtype, got.strides) == (expected.dtype, expected.strides)
        assert (np.signbit(got) == np.signbit(expected)).all()

    check_cast(np.arange(1 << 16, dtype="u2").view(half.numpy), ctorch.float32)
    # Ties of either type have twelve or more zeros at the end.
    bits = np.arange(0, 1 << 32, 1 << 12)[:, None] + [-1, 0, 1]
    singles = bits.astype("u4").view("f4")
    check_cast(singles, half)
    check_cast(singles[::997].T, ctorch.float64)


def test_what_cannot_be_served_is_declined():
    large = np.zeros(2 * SMALLEST_PLAIN, np.float32)
    read_only = np.broadcast_to(large.copy(), large.shape)
    repeating = np.lib.stride_tricks.as_strided(large.copy(), strides=(0,))
    field = np.zeros(large.size, "f4, i1")["f0"]
    assert KERNELS["add"](large[:16], large[:16]) is NotImplemented
    assert KERNELS["add"](large, large[1:]) is NotImplemented
    assert KERNELS["add"](large, field) is NotImplemented
    assert KERNELS["sum"](field, (0,), False) is NotImplemented
    assert KERNELS["neg"](large[1:], out=large[:-1]) is NotImplemented
    assert KERNELS["copy_"](read_only, large) is NotImplemented
    assert KERNELS["copy_"](repeating, large) is NotImplemented
    assert KERNELS["copy_"](large, large.astype(np.int32)) is NotImplemented


def test_an_input_may_be_the_output():
    values = np.arange(SMALLEST_PLAIN, dtype=np.float32)
    tuned("add", values[:], values, out=values)
    np.testing.assert_array_equal(values, 2 * np.arange(SMALLEST_PLAIN))


def test_a_number_beyond_the_dtype_is_infinite_without_a_warning():
    assert np.isposinf(tuned("mul", np.ones(SMALLEST_PLAIN, np.float32), 1e300)).all()


def test_prelu_is_one_kernel():
    x, slopes = ctorch.randn(2, 3, 40), ctorch.rand(3)
    with ctorch.profile(quiet=True) as profile:
        result = ctorch.prelu(x, slopes)
    assert {(row.op, row.kernel) for row in profile.rows if row.op != "view"} == {
        ("prelu", "cpu_numba")
    }
    assert ctorch.equal(result, ctorch.where(x > 0, x, x * slopes[:, None]))


def test_the_first_power_is_exact():
    x = ctorch.randn(SMALLEST_PLAIN) * 1e-38
    assert ctorch.equal(x**1.0, x)


@examples(40)
@given(rng=generators)
def test_reductions(dtype, rng):
    input = operand(rng, dtype, *random_shape(rng))
    dims = tuple(sorted(rng.permutation(input.ndim)[: rng.integers(input.ndim) + 1].tolist()))
    result = check(pick(rng, "sum", "mean", "amax"), input, dims, pick(rng, False, True))
    assert result.flags.c_contiguous


@pytest.mark.parametrize("op", ["amax", "amin"])
def test_extremes_propagate_nan(dtype, op):
    values = np.random.default_rng(0).standard_normal((150, 150)).astype(dtype)
    values[np.arange(149), np.arange(149)] = np.nan
    for dims in (0,), (1,), (0, 1):
        check(op, values, dims, False)


@pytest.mark.parametrize(("shape", "axis"), [((10**6,), 0), ((10**6, 3), 0), ((3, 10**6), 1)])
def test_long_sums_stay_accurate(shape, axis):
    np.testing.assert_allclose(tuned("sum", np.full(shape, 0.1, "f4"), (axis,), False), 1e5, 2e-7)
