"""Pointwise functions against 200-bit values, by each route that computes them."""

import math
from functools import cache

import mpmath as mp
import numpy as np
import pytest

import ctorch
from ctorch.dispatch import OPS, registry
from ctorch.nn import functional as F

INF, NAN = math.inf, math.nan
LARGE = 32768  # elements, so that the tuned kernels take them


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def mish_slope(x):
    return mp.tanh(softplus(x)) + x * sigmoid(x) * mp.sech(softplus(x)) ** 2


def tanh_gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def slope_of(function):
    def slope(x):
        x = x.clone().requires_grad_()
        return ctorch.grad(function(x).sum(), x)[0]

    return slope


# Each with its exact value, and its results at -inf, -0, 0 and inf.
ELEMENTARY = {
    "expm1": (mp.expm1, [-1, -0.0, 0, INF]),
    "log1p": (mp.log1p, [NAN, -0.0, 0, INF]),
    "exp2": (lambda x: 2**x, [0, 1, 1, INF]),
    "log2": (lambda x: mp.log(x, 2), [NAN, -INF, -INF, INF]),
    "log10": (mp.log10, [NAN, -INF, -INF, INF]),
    "sin": (mp.sin, [NAN, -0.0, 0, NAN]),
    "cos": (mp.cos, [NAN, 1, 1, NAN]),
    "tan": (mp.tan, [NAN, -0.0, 0, NAN]),
    "sinh": (mp.sinh, [-INF, -0.0, 0, INF]),
    "cosh": (mp.cosh, [INF, 1, 1, INF]),
    "asinh": (mp.asinh, [-INF, -0.0, 0, INF]),
    "acosh": (mp.acosh, [NAN, NAN, NAN, INF]),
    "atanh": (mp.atanh, [NAN, -0.0, 0, NAN]),
    "erf": (mp.erf, [-1, -0.0, 0, 1]),
    "erfc": (mp.erfc, [2, 1, 1, 0]),
}
ACTIVATIONS = {
    "elu": (F.elu, lambda x: x if x > 0 else mp.expm1(x), [-1, -0.0, 0, INF]),
    "softplus": (
        lambda x: F.softplus(x, threshold=50),
        softplus,
        [0, math.log(2), math.log(2), INF],
    ),
    "logsigmoid": (F.logsigmoid, lambda x: -softplus(-x), [-INF, -math.log(2), -math.log(2), 0]),
    "mish": (F.mish, lambda x: x * mp.tanh(softplus(x)), [NAN, -0.0, 0, INF]),
    "elu slope": (slope_of(F.elu), lambda x: 1 if x > 0 else mp.exp(x), [0, 1, 1, 1]),
    "softplus slope": (slope_of(lambda x: F.softplus(x, threshold=50)), sigmoid, [0, 0.5, 0.5, 1]),
    "logsigmoid slope": (slope_of(F.logsigmoid), lambda x: sigmoid(-x), [1, 0.5, 0.5, 0]),
    "expm1 slope": (slope_of(ctorch.expm1), mp.exp, [0, 1, 1, INF]),
}
CASES = {name: (getattr(ctorch, name), *rest) for name, rest in ELEMENTARY.items()} | ACTIVATIONS
CIRCULAR = ("sin", "cos", "tan")
UNBOUNDED = (*CIRCULAR, "log1p", "log2", "log10", "asinh", "acosh")


def points(name, dtype):
    limits = np.finfo(dtype)
    top = limits.maxexp - 0.01 if name in UNBOUNDED else 11
    overflow = np.log(float(limits.max))
    sizes = [2 ** np.linspace(limits.minexp + 2, top, 60), 2 ** np.linspace(-30, 10, 44)]
    sizes += [np.linspace(0.01, 6, 80), np.linspace(6, overflow + 1, 30), [overflow - 0.1]]
    sizes += [1 + 2.0 ** -np.arange(1, 22, 2), 1 - 2.0 ** -np.arange(1, 22, 2)]
    if name in CIRCULAR:  # where all but the last digits of the angle cancel
        sizes.append(np.pi / 2 * np.round(2 ** np.linspace(0, 25, 60)))
    sizes = np.concatenate(sizes).astype(dtype)
    return np.concatenate([sizes, -sizes])


def exactly(function, values):
    with mp.workprec(200), np.errstate(over="ignore"):
        results = [function(mp.mpf(each)) for each in values.tolist()]
        return np.array([NAN if mp.im(x) else float(x) for x in results]).astype(values.dtype)


@cache
def expected(name, dtype):
    return exactly(CASES[name][1], points(name, dtype))


def tuned(function, values):
    return function(ctorch.tensor(np.resize(values, LARGE))).detach().numpy()[: len(values)]


def on_numpy(function, values):
    with registry.without("cpu_numba"):
        return function(ctorch.tensor(values)).detach().numpy()


def assert_accurate(route, function, name, dtype):
    limits = np.finfo(dtype)
    found = route(function, points(name, dtype))
    np.testing.assert_allclose(found, expected(name, dtype), 6 * limits.eps, limits.tiny)
    found = route(function, np.array([-INF, -0.0, 0, INF, NAN], dtype))
    special = np.array([*CASES[name][2], NAN], dtype)
    np.testing.assert_allclose(found, special, limits.eps)
    assert (np.signbit(found) == np.signbit(special))[special == 0].all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("route", [tuned, on_numpy])
@pytest.mark.parametrize("name", CASES)
def test_results_keep_their_digits_over_the_whole_range(name, route, dtype):
    assert_accurate(route, CASES[name][0], name, dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", [name for name in ELEMENTARY if OPS[name].decomposition])
def test_so_do_the_decompositions_that_other_devices_run(name, dtype):
    assert_accurate(on_numpy, OPS[name].decomposition, name, dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("route", [tuned, on_numpy])
@pytest.mark.parametrize(
    ("function", "exact", "reach"),
    [
        (F.gelu, lambda x: x * mp.ncdf(x), 12),
        (slope_of(F.gelu), lambda x: mp.ncdf(x) + x * mp.npdf(x), 12),
        (lambda x: F.gelu(x, "tanh"), tanh_gelu, 9),
        (slope_of(lambda x: F.gelu(x, "tanh")), lambda x: mp.diff(tanh_gelu, x), 9),
        (F.silu, lambda x: x * sigmoid(x), 80),
        (slope_of(F.mish), mish_slope, 80),
    ],
    ids=["gelu", "gelu slope", "tanh gelu", "tanh gelu slope", "silu", "mish slope"],
)
def test_lower_tails_do_not_cancel(function, exact, reach, route, dtype):
    values = np.linspace(-reach, -2, 50).astype(dtype)
    wanted = exactly(exact, values)
    # The exponential magnifies the rounding of its argument, which is the result's logarithm.
    bound = np.finfo(dtype).eps * (8 + 3 * abs(np.log(abs(wanted))))
    assert (abs(route(function, values) / wanted - 1) < bound).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whole_powers_of_the_base_are_exact(dtype):
    whole = np.arange(-120, 120).astype(dtype)
    assert (tuned(ctorch.exp2, whole) == 2**whole).all()
    assert (tuned(ctorch.log2, 2**whole) == whole).all()
    assert tuned(ctorch.log10, np.array([10**n for n in range(11)], dtype)).tolist() == [*range(11)]


@pytest.mark.parametrize("dtype", [ctorch.float32, ctorch.float64], ids=str)
@pytest.mark.parametrize("repeats", [1, LARGE // 4])
def test_a_half_power_is_a_root_only_for_a_number(each_cpu_plugin, dtype, repeats):
    def powers(x):
        return x**0.5, x**-0.5, x ** x.new_full((), 0.5)

    x = ctorch.tensor([-0.0, -INF, INF, 4], dtype=dtype).repeat(repeats)
    expected = [[-0.0, NAN, INF, 2.0], [-INF, NAN, 0.0, 0.5], [0.0, INF, INF, 2.0]]
    compiled = ctorch.compile(powers)
    for function in (powers, compiled, compiled):
        assert repr([each[-4:].tolist() for each in function(x)]) == repr(expected)
